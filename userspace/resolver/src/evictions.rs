//! Counts the answers that the cache drops to make room.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use quick_cache::Lifecycle;

use crate::Answer;

/// The part of the cache that CoreDNS would keep apart, and so the unit that metrics show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shelf {
    pub scope: u8,
    pub zone: u32,
    pub denial: bool,
}

impl Shelf {
    pub fn of(answer: &Answer) -> Self {
        Self {
            scope: answer.variant().scope,
            zone: answer.replay().label.zone,
            denial: answer.is_denial(),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Evictions(Arc<Mutex<HashMap<Shelf, u64>>>);

impl Evictions {
    pub fn counts(&self) -> HashMap<Shelf, u64> {
        self.0.lock().clone()
    }
}

impl Lifecycle<u64, Answer> for Evictions {
    type RequestState = ();

    /// Unlike `on_evict`, this is not called for an answer that is replaced.
    fn before_evict(&self, (): &mut (), _: &u64, answer: &mut Answer) {
        *self.0.lock().entry(Shelf::of(answer)).or_default() += 1;
    }
}
