//! The one place where the query threads report what they did: metrics, the query log and tracing
//! all start here. It is on the path of every hit, so it must neither block nor contend.

use nodedns_abi::Event;
use nodedns_host::network;
use nodedns_resolver::{Answer, Asker, Outcome, Query, Zone};

use crate::{Generation, Peer};

/// A query that userspace has replied to.
pub struct Served<'a> {
    pub query: &'a Query,
    pub asker: &'a Asker,
    pub zone: &'a Zone,
    pub outcome: Outcome<&'a Answer>,
    /// The message that was sent.
    pub reply: &'a [u8],
    /// When the query was read, and when its reply was written. A batch of hits shares one time.
    pub received: u64,
    pub replied: u64,
}

/// An upstream's reply to one query.
pub struct Exchange<'a> {
    pub peer: &'a Peer,
    pub tcp: bool,
    /// Whether the query went out on a socket that was already open.
    pub reused: bool,
    pub rcode: u16,
    pub took_ns: u64,
}

/// What all threads' observers share. The daemon's handle gives access to it.
#[derive(Default)]
pub struct Observers {}

impl Observers {
    /// Called once on each query thread.
    pub(crate) fn for_thread(&self) -> Observer {
        Observer {}
    }

    /// A kernel hit that is logged, traced or near expiry. Not called on a query thread.
    pub(crate) fn kernel_hit(&self, _event: &Event, _generation: &Generation) {}

    /// A link, address or rule was put back, or could not be.
    pub(crate) fn network_checked(&self, _event: network::Event) {}
}

/// One query thread's own state.
pub(crate) struct Observer {}

impl Observer {
    pub fn served(&mut self, _served: &Served) {}

    /// A cached answer is being fetched anew before any client has to wait for it.
    pub fn prefetched(&mut self, _zone: &Zone, _asker: &Asker) {}

    pub fn exchanged(&mut self, _exchange: &Exchange) {}
}
