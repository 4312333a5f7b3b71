//! The signals after which a command cleans up and ends.

use anyhow::{Error, Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};

/// Catches them from now on. The future gives the first, as the command's error.
pub fn catch() -> Result<impl Future<Output = Error>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => anyhow!("interrupted"),
            _ = terminate.recv() => anyhow!("terminated"),
            _ = hangup.recv() => anyhow!("the terminal was closed"),
        }
    })
}
