//! The thread that looks for new certificates, and for the identity providers' keys.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use doppel_cluster::{NodeSettings, Reloader};
use doppel_net::printable;

const INTERVAL: Duration = Duration::from_secs(1);

/// The first request for keys is made before this returns, so that the first client's token can be checked.
pub(crate) fn start(settings: &Arc<NodeSettings>) -> io::Result<()> {
    let Some(mut reloader) = Reloader::new(settings) else {
        return Ok(());
    };
    let mut logged = String::new();
    let mut round = move || {
        match reloader.reload_certificates() {
            Ok(true) => {
                tracing::info!("a key store or trust store has changed, and new connections use it")
            }
            Ok(false) => {}
            Err(cause) => tracing::warn!("the old certificates stay in use: {}", printable(&cause)),
        }
        let failures = reloader.refresh_signing_keys().join("; ");
        if !failures.is_empty() && failures != logged {
            tracing::warn!(
                "tokens are checked with the keys from before, if any: {}",
                printable(&failures)
            );
            logged = failures;
        }
    };
    round();
    let thread = std::thread::Builder::new().name("reloader".into());
    thread.spawn(move || {
        loop {
            std::thread::sleep(INTERVAL);
            round();
        }
    })?;
    Ok(())
}
