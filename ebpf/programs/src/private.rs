//! Names that only this node knows: hosts entries, aliases and stub zones. Cluster DNS would deny
//! them or look outside, so during failover its replies on them become SERVFAIL.
//!
//! The reply is changed rather than the query refused, because only a reply shows that the
//! firewall lets this client ask.

use aya_ebpf::btf_maps::lpm_trie::Key;
use nodedns_abi::{
    Digest, Outcome, Reach,
    dns::{self, HEADER_LEN, flag},
};

use crate::{
    buffer::steps,
    checksum::Sum,
    detour::TCP_CHECKSUM,
    frame::{TCP, UDP_LEN},
    hook::{Checksummed, Hook, Tc},
    maps,
    query::{QUESTION_ALONE, Query},
    report::count,
    scratch::{Reply, Scratch},
};

/// A stub resolver has two questions open on a connection; replies may share a segment.
const MAX_REPLIES_IN_SEGMENT: usize = 4;
const TCP_DATA_OFFSET: usize = 12;

#[inline(always)]
pub fn any() -> bool {
    maps::CONTROL.get(0).is_some_and(|control| control.has_private_names != 0)
}

#[inline(always)]
pub fn withhold(hook: Tc, scratch: &mut Scratch) {
    let headers = scratch.frame.headers;
    if headers.has_ports() && any() {
        if headers.protocol == TCP {
            fail_segment(hook, scratch);
        } else {
            fail_datagram(hook, scratch);
        }
    }
}

/// Cuts the reply down to its header and question.
#[inline(never)]
fn fail_datagram(hook: Tc, Scratch { frame, query, reply, .. }: &mut Scratch) -> Option<()> {
    let message = frame.headers.transport() + UDP_LEN;
    if !is_private(hook, query, message) {
        return None;
    }
    reply.len = HEADER_LEN + query.question_len();
    hook.load(message, reply.buffer.span(Reply::MESSAGE, reply.len))?;
    reply.buffer.set_be16(Reply::MESSAGE + 2, failed(query.flags));
    reply.buffer.set(Reply::MESSAGE + 4, QUESTION_ALONE);
    count(Outcome::Withheld);
    hook.resize(frame.payload() + reply.len)?;
    frame.write(hook, reply)
}

/// A stream must keep its length, so the records stay, beyond what the header counts.
#[inline(never)]
fn fail_segment(hook: Tc, Scratch { frame, query, reply, .. }: &mut Scratch) -> Option<()> {
    let transport = frame.headers.transport();
    let mut data_offset = [0];
    hook.load(transport + TCP_DATA_OFFSET, &mut data_offset)?;
    // No reply is being built, so its length can hold our place out of the verifier's sight.
    let next = &mut reply.len;
    *next = transport + 4 * usize::from(data_offset[0] >> 4);
    for _ in 0..MAX_REPLIES_IN_SEGMENT {
        fail_framed(hook, query, next, transport + TCP_CHECKSUM)?;
    }
    Some(())
}

/// Looks at the length-prefixed reply at `next`, and moves `next` past it.
#[inline(never)]
fn fail_framed(hook: Tc, query: &mut Query, next: &mut usize, checksum: usize) -> Option<()> {
    let mut len = [0; 2];
    hook.load(*next, &mut len)?;
    let message = *next + 2;
    *next = message + usize::from(u16::from_be_bytes(len));
    if !is_private(hook, query, message) {
        return Some(());
    }
    let header = &mut query.buffer;
    let old = Sum::default().add(query.flags.to_be()).add(header.get::<u64>(Query::MESSAGE + 4));
    let new = Sum::default().add(failed(query.flags).to_be()).add(QUESTION_ALONE);
    header.set_be16(Query::MESSAGE + 2, failed(query.flags));
    header.set(Query::MESSAGE + 4, QUESTION_ALONE);
    count(Outcome::Withheld);
    hook.store(message, header.span(Query::MESSAGE, HEADER_LEN))?;
    let change = Sum::change(old, new);
    let change = if message.is_multiple_of(2) { change } else { change.swap_bytes() };
    hook.adjust_checksum(checksum, change, Checksummed::TcpPayload)
}

#[inline(always)]
fn failed(flags: u16) -> u16 {
    flags & (flag::QR | flag::RD | flag::CD) | flag::RA | dns::RCODE_SERVFAIL
}

/// Loads the header and question of the reply at `message` into `query`, and looks its name up.
#[inline(always)]
fn is_private(hook: Tc, query: &mut Query, message: usize) -> bool {
    query.len = hook.len().saturating_sub(message).min(HEADER_LEN + dns::MAX_QUESTION_LEN);
    if query.len <= HEADER_LEN
        || hook.load(message, query.buffer.span(Query::MESSAGE, query.len)).is_none()
    {
        return false;
    }
    query.flags = query.buffer.get_be16(Query::MESSAGE + 2);
    query.flags & flag::QR != 0
        && query.buffer.get_be16(Query::MESSAGE + 4) == 1
        // SAFETY: the pointer comes from a reference.
        && unsafe { nodedns_is_private(query) } != 0
}

/// Exported, so that the verifier checks its loops once and not at each of five calls, which took
/// Linux 6.1 half of all the steps that it allows. It must then be shown that `query` is not null.
///
/// # Safety
/// `query` is null, or valid and not otherwise in use.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn nodedns_is_private(query: *mut Query) -> i32 {
    // SAFETY: left to the caller.
    let query = unsafe { query.as_mut() };
    query.is_some_and(|query| query.measure_name() && is_in_private_zone(query)).into()
}

/// Tries every tail of the name. One that starts inside a label is no name, and matches none.
#[inline(never)]
fn is_in_private_zone(query: &Query) -> bool {
    let mut digest = Digest::PRIVATE;
    let (mut in_zone, mut reach) = (false, None);
    for taken in steps(query.name_len, dns::MAX_NAME_LEN, 1) {
        digest = digest.name_byte(query.buffer.get(Query::NAME + query.name_len - 1 - taken));
        reach = maps::PRIVATE.get(&Key::new(u64::BITS, digest.0)).copied();
        if reach.is_some_and(|reach| reach != Reach::Name as u8) {
            in_zone = reach == Some(Reach::Zone as u8);
        }
    }
    in_zone || reach == Some(Reach::Name as u8)
}
