//! `getaddrinfo NAME TIMES` prints a line a call: nanoseconds, the result code, the addresses.
//!
//! It has no Rust runtime, so `cargo xtask tools` can link the one object against glibc and musl.

#![no_std]
#![no_main]

use core::ffi::{c_char, c_int, c_long, c_void};
use core::ptr::{null, null_mut};

const SOCK_STREAM: c_int = 1;
const NI_NUMERICHOST: c_int = 1;
const CLOCK_MONOTONIC: c_int = 1;

#[repr(C)]
struct AddrInfo {
    flags: c_int,
    family: c_int,
    socket_type: c_int,
    protocol: c_int,
    address_length: u32,
    address: *const c_void,
    canonical_name: *const c_char,
    next: *const AddrInfo,
}

unsafe extern "C" {
    fn getaddrinfo(
        name: *const c_char,
        service: *const c_char,
        hints: &AddrInfo,
        found: &mut *const AddrInfo,
    ) -> c_int;
    fn freeaddrinfo(found: *const AddrInfo);
    fn getnameinfo(
        address: *const c_void,
        address_length: u32,
        host: *mut c_char,
        host_length: u32,
        service: *mut c_char,
        service_length: u32,
        flags: c_int,
    ) -> c_int;
    safe fn clock_gettime(clock: c_int, time: &mut [c_long; 2]) -> c_int;
    fn atoi(text: *const c_char) -> c_int;
    fn printf(format: *const c_char, ...) -> c_int;
    safe fn abort() -> !;
}

fn now() -> c_long {
    let mut time = [0; 2];
    clock_gettime(CLOCK_MONOTONIC, &mut time);
    time[0] * 1_000_000_000 + time[1]
}

#[unsafe(no_mangle)]
extern "C" fn main(argc: c_int, argv: *const *const c_char) -> c_int {
    if argc != 3 {
        return 2;
    }
    // SAFETY: argv has three strings, and each function is called as POSIX describes.
    unsafe {
        let hints = AddrInfo { socket_type: SOCK_STREAM, ..core::mem::zeroed() };
        for _ in 0..atoi(*argv.add(2)) {
            let (mut found, start) = (null(), now());
            let code = getaddrinfo(*argv.add(1), null(), &hints, &mut found);
            printf(c"%ld %d".as_ptr(), now() - start, code);
            let mut next = found;
            while let Some(entry) = next.as_ref() {
                let mut host = [0; 64];
                let (address, length) = (entry.address, entry.address_length);
                getnameinfo(address, length, host.as_mut_ptr(), 64, null_mut(), 0, NI_NUMERICHOST);
                printf(c" %s".as_ptr(), host.as_ptr());
                next = entry.next;
            }
            printf(c"\n".as_ptr());
            if code == 0 {
                freeaddrinfo(found);
            }
        }
    }
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}
