//! One upstream server, and what is known of its health.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use nodedns_config::Forward;
use tokio::sync::Notify;

use super::tls::Tls;

/// From best to worst.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Up,
    /// A query to it has failed or is overdue, and it has said nothing since.
    Suspect,
    /// It has failed more than `max_fails` health checks in a row.
    Down,
    /// It forwards our queries back to us, and gets none.
    Looping,
}

pub struct Peer {
    pub address: SocketAddr,
    pub failed_checks: AtomicU64,
    /// Random, and part of the name that probes it for a loop.
    pub(super) id: u64,
    pub(super) tls: Option<Tls>,
    /// Tells the task that probes it that it has become suspect.
    pub(super) suspected: Notify,
    /// When it was last probed for a loop, or 0.
    pub(super) loop_probed_at: AtomicU64,
    /// When such a probe last came back to us, or 0 if a later one did not.
    pub(super) loop_seen_at: AtomicU64,
    max_fails: u32,
    suspect: AtomicBool,
    fails: AtomicU32,
    heard_at: AtomicU64,
    latency_ns: AtomicU64,
}

impl Peer {
    pub(super) fn new(address: SocketAddr, tls: Option<Tls>, forward: &Forward) -> Self {
        Self {
            address,
            failed_checks: 0.into(),
            id: rand::random(),
            tls,
            suspected: Notify::new(),
            loop_probed_at: 0.into(),
            loop_seen_at: 0.into(),
            max_fails: forward.max_fails,
            suspect: false.into(),
            fails: 0.into(),
            heard_at: 0.into(),
            latency_ns: 0.into(),
        }
    }

    pub fn health(&self) -> Health {
        if self.loop_seen_at.load(Relaxed) != 0 {
            Health::Looping
        } else if self.fails.load(Relaxed) > self.max_fails {
            Health::Down
        } else if self.suspect.load(Relaxed) {
            Health::Suspect
        } else {
            Health::Up
        }
    }

    /// A moving average of how long its replies take, if there was any.
    pub fn latency(&self) -> Option<Duration> {
        Some(Duration::from_nanos(self.latency_ns.load(Relaxed))).filter(|it| !it.is_zero())
    }

    pub fn uses_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Any reply shows that it is up.
    pub(super) fn heard(&self, sent_at: u64, now: u64) {
        let (took, average) = (now - sent_at, self.latency_ns.load(Relaxed));
        self.latency_ns.store(if average == 0 { took } else { (7 * average + took) / 8 }, Relaxed);
        self.heard_at.store(now, Relaxed);
        if self.suspect.swap(false, Relaxed) && self.fails.swap(0, Relaxed) > self.max_fails {
            tracing::info!("upstream {} answers again", self.address);
        }
    }

    /// Reports that a query sent at `sent_at` has failed or is overdue.
    pub(super) fn doubt(&self, sent_at: u64) {
        let silent = self.heard_at.load(Relaxed) < sent_at;
        if silent && self.max_fails > 0 && !self.suspect.swap(true, Relaxed) {
            self.suspected.notify_one();
        }
    }

    pub(super) fn failed_check(&self, sent_at: u64) {
        self.failed_checks.fetch_add(1, Relaxed);
        if self.heard_at.load(Relaxed) < sent_at
            && self.fails.fetch_add(1, Relaxed) == self.max_fails
        {
            tracing::warn!("upstream {} is down: it fails its health checks", self.address);
        }
    }
}
