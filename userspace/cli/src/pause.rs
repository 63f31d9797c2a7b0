//! `nodedns pause`: keeps the cleanup DaemonSet's pod alive, since the image has no `sleep`.

use tokio::signal::unix::{SignalKind, signal};

/// A container's first process gets SIGTERM only if it handles it.
#[tokio::main(flavor = "current_thread")]
pub async fn run() -> anyhow::Result<()> {
    signal(SignalKind::terminate())?.recv().await;
    Ok(())
}
