//! A pipelined TCP or TLS connection to an upstream (RFC 7766 6.2.1, RFC 7858).

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Peer;
use super::channel::Channel;
use crate::framing;

const READ_SIZE: usize = 8 << 10;

/// Dials in the background. The connection closes once `channel` has been empty for `idle`.
pub(super) fn open(peer: Arc<Peer>, channel: Rc<Channel>, idle: Duration) {
    tokio::task::spawn_local(async move {
        tokio::select! {
            () = channel.outlived(idle) => {}
            Err(error) = dial(&peer, &channel) => {
                tracing::debug!("upstream {}: {error}", peer.address);
                channel.fail(true);
            }
        }
    });
}

async fn dial(peer: &Peer, channel: &Channel) -> io::Result<()> {
    let tcp = TcpStream::connect(peer.address).await?;
    tcp.set_nodelay(true)?;
    match &peer.tls {
        Some(tls) => Box::pin(async { serve(tls.connect(tcp).await?, channel).await }).await,
        None => serve(tcp, channel).await,
    }
}

async fn serve(io: impl AsyncRead + AsyncWrite, channel: &Channel) -> io::Result<()> {
    let (reader, writer) = tokio::io::split(io);
    // A failed write is left for the reader to find, after the replies that came before it.
    let writing = async {
        let _ = write(writer, channel).await;
        channel.retire();
        Ok(())
    };
    tokio::try_join!(read(reader, channel), writing).map(drop)
}

async fn write(mut writer: impl AsyncWrite + Unpin, channel: &Channel) -> io::Result<()> {
    let mut queries = Vec::new();
    loop {
        channel.take_unsent(&mut queries).await;
        writer.write_all(&queries).await?;
        writer.flush().await?;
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
