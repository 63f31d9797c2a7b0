//! What the answer maps hold, and which answer goes when one is full.

use std::collections::HashMap;

use nodedns_abi::{Replay, SIZE_CLASSES, Variant};
use nodedns_datapath::Answers;

/// How many answers are looked at to evict one, which bounds a query's wait.
const EVICTION_SAMPLE: usize = 8;

#[derive(Default)]
pub struct Index {
    slots: HashMap<u64, Slot>,
    classes: [Class; SIZE_CLASSES.len()],
}

#[derive(Clone, Copy)]
struct Slot {
    stored_at: u64,
    fresh_ms: u32,
    class: u8,
    /// One of the local names' answers, which are never evicted.
    is_permanent: bool,
}

#[derive(Default)]
struct Class {
    len: usize,
    permanent: usize,
    /// The keys that eviction has yet to look at in this round, as with the hand of a clock.
    hand: Vec<u64>,
}

impl Index {
    pub fn fill(&self) -> [usize; SIZE_CLASSES.len()] {
        self.classes.each_ref().map(|class| class.len)
    }

    /// The class that holds `key`, and when its answer was stored.
    pub fn find(&self, key: u64) -> Option<(usize, u64)> {
        self.slots.get(&key).map(|slot| (slot.class.into(), slot.stored_at))
    }

    pub fn is_permanent(&self, key: u64) -> bool {
        self.slots.get(&key).is_some_and(|slot| slot.is_permanent)
    }

    /// Writes an answer to the kernel, and returns whether it is there now.
    pub fn put(
        &mut self,
        answers: &Answers,
        key: u64,
        (variant, replay, body): (Variant, &Replay, &[u8]),
        is_permanent: bool,
    ) -> bool {
        let Some(class) = Answers::class_for(body) else {
            self.delete(answers, key);
            return false;
        };
        // A quarter of each map stays free for the names that are being asked.
        let capacity = SIZE_CLASSES[class].capacity;
        if is_permanent && self.classes[class].permanent >= capacity / 4 * 3 {
            return false;
        }
        let former = self.forget(key);
        if former != Some(class) && self.classes[class].len >= capacity {
            self.evict(answers, class);
        }
        let is_written = answers.put(class, key, variant, replay, body).is_ok();
        if is_written {
            self.note(key, class, replay, is_permanent);
        }
        if let Some(former) = former.filter(|&former| former != class || !is_written) {
            answers.delete(former, key);
        }
        is_written
    }

    /// Records an answer that is in the kernel.
    pub fn note(&mut self, key: u64, class: usize, replay: &Replay, is_permanent: bool) {
        self.forget(key);
        let Replay { stored_at, fresh_ms, .. } = *replay;
        let slot = Slot { stored_at, fresh_ms, class: class as u8, is_permanent };
        self.slots.insert(key, slot);
        self.classes[class].len += 1;
        self.classes[class].permanent += usize::from(is_permanent);
    }

    pub fn delete(&mut self, answers: &Answers, key: u64) {
        if let Some(class) = self.forget(key) {
            answers.delete(class, key);
        }
    }

    pub fn expired(&self, now: u64) -> Vec<u64> {
        self.slots.iter().filter(|(_, slot)| !slot.is_fresh(now)).map(|(&key, _)| key).collect()
    }

    pub fn delete_if_expired(&mut self, answers: &Answers, key: u64, now: u64) {
        if self.slots.get(&key).is_some_and(|slot| !slot.is_fresh(now)) {
            self.delete(answers, key);
        }
    }

    /// Gives back what a flood of names made it take.
    pub fn shrink(&mut self) {
        self.slots.shrink_to(2 * self.slots.len());
        for (class, size) in self.classes.iter_mut().zip(SIZE_CLASSES) {
            if class.len < size.capacity / 2 {
                class.hand = Vec::new();
            }
        }
    }

    fn forget(&mut self, key: u64) -> Option<usize> {
        let slot = self.slots.remove(&key)?;
        let class = &mut self.classes[usize::from(slot.class)];
        class.len -= 1;
        class.permanent -= usize::from(slot.is_permanent);
        Some(slot.class.into())
    }

    /// Deletes the next answer that has had no hit, or else the least hit of a few.
    fn evict(&mut self, answers: &Answers, class: usize) {
        let mut coldest = None;
        for _ in 0..EVICTION_SAMPLE {
            let Some(key) = self.next_candidate(class) else { break };
            let hits = answers.head(class, key).map_or(0, |head| head.hits);
            coldest = coldest.into_iter().chain([(hits, key)]).min();
            if hits == 0 {
                break;
            }
        }
        if let Some((_, key)) = coldest {
            self.delete(answers, key);
        }
    }

    /// An answer that is new in this round is safe until the next.
    fn next_candidate(&mut self, class: usize) -> Option<u64> {
        let is_candidate = |slot: &Slot| usize::from(slot.class) == class && !slot.is_permanent;
        let hand = &mut self.classes[class].hand;
        loop {
            if hand.is_empty() {
                hand.extend(self.slots.iter().filter(|(_, s)| is_candidate(s)).map(|(key, _)| key));
            }
            let key = hand.pop()?;
            if self.slots.get(&key).is_some_and(is_candidate) {
                return Some(key);
            }
        }
    }
}

impl Slot {
    fn is_fresh(&self, now: u64) -> bool {
        Replay { stored_at: self.stored_at, fresh_ms: self.fresh_ms, ..Replay::default() }
            .is_fresh(now)
    }
}
