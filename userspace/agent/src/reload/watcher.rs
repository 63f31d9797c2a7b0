//! Wakes the loader when a file may have changed.

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use inotify::{EventStream, Inotify, WatchMask};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::disk::stamp;

/// Catches what inotify cannot see, such as a new mount, and retries what failed.
const RECHECK: Duration = Duration::from_secs(5);
/// Takes over when the node has run out of inotify instances or watches.
const POLL: Duration = Duration::from_millis(500);
/// How long files must stay as they are before they are taken for whole.
const SETTLE: Duration = Duration::from_millis(50);
/// A file that never rests must not hold back the others.
const MAX_SETTLES: usize = 10;

pub struct Watcher {
    events: Option<EventStream<[u8; 1024]>>,
    sees_all: bool,
}

impl Watcher {
    pub fn new() -> Self {
        let events = Inotify::init().and_then(|inotify| inotify.into_event_stream([0; 1024]));
        let events = events.inspect_err(|error| warn!(%error, "no inotify: polling files instead"));
        Self { events: events.ok(), sees_all: false }
    }

    /// Watches each file, which is all that a bind mount shows, and its directory, where editors
    /// rename and kubelet swaps its `..data` link.
    pub fn watch(&mut self, paths: &[PathBuf]) {
        let Some(events) = &self.events else { return };
        let mask = WatchMask::CLOSE_WRITE
            | WatchMask::ATTRIB
            | WatchMask::CREATE
            | WatchMask::DELETE
            | WatchMask::MOVE;
        self.sees_all = true;
        for path in paths.iter().filter_map(|path| std::path::absolute(path).ok()) {
            for existing in path
                .ancestors()
                .filter(|path| Path::exists(path))
                .take(1 + usize::from(path.exists()))
            {
                self.sees_all &= events.watches().add(existing, mask).is_ok();
            }
        }
    }

    pub async fn event(&mut self) {
        match self.events.as_mut().filter(|_| self.sees_all) {
            Some(events) => _ = timeout(RECHECK, events.next()).await,
            None => sleep(POLL).await,
        }
    }

    /// Waits until `paths` have come to rest, and drops the events up to then.
    pub async fn settle(&mut self, paths: &[PathBuf]) {
        let stamps = || paths.iter().map(|path| stamp(path)).collect::<Vec<_>>();
        for _ in 0..MAX_SETTLES {
            let before = stamps();
            sleep(SETTLE).await;
            while let Some(Some(Ok(_))) =
                self.events.as_mut().and_then(|events| events.next().now_or_never())
            {}
            if stamps() == before {
                return;
            }
        }
    }
}
