//! The pinned maps.

use std::collections::HashMap;
use std::ops::Index;

use aya::maps::lpm_trie::{Key, LpmTrie};
use aya::maps::{Array, Map, MapData, MapError, MapInfo, PerCpuArray, PerCpuHashMap};
use nodedns_abi::*;
use parking_lot::Mutex;

use crate::answers::Answers;
use crate::error::{Doing, Error};
use crate::pins::{Layout, PinDir};
use crate::sys::{self, Pod};

const CONTROL: &str = "nodedns_control";
const UNTIL: &str = "nodedns_until";
const PRIVATE: &str = "nodedns_private";
const COUNTS: &str = "nodedns_counts";
const TALLIES: &str = "nodedns_tallies";

/// A pinned map's name, value size and capacity.
pub(crate) type Shape = (&'static str, usize, usize);

pub(crate) fn pinned_shapes() -> impl Iterator<Item = Shape> {
    // Each CPU takes 128 free slots of an LRU map at a time. On a large node that would leave the
    // map so short that it evicted entries in use.
    let hoarded = 128 * aya::util::nr_cpus().unwrap_or(1);
    let answers = SIZE_CLASSES
        .map(|class| (class.map, size_of::<AnswerHead>() + class.body_len, class.capacity));
    answers.into_iter().chain([
        (CONTROL, size_of::<Control>(), 1),
        (UNTIL, size_of::<u64>(), Until::COUNT),
        (PRIVATE, size_of::<Reach>(), MAX_PRIVATE_NAMES),
        ("nodedns_leases", size_of::<Lease>(), MAX_LEASES + hoarded),
        ("nodedns_flows", size_of::<Detour>(), MAX_FLOWS + hoarded),
        (COUNTS, size_of::<u64>(), Outcome::ALL.len()),
        (TALLIES, size_of::<Tallied>(), MAX_TALLIES),
    ])
}

/// Whether a map that is pinned there has another shape than ours. aya would use it unchecked.
pub(crate) fn has_misfit(layout: &Layout) -> bool {
    pinned_shapes().any(|(name, value_size, capacity)| {
        MapInfo::from_pin(layout.map(name)).is_ok_and(|map| {
            (map.value_size() as usize, map.max_entries() as usize) != (value_size, capacity)
        })
    })
}

pub struct Maps {
    pub answers: Answers,
    control: Mutex<Array<MapData, Pod<Control>>>,
    until: Mutex<Array<MapData, u64>>,
    private: Mutex<LpmTrie<MapData, u64, u8>>,
    counts: PerCpuArray<MapData, u64>,
    tallies: PerCpuHashMap<MapData, u64, Pod<Tallied>>,
}

/// How often each [`Outcome`] has come about since the maps were made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counts([u64; Outcome::ALL.len()]);

impl Index<Outcome> for Counts {
    type Output = u64;

    fn index(&self, outcome: Outcome) -> &u64 {
        &self.0[outcome as usize]
    }
}

impl Counts {
    pub fn iter(&self) -> impl Iterator<Item = (Outcome, u64)> {
        Outcome::ALL.iter().copied().zip(self.0)
    }
}

impl Maps {
    pub fn open(pins: &PinDir) -> Result<Self, Error> {
        let layout = pins.layout();
        if !layout.map(CONTROL).exists() {
            return Err(Error::NotPinned(layout.path().to_owned()));
        }
        Ok(Self {
            answers: Answers::open(&layout)?,
            control: Mutex::new(open(&layout, CONTROL)?),
            until: Mutex::new(open(&layout, UNTIL)?),
            private: Mutex::new(open(&layout, PRIVATE)?),
            counts: open(&layout, COUNTS)?,
            tallies: open(&layout, TALLIES)?,
        })
    }

    pub fn control(&self) -> Result<Control, Error> {
        self.control.lock().get(&0, 0).map(|Pod(control)| control).doing("reading the control map")
    }

    pub fn set_control(&self, control: &Control) -> Result<(), Error> {
        self.control.lock().set(0, Pod(*control), 0).doing("writing the control map")
    }

    /// When the state ends, on the clock of [`now`](crate::now).
    pub fn until(&self, state: Until) -> Result<u64, Error> {
        self.until.lock().get(&(state as u32), 0).doing(format_args!("reading {UNTIL}"))
    }

    pub fn set_until(&self, state: Until, end: u64) -> Result<(), Error> {
        self.until.lock().set(state as u32, end, 0).doing(format_args!("writing {UNTIL}"))
    }

    /// Replaces the private names, which are given by [`private_key`].
    pub fn set_private(&self, names: &HashMap<u64, Reach>) -> Result<(), Error> {
        let replace = |map: &mut LpmTrie<MapData, u64, u8>| {
            let mut missing = names.clone();
            for (key, reach) in map.iter().collect::<Result<Vec<_>, _>>()? {
                match names.get(&key.data()) {
                    Some(&wanted) if wanted as u8 == reach => drop(missing.remove(&key.data())),
                    Some(_) => {}
                    None => map.remove(&key)?,
                }
            }
            let mut missing = missing.into_iter();
            missing
                .try_for_each(|(key, reach)| map.insert(&Key::new(u64::BITS, key), reach as u8, 0))
        };
        replace(&mut self.private.lock()).doing(format_args!("writing {PRIVATE}"))
    }

    pub fn counts(&self) -> Result<Counts, Error> {
        let mut counts = Counts([0; _]);
        for (sum, per_cpu) in counts.0.iter_mut().zip(self.counts.iter()) {
            *sum = per_cpu.doing(format_args!("reading {COUNTS}"))?.iter().sum();
        }
        Ok(counts)
    }

    /// Kernel hits since the maps were made.
    pub fn tallies(&self) -> Result<Vec<(HitKind, Tally)>, Error> {
        let add = |(kind, sum): (HitKind, Tally), Pod(cpu): &Pod<Tallied>| {
            let sum = Tally {
                hits: sum.hits + cpu.tally.hits,
                query_bytes: sum.query_bytes + cpu.tally.query_bytes,
                reply_bytes: sum.reply_bytes + cpu.tally.reply_bytes,
            };
            (if cpu.tally.hits > 0 { cpu.kind } else { kind }, sum)
        };
        let entries = self.tallies.iter();
        let summed =
            entries.map(|entry| Ok::<_, MapError>(entry?.1.iter().fold(Default::default(), add)));
        summed.collect::<Result<_, _>>().doing(format_args!("reading {TALLIES}"))
    }

    /// The kernel memory, in bytes, that the pinned maps take. Before Linux 6.4 the kernel reports
    /// what a map would take when full.
    pub fn memory(pins: &PinDir) -> Result<u64, Error> {
        let layout = pins.layout();
        let memory = |(name, ..): Shape| {
            sys::map_memory(&layout.map(name)).doing(format_args!("measuring {name}"))
        };
        pinned_shapes().map(memory).sum()
    }
}

pub(crate) fn control_id(layout: &Layout) -> Result<u32, Error> {
    MapInfo::from_pin(layout.map(CONTROL)).map(|map| map.id()).doing("opening the control map")
}

fn open<T: TryFrom<Map, Error = MapError>>(layout: &Layout, name: &str) -> Result<T, Error> {
    let map = MapData::from_pin(layout.map(name)).and_then(Map::from_map_data);
    map.and_then(T::try_from).doing(format_args!("opening {name}"))
}
