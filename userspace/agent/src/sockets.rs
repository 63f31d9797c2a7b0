//! The sockets that clients reach. Each query thread has its own pair on every address.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use nix::sys::socket::{setsockopt, sockopt};
use rustix::io::fcntl_dupfd_cloexec;
use socket2::{Domain, Socket, Type};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Holds some 10,000 queries, so that a burst from one pod does not cost the others theirs. Memory
/// is taken only while they are queued.
const UDP_BUFFER: usize = 4 << 20;
/// Bounds what the kernel holds for a TCP client that does not read.
const TCP_SEND_BUFFER: usize = 128 << 10;
const BACKLOG: i32 = 1024;
/// A killed process's descriptors are closed from the highest down, and inotify's can take 20 ms.
/// Failover waits for the UDP sockets, so they go above all others that the daemon keeps open.
const FIRST_UDP_DESCRIPTOR: RawFd = 512;

pub(crate) struct Sockets {
    pub address: SocketAddr,
    pub udp: UdpSocket,
    pub tcp: TcpListener,
}

impl Sockets {
    /// An `owned` address is ours to add, so it need not be there yet.
    pub fn bind(address: SocketAddr, owned: bool, mark: Option<u32>) -> io::Result<Self> {
        let udp = open(address, Type::DGRAM, owned, mark)?;
        // Without NET_ADMIN, the node's limit applies.
        setsockopt(&udp, sockopt::RcvBufForce, &UDP_BUFFER)
            .or_else(|_| udp.set_recv_buffer_size(UDP_BUFFER))?;
        setsockopt(&udp, sockopt::SndBufForce, &UDP_BUFFER)
            .or_else(|_| udp.set_send_buffer_size(UDP_BUFFER))?;
        match (address.ip().is_unspecified(), address.is_ipv4()) {
            (true, true) => setsockopt(&udp, sockopt::Ipv4PacketInfo, &true)?,
            (true, false) => setsockopt(&udp, sockopt::Ipv6RecvPacketInfo, &true)?,
            (false, _) => {}
        }
        udp.bind(&address.into())?;
        let udp = fcntl_dupfd_cloexec(&udp, FIRST_UDP_DESCRIPTOR).unwrap_or_else(|_| udp.into());

        let tcp = open(address, Type::STREAM, owned, mark)?;
        tcp.set_reuse_address(true)?;
        tcp.set_tcp_nodelay(true)?;
        tcp.set_send_buffer_size(TCP_SEND_BUFFER)?;
        tcp.bind(&address.into())?;
        tcp.listen(BACKLOG)?;
        Ok(Self { address, udp: udp.into(), tcp: tcp.into() })
    }
}

/// Unlike tokio's own UDP socket, this does not wake its thread whenever a datagram has been sent.
#[expect(unsafe_code, reason = "epoll is given a raw descriptor")]
pub(crate) fn register<T: From<OwnedFd> + AsRawFd>(
    descriptor: impl Into<OwnedFd>,
    interest: Interest,
) -> io::Result<AsyncFd<T>> {
    let owner = T::from(descriptor.into());
    // SAFETY: it owns the descriptor, and the result owns it.
    Ok(unsafe { AsyncFd::register_with_interest(owner, interest) }?)
}

fn open(address: SocketAddr, kind: Type, owned: bool, mark: Option<u32>) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind.nonblocking(), None)?;
    socket.set_reuse_port(true)?;
    setsockopt(&socket, sockopt::IpFreebind, &owned)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    if let Some(mark) = mark {
        socket.set_mark(mark)?;
    }
    Ok(socket)
}
