//! The calls that no library makes for us: mostly `bpf(2)` commands that aya 0.14 lacks, or offers
//! only for types of a fixed size.

#![expect(unsafe_code, reason = "system calls")]

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nodedns_abi::{AnswerHead, Control, Event, Tallied};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const MAP_LOOKUP_ELEM: u32 = 1;
const MAP_UPDATE_ELEM: u32 = 2;
const MAP_DELETE_ELEM: u32 = 3;
const OBJ_GET: u32 = 7;
const OBJ_GET_INFO_BY_FD: u32 = 15;
const MAP_LOOKUP_BATCH: u32 = 24;
const LINK_DETACH: u32 = 34;

/// A type of `nodedns_abi`.
///
/// # Safety
/// It has no padding, and any bytes are a valid value.
pub unsafe trait Plain: Copy + 'static {
    fn as_bytes(&self) -> &[u8] {
        // SAFETY: without padding, every byte is initialised.
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(self).cast(), size_of::<Self>()) }
    }

    fn from_prefix(bytes: &[u8]) -> Self {
        // SAFETY: the slicing checks the length, and any bytes will do.
        unsafe { bytes[..size_of::<Self>()].as_ptr().cast::<Self>().read_unaligned() }
    }
}

macro_rules! plain {
    ($($name:ty),*) => {$(
        // SAFETY: `repr(C)` integers, with explicit fields where padding would be.
        unsafe impl Plain for $name {}
    )*};
}

plain!(AnswerHead, Control, Event, Tallied);

/// Lends a [`Plain`] type to aya's maps.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Pod<T>(pub T);

// SAFETY: `Plain` promises the same.
unsafe impl<T: Plain> aya::Pod for Pod<T> {}

/// # Safety
/// `words` must be the command's `bpf_attr`, and its pointers good for what the command does.
unsafe fn bpf(command: u32, words: &mut [u64]) -> io::Result<i32> {
    // SAFETY: left to the caller.
    match unsafe { libc::syscall(libc::SYS_bpf, command, words.as_mut_ptr(), size_of_val(words)) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// Two `u32` fields in one word of `bpf_attr`.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(second) << 32 | u64::from(first)
}

/// A hash map with `u64` keys, whose values' length is known only at run time.
pub struct RawMap {
    fd: OwnedFd,
    value_len: usize,
}

impl RawMap {
    pub fn open(path: &Path) -> io::Result<Self> {
        let fd = open_pinned(path)?;
        let [_kind, _id, key_len, value_len, ..] = info(&fd)?;
        if key_len as usize != size_of::<u64>() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(Self { fd, value_len: value_len as usize })
    }

    pub fn value_len(&self) -> usize {
        self.value_len
    }

    pub fn get(&self, key: u64, value: &mut [u8]) -> io::Result<()> {
        self.element(MAP_LOOKUP_ELEM, key, value[..self.value_len].as_mut_ptr())
    }

    pub fn set(&self, key: u64, value: &[u8]) -> io::Result<()> {
        self.element(MAP_UPDATE_ELEM, key, value[..self.value_len].as_ptr())
    }

    pub fn delete(&self, key: u64) -> io::Result<()> {
        self.element(MAP_DELETE_ELEM, key, std::ptr::null())
    }

    fn element(&self, command: u32, key: u64, value: *const u8) -> io::Result<()> {
        let mut attr = [self.fd.as_raw_fd() as u64, (&raw const key) as u64, value as u64, 0];
        // SAFETY: the callers' values are as long as the map's.
        unsafe { bpf(command, &mut attr) }.map(drop)
    }

    /// Goes bucket by bucket, so changes meanwhile make it neither restart nor skip other keys.
    pub fn for_each(&self, mut visit: impl FnMut(u64, &[u8])) -> io::Result<()> {
        const BATCH: usize = 256;
        let (mut keys, mut values) = ([0_u64; BATCH], vec![0_u8; BATCH * self.value_len]);
        let mut bucket = 0_u32;
        loop {
            let cursor = (&raw mut bucket) as u64;
            let count_and_map = pair(BATCH as u32, self.fd.as_raw_fd() as u32);
            let (keys_at, values_at) = (keys.as_mut_ptr() as u64, values.as_mut_ptr() as u64);
            let mut attr = [cursor, cursor, keys_at, values_at, count_and_map, 0, 0];
            // SAFETY: there is room for a batch of keys and of values.
            let is_last = match unsafe { bpf(MAP_LOOKUP_BATCH, &mut attr) } {
                Ok(_) => false,
                Err(error) if error.kind() == io::ErrorKind::NotFound => true,
                Err(error) => return Err(error),
            };
            let found =
                keys.iter().zip(values.chunks(self.value_len)).take(attr[4] as u32 as usize);
            found.for_each(|(&key, value)| visit(key, value));
            if is_last {
                return Ok(());
            }
        }
    }
}

/// The bytes of kernel memory that a pinned map takes.
pub fn map_memory(path: &Path) -> io::Result<u64> {
    let fd = open_pinned(path)?;
    let info = std::fs::read_to_string(format!("/proc/thread-self/fdinfo/{}", fd.as_raw_fd()))?;
    let bytes = info.lines().find_map(|line| line.strip_prefix("memlock:")?.trim().parse().ok());
    bytes.ok_or(io::ErrorKind::InvalidData.into())
}

/// A pinned TCX or XDP link.
pub struct PinnedLink(OwnedFd);

pub struct LinkState {
    pub program: u32,
    /// 0 once it is detached, or its network link is gone.
    pub link: u32,
}

impl PinnedLink {
    pub fn open(path: &Path) -> io::Result<Self> {
        open_pinned(path).map(Self)
    }

    pub fn state(&self) -> io::Result<LinkState> {
        let [_kind, _id, program, _padding, link, _] = info(&self.0)?;
        Ok(LinkState { program, link })
    }

    /// Takes effect at once, where removing the pin leaves the detaching to a kernel thread.
    pub fn detach(&self) -> io::Result<()> {
        // SAFETY: it takes no pointer.
        unsafe { bpf(LINK_DETACH, &mut [self.0.as_raw_fd() as u64]) }.map(drop)
    }
}

fn open_pinned(path: &Path) -> io::Result<OwnedFd> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path outlives the call, which returns a new descriptor.
    unsafe { bpf(OBJ_GET, &mut [path.as_ptr() as u64, 0]).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// The start of a `bpf_map_info` or `bpf_link_info`.
fn info(fd: &OwnedFd) -> io::Result<[u32; 6]> {
    let mut info = [0_u32; 6];
    let fd_and_len = pair(fd.as_raw_fd() as u32, size_of_val(&info) as u32);
    // SAFETY: the kernel writes no more than the length given.
    unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut [fd_and_len, info.as_mut_ptr() as u64]) }?;
    Ok(info)
}

pub fn readable<T: std::os::fd::AsFd + AsRawFd>(owner: T) -> io::Result<AsyncFd<T>> {
    // SAFETY: the rings and sockets that come here each own one descriptor for life.
    Ok(unsafe { AsyncFd::register_with_interest(owner, Interest::READABLE) }?)
}

/// Gives freed heap memory back to the system, and large blocks from now on. Once glibc has seen a
/// large block freed, it would otherwise keep all such blocks for itself.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: they take no pointer.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
        libc::malloc_trim(0);
    }
}

/// Makes a packet socket receive every protocol on one link.
pub fn bind_to_link(socket: &impl AsRawFd, link: u32) -> io::Result<()> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: link as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let len = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the address is as long as stated.
    let status = unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), len) };
    Ok(nix::errno::Errno::result(status).map(drop)?)
}

/// Lets `program` choose among the sockets that share a port with `socket`. aya does so only through
/// the handle in its `Ebpf`, and a second handle takes `CAP_SYS_ADMIN`.
pub fn attach_to_port(program: BorrowedFd, socket: BorrowedFd) -> nix::Result<()> {
    use nix::libc::{SO_ATTACH_REUSEPORT_EBPF, SOL_SOCKET, setsockopt};
    let (socket, program) = (socket.as_raw_fd(), program.as_raw_fd());
    let (value, len) = ((&raw const program).cast(), size_of_val(&program) as _);
    // SAFETY: the value is `len` long.
    let result = unsafe { setsockopt(socket, SOL_SOCKET, SO_ATTACH_REUSEPORT_EBPF, value, len) };
    nix::errno::Errno::result(result).map(drop)
}
