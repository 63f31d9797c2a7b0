//! The answers that all threads share, and each thread's shortcut to the hottest of them.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;
use nodedns_config::{Prefetch, Settings};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

use crate::evictions::Evictions;
use crate::{Answer, Outcome, Question, Shelf};

/// Holds some 150,000 common answers. A Corefile's capacities can raise it.
const MIN_BYTES: u64 = 32 << 20;
/// What an answer takes beside its body: its head, the allocator's, and the cache's index.
const OVERHEAD: u64 = 128;
/// What each entry of a Corefile's capacity is worth.
const BYTES_PER_ENTRY: u64 = OVERHEAD + 160;

/// Bounded in bytes. Names that are asked once cannot push out those that are asked again.
pub struct Cache {
    /// By the hash of the question, which each answer holds already.
    answers: quick_cache::sync::Cache<u64, Answer, Bytes, DefaultHashBuilder, Evictions>,
    evictions: Evictions,
    hasher: RandomState,
}

#[derive(Clone)]
struct Bytes;

impl Weighter<u64, Answer> for Bytes {
    fn weight(&self, _: &u64, answer: &Answer) -> u64 {
        OVERHEAD + answer.body().len() as u64
    }
}

impl Default for Cache {
    fn default() -> Self {
        let options = OptionsBuilder::new()
            .shards(16)
            .weight_capacity(MIN_BYTES)
            .hot_allocation(0.9)
            .build()
            .expect("the options are in range");
        let evictions = Evictions::default();
        let answers = quick_cache::sync::Cache::with_options(
            options,
            Bytes,
            Default::default(),
            evictions.clone(),
        );
        Self { answers, evictions, hasher: RandomState::default() }
    }
}

impl Cache {
    pub(crate) fn resize(&self, settings: &Settings) {
        let caches = settings.servers.iter().flat_map(|server| &server.cache);
        let asked = caches.flat_map(|cache| [cache.success.capacity, cache.denial.capacity]);
        let entries = asked.flatten().fold(0, usize::saturating_add) as u64;
        self.answers.set_capacity(entries.saturating_mul(BYTES_PER_ENTRY).max(MIN_BYTES));
    }

    /// The answer to `question`, fresh or not, counted as a hit, and whether `hot` had it.
    pub(crate) fn find<'a>(
        &self,
        hot: &'a mut Hot,
        question: &Question,
        prefetch: Option<Prefetch>,
        now: u64,
    ) -> Option<(&'a Answer, bool)> {
        let key = self.hasher.hash_one(question);
        let slot = &mut hot.slots[key as usize % Hot::SLOTS];
        let held = slot.answer.as_ref().filter(|answer| answer.answers(question));
        if slot.uncounted < Hot::USES && held.is_some_and(|answer| answer.is_current(now)) {
            slot.uncounted += 1;
            return slot.answer.as_ref().zip(Some(true));
        }

        let hits = 1 + if held.is_some() { std::mem::take(slot).uncounted } else { 0 };
        let answer = self.answers.get(&key).filter(|answer| answer.answers(question))?;
        answer.count_hits(hits, prefetch, now);
        if answer.hits() < Hot::USES || answer.body().len() > Hot::MAX_BODY_LEN {
            return Some((hot.other.insert(answer), false));
        }
        slot.uncounted = 0;
        Some((slot.answer.insert(answer), false))
    }

    /// The answer to `question`, fresh or not, without counting a hit.
    pub fn peek(&self, question: &Question) -> Option<Answer> {
        self.answers.peek(&self.hasher.hash_one(question)).filter(|answer| answer.answers(question))
    }

    /// Like [`Self::peek`], but marks the answer as in use.
    pub(crate) fn touch(&self, question: &Question) -> Option<Answer> {
        self.answers.get(&self.hasher.hash_one(question)).filter(|answer| answer.answers(question))
    }

    pub(crate) fn insert(&self, question: &Question, answer: Answer) {
        self.answers.insert(self.hasher.hash_one(question), answer);
    }

    pub(crate) fn remove(&self, question: &Question) {
        self.answers.remove(&self.hasher.hash_one(question));
    }

    /// Each thread's [`Recent`] may still hold what this drops, until it is replaced.
    pub fn retain(&self, keep: impl Fn(&Answer) -> bool) {
        self.answers.retain(|_, answer| keep(answer));
    }

    /// Every answer, expired ones included. It holds no lock between items.
    pub fn iter(&self) -> impl Iterator<Item = Answer> {
        self.answers.iter().map(|(_, answer)| answer)
    }

    /// How many answers have been dropped to make room.
    pub fn evictions(&self) -> foldhash::HashMap<Shelf, u64> {
        self.evictions.counts()
    }

    pub fn entries(&self) -> usize {
        self.answers.len()
    }

    pub fn bytes(&self) -> u64 {
        self.answers.weight()
    }

    pub fn max_bytes(&self) -> u64 {
        self.answers.capacity()
    }
}

/// What one thread holds on to, so that it can serve answers without owning them.
#[derive(Default)]
pub struct Recent {
    pub(crate) hot: Hot,
    /// The last outcome that was made on the spot.
    pub(crate) made: Option<Outcome>,
}

/// The answers that a thread serves without writing to memory that other threads use.
pub(crate) struct Hot {
    slots: Box<[Slot]>,
    /// The last answer found that was not worth a slot.
    other: Option<Answer>,
}

#[derive(Clone, Default)]
struct Slot {
    answer: Option<Answer>,
    uncounted: u32,
}

impl Hot {
    const SLOTS: usize = 1 << 13;
    /// How many hits make an answer hot, and how many are then served between visits to the cache.
    const USES: u32 = 64;
    /// Bounds the memory that slots keep from being freed.
    const MAX_BODY_LEN: usize = 512;
}

impl Default for Hot {
    fn default() -> Self {
        Self { slots: vec![Slot::default(); Self::SLOTS].into(), other: None }
    }
}
