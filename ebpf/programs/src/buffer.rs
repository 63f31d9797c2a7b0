//! Bytes that can be reached at any offset in a way that the verifier accepts.

use core::arch::asm;

/// An integer that BPF loads and stores in one instruction, aligned or not. Rust's own unaligned
/// access goes byte by byte on this target.
pub trait Word: Copy {
    /// # Safety
    /// `at` must be readable for the integer's size.
    unsafe fn load(at: *const u8) -> Self;
    /// # Safety
    /// `at` must be writable for the integer's size.
    unsafe fn store(self, at: *mut u8);
}

macro_rules! words {
    ($($int:ident)*) => {$(
        impl Word for $int {
            #[inline(always)]
            unsafe fn load(at: *const u8) -> Self {
                let value: u64;
                // SAFETY: left to the caller.
                unsafe {
                    asm!(
                        concat!("{} = *(", stringify!($int), " *)({} + 0)"),
                        lateout(reg) value, in(reg) at, options(nostack, readonly),
                    );
                }
                value as Self
            }

            #[inline(always)]
            unsafe fn store(self, at: *mut u8) {
                // SAFETY: left to the caller.
                unsafe {
                    asm!(
                        concat!("*(", stringify!($int), " *)({} + 0) = {}"),
                        in(reg) at, in(reg) self as u64, options(nostack),
                    );
                }
            }
        }
    )*};
}

words!(u8 u16 u32 u64);

/// Hides a value from the optimiser, which would else drop a bound that the verifier needs to see.
#[inline(always)]
pub fn opaque(mut value: usize) -> usize {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(reg) value, options(nostack, nomem)) };
    value
}

/// `N` bytes, a power of two. Offsets and lengths wrap at `N`, and as much slack follows, so every
/// access is in bounds by construction.
#[repr(C, align(8))]
pub struct Buffer<const N: usize> {
    bytes: [u8; N],
    slack: [u8; N],
}

impl<const N: usize> Buffer<N> {
    /// In the order of the machine, which suits checksums and copies.
    #[inline(always)]
    pub fn get<T: Word>(&self, offset: usize) -> T {
        // SAFETY: the offset is below `N`, and the slack follows.
        unsafe { T::load(core::ptr::from_ref(self).cast::<u8>().add(Self::wrap(offset))) }
    }

    #[inline(always)]
    pub fn set<T: Word>(&mut self, offset: usize, value: T) {
        // SAFETY: as in `get`.
        unsafe { value.store(core::ptr::from_mut(self).cast::<u8>().add(Self::wrap(offset))) }
    }

    #[inline(always)]
    pub fn get_be16(&self, offset: usize) -> u16 {
        u16::from_be(self.get(offset))
    }

    #[inline(always)]
    pub fn set_be16(&mut self, offset: usize, value: u16) {
        self.set(offset, value.to_be());
    }

    /// `len` must not be 0: the verifier of Linux 6.1 wants proof that no helper is given that.
    #[inline(always)]
    pub fn span(&mut self, offset: usize, len: usize) -> &mut [u8] {
        let len = Self::wrap(len.wrapping_sub(1)) + 1;
        let start = core::ptr::from_mut(self).cast::<u8>();
        // SAFETY: the offset is below `N` and the length at most `N`.
        unsafe { core::slice::from_raw_parts_mut(start.add(Self::wrap(offset)), len) }
    }

    #[inline(always)]
    fn wrap(offset: usize) -> usize {
        const { assert!(N.is_power_of_two()) };
        opaque(offset) & (N - 1)
    }
}

/// A mask for the first `count` bytes of a word; all of it from 8 up.
#[inline(always)]
pub fn first_bytes(count: usize) -> u64 {
    if count >= 8 { u64::MAX } else { (1 << (8 * count)) - 1 }
}
