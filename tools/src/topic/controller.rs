//! Changes to topics, which the controller makes and the brokers learn of a moment later.

use std::cell::Cell;

use anyhow::{Context, Result};
use doppel_net::{Connection, TopicMetadata};
use doppel_runtime::TokioNetwork;
use kafka_protocol::ResponseError;

use super::retry::{Refused, Retries};
use super::route::look_up;
use crate::client::Client;

/// With ZooKeeper, one broker alone takes such a request. `if_done` is how a repeat is refused when a
/// try whose answer was lost has made the change.
pub async fn ask(
    client: &mut Client,
    if_done: Option<ResponseError>,
    call: impl AsyncFn(&mut Connection<TokioNetwork>) -> Result<Result<(), Refused>>,
) -> Result<Result<(), Refused>> {
    let is_repeat = Cell::new(false);
    let answer = client.persist(async |connection| {
        let if_done = if_done.filter(|_| is_repeat.replace(true));
        match call(connection).await? {
            Err(refused) if Some(refused.code) == if_done.map(|it| it.code()) => Ok(Ok(())),
            Err(refused) if refused.is_time_out() => Err(refused.into()),
            answer => Ok(answer),
        }
    });
    let mut answer = match answer.await {
        Ok(answer) => answer,
        Err(error) => Err(error.downcast()?),
    };
    let cluster = client.cluster().await?;
    let misdirected = |answer: &Result<(), Refused>| {
        answer
            .as_ref()
            .is_err_and(|it| it.code == ResponseError::NotController.code())
    };
    if misdirected(&answer) {
        for id in cluster.metadata(Some(&[])).await?.brokers.into_keys() {
            answer = call(cluster.broker(id).await?).await?;
            if !misdirected(&answer) {
                break;
            }
        }
    }
    Ok(answer)
}

/// Waits until Metadata shows a change, so that the next command finds it. `shows` gives `None`
/// while it does not.
pub async fn wait_until<T>(
    client: &mut Client,
    name: &str,
    shows: impl Fn(Result<TopicMetadata>) -> Result<Option<T>>,
) -> Result<T> {
    let mut retries = Retries::default();
    loop {
        let error = match shows(look_up(client, name).await) {
            Ok(Some(value)) => return Ok(value),
            Ok(None) => Refused::from(ResponseError::RequestTimedOut).into(),
            Err(error) => error,
        };
        let paused = retries.pause_after(error).await;
        paused.context("the change was accepted, but the brokers do not show it")?;
    }
}
