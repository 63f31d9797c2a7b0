//! A UDP socket to an upstream. It is connected, so the kernel picks it a random port and passes it
//! nothing from any other source.

use std::cell::RefCell;
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::rc::{Rc, Weak};
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::channel::Channel;
use crate::sockets;

const INTEREST: Interest = Interest::READABLE.add(Interest::ERROR);

thread_local! {
    /// Takes the longest datagram, since some servers ignore the size that we advertise.
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; u16::MAX.into()]);
}

pub(super) struct Datagrams(Weak<AsyncFd<UdpSocket>>);

impl Datagrams {
    /// The socket closes as soon as no query is open on `channel`.
    pub fn open(address: SocketAddr, channel: Rc<Channel>) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
        socket.connect(&address.into())?;
        let socket = Rc::new(sockets::register(socket.into(), INTEREST)?);
        let sender = Self(Rc::downgrade(&socket));
        tokio::task::spawn_local(async move {
            let receiving = socket.async_io(INTEREST, |socket| receive(socket, &channel));
            tokio::select! {
                biased;
                () = channel.outlived(Duration::ZERO) => {}
                Err(error) = receiving => {
                    tracing::debug!("upstream {address}: {error}");
                    channel.fail(false);
                }
            }
        });
        Ok(sender)
    }

    pub fn send(&self, query: &[u8]) -> io::Result<()> {
        let socket = self.0.upgrade().ok_or(io::ErrorKind::NotConnected)?;
        socket.get_ref().send(query).map(drop)
    }
}

/// Reads until it would block, or the socket fails.
fn receive(socket: &UdpSocket, channel: &Channel) -> io::Result<()> {
    BUFFER.with_borrow_mut(|buffer| {
        loop {
            let len = socket.recv(buffer)?;
            channel.deliver(&buffer[..len], false);
        }
    })
}
