//! Stops a command that keeps running.

use tokio::signal::unix::{SignalKind, signal};

/// Runs `work` until it ends, or until SIGTERM or SIGINT comes. The first process of a container
/// ignores a signal that it does not handle.
pub async fn until_stopped(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    tokio::select! {
        ended = work => ended,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}
