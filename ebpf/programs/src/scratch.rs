//! One packet's working state. There is one for each CPU, where no two programs run at once.

use aya_ebpf::helpers::generated::bpf_ktime_get_boot_ns;
use nodedns_abi::{Address, Control, MAX_ADDRESSES, Outcome, Replay};

use crate::{
    buffer::{Buffer, steps},
    frame::{Frame, Headers},
    hook::Hook,
    lease::Admission,
    maps,
    query::Query,
};

#[repr(C)]
pub struct Scratch {
    pub now: u64,
    pub frame: Frame,
    /// The address that was asked, and its index.
    pub address: Address,
    pub address_index: u8,
    /// Why the packet was not answered.
    pub reason: Outcome,
    pub admission: Admission,
    pub query: Query,
    pub reply: Reply,
}

#[repr(C)]
pub struct Reply {
    pub replay: Replay,
    pub hits: u32,
    /// Random: picks the first of the address records.
    pub turn: u32,
    pub wants_refresh: bool,
    /// Of the DNS message.
    pub len: usize,
    pub buffer: Buffer<2048>,
}

impl Reply {
    /// Where the DNS message starts in the buffer, with room for any headers before it.
    pub const MESSAGE: usize = 64;
}

impl Scratch {
    #[inline(always)]
    pub fn begin(hook: impl Hook, headers: Headers) -> Option<&'static mut Self> {
        // SAFETY: this CPU's slot, and a program asks for it once.
        let scratch = unsafe { &mut *maps::SCRATCH.get_ptr_mut(0)? };
        scratch.frame.read(hook, headers)?;
        // SAFETY: it takes no argument.
        scratch.now = unsafe { bpf_ktime_get_boot_ns() };
        Some(scratch)
    }

    /// Whether the packet's destination is one of ours.
    #[inline(always)]
    pub fn find_address(&mut self, control: &Control) -> bool {
        for index in steps(control.address_count.into(), MAX_ADDRESSES, 1) {
            let address = &control.addresses[index];
            if address.ip == self.frame.destination {
                self.address_index = index as u8;
                // SAFETY: both are whole `Address`es, which are made of aligned words.
                unsafe { copy_words(address, &mut self.address) };
                return true;
            }
        }
        false
    }
}

/// A plain copy from one map to another would become a call that moves single bytes.
///
/// # Safety
/// `T` is aligned as a `u64`, and has no padding.
#[inline(always)]
unsafe fn copy_words<T>(from: &T, to: &mut T) {
    let (from, to) =
        (core::ptr::from_ref(from).cast::<u64>(), core::ptr::from_mut(to).cast::<u64>());
    for word in 0..size_of::<T>() / 8 {
        // SAFETY: left to the caller.
        unsafe { to.add(word).write(from.add(word).read_volatile()) };
    }
}
