//! The stages that make a response, in the order in which a question meets them.
//!
//! The cache stands before them all and keeps their end result under the client's own question, so
//! a hit runs none of them. They are first run without an upstream, to see whether the node knows
//! the answer itself, so they must have no side effects.

use std::net::SocketAddr;

use nodedns_config::Forward;

use crate::{Failure, Question, Resolver, Response, Zone};

/// Who asked, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Asker {
    pub client: SocketAddr,
    /// A member of [`Settings::listeners`](nodedns_config::Settings::listeners).
    pub listener: SocketAddr,
    pub tcp: bool,
}

/// Asks the upstreams of a `forward` directive.
pub trait Forwarder {
    fn forward(
        &self,
        forward: &Forward,
        question: &Question,
    ) -> impl Future<Output = Result<Response, Failure>>;
}

impl Resolver {
    /// Runs the stages. The response may carry any names: it is given the question when it is stored.
    pub async fn resolve(
        &self,
        zone: &Zone,
        question: &Question,
        _asker: &Asker,
        upstream: &impl Forwarder,
    ) -> Result<Response, Failure> {
        if !zone.served {
            return Err(Failure::NoZone);
        }
        match zone.server.forwards.iter().find(|forward| forward.takes(question.name())) {
            Some(forward) => upstream.forward(forward, question).await,
            None => Err(Failure::Unanswered),
        }
    }
}
