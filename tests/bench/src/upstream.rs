//! An upstream that costs as little as it can, since it shares the CPUs with what is measured.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use nix::sys::socket::{setsockopt, sockopt::RcvBufForce};
use nodedns_tests::{Pair, Pod};

use crate::wire::{framed, take_frames, write_reply};

pub struct Upstream {
    pub ip: Pair,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    ttl: u32,
    is_silent: AtomicBool,
    queries: AtomicU64,
}

impl Upstream {
    /// Its threads, which then only wait, last as long as the process.
    pub fn start(pod: &Pod, ttl: u32) -> Self {
        let state = Arc::new(State { ttl, ..State::default() });
        for ip in pod.ip.both() {
            let udp = pod.enter(|| UdpSocket::bind((ip, 53))).expect("binding the upstream");
            let tcp = pod.enter(|| TcpListener::bind((ip, 53))).expect("binding the upstream");
            setsockopt(&udp, RcvBufForce, &(8 << 20)).expect("sizing a buffer");
            let (for_udp, for_tcp) = (Arc::clone(&state), Arc::clone(&state));
            thread::spawn(move || for_udp.serve_udp(&udp));
            thread::spawn(move || {
                for stream in tcp.incoming().flatten() {
                    let state = Arc::clone(&for_tcp);
                    thread::spawn(move || state.serve_tcp(stream));
                }
            });
        }
        Self { ip: pod.ip, state }
    }

    pub fn set_silent(&self, is_silent: bool) {
        self.state.is_silent.store(is_silent, Relaxed);
    }

    pub fn queries(&self) -> u64 {
        self.state.queries.load(Relaxed)
    }
}

impl State {
    fn will_answer(&self) -> bool {
        self.queries.fetch_add(1, Relaxed);
        !self.is_silent.load(Relaxed)
    }

    fn serve_udp(&self, socket: &UdpSocket) {
        let (mut query, mut reply) = ([0; 1500], Vec::new());
        while let Ok((length, from)) = socket.recv_from(&mut query) {
            reply.clear();
            if self.will_answer() && write_reply(&query[..length], self.ttl, &mut reply).is_some() {
                let _ = socket.send_to(&reply, from);
            }
        }
    }

    fn serve_tcp(&self, mut stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let (mut chunk, mut queries, mut replies) = ([0; 16 << 10], Vec::new(), Vec::new());
        while let Ok(length @ 1..) = stream.read(&mut chunk) {
            queries.extend_from_slice(&chunk[..length]);
            replies.clear();
            take_frames(&mut queries, |query| {
                if self.will_answer() {
                    framed(&mut replies, |out| write_reply(query, self.ttl, out));
                }
            });
            if stream.write_all(&replies).is_err() {
                return;
            }
        }
    }
}
