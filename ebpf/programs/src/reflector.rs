//! The benchmark's yardsticks, which the daemon never loads. The reflector sends each IPv4 query
//! straight back as its own empty reply: no cache can be faster.

use aya_ebpf::{macros::classifier, programs::TcContext};

use crate::{
    buffer::Word,
    frame::{Form, Headers, IP, UDP, UDP_LEN},
    hook::{Hook, Tc},
};

const PORTS: usize = IP + 20;
const FLAGS: usize = PORTS + UDP_LEN + 2;

/// Shows what running any program at all costs.
#[classifier]
fn nodedns_nothing(_: TcContext) -> i32 {
    Tc::NEXT
}

#[classifier]
fn nodedns_reflect(ctx: TcContext) -> i32 {
    let hook = Tc::new(&ctx);
    let is_query = |headers: Headers| {
        let Headers { protocol, destination_port, form, ipv6, .. } = headers;
        !ipv6 && form == Form::Whole && protocol == UDP && destination_port == 53_u16.to_be()
    };
    let (start, end) = hook.linear();
    if !Headers::peek(hook).is_some_and(is_query) || start + FLAGS + 1 > end {
        return Tc::NEXT;
    }
    let at = |offset| (start + offset) as *mut u8;
    // SAFETY: every offset is within the packet.
    unsafe {
        swap::<u32>(at(0), at(6));
        swap::<u16>(at(4), at(10));
        swap::<u32>(at(IP + 12), at(IP + 16));
        swap::<u16>(at(PORTS), at(PORTS + 2));
        // No checksum, rather than one that the QR bit spoils.
        0_u16.store(at(PORTS + 6));
        (u8::load(at(FLAGS)) | 0x80).store(at(FLAGS));
    }
    hook.send_back()
}

/// # Safety
/// Both must be readable and writable for the size of `T`.
#[inline(always)]
unsafe fn swap<T: Word>(a: *mut u8, b: *mut u8) {
    // SAFETY: left to the caller.
    unsafe {
        let (first, second) = (T::load(a), T::load(b));
        second.store(a);
        first.store(b);
    }
}
