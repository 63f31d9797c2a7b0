//! Tells when a pod sends its first DNS query.
//!
//! Before Linux 6.6 our programs need a `clsact` qdisc, beside which the CNI bandwidth plugin cannot
//! add its own, and then fails the pod. Nothing announces that a pod's plugins are done, but a query
//! proves it: containers start only afterwards.

use socket2::{Domain, SockFilter, Socket, Type};
use tokio::io::Interest;

use crate::error::{Doing, Error};
use crate::sys;

/// Starts to listen at once. Needs the capability NET_RAW.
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
        // The link going down is reported as an error, which is no query.
        while let Ok(mut ready) = socket.ready(Interest::READABLE | Interest::ERROR).await {
            match socket.get_ref().recv(&mut [std::mem::MaybeUninit::uninit()]) {
                Ok(_) => return,
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => ready.clear_ready(),
                Err(_) => {}
            }
        }
    })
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
