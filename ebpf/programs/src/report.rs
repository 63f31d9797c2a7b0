//! Telling the daemon what happened. Counters are per CPU, so a hit contends for nothing.

use aya_ebpf::{bindings::BPF_NOEXIST, helpers::generated::bpf_ktime_get_boot_ns};
use nodedns_abi::{
    AnswerHead, Event, HIT_SAMPLE, HitKind, Label, Outcome, Tally, Until, dns, size_bucket,
};

use crate::{buffer::wrap, hook::Hook, maps, scratch::Scratch};

#[inline(always)]
pub fn count(outcome: Outcome) {
    if let Some(count) = maps::COUNTS.get_ptr_mut(outcome as u32) {
        // SAFETY: this CPU's own counter.
        unsafe { *count += 1 };
    }
}

/// Accounts for the reply that the packet has become. Should `answer` have been reused by now, the
/// worst is that another name gains a hit or misses an early refresh.
#[inline(never)]
pub fn hit(hook: impl Hook, scratch: &Scratch, answer: *mut AnswerHead, random: u32) {
    count(Outcome::Hit);
    tally(scratch);

    // SAFETY: a map's value stays valid until the program ends.
    let answer = unsafe { &mut *answer };
    if answer.hits < HIT_SAMPLE {
        answer.hits += 1;
    } else if random.is_multiple_of(HIT_SAMPLE) {
        answer.hits = answer.hits.saturating_add(HIT_SAMPLE);
    }

    let replay = &scratch.reply.replay;
    let wants_refresh = replay.wants_refresh(scratch.now) && answer.refresh_asked == 0;
    if wants_refresh {
        answer.refresh_asked = 1;
    }
    let is_watched =
        replay.label.flags & Label::LOGGED != 0 || maps::lasts(Until::Tracing, scratch.now);
    if (wants_refresh || is_watched) && !send_event(hook, scratch, answer.hits, wants_refresh) {
        count(Outcome::EventLost);
    }
}

#[inline(never)]
fn tally(Scratch { query, reply, address_index, .. }: &Scratch) {
    let kind = HitKind {
        label: reply.replay.label,
        address: *address_index,
        query_bucket: size_bucket(query.len),
        reply_bucket: size_bucket(reply.len),
        reserved: 0,
    };
    let (query_bytes, reply_bytes) = (query.len as u64, reply.len as u64);
    if let Some(tally) = maps::TALLIES.get_ptr_mut(kind) {
        // SAFETY: this CPU's own value.
        let tally = unsafe { &mut *tally };
        tally.hits += 1;
        tally.query_bytes += query_bytes;
        tally.reply_bytes += reply_bytes;
    } else {
        let first = Tally { hits: 1, query_bytes, reply_bytes };
        let _ = maps::TALLIES.insert(kind, first, BPF_NOEXIST.into());
    }
}

#[inline(never)]
fn send_event(hook: impl Hook, scratch: &Scratch, hits: u32, wants_refresh: bool) -> bool {
    let Scratch { now, frame, query, reply, .. } = scratch;
    let Some(mut entry) = maps::EVENTS.reserve(0) else { return false };
    // SAFETY: any bytes are a valid `Event`, and the ring holds only what we wrote before.
    let event: &mut Event = unsafe { entry.assume_init_mut() };
    event.client = frame.destination;
    event.label = reply.replay.label;
    // SAFETY: it takes no argument.
    event.took_ns = (unsafe { bpf_ktime_get_boot_ns() } - now) as u32;
    event.hits = hits;
    event.port = u16::from_be(frame.headers.destination_port);
    event.id = query.id();
    event.query_flags = query.flags;
    event.reply_flags = reply.flags();
    event.query_len = query.len as u16;
    event.reply_len = reply.len as u16;
    event.udp_size = query.udp_size;
    event.question_len = query.question_len() as u16;
    event.variant = query.variant;
    event.address = scratch.address_index;
    event.wants_refresh = wants_refresh.into();
    let question_len = wrap::<{ dns::MAX_NAME_LEN + 1 }>(query.name_len) + 4;
    if let Some(question) = event.question.get_mut(..question_len) {
        hook.load(frame.payload() + dns::HEADER_LEN, question);
    }
    entry.submit(0);
    true
}
