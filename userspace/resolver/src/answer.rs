//! An answer as both tiers keep it: a [`Replay`] and its body, here in one allocation.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32};
use std::time::Duration;

use nodedns_abi::dns::{self, flag};
use nodedns_abi::{Label, MILLISECOND, Replay, Rotation, Variant};
use nodedns_config::Prefetch;
use triomphe::ThinArc;

use crate::lifetime::Lifetime;
use crate::wire::{Reader, rcode};
use crate::{Failure, Origin, Question, Response, Zone, compress};

/// The query types that CoreDNS's metrics name.
const NAMED_TYPES: [u16; 19] =
    [1, 28, 33, 12, 5, 65, 2, 6, 15, 16, 43, 46, 47, 48, 50, 64, 251, 252, 255];

/// Cheap to clone.
#[derive(Clone)]
pub struct Answer(ThinArc<Head, u8>);

struct Head {
    replay: Replay,
    variant: Variant,
    origin: Origin,
    suits_kernel: bool,
    refresh_asked: AtomicBool,
    /// Its age in seconds at its last hit.
    last_hit: AtomicU16,
    hits: AtomicU32,
    /// The age in milliseconds until which it is served stale without asking upstream first.
    excused_ms: AtomicU32,
}

impl Answer {
    /// Applies the zone's TTL bounds, rotation and logging to what the stages made of `question`.
    pub fn new(
        question: &Question,
        mut response: Response,
        zone: &Zone,
        now: u64,
    ) -> Result<Self, Failure> {
        let life = Lifetime::of(&mut response, question, zone.cache(question.name()));
        let written = compress::write(question, &response).ok_or(Failure::BadReply)?;
        let mut body = written.message;
        let message_len = body.len();
        if life.counts_down {
            body.extend(written.ttl_offsets);
        }
        let replay = Replay {
            stored_at: now,
            fresh_ms: life.fresh_ms,
            refresh_ms: life.refresh_ms,
            label: label(question, &response, zone),
            message_len: message_len as u16,
            ttl_count: ((body.len() - message_len) / 2) as u16,
            rotation: if zone.server.loadbalance { written.rotation } else { Rotation::default() },
        };
        // The kernel knows nothing of `bufsize`, so it gets only what that cannot truncate.
        let kernel_limit = zone.server.bufsize.unwrap_or(u16::MAX).min(dns::EDNS_UDP_SIZE);
        let head = Head {
            replay,
            variant: question.variant,
            origin: response.origin,
            suits_kernel: life.fresh_ms > 0
                && response.is_conclusive()
                && message_len + dns::OPT_LEN <= kernel_limit.into(),
            refresh_asked: false.into(),
            last_hit: 0.into(),
            hits: 0.into(),
            excused_ms: 0.into(),
        };
        Ok(Self(ThinArc::from_header_and_slice(head, &body)))
    }

    fn head(&self) -> &Head {
        &self.0.header.header
    }

    pub fn replay(&self) -> &Replay {
        &self.head().replay
    }

    pub fn body(&self) -> &[u8] {
        &self.0.slice
    }

    /// The DNS message with which the body begins.
    pub fn message(&self) -> &[u8] {
        &self.body()[..self.replay().message_len.into()]
    }

    pub fn variant(&self) -> Variant {
        self.head().variant
    }

    pub fn question(&self) -> Question {
        let wire = Reader::new(&self.body()[dns::HEADER_LEN..]).question();
        Question::checked(wire.expect("a body begins with its question"), self.variant())
    }

    pub(crate) fn answers(&self, question: &Question) -> bool {
        self.variant() == question.variant
            && self.body()[dns::HEADER_LEN..].starts_with(question.wire())
    }

    pub fn origin(&self) -> Origin {
        self.head().origin
    }

    pub fn rcode(&self) -> u16 {
        self.replay().label.rcode.into()
    }

    pub fn is_denial(&self) -> bool {
        self.replay().label.flags & Label::DENIAL != 0
    }

    /// Whether it is upstream's report of its own failure.
    pub fn is_failure(&self) -> bool {
        !matches!(self.rcode(), rcode::NOERROR | rcode::NXDOMAIN | rcode::YXDOMAIN)
    }

    /// Whether the kernel may serve it while it is fresh.
    pub fn suits_kernel(&self) -> bool {
        self.head().suits_kernel
    }

    /// How often userspace has served it, and the answers that it replaced.
    pub fn hits(&self) -> u32 {
        self.head().hits.load(Relaxed)
    }

    pub(crate) fn add_hits(&self, hits: u32) {
        self.head().hits.store(self.hits().saturating_add(hits), Relaxed);
    }

    /// Counts `hits`, from zero if they follow a longer pause than `prefetch` allows.
    pub(crate) fn count_hits(&self, hits: u32, prefetch: Option<Prefetch>, now: u64) {
        if let Some(prefetch) = prefetch.filter(|prefetch| prefetch.hits > 1) {
            let age = self.replay().age(now).try_into().unwrap_or(u16::MAX);
            let pause = age.saturating_sub(self.head().last_hit.swap(age, Relaxed));
            if hits == 1 && u64::from(pause) > prefetch.window.as_secs() {
                self.head().hits.store(0, Relaxed);
            }
        }
        self.add_hits(hits);
    }

    /// Whether it is fresh and wants no refresh. Nothing replaces an answer until that ends.
    pub(crate) fn is_current(&self, now: u64) -> bool {
        self.replay().is_fresh(now) && !self.replay().wants_refresh(now)
    }

    /// True for the first caller alone.
    pub(crate) fn claim_refresh(&self) -> bool {
        let asked = &self.head().refresh_asked;
        !asked.load(Relaxed) && !asked.swap(true, Relaxed)
    }

    /// Whether it expired less than `grace` ago, or not at all.
    pub(crate) fn lasts(&self, grace: Duration, now: u64) -> bool {
        self.replay().is_fresh(now.saturating_sub(grace.as_nanos().try_into().unwrap_or(u64::MAX)))
    }

    pub(crate) fn excuse_until(&self, time: u64) {
        self.head().excused_ms.store(self.age_ms(time), Relaxed);
    }

    pub(crate) fn is_excused(&self, now: u64) -> bool {
        self.age_ms(now) < self.head().excused_ms.load(Relaxed)
    }

    fn age_ms(&self, time: u64) -> u32 {
        (time.saturating_sub(self.replay().stored_at) / MILLISECOND).try_into().unwrap_or(u32::MAX)
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Answer").field(&self.question()).field(self.replay()).finish()
    }
}

fn label(question: &Question, response: &Response, zone: &Zone) -> Label {
    let denial = response.denies(question.rtype());
    let rule = zone.server.log_rule(question.name());
    let logged = rule.is_some_and(|rule| if denial { rule.denial } else { rule.success });
    let flags = [
        (denial, Label::DENIAL),
        (response.origin != Origin::Forward, Label::LOCAL),
        (logged, Label::LOGGED),
        (question.variant.dnssec_ok != 0, Label::DNSSEC_OK),
    ];
    Label {
        zone: zone.id,
        query_type: question.named_type(),
        rcode: (response.rcode & flag::RCODE) as u8,
        flags: flags.into_iter().filter(|(on, _)| *on).map(|(_, flag)| flag).sum(),
    }
}

impl Question {
    /// The type if metrics name it, else 0.
    pub fn named_type(&self) -> u16 {
        if NAMED_TYPES.contains(&self.rtype()) { self.rtype() } else { 0 }
    }
}
