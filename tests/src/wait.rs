//! Waiting for a condition.

use std::time::{Duration, Instant};

/// How long anything that should happen may take: enough for an emulated CPU on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    eventually_some(what, || holds().then_some(()));
}

#[track_caller]
pub fn eventually_some<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    within(PATIENCE, what, attempt)
}

#[track_caller]
pub fn within<T>(limit: Duration, what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < limit, "waited {limit:?} in vain for: {what}");
        let pause = start.elapsed() / 8;
        std::thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(250)));
    }
}

/// Whether this is a QEMU guest, which is some twenty times slower: the place for fewer cases.
pub fn is_emulated() -> bool {
    std::env::var_os("NODEDNS_EMULATED").is_some()
}
