//! Calls to a group's coordinator, which may move or still be loading.

use anyhow::{Context, Result};
use doppel_net::Connection;
use doppel_runtime::{NodeId, TokioNetwork};
use kafka_protocol::messages::FindCoordinatorRequest;

use crate::client::Client;
use crate::topic::retry::{Refused, Retries};

pub async fn ask<T>(
    client: &mut Client,
    group: &str,
    call: impl AsyncFn(&mut Connection<TokioNetwork>) -> Result<T>,
) -> Result<T> {
    let mut retries = Retries::default();
    loop {
        let answer = match find(client, group).await {
            Ok(coordinator) => call(coordinator).await,
            Err(error) => Err(error),
        };
        match answer {
            Err(error) => retries.pause_after(error).await?,
            answer => return answer,
        }
    }
}

async fn find<'a>(client: &'a mut Client, group: &str) -> Result<&'a mut Connection<TokioNetwork>> {
    let cluster = client.cluster().await?;
    let connection = cluster.any().await?;
    // Later versions only add asking for many groups at once.
    let version = connection.version_within::<FindCoordinatorRequest>(0..=3)?;
    let request = FindCoordinatorRequest::default().with_key(group.to_owned().into());
    let found = connection.call_at(&request, version).await?;
    Refused::check(found.error_code, found.error_message.as_deref())
        .with_context(|| format!("cannot find the coordinator of group {group}"))?;
    Ok(cluster.broker(NodeId(found.node_id.0)).await?)
}
