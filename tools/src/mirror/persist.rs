//! Makes an admin call that may take long, and takes it to another node if its own is lost meanwhile.

use std::time::Duration;

use anyhow::Result;
use doppel_net::admin::{AdminRequest, ResyncMirror, StartMirror};
use doppel_net::{ClientError, ClientOptions, Connection};
use doppel_runtime::TokioNetwork;
use tokio::time::sleep;

use crate::client::Client;

/// How often a node that is working on a call must show that it is alive.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

pub async fn ask<R: AdminRequest>(client: &mut Client, request: &R) -> Result<R::Response> {
    // A second resync would cut again.
    if R::KEY == ResyncMirror::KEY {
        return client.admin_unhurried(request).await;
    }
    // A frozen node goes on with its call when it wakes. A `start` could then undo a later failover, so the
    // user must be told that it may still happen.
    let probes = R::KEY != StartMirror::KEY && client.cluster().await?.has_several_brokers();
    let options = client.options().clone();
    let call = async |connection: &mut Connection<TokioNetwork>| {
        let address = connection.address().to_owned();
        tokio::select! {
            biased;
            answer = connection.admin(request, None) => Ok(answer?),
            error = silence(&address, &options), if probes => Err(error.into()),
        }
    };
    client.persist(call).await
}

/// Ends when the node no longer answers a new connection. One that refuses it may only be at its limit.
async fn silence(address: &str, options: &ClientOptions) -> ClientError {
    loop {
        sleep(PROBE_INTERVAL).await;
        match Connection::<TokioNetwork>::connect(address, options).await {
            Err(error @ (ClientError::ConnectTimedOut { .. } | ClientError::Silent { .. })) => {
                return error;
            }
            _ => continue,
        }
    }
}
