//! The one writer of the control, answer and private maps.
//!
//! Query threads call it before they send a reply, so the client's next query is a kernel hit. Work
//! on all answers takes the lock for one at a time, so that it never holds them up.

use std::collections::HashMap;

use nodedns_abi::{Control, Reach, Replay, SIZE_CLASSES, Variant, private_key};
use nodedns_datapath::{Answers, Error, Maps, StoredAnswer, now};
use parking_lot::Mutex;
use tracing::warn;

use super::index::Index;
use super::{LocalNames, steering};

#[derive(Default)]
pub struct Writer {
    state: Mutex<State>,
    /// Held while the local names are written. Kept, for when the maps come back to this daemon.
    local: Mutex<Option<LocalNames>>,
}

#[derive(Default)]
struct State {
    /// False before this daemon takes over, and while a newer one runs.
    is_active: bool,
    control: Control,
    detours_barred: bool,
    index: Index,
}

impl Writer {
    pub fn is_active(&self) -> bool {
        self.state.lock().is_active
    }

    pub fn fill(&self) -> [usize; SIZE_CLASSES.len()] {
        self.state.lock().index.fill()
    }

    /// Adopts the answers in the maps if they were made under the same settings.
    pub fn take_over(&self, maps: &Maps) -> Result<(), Error> {
        let found = maps.control()?;
        {
            let mut state = self.state.lock();
            // A new seed puts every old answer out of reach at once, and so too those that the
            // outgoing daemon writes before it notices us.
            let is_warm = found.settings == state.control.settings;
            state.control.seed = if is_warm { found.seed } else { rand::random() };
            state.control.has_private_names = found.has_private_names;
            state.index = Index::default();
            state.is_active = true;
            state.write_control(maps)?;
        }
        self.reconcile(maps)?;
        self.write_local(maps, &self.local.lock())
    }

    pub fn is_overwritten(&self, maps: &Maps) -> bool {
        let state = self.state.lock();
        state.is_active && maps.control().is_ok_and(|found| found.seed != state.control.seed)
    }

    pub fn stand_down(&self) {
        let mut state = self.state.lock();
        (state.is_active, state.index) = (false, Index::default());
    }

    pub fn steer(&self, maps: &Maps, control: Control) -> Result<(), Error> {
        let mut state = self.state.lock();
        let Control { seed, has_private_names, .. } = state.control;
        state.control = Control { seed, has_private_names, ..control };
        state.write_control(maps)
    }

    /// Returns whether that is news.
    pub fn bar_detours(&self, maps: &Maps) -> Result<bool, Error> {
        let mut state = self.state.lock();
        let is_news = !std::mem::replace(&mut state.detours_barred, true);
        state.write_control(maps).map(|()| is_news)
    }

    pub fn publish(&self, maps: &Maps, variant: Variant, replay: &Replay, body: &[u8]) {
        let mut state = self.state.lock();
        let key = state.key(variant, Answers::question(body));
        let is_there = state.index.find(key).is_some_and(|(_, stored)| stored >= replay.stored_at);
        if state.is_active && !is_there && !state.index.is_permanent(key) {
            state.index.put(&maps.answers, key, (variant, replay, body), false);
        }
    }

    pub fn remove(&self, maps: &Maps, variant: Variant, question: &[u8]) {
        let mut state = self.state.lock();
        let key = state.key(variant, question);
        if !state.index.is_permanent(key) {
            state.index.delete(&maps.answers, key);
        }
    }

    pub fn withdraw(&self, maps: &Maps, goes: impl Fn(u8, &[u8]) -> bool) -> Result<(), Error> {
        self.review(maps, |answer, is_permanent| {
            !is_permanent && goes(answer.head.variant.scope, name(answer))
        })
    }

    /// Makes the index agree with the maps, which an outgoing daemon may also have written.
    pub fn reconcile(&self, maps: &Maps) -> Result<(), Error> {
        self.review(maps, |_, _| false)
    }

    pub fn sweep(&self, maps: &Maps) {
        let now = now();
        let expired = self.state.lock().index.expired(now);
        for key in expired {
            self.state.lock().index.delete_if_expired(&maps.answers, key, now);
        }
        self.state.lock().index.shrink();
    }

    pub fn set_local(&self, maps: &Maps, names: LocalNames) -> Result<(), Error> {
        let mut local = self.local.lock();
        *local = Some(names);
        self.write_local(maps, &local)
    }

    fn write_local(&self, maps: &Maps, names: &Option<LocalNames>) -> Result<(), Error> {
        let Some(names) = names.as_ref().filter(|_| self.is_active()) else { return Ok(()) };
        let mut private = HashMap::new();
        for (name, reach) in &names.private {
            let known = private.entry(private_key(name)).or_insert(*reach);
            if *reach == Reach::Zone {
                *known = Reach::Zone;
            }
        }

        let seed = self.state.lock().control.seed;
        let mut unwritten: HashMap<u64, _> = (names.answers.iter())
            .map(|(variant, replay, body)| {
                let key = Answers::key(seed, *variant, Answers::question(body));
                (key, (*variant, replay, &**body))
            })
            .collect();
        // What was made from earlier local names goes, and so does what upstream said of new ones.
        self.review(maps, |answer, is_permanent| match unwritten.get(&answer.key) {
            Some(&(_, replay, body)) => {
                if is_permanent && body == answer.body && replay.label == answer.head.replay.label {
                    unwritten.remove(&answer.key);
                }
                false
            }
            None if answer.head.replay.fresh_ms == Replay::FOREVER || is_permanent => true,
            None => private.get(&private_key(name(answer))) == Some(&Reach::Name),
        })?;
        let left_out = (unwritten.into_iter())
            .filter(|&(key, answer)| {
                let mut state = self.state.lock();
                let is_left_out = !state.index.put(&maps.answers, key, answer, true);
                if is_left_out {
                    state.index.delete(&maps.answers, key);
                }
                is_left_out
            })
            .count();
        if left_out > 0 {
            warn!(
                "{left_out} hosts answers do not fit the kernel's maps, and enter them when asked"
            );
        }

        let mut state = self.state.lock();
        state.control.has_private_names = (!private.is_empty()).into();
        state.write_control(maps)?;
        drop(state);
        maps.set_private(&private)
    }

    /// Goes through the maps themselves. Deletes what has expired, is under another seed or `goes`,
    /// which also learns whether the answer is permanent, and indexes the rest.
    fn review(
        &self,
        maps: &Maps,
        mut goes: impl FnMut(&StoredAnswer, bool) -> bool,
    ) -> Result<(), Error> {
        let now = now();
        maps.answers.for_each(|answer| {
            let StoredAnswer { class, key, head, .. } = answer;
            let mut state = self.state.lock();
            if !state.is_active {
                return;
            }
            let known = state.index.find(key);
            let is_a_stray_copy = known.is_some_and(|(its_class, _)| its_class != class);
            let was_since_renewed = known.is_some_and(|(_, at)| at != head.replay.stored_at);
            let has_expired = !head.replay.is_fresh(now) && !was_since_renewed;
            let is_unreachable = key != state.key(head.variant, answer.question());
            if is_a_stray_copy {
                maps.answers.delete(class, key);
            } else if has_expired || is_unreachable || goes(&answer, state.index.is_permanent(key))
            {
                state.index.delete(&maps.answers, key);
                maps.answers.delete(class, key);
            } else if known.is_none() && maps.answers.head(class, key).is_some() {
                state.index.note(key, class, &head.replay, false);
            }
        })
    }
}

impl State {
    fn key(&self, variant: Variant, question: &[u8]) -> u64 {
        Answers::key(self.control.seed, variant, question)
    }

    fn write_control(&self, maps: &Maps) -> Result<(), Error> {
        match (self.is_active, self.detours_barred) {
            (false, _) => Ok(()),
            (true, false) => maps.set_control(&self.control),
            (true, true) => maps.set_control(&steering::without_detours(self.control)),
        }
    }
}

fn name<'a>(answer: &'a StoredAnswer) -> &'a [u8] {
    answer.question().split_last_chunk::<4>().map_or(&[], |(name, _)| name)
}
