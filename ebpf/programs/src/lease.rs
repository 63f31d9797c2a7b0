//! Admission. A kernel answer comes before the node's firewall, so only a client that has lately
//! had a reply through that firewall gets one.

use nodedns_abi::{Client, LEASE_LIFE, LEASE_RENEWAL, Lease, SECOND};

use crate::{maps::LEASES, scratch::Scratch};

/// A lease in the map, which other CPUs may be reading and writing.
#[derive(Clone, Copy)]
pub struct Held(*mut Lease);

impl Held {
    #[inline(always)]
    pub fn is_due(self, now: u64) -> bool {
        // SAFETY: a map's value stays valid until the program ends.
        unsafe { now >= (*self.0).renew_at }
    }

    /// Leaves the query that is let through a second to be answered, before another is.
    #[inline(always)]
    pub fn await_renewal(self, now: u64) {
        // SAFETY: as above.
        unsafe { (*self.0).renew_at = now + SECOND };
    }
}

#[inline(always)]
pub fn of_sender(Scratch { now, frame, .. }: &Scratch) -> Option<Held> {
    let (ip, server, mac) = (frame.source, frame.destination, frame.source_mac);
    let lease = LEASES.get_ptr_mut(Client { ip, server, link: frame.link, reserved: 0, mac })?;
    // SAFETY: as in `Held`.
    (unsafe { *now < (*lease).ends_at }).then_some(Held(lease))
}

/// Admits the client that this reply goes to.
#[inline(never)]
pub fn grant(Scratch { now, frame, .. }: &Scratch) {
    let (ip, server, mac) = (frame.destination, frame.source, frame.destination_mac);
    let client = Client { ip, server, link: frame.link, reserved: 0, mac };
    let lease = Lease { ends_at: now + LEASE_LIFE, renew_at: now + LEASE_RENEWAL };
    match LEASES.get_ptr_mut(client) {
        // SAFETY: as in `Held`. Writing in place takes none of the map's locks.
        Some(held) => unsafe { *held = lease },
        // Without a lease the client is merely served by the daemon.
        None => drop(LEASES.insert(client, lease, 0)),
    }
}
