//! A pipelined TCP or TLS connection to an upstream (RFC 7766 6.2.1, RFC 7858).

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;

use super::Peer;
use super::channel::Channel;
use crate::framing;

const READ_SIZE: usize = 8 << 10;

/// The queries that wait to be written. All that are asked in one turn go out in one segment.
#[derive(Default)]
pub(super) struct Stream {
    outbox: RefCell<Vec<u8>>,
    filled: Notify,
}

impl Stream {
    /// Dials in the background. The connection closes once `channel` has been empty for `idle`.
    pub fn open(peer: Arc<Peer>, channel: Rc<Channel>, idle: Duration) -> Rc<Self> {
        let stream = Rc::new(Self::default());
        let served = stream.clone();
        tokio::task::spawn_local(async move {
            tokio::select! {
                () = channel.outlived(idle) => {}
                Err(error) = served.dial(&peer, &channel) => {
                    tracing::debug!("upstream {}: {error}", peer.address);
                    channel.fail(true);
                }
            }
        });
        stream
    }

    pub fn send(&self, query: &[u8]) {
        framing::append(&mut self.outbox.borrow_mut(), |out| out.extend_from_slice(query));
        self.filled.notify_one();
    }

    async fn dial(&self, peer: &Peer, channel: &Channel) -> io::Result<()> {
        let tcp = TcpStream::connect(peer.address).await?;
        tcp.set_nodelay(true)?;
        match &peer.tls {
            Some(tls) => {
                Box::pin(async { self.serve(tls.connect(tcp).await?, channel).await }).await
            }
            None => self.serve(tcp, channel).await,
        }
    }

    async fn serve(&self, io: impl AsyncRead + AsyncWrite, channel: &Channel) -> io::Result<()> {
        let (reader, writer) = tokio::io::split(io);
        // A failed write is left for the reader to find, after the replies that came before it.
        let writing = async {
            let _ = self.write(writer).await;
            channel.retire();
            Ok(())
        };
        tokio::try_join!(read(reader, channel), writing).map(drop)
    }

    async fn write(&self, mut writer: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut queries = Vec::new();
        loop {
            self.filled.notified().await;
            queries.clear();
            std::mem::swap(&mut queries, &mut self.outbox.borrow_mut());
            writer.write_all(&queries).await?;
            writer.flush().await?;
        }
    }
}

async fn read(mut reader: impl AsyncRead + Unpin, channel: &Channel) -> io::Result<()> {
    let mut buffer = Vec::new();
    loop {
        buffer.reserve(READ_SIZE);
        if reader.read_buf(&mut buffer).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut rest = &buffer[..];
        while let Some(message) = framing::next(&mut rest) {
            channel.deliver(message, true);
        }
        buffer.drain(..buffer.len() - rest.len());
    }
}
