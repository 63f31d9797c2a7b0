//! The Corefile or the built-in zones, with all the files that they name.

use std::path::PathBuf;

use nodedns_config::{KubeDns, Loaded, Problem, Settings, Source};
use tracing::warn;

use super::{Disk, Faults, refuse};

pub struct Zones {
    source: Source,
    kube_dns_directory: PathBuf,
    kube_dns: KubeDns,
    disk: Disk,
    /// Those of the last load, so that each is logged once.
    warnings: Vec<Problem>,
}

impl Zones {
    pub fn new(source: Source, kube_dns_directory: PathBuf) -> Self {
        let (kube_dns, disk, warnings) = Default::default();
        Self { source, kube_dns_directory, kube_dns, disk, warnings }
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.disk.paths()
    }

    pub fn has_changed(&self) -> bool {
        self.disk.has_changed()
    }

    pub fn load(&mut self, faults: &mut Faults) -> Result<Settings, Problem> {
        self.disk = Disk::default();
        match KubeDns::read(&self.kube_dns_directory, &self.disk) {
            Ok(kube_dns) => self.kube_dns = kube_dns,
            Err(problem) => {
                faults.config_maps += 1;
                refuse(problem, faults);
            }
        }
        let Loaded { settings, warnings } = self.source.load(&self.kube_dns, &self.disk)?;
        for warning in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            warn!("{warning}");
        }
        self.warnings = warnings;
        Ok(settings)
    }
}
