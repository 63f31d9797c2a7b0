//! When and where a question is sent again, until some upstream answers it.
//!
//! Earlier attempts stay open, so that a slow upstream's reply counts whenever it comes.

use nodedns_abi::MILLISECOND;
use nodedns_abi::dns::flag;
use nodedns_config::{Forward, Transport};

use crate::wire::{Reader, rcode};
use crate::{Failure, Question, Response};

/// The times of the retries, in milliseconds. Two fall within the 1 s that injected pods wait, and
/// no pause is so long that an upstream's return goes unnoticed for 1 s.
const RETRIES: [u64; 5] = [300, 650, 1400, 2200, 3100];
/// Ahead of the 5 s after which stub resolvers give up by default.
const GIVE_UP: u64 = 4000;

/// One query to one upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt {
    /// An index into the upstreams, which the caller has put in order of preference.
    pub server: usize,
    pub tcp: bool,
    pub edns: bool,
}

/// What became of an [`Attempt`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    Replied(Response),
    /// The reply was cut short, with TC or without.
    Truncated,
    /// An error that does not repeat the question, and so may be no client's answer.
    Rejected(u16),
    Unreachable,
    /// A connection that had been working was closed first.
    Interrupted,
}

impl Report {
    /// `None` unless `message` responds to `question` (RFC 5452 9.1). The caller checks the ID.
    pub fn read(message: &[u8], question: &Question, tcp: bool) -> Option<Self> {
        let mut reader = Reader::new(message);
        let header = reader.header()?;
        let (rcode, truncated) = (header.flags & flag::RCODE, header.flags & flag::TC != 0);
        if header.flags & (flag::QR | flag::OPCODE) != flag::QR {
            return None;
        }
        match header.questions {
            1 if question.is_spelled(reader.question()?) => {}
            0 if truncated => return Some(Self::Truncated),
            0 if rcode != rcode::NOERROR && rcode != rcode::NXDOMAIN => {
                return Some(Self::Rejected(rcode));
            }
            _ => return None,
        }
        let response = Response::parse(message).filter(|_| tcp || !truncated);
        Some(response.map_or(Self::Truncated, Self::Replied))
    }

    /// `None` if upstream said nothing.
    pub fn rcode(&self) -> Option<u16> {
        match self {
            Self::Replied(response) => Some(response.rcode),
            Self::Truncated => Some(rcode::NOERROR),
            Self::Rejected(rcode) => Some(*rcode),
            Self::Unreachable | Self::Interrupted => None,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    Send(Attempt),
    Wait,
    Done(Result<Response, Failure>),
}

/// The progress of one question.
pub struct Retries<'a> {
    forward: &'a Forward,
    servers: usize,
    started: u64,
    retries: usize,
    /// Attempts that have had no report.
    open: usize,
    failures: usize,
    last: Attempt,
    /// What the client gets if nothing better comes.
    fallback: Option<Response>,
}

impl<'a> Retries<'a> {
    /// Also gives the first attempt. UDP comes first whichever way the client came, since some
    /// outside resolvers drop TCP.
    pub fn start(forward: &'a Forward, servers: usize, now: u64) -> (Self, Attempt) {
        let last = Attempt { server: 0, tcp: forward.transport == Transport::ForceTcp, edns: true };
        let (retries, open, failures, fallback) = (0, 1, 0, None);
        (Self { forward, servers, started: now, retries, open, failures, last, fallback }, last)
    }

    /// When to call [`Self::timed_out`].
    pub fn deadline(&self) -> u64 {
        self.started + RETRIES.get(self.retries).unwrap_or(&GIVE_UP) * MILLISECOND
    }

    pub fn timed_out(&mut self) -> Next {
        if self.retries == RETRIES.len() {
            return self.give_up(Failure::Timeout);
        }
        self.retries += 1;
        self.send_elsewhere()
    }

    pub fn reported(&mut self, attempt: Attempt, report: Report, now: u64) -> Next {
        self.open -= 1;
        let rcode = report.rcode();
        match report {
            Report::Interrupted => self.send(attempt),
            // A server from before EDNS (RFC 6891 7).
            _ if attempt.edns && rcode == Some(rcode::FORMERR) => {
                self.send(Attempt { edns: false, ..attempt })
            }
            Report::Truncated if !attempt.tcp && self.last.tcp => Next::Wait,
            Report::Truncated if !attempt.tcp => {
                (self.started, self.retries) = (now, 0);
                self.send(Attempt { tcp: true, ..attempt })
            }
            Report::Replied(response) if self.forward.failover.contains(&response.rcode) => {
                self.fallback = Some(response);
                self.fail(self.servers, Failure::BadReply)
            }
            Report::Replied(response) => Next::Done(Ok(response)),
            Report::Truncated | Report::Rejected(_) => self.fail(self.servers, Failure::BadReply),
            // A lone address may be a Service, where another port leads to another pod.
            Report::Unreachable => self.fail(self.servers.max(2), Failure::Unreachable),
        }
    }

    fn fail(&mut self, tries: usize, failure: Failure) -> Next {
        self.failures += 1;
        match (self.failures < tries, self.open) {
            (true, _) => self.send_elsewhere(),
            (false, 0) => self.give_up(failure),
            (false, _) => Next::Wait,
        }
    }

    fn give_up(&mut self, failure: Failure) -> Next {
        Next::Done(self.fallback.take().ok_or(failure))
    }

    fn send_elsewhere(&mut self) -> Next {
        let server = (self.last.server + 1) % self.servers;
        self.send(Attempt { server, edns: true, ..self.last })
    }

    fn send(&mut self, attempt: Attempt) -> Next {
        self.open += 1;
        self.last = Attempt { tcp: self.last.tcp || attempt.tcp, ..attempt };
        Next::Send(attempt)
    }
}
