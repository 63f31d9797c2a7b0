//! A fixed number of places, shared fairly between clients.

use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

/// A client may take a place while it holds fewer than are free. So one client gets at most half,
/// two greedy ones a third each, and some are always left for the quiet.
#[derive(Clone)]
pub(crate) struct Shares(Arc<Mutex<Ledger>>);

struct Ledger {
    free: usize,
    held: HashMap<IpAddr, usize>,
}

/// Given back when dropped.
pub(crate) struct Place {
    shares: Shares,
    client: IpAddr,
}

impl Shares {
    pub fn new(places: usize) -> Self {
        Self(Arc::new(Mutex::new(Ledger { free: places, held: HashMap::default() })))
    }

    pub fn take(&self, client: IpAddr) -> Option<Place> {
        let mut ledger = self.0.lock();
        if ledger.held.get(&client).copied().unwrap_or(0) >= ledger.free {
            return None;
        }
        ledger.free -= 1;
        *ledger.held.entry(client).or_default() += 1;
        Some(Place { shares: self.clone(), client })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut ledger = self.shares.0.lock();
        ledger.free += 1;
        if let Entry::Occupied(mut held) = ledger.held.entry(self.client) {
            *held.get_mut() -= 1;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greedy_clients_leave_room_for_others() {
        let shares = Shares::new(64);
        let grab = |host| -> Vec<_> {
            std::iter::from_fn(|| shares.take([10, 0, 0, host].into())).collect()
        };
        let held = [grab(1), grab(2), grab(3)];
        assert_eq!(held.each_ref().map(Vec::len), [32, 16, 8]);

        drop(held);
        assert!(shares.0.lock().held.is_empty());
        assert_eq!(grab(3).len(), 32);
    }
}
