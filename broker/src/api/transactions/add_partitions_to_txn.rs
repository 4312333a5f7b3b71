//! AddPartitionsToTxn, v0 to v5. v2 adds `PRODUCER_FENCED`. v4 is for brokers: it takes many
//! transactions, and can verify in place of adding.

use doppel_cluster::is_internal_topic;
use doppel_coordinator::transaction::{Partitions, Version};
use doppel_runtime::yield_if_needed;
use kafka_protocol::ResponseError::{
    self, OperationNotAttempted, TopicAuthorizationFailed, TransactionAbortable,
    UnknownTopicOrPartition,
};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::verify::missing_from;
use super::{error_code, producer};
use crate::api::{Caller, text};

pub(super) async fn answer(
    caller: Caller<'_>,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let mut response = AddPartitionsToTxnResponse::default();
    if caller.version < 4 {
        let only = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(request.v3_and_below_transactional_id)
            .with_producer_id(request.v3_and_below_producer_id)
            .with_producer_epoch(request.v3_and_below_producer_epoch)
            .with_topics(request.v3_and_below_topics);
        return response.with_results_by_topic_v3_and_below(add(caller, &only).await);
    }
    for transaction in request.transactions {
        let result = AddPartitionsToTxnResult::default()
            .with_topic_results(add(caller, &transaction).await)
            .with_transactional_id(transaction.transactional_id);
        response.results_by_transaction.push(result);
        yield_if_needed().await;
    }
    response
}

async fn add(
    Caller { shard, version, .. }: Caller<'_>,
    asked: &AddPartitionsToTxnTransaction,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let mut partitions = Partitions::new();
    for topic in asked
        .topics
        .iter()
        .filter(|topic| !topic.partitions.is_empty())
    {
        partitions
            .entry(topic.name.to_string())
            .or_default()
            .extend(&topic.partitions);
    }
    let image = shard.image();
    let fault = |topic: &str, index| match image.topic(topic).and_then(|it| it.partition(index)) {
        _ if version < 4 && is_internal_topic(topic) => Some(TopicAuthorizationFailed),
        None => Some(UnknownTopicOrPartition),
        Some(_) => None,
    };
    let distinct = || {
        partitions
            .iter()
            .map(|(topic, indexes)| (topic.as_str(), indexes))
    };
    let mut topics = distinct();
    if topics.any(|(topic, indexes)| indexes.iter().any(|&index| fault(topic, index).is_some())) {
        let refuse = |topic: &str, index| Err(fault(topic, index).unwrap_or(OperationNotAttempted));
        return results(distinct(), version, refuse);
    }

    let (producer, wanted) = (
        producer(asked.producer_id, asked.producer_epoch),
        partitions.clone(),
    );
    let verify_only = asked.verify_only;
    let protocol = match version {
        4.. => Version::EpochBump,
        _ => Version::Classic,
    };
    let missing = shard.transact(&asked.transactional_id, move |coordinator, id, now_ms| {
        if !verify_only {
            coordinator.add_partitions(id, producer, &wanted, protocol, now_ms)?;
        }
        Ok(missing_from(coordinator.verify(id, producer)?, wanted))
    });
    let missing = missing.await.flatten();
    let result = |topic: &str, index| match missing.as_ref().map_err(|&code| code)?.get(topic) {
        Some(indexes) if indexes.contains(&index) => Err(TransactionAbortable),
        _ => Ok(()),
    };
    // Only here does Kafka answer twice for a partition that is named twice.
    let as_asked = asked
        .topics
        .iter()
        .map(|it| (it.name.as_str(), &it.partitions));
    match verify_only {
        true => results(distinct(), version, result),
        false => results(as_asked, version, result),
    }
}

fn results<'a>(
    topics: impl Iterator<Item = (&'a str, impl IntoIterator<Item = &'a i32>)>,
    version: i16,
    result: impl Fn(&str, i32) -> Result<(), ResponseError>,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let topics = topics.map(|(topic, indexes)| {
        let results = indexes.into_iter().map(|&index| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(error_code(result(topic, index), version >= 2))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(text(topic).into())
            .with_results_by_partition(results.collect())
    });
    topics.collect()
}
