//! Reads the settings, and follows their files and ConfigMaps while the daemon runs.
//!
//! The Corefile, the kube-dns ConfigMap and the hosts ConfigMap each keep their last good state, so a
//! fault in one holds back no other.

mod disk;
mod hosts;
mod watcher;
mod zones;

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use futures::{Stream, StreamExt};
use nodedns_config::{Problem, Settings, Source};
use tokio::task::spawn_blocking;
use tracing::{error, info};

pub use self::disk::Disk;
use self::hosts::Hosts;
use self::watcher::Watcher;
use self::zones::Zones;
use crate::Daemon;

/// Where the settings come from.
pub struct Inputs {
    pub source: Source,
    /// The directory where the kube-dns ConfigMap is mounted, if it is.
    pub kube_dns: PathBuf,
    pub hosts: Option<HostsInput>,
}

pub enum HostsInput {
    File(PathBuf),
    /// The name of a ConfigMap, whose texts come as [`Prompt::Hosts`].
    ConfigMap(String),
}

/// A reason to load, other than a changed file.
pub enum Prompt {
    /// Read every file again.
    Reload,
    Hosts(String),
}

/// What went wrong since it was last counted. All of it has been logged.
#[derive(Default)]
pub(crate) struct Faults {
    pub reloads: u64,
    pub config_maps: u64,
    pub etc_hosts: u64,
}

pub struct Loader {
    zones: Zones,
    hosts: Hosts,
    faults: Faults,
}

impl Loader {
    /// Fails only for want of zones: DNS does not wait for a good ConfigMap.
    pub fn start(inputs: Inputs) -> Result<(Self, Settings), Problem> {
        let mut faults = Faults::default();
        let mut hosts = Hosts::new(inputs.hosts, inputs.source.node.etc_hosts.clone());
        let mut zones = Zones::new(inputs.source, inputs.kube_dns);
        let mut settings = zones.load(&mut faults)?;
        hosts.load(None, &mut faults);
        settings.hosts = hosts.table().with_aliases(&settings.cluster);
        Ok((Self { zones, hosts, faults }, settings))
    }

    /// Never returns. `applied` is told of the settings after each change.
    pub async fn follow(
        mut self,
        daemon: &Daemon,
        prompts: impl Stream<Item = Prompt>,
        applied: impl Fn(&Settings),
    ) {
        let mut prompts = pin!(prompts.chain(futures::stream::pending()));
        let mut watcher = Watcher::new();
        let mut prompt = None;
        loop {
            // Before the files are compared, so that no change falls between.
            watcher.watch(&self.paths());
            if self.zones.has_changed() || self.hosts.has_changed() {
                watcher.settle(&self.paths()).await;
            }
            let step = spawn_blocking(move || (self.load(prompt), self));
            let changes;
            (changes, self) = step.await.expect("loading does not panic");
            let any = changes.apply(daemon, &mut self.faults).await;
            daemon.observers().metrics.count_faults(std::mem::take(&mut self.faults));
            prompt = None;
            if any {
                applied(daemon.generation().settings());
                // The new settings may name files that are not watched yet.
                continue;
            }
            tokio::select! {
                () = watcher.event() => {}
                next = prompts.next() => prompt = next,
            }
        }
    }

    fn paths(&self) -> Vec<PathBuf> {
        [self.zones.paths(), self.hosts.paths()].concat()
    }

    fn load(&mut self, prompt: Option<Prompt>) -> Changes {
        let forced = matches!(prompt, Some(Prompt::Reload));
        let text = if let Some(Prompt::Hosts(text)) = prompt { Some(text) } else { None };
        let mut changes = Changes::default();
        if forced || self.zones.has_changed() {
            match self.zones.load(&mut self.faults) {
                Ok(settings) => changes.zones = Some(settings),
                Err(problem) => refuse(problem, &mut self.faults),
            }
        }
        if forced || text.is_some() || self.hosts.has_changed() {
            changes.hosts = self.hosts.load(text, &mut self.faults).then(|| self.hosts.table());
        }
        self.hosts.keep_file(&mut self.faults);
        changes
    }
}

#[derive(Default)]
struct Changes {
    zones: Option<Settings>,
    hosts: Option<Arc<nodedns_config::HostTable>>,
}

impl Changes {
    /// One at a time, since zones can still fail here, on an address that cannot be bound.
    async fn apply(self, daemon: &Daemon, faults: &mut Faults) -> bool {
        let current = || daemon.generation().settings().clone();
        let mut any = false;
        if let Some(zones) = self.zones {
            any |=
                swap(daemon, Settings { hosts: current().hosts.clone(), ..zones }, "zones", faults)
                    .await;
        }
        if let Some(table) = self.hosts {
            let hosts = table.with_aliases(&current().cluster);
            any |= swap(daemon, Settings { hosts, ..Settings::clone(&current()) }, "hosts", faults)
                .await;
        }
        any
    }
}

async fn swap(daemon: &Daemon, settings: Settings, what: &str, faults: &mut Faults) -> bool {
    if settings == **daemon.generation().settings() {
        return false;
    }
    let swapped = daemon.reload(settings).await.map_err(|error| refuse(error, faults)).is_ok();
    if swapped {
        daemon.observers().metrics.note_reload();
        info!("reloaded the {what}");
    }
    swapped
}

fn refuse(cause: impl std::fmt::Display, faults: &mut Faults) {
    error!("{cause}; the last good settings stay in force");
    faults.reloads += 1;
}
