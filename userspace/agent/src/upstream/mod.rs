//! The servers that misses go to.
//!
//! A [`Group`] is one `forward` directive, and a [`Peer`] one of its servers; all threads share
//! their health. Each thread has its own [`Pools`] of sockets to them.

mod channel;
mod datagram;
mod fetch;
mod group;
mod peer;
mod pool;
mod probe;
mod stream;
mod tls;

use std::sync::Arc;

use foldhash::HashMap;
use nodedns_config::Forward;
use nodedns_resolver::Resolver;

pub(crate) use fetch::Fetcher;
pub use group::Group;
pub use peer::{Health, Peer};
pub(crate) use pool::Pools;
pub(crate) use probe::watch;
pub use tls::TlsError;

pub struct Upstreams {
    groups: Vec<Arc<Group>>,
    /// By the address of the directive within the resolver's zones, which hold it in place. Equal
    /// directives are kept apart, since a server may loop for one zone and not for another.
    by_directive: HashMap<usize, Arc<Group>>,
}

impl Upstreams {
    pub(crate) fn new(resolver: &Resolver, previous: Option<&Self>) -> Result<Self, TlsError> {
        let mut upstreams = Self { groups: Vec::new(), by_directive: HashMap::default() };
        let known = previous.map(Self::groups).unwrap_or_default();
        for zone in resolver.scopes().iter().flat_map(|scope| scope.zones()) {
            for forward in &zone.server.forwards {
                if upstreams.group(forward).is_some() {
                    continue;
                }
                let group = match known.iter().find(|group| group.is_for(&zone.server, forward)) {
                    Some(group) => group.clone(),
                    None => Arc::new(Group::new(&zone.server, forward)?),
                };
                upstreams.by_directive.insert(std::ptr::from_ref(forward).addr(), group.clone());
                upstreams.groups.push(group);
            }
        }
        Ok(upstreams)
    }

    pub fn groups(&self) -> &[Arc<Group>] {
        &self.groups
    }

    /// The group of a directive that was reached through a [`Zone`](nodedns_resolver::Zone).
    pub(crate) fn group(&self, forward: &Forward) -> Option<&Arc<Group>> {
        self.by_directive.get(&std::ptr::from_ref(forward).addr())
    }
}
