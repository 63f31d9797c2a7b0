//! The stages that make a response, in the order in which a question meets them.
//!
//! The cache stands before them all and keeps their end result under the client's own question, so
//! a hit runs none of them. They are first run without an upstream, to see whether the node knows
//! the answer itself, so they must have no side effects.

use std::net::SocketAddr;

use nodedns_config::{Forward, Server};

use crate::stages::rename::Renaming;
use crate::stages::{dns64, health, hosts, template, whoami};
use crate::{Failure, Origin, Question, Resolver, Response, Zone};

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

/// How many CNAMEs from templates may follow one another.
const MAX_CHAIN: usize = 8;

impl Resolver {
    /// Runs the stages. The response may carry any names: it is given the question when it is stored.
    pub async fn resolve(
        &self,
        zone: &Zone,
        question: &Question,
        asker: &Asker,
        upstream: &impl Forwarder,
    ) -> Result<Response, Failure> {
        let response = self.resolve_in(zone, question, asker, upstream).await?;
        if response.origin != Origin::Template {
            return Ok(response);
        }
        // Rare stages are boxed, since every miss holds this future while it waits.
        Box::pin(self.follow_cnames(response, question, asker, upstream)).await
    }

    async fn follow_cnames(
        &self,
        mut response: Response,
        question: &Question,
        asker: &Asker,
        upstream: &impl Forwarder,
    ) -> Result<Response, Failure> {
        for _ in 0..MAX_CHAIN {
            let Some(target) = template::dangling_target(question, &response) else {
                return Ok(response);
            };
            let Some(zone) = self.zone(&target).filter(|zone| zone.served) else {
                return Ok(response);
            };
            let rest = self.resolve_in(zone, &target, asker, upstream).await?;
            if !template::append(&mut response, rest) {
                return Ok(response);
            }
        }
        Err(Failure::BadTemplate)
    }

    async fn resolve_in(
        &self,
        zone: &Zone,
        question: &Question,
        asker: &Asker,
        upstream: &impl Forwarder,
    ) -> Result<Response, Failure> {
        let hosts = &self.settings().hosts;
        if let Some(response) = hosts::node(hosts, question).or_else(|| health::answer(question)) {
            return Ok(response);
        }
        if !zone.served {
            return Err(Failure::NoZone);
        }
        let server = &*zone.server;
        let renaming = match Renaming::of(server, question) {
            Ok(renaming) => renaming,
            Err(no_such_name) => return Ok(no_such_name.into()),
        };
        let question = renaming.as_ref().map_or(question, |renaming| &renaming.question);

        let mut response = look_up(server, question, asker, upstream).await?;
        if let Some(dns64) = &server.dns64
            && let Some(a) = dns64::substitute(dns64, question, asker, &response).map(Box::new)
        {
            let a = Box::pin(look_up(server, &a, asker, upstream)).await?;
            response = dns64::translate(dns64, response, a);
        }
        if let Some(renaming) = renaming {
            renaming.undo(&mut response);
        }
        Ok(response)
    }
}

/// The first of these that takes the question answers it.
async fn look_up(
    server: &Server,
    question: &Question,
    asker: &Asker,
    upstream: &impl Forwarder,
) -> Result<Response, Failure> {
    if let Some(result) = server.templates.iter().find_map(|it| template::answer(it, question)) {
        return result;
    }
    if let Some(result) = server.hosts.as_ref().and_then(|it| hosts::directive(it, question)) {
        return result;
    }
    let mut forwards = server.forwards.iter().filter(|it| it.takes(question.name())).peekable();
    while let Some(forward) = forwards.next() {
        let response = upstream.forward(forward, question).await?;
        if !forward.next.contains(&response.rcode) || forwards.peek().is_none() {
            return Ok(response);
        }
    }
    if server.whoami {
        return Ok(whoami::answer(question, asker));
    }
    // As in CoreDNS, an empty block refuses its zones.
    let is_empty =
        server.templates.is_empty() && server.hosts.is_none() && server.forwards.is_empty();
    Err(if is_empty { Failure::NoZone } else { Failure::Unanswered })
}
