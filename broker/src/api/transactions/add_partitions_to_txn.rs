//! AddPartitionsToTxn, v0 to v5. v2 adds `PRODUCER_FENCED`. v4 is for brokers: it takes many
//! transactions, and can verify in place of adding.

use std::collections::BTreeSet;
use std::time::Instant;

use doppel_cluster::{Operation, is_internal_topic};
use doppel_coordinator::transaction::{Partitions, Version};
use doppel_runtime::{Network, ShardNetwork, yield_if_needed};
use futures::future::join_all;
use kafka_protocol::ResponseError::{
    self, NotCoordinator, OperationNotAttempted, RequestTimedOut, TopicAuthorizationFailed,
    TransactionAbortable, UnknownTopicOrPartition,
};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::{error_code, producer};
use crate::api::access::Resource;
use crate::api::{Caller, text};
use crate::shard::transactions::{Enlistment, peers_patience};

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
    let (tags, count) = (&request.unknown_tagged_fields, request.transactions.len());
    if let Some(patience) = peers_patience(tags, count) {
        let deadline = Instant::now() + patience;
        let each = |asked| add_for_peer(caller, asked, deadline);
        let results = join_all(request.transactions.iter().map(each)).await;
        return response.with_results_by_transaction(results);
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

/// For a request of which nothing is allowed.
pub(in crate::api) fn refusal(
    request: &AddPartitionsToTxnRequest,
    version: i16,
    code: ResponseError,
) -> AddPartitionsToTxnResponse {
    let response = AddPartitionsToTxnResponse::default();
    if version >= 4 {
        return response.with_error_code(code.code());
    }
    let asked = (request.v3_and_below_topics.iter()).map(|it| (it.name.as_str(), &it.partitions));
    response.with_results_by_topic_v3_and_below(results(asked, version, |_, _| Err(code)))
}

/// The sender leads the partitions, so they exist even if this node has not heard of them yet.
async fn add_for_peer(
    Caller { shard, version, .. }: Caller<'_>,
    asked: &AddPartitionsToTxnTransaction,
    deadline: Instant,
) -> AddPartitionsToTxnResult {
    let enlistment = enlistment(asked);
    let missing = match shard.with_image(|image| Enlistment::is_for_cluster(asked, image)) {
        true => {
            let left = deadline.saturating_duration_since(Instant::now());
            let missing = shard.enlist_here(enlistment, Version::EpochBump);
            (ShardNetwork::timeout(left, missing).await).unwrap_or(Err(RequestTimedOut))
        }
        false => Err(NotCoordinator),
    };
    AddPartitionsToTxnResult::default()
        .with_transactional_id(asked.transactional_id.clone())
        .with_topic_results(results(as_asked(asked), version, outcome(&missing)))
}

fn enlistment(asked: &AddPartitionsToTxnTransaction) -> Enlistment {
    let mut partitions = Partitions::new();
    for (topic, indexes) in as_asked(asked).filter(|(_, indexes)| !indexes.is_empty()) {
        partitions
            .entry(topic.to_owned())
            .or_default()
            .extend(indexes);
    }
    Enlistment {
        id: asked.transactional_id.to_string(),
        producer: producer(asked.producer_id, asked.producer_epoch),
        partitions,
        adds: !asked.verify_only,
    }
}

fn as_asked(asked: &AddPartitionsToTxnTransaction) -> impl Iterator<Item = (&str, &Vec<i32>)> {
    (asked.topics.iter()).map(|it| (it.name.as_str(), &it.partitions))
}

fn outcome(
    missing: &Result<Partitions, ResponseError>,
) -> impl Fn(&str, i32) -> Result<(), ResponseError> {
    move |topic, index| match missing.as_ref().map_err(|&code| code)?.get(topic) {
        Some(indexes) if indexes.contains(&index) => Err(TransactionAbortable),
        _ => Ok(()),
    }
}

async fn add(
    Caller {
        shard,
        version,
        access,
        ..
    }: Caller<'_>,
    asked: &AddPartitionsToTxnTransaction,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let enlistment = enlistment(asked);
    let partitions = &enlistment.partitions;
    let image = shard.image();
    let is_closed = |topic: &&str| {
        let may_write = || access.check(Operation::Write, Resource::Topic(topic));
        version < 4 && (is_internal_topic(topic) || may_write().is_err())
    };
    let closed = BTreeSet::from_iter(partitions.keys().map(String::as_str).filter(is_closed));
    let fault = |topic: &str, index| match image.topic(topic).and_then(|it| it.partition(index)) {
        _ if closed.contains(topic) => Some(TopicAuthorizationFailed),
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

    let protocol = match version {
        4.. => Version::EpochBump,
        _ => Version::Classic,
    };
    let missing = shard.enlist_here(enlistment.clone(), protocol).await;
    // Only here does Kafka answer twice for a partition that is named twice.
    match asked.verify_only {
        true => results(distinct(), version, outcome(&missing)),
        false => results(as_asked(asked), version, outcome(&missing)),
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
