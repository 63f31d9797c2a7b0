//! Which of the daemons on a node writes the maps: the newest that is still there.
//!
//! Each holds a lock on a directory named for the time at which it became ready. A lock ends with
//! its process and means the same to every layout, which a field in a map would not.

use std::fs::{File, TryLockError};

use crate::error::{Doing, Error};
use crate::pins::{PinDir, make_directory, names, remove_tree};

/// Dropping it hands over to the next newest daemon.
pub struct Generation {
    pins: PinDir,
    number: u64,
    _lock: File,
}

impl Generation {
    pub fn claim(pins: &PinDir) -> Result<Self, Error> {
        let claimed = Self::enter(pins, crate::now())?;
        for dead in numbers(pins).filter(|&other| other < claimed.number && !is_held(pins, other)) {
            remove_tree(&pins.daemons().join(dead.to_string()))?;
        }
        Ok(claimed)
    }

    /// Whether any daemon that has claimed a generation still runs.
    pub fn is_any_running(pins: &PinDir) -> bool {
        numbers(pins).any(|number| is_held(pins, number))
    }

    /// Also restores this daemon's own entry, if someone has removed it.
    pub fn is_newest(&mut self) -> Result<bool, Error> {
        let present: Vec<u64> = numbers(&self.pins).collect();
        if !present.contains(&self.number) {
            *self = Self::enter(&self.pins, self.number)?;
        }
        Ok(!present.iter().any(|&other| other > self.number && is_held(&self.pins, other)))
    }

    fn enter(pins: &PinDir, number: u64) -> Result<Self, Error> {
        let path = pins.daemons().join(number.to_string());
        make_directory(&path)?;
        let lock = File::open(&path).and_then(|file| file.lock().map(|()| file));
        let lock = lock.doing(format_args!("locking {}", path.display()))?;
        Ok(Self { pins: pins.clone(), number, _lock: lock })
    }
}

fn numbers(pins: &PinDir) -> impl Iterator<Item = u64> + use<> {
    names(&pins.daemons()).filter_map(|name| name.parse().ok())
}

fn is_held(pins: &PinDir, number: u64) -> bool {
    let entry = File::open(pins.daemons().join(number.to_string()));
    entry.is_ok_and(|entry| matches!(entry.try_lock_shared(), Err(TryLockError::WouldBlock)))
}
