//! Putting this daemon's sockets before those of older daemons on the same ports.

use std::os::fd::{AsFd, BorrowedFd};

use aya::Ebpf;
use aya::maps::{Array, MapData, ReusePortSockArray};
use aya::programs::{ProgramFd, SkReuseport};
use aya_obj::generated::BPF_NOEXIST;
use nodedns_abi::SOCKETS_PER_THREAD;
use parking_lot::Mutex;

use crate::error::{Doing, Error};
use crate::sys;

/// Nothing of it is pinned: a socket leaves the array when it closes.
pub struct Precedence {
    program: ProgramFd,
    sockets: Mutex<ReusePortSockArray<MapData>>,
    rows: Mutex<Array<MapData, u32>>,
    threads: u32,
}

impl Precedence {
    pub(crate) fn load(ebpf: &mut Ebpf, threads: usize) -> Result<Self, Error> {
        const LOADING: &str = "loading nodedns_pick";
        let program = ebpf.program_mut("nodedns_pick").expect("the object has this program");
        let program: &mut SkReuseport = program.try_into().expect("a reuseport program");
        program.load().doing(LOADING)?;
        let program = program.fd().doing(LOADING)?.try_clone().doing(LOADING)?;
        let mut map = |name| ebpf.take_map(name).expect("the object has this map");
        Ok(Self {
            program,
            sockets: Mutex::new(map("nodedns_sockets").try_into().doing(LOADING)?),
            rows: Mutex::new(map("nodedns_rows").try_into().doing(LOADING)?),
            threads: threads as u32,
        })
    }

    /// Adds a bound UDP socket, or a TCP listener, of query thread number `thread`.
    pub fn enrol(&self, thread: usize, socket: BorrowedFd) -> Result<(), Error> {
        const ENROLLING: &str = "putting a socket before an older daemon's";
        let (mut sockets, row) = (self.sockets.lock(), thread as u32 * SOCKETS_PER_THREAD);
        let mut fill = |slot| sockets.set(row + slot, &socket, BPF_NOEXIST.into());
        let filled =
            (1..SOCKETS_PER_THREAD).fold(fill(0), |so_far, slot| so_far.or_else(|_| fill(slot)));
        filled.doing(ENROLLING)?;
        sys::attach_to_port(self.program.as_fd(), socket).doing(ENROLLING)
    }

    /// While it is off, the kernel shares queries out, and prefers a thread on the client's CPU.
    pub fn turn(&self, on: bool) -> Result<(), Error> {
        self.rows.lock().set(0, if on { self.threads } else { 0 }, 0).doing("writing nodedns_rows")
    }
}
