//! One thread's sockets to the upstreams, and the choice of one for each query.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use nodedns_abi::MILLISECOND;
use nodedns_config::Forward;
use nodedns_resolver::Question;

use super::Peer;
use super::channel::{Channel, Pending};
use super::datagram::Datagrams;
use super::stream::Stream;

/// Queries share a UDP port only while they overlap, and then only this many, for this long. That
/// is too short for the port to be found, and spares a busy node most of the cost of sockets.
const QUERIES_PER_PORT: usize = 32;
const PORT_LIFE: u64 = 50 * MILLISECOND;

/// Another connection is opened, up to the limit, when each has this many queries open.
const BUSY_CONNECTION: usize = 64;
const MAX_CONNECTIONS: usize = 4;
/// So that a Service's new pods come to get their part of the traffic.
const DEFAULT_MAX_AGE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Pools {
    by_peer: RefCell<HashMap<u64, Pool>>,
    query: RefCell<Vec<u8>>,
}

#[derive(Default)]
struct Pool {
    port: Option<(Rc<Channel>, Datagrams)>,
    connections: Vec<(Rc<Channel>, Rc<Stream>)>,
}

/// How a question is to be sent.
#[derive(Clone, Copy)]
pub(super) struct Manner {
    pub tcp: bool,
    pub edns: bool,
    pub recursion: bool,
}

impl Pools {
    pub(super) fn send(
        &self,
        peer: &Arc<Peer>,
        forward: &Forward,
        question: &Rc<Question>,
        manner: Manner,
        now: u64,
    ) -> Pending {
        let mut pools = self.by_peer.borrow_mut();
        let pool = pools.entry(peer.id).or_default();
        let mut query = self.query.borrow_mut();
        let mut expect = |channel: &Rc<Channel>| {
            let pending = channel.expect(question);
            query.clear();
            question.write_query(&mut query, pending.id, manner.recursion, manner.edns);
            pending
        };

        if manner.tcp || peer.uses_tls() {
            let (channel, stream) = pool.connection(peer, forward, now);
            let pending = expect(channel);
            stream.send(&query);
            return pending;
        }
        let (pending, sent) = match pool.port(peer, now) {
            Ok((channel, socket)) => (expect(channel), socket.send(&query)),
            Err(error) => (expect(&Channel::new(now)), Err(error)),
        };
        if let Err(error) = sent {
            tracing::debug!("upstream {}: {error}", peer.address);
            pending.channel.fail(false);
        }
        pending
    }

    /// Forgets the servers to which no socket is open, as a reload may have removed them.
    pub fn prune(&self) {
        self.by_peer
            .borrow_mut()
            .retain(|_, pool| pool.connections.iter().any(|(channel, _)| !channel.is_retired()));
    }
}

impl Pool {
    fn port(&mut self, peer: &Peer, now: u64) -> io::Result<&(Rc<Channel>, Datagrams)> {
        let takes_more = |(channel, _): &(Rc<Channel>, _)| {
            !channel.is_retired()
                && channel.load() > 0
                && channel.taken() < QUERIES_PER_PORT
                && now < channel.opened_at + PORT_LIFE
        };
        let port = match self.port.take().filter(takes_more) {
            Some(port) => port,
            None => {
                let channel = Channel::new(now);
                (channel.clone(), Datagrams::open(peer.address, channel)?)
            }
        };
        Ok(self.port.insert(port))
    }

    fn connection(
        &mut self,
        peer: &Arc<Peer>,
        forward: &Forward,
        now: u64,
    ) -> &(Rc<Channel>, Rc<Stream>) {
        let max_age = forward.max_age.unwrap_or(DEFAULT_MAX_AGE);
        self.connections.retain(|(channel, _)| {
            if Duration::from_nanos(now.saturating_sub(channel.opened_at)) >= max_age {
                channel.retire();
            }
            !channel.is_retired()
        });
        let loads = || self.connections.iter().map(|(channel, _)| channel.load());
        let index = match loads().position(|load| load < BUSY_CONNECTION) {
            Some(index) => index,
            None if self.connections.len() < MAX_CONNECTIONS => {
                let channel = Channel::new(now);
                let stream = Stream::open(peer.clone(), channel.clone(), forward.expire);
                self.connections.push((channel, stream));
                self.connections.len() - 1
            }
            None => loads().zip(0..).min().map_or(0, |(_, index)| index),
        };
        &self.connections[index]
    }
}
