//! The hosts ConfigMap, and the copy of it in the node's hosts file.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nodedns_config::{Environment, HostTable, Place, Settings};
use nodedns_host::etc_hosts;
use tracing::error;

use super::disk::{Stamp, stamp};
use super::{Disk, Faults, HostsInput, inherited, refuse};

/// A failed write is itself a change to the file, and so would wake us to fail again at once.
const RETRY: Duration = Duration::from_secs(1);

pub struct Hosts {
    input: Option<HostsInput>,
    disk: Disk,
    table: Arc<HostTable>,
    file: Option<PathBuf>,
    state: FileState,
}

enum FileState {
    /// No good ConfigMap has been seen, so the file is left alone.
    Unknown,
    Outdated,
    Written(Stamp),
    Failed {
        at: Instant,
        cause: String,
    },
}

impl Hosts {
    pub fn new(input: Option<HostsInput>, file: Option<PathBuf>) -> Self {
        Self {
            input,
            disk: Disk::default(),
            table: Arc::default(),
            file,
            state: FileState::Unknown,
        }
    }

    pub fn start(&mut self, settings: &Settings, faults: &mut Faults) {
        if self.input.is_some() && !self.load(None, faults) {
            self.table = inherited::hosts(settings).into();
        }
    }

    pub fn table(&self) -> Arc<HostTable> {
        self.table.clone()
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.disk.paths().into_iter().chain(self.file.clone()).collect()
    }

    pub fn has_changed(&self) -> bool {
        self.disk.has_changed()
    }

    /// Takes the file, or else `text`, and tells whether that was a good list.
    pub fn load(&mut self, text: Option<String>, faults: &mut Faults) -> bool {
        self.disk = Disk::default();
        let parsed = match (&self.input, text) {
            (Some(HostsInput::File(path)), _) => {
                let place = Place::file(path);
                let text = self.disk.read(path).map_err(|error| place.problem(error));
                text.and_then(|text| HostTable::from_yaml(&text, &place))
            }
            (Some(HostsInput::ConfigMap(name)), Some(text)) => {
                HostTable::from_yaml(&text, &Place::named(&format!("{name}/hosts.yaml")))
            }
            _ => return false,
        };
        match parsed {
            Ok(table) => {
                (self.table, self.state) = (table.into(), FileState::Outdated);
                true
            }
            Err(problem) => {
                faults.config_maps += 1;
                refuse(problem, faults);
                false
            }
        }
    }

    /// Whether the node's file is out of date, or may have lost our block.
    pub fn file_is_due(&self) -> bool {
        self.file.as_deref().is_some_and(|file| match &self.state {
            FileState::Unknown => false,
            FileState::Outdated => true,
            FileState::Written(then) => *then != stamp(file),
            FileState::Failed { at, .. } => at.elapsed() >= RETRY,
        })
    }

    pub fn keep_file(&mut self, faults: &mut Faults) {
        let Some(file) = &self.file else { return };
        let before = stamp(file);
        let written = match self.state {
            FileState::Written(_) => self.restore(file),
            _ => etc_hosts::write(file, &self.table),
        };
        self.state = match written.map_err(|error| error.to_string()) {
            Ok(()) => FileState::Written(before),
            Err(cause) => {
                if !matches!(&self.state, FileState::Failed { cause: logged, .. } if *logged == cause)
                {
                    error!("cannot update {}: {cause}", file.display());
                }
                faults.etc_hosts += 1;
                FileState::Failed { at: Instant::now(), cause }
            }
        };
    }

    /// A block that differs is left: it may be from another daemon that has a newer ConfigMap.
    fn restore(&self, file: &Path) -> io::Result<()> {
        match etc_hosts::read(file)? {
            Some(_) => Ok(()),
            None => etc_hosts::write(file, &self.table),
        }
    }
}
