//! DescribeTransactions, v0.

use std::collections::BTreeMap;

use doppel_coordinator::transaction::{Transaction, TransactionCoordinator};
use doppel_replica::Refused;
use doppel_runtime::yield_if_needed;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};

use super::repeats::Repeats;
use crate::api::{Caller, text};
use crate::shard::Shard;
use crate::shard::commit::Tentative;
use crate::shard::hosting::{Intent, settle};

pub(super) async fn answer(
    Caller { shard, .. }: Caller<'_>,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let (mut found, mut repeats, mut states) = (BTreeMap::new(), Repeats::default(), Vec::new());
    // No coordinator's step waits for the commit of another's.
    let mut steps = BTreeMap::new();
    for id in &request.transactional_ids {
        if !steps.contains_key(id) {
            steps.insert(id, find(shard, id).await);
        }
        yield_if_needed().await;
    }
    for (id, taken) in steps {
        let settled = settle(taken).await.map_err(|refused| refused.code);
        found.insert(id, settled.flatten());
        yield_if_needed().await;
    }
    for id in &request.transactional_ids {
        let described = found[id]
            .as_ref()
            .map_err(|&code| code)
            .and_then(|transaction| {
                repeats.count(id, transaction.partitions.values().map(|it| it.len()).sum())?;
                Ok(state(transaction))
            });
        let refuse = |code: ResponseError| TransactionState::default().with_error_code(code.code());
        states.push(
            described
                .unwrap_or_else(refuse)
                .with_transactional_id(id.clone()),
        );
        yield_if_needed().await;
    }
    DescribeTransactionsResponse::default().with_transaction_states(states)
}

async fn find(
    shard: &Shard,
    id: &str,
) -> Result<Tentative<Result<Transaction, ResponseError>>, Refused> {
    if id.is_empty() {
        return Err(Refused::new(
            ResponseError::InvalidRequest,
            "the ID is empty",
        ));
    }
    let (partition, id) = (
        shard.coordinator_of::<TransactionCoordinator>(id)?,
        id.to_owned(),
    );
    let describe =
        move |coordinator: &mut TransactionCoordinator, _| coordinator.describe(&id).cloned();
    shard.node.take_step(partition, Intent::Any, describe).await
}

fn state(transaction: &Transaction) -> TransactionState {
    let topics = transaction.partitions.iter().map(|(topic, indexes)| {
        TopicData::default()
            .with_topic(text(topic).into())
            .with_partitions(indexes.iter().copied().collect())
    });
    TransactionState::default()
        .with_transaction_state(text(transaction.state.name()))
        .with_transaction_timeout_ms(transaction.timeout_ms)
        .with_transaction_start_time_ms(transaction.started_ms)
        .with_producer_id(transaction.producer.id.0.into())
        .with_producer_epoch(transaction.producer.epoch)
        .with_topics(topics.collect())
}
