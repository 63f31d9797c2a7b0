//! Tells when a pod has made its first lookup.
//!
//! Before Linux 6.6 our programs need a `clsact` qdisc, beside which the CNI bandwidth plugin cannot
//! add its own, and then fails the pod. Nothing announces that a pod's plugins are done, but a query
//! proves it: containers start only afterwards. While the qdisc is added, the kernel drops what the
//! link should send, so that is best done when no reply is due.

use std::mem::MaybeUninit;
use std::time::Duration;

use socket2::{Domain, SockFilter, Socket, Type};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::timeout;

use crate::error::{Doing, Error};
use crate::sys;

/// Far longer than a lookup's queries are apart, and than most replies take.
const LULL: Duration = Duration::from_millis(250);
/// For a pod that never stops asking.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Starts to listen at once, and ends at the first lull after a query. Needs NET_RAW.
pub fn first_query(link: u32, port: u16) -> Result<impl Future<Output = ()> + use<>, Error> {
    let listen = || {
        // With protocol 0 it receives nothing until it is bound, by when it has its filter.
        let socket = Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), None)?;
        socket.attach_filter(&udp_to(port))?;
        sys::bind_to_link(&socket, link)?;
        sys::readable(socket)
    };
    let socket = listen().doing("listening for a pod's first query, which takes NET_RAW")?;
    Ok(async move {
        next_query(&socket).await;
        let lull = async { while timeout(LULL, next_query(&socket)).await.is_ok() {} };
        let _ = timeout(LONGEST_WAIT, lull).await;
    })
}

async fn next_query(socket: &AsyncFd<Socket>) {
    let receive = |socket: &Socket| socket.recv(&mut [MaybeUninit::uninit()]);
    // The link going down is reported once as an error, which is no query.
    while socket.async_io(Interest::READABLE | Interest::ERROR, receive).await.is_err() {}
}

/// Classic BPF over a packet that starts at its IP header.
fn udp_to(port: u16) -> [SockFilter; 13] {
    use libc::{
        BPF_ABS, BPF_ALU, BPF_B, BPF_H, BPF_JA, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_RSH,
    };
    let step = |code: u32, k: u32| SockFilter::new(code as u16, 0, 0, k);
    let load = |size, offset| step(BPF_LD | size | BPF_ABS, offset);
    let unless = |value, skip| SockFilter::new((BPF_JMP | BPF_JEQ) as u16, 0, skip, value);
    let udp = libc::IPPROTO_UDP as u32;
    [
        load(BPF_B, 0),
        step(BPF_ALU | BPF_RSH, 4),
        unless(4, 4),
        // IPv4
        load(BPF_B, 9),
        unless(udp, 7),
        load(BPF_H, 22),
        step(BPF_JMP | BPF_JA, 3),
        // IPv6
        load(BPF_B, 6),
        unless(udp, 3),
        load(BPF_H, 42),
        // Both
        unless(port.into(), 1),
        step(BPF_RET, 1),
        step(BPF_RET, 0),
    ]
}
