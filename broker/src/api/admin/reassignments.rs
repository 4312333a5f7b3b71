//! AlterPartitionReassignments, v0 and v1, and ListPartitionReassignments, v0. v1 can forbid a change
//! of the replication factor.

use std::collections::{BTreeMap, BTreeSet};

use doppel_cluster::{Applied, Image, Record, Topic};
use doppel_replica::Refused;
use doppel_runtime::limits::ASKED_PARTITIONS;
use doppel_runtime::yield_if_needed;
use kafka_protocol::ResponseError::{InvalidReplicationFactor, PolicyViolation};
use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse, TopicName,
};

use super::proposal::{on_the_wire, propose_some, refused};
use crate::api::lookup::partition_named;
use crate::api::nodes::{broker_ids, node_ids};
use crate::api::{Caller, message, text};

pub(super) async fn alter(
    Caller { shard, .. }: Caller<'_>,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let response = AlterPartitionReassignmentsResponse::default();
    if request.topics.is_empty() {
        return response;
    }
    let counts = request.topics.iter().map(|topic| topic.partitions.len());
    if counts.sum::<usize>() > ASKED_PARTITIONS {
        let cause = format!("one request takes at most {ASKED_PARTITIONS} partitions");
        return response
            .with_error_code(PolicyViolation.code())
            .with_error_message(message(cause));
    }
    let current = shard.node.catch_up(Some(request.timeout_ms)).await;
    let may_resize = request.allow_replication_factor_change;
    let (mut trial, mut plans) = (shard.image(), Vec::new());
    for topic in &request.topics {
        for asked in &topic.partitions {
            let plan = |()| plan(&mut trial, &topic.name, asked, may_resize);
            plans.push(current.clone().and_then(plan));
            yield_if_needed().await;
        }
    }
    propose_some(shard, &mut plans, Option::clone).await;

    let mut plans = plans.iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut plans);
        let partitions = partitions.map(|(asked, plan)| {
            let (code, message) = on_the_wire(plan);
            ReassignablePartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReassignableTopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    let (code, message) = on_the_wire(&current);
    response
        .with_allow_replication_factor_change(may_resize)
        .with_error_code(code)
        .with_error_message(message)
        .with_responses(topics.collect())
}

/// Each partition has a record of its own, so that one refusal leaves the others alone. There is none
/// for a partition that is as asked already.
fn plan(
    trial: &mut Image,
    topic: &str,
    asked: &ReassignablePartition,
    may_resize: bool,
) -> Result<Option<Record>, Refused> {
    let id = partition_named(trial, topic, asked.partition_index)?;
    let target = asked.replicas.as_deref().map(node_ids);
    if let Some(target) = &target {
        trial.check_replicas(target).map_err(refused)?;
        let partition = trial.partition(id).expect("it was found there");
        let moving = partition.reassignment.as_ref();
        let factor = moving.map_or(partition.replicas.len(), |it| it.from.len());
        if !may_resize && target.len() != factor {
            let cause = format!(
                "the replication factor would go from {factor} to {}, which the request forbids",
                target.len()
            );
            return Err(Refused::new(InvalidReplicationFactor, cause));
        }
    }
    let record = Record::Reassign(vec![(id, target)]);
    let applied = trial.apply(&record).map_err(refused)?;
    Ok((applied != Applied::Unchanged).then_some(record))
}

pub(super) async fn list(
    Caller { shard, .. }: Caller<'_>,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    let current = shard.node.catch_up(Some(request.timeout_ms)).await;
    let (code, message) = on_the_wire(&current);
    let response = ListPartitionReassignmentsResponse::default()
        .with_error_code(code)
        .with_error_message(message);
    if current.is_err() {
        return response;
    }
    let image = shard.image();
    let Some(asked) = &request.topics else {
        let all = |topic: &Topic| ongoing(topic, 0..topic.partitions.len() as i32);
        return response.with_topics(image.topics().filter_map(|topic| all(topic)).collect());
    };
    let mut named: BTreeMap<&str, BTreeSet<i32>> = BTreeMap::new();
    for topic in asked {
        let indexes = named.entry(topic.name.as_str()).or_default();
        indexes.extend(&topic.partition_indexes);
    }
    let topics = (named.into_iter())
        .filter_map(|(name, indexes)| ongoing(image.topic(name)?, indexes.into_iter()));
    response.with_topics(topics.collect())
}

fn ongoing(topic: &Topic, indexes: impl Iterator<Item = i32>) -> Option<OngoingTopicReassignment> {
    let partitions = Vec::from_iter(indexes.filter_map(|index| {
        let partition = topic.partition(index)?;
        let moving = partition.reassignment.as_ref()?;
        let entry = OngoingPartitionReassignment::default()
            .with_partition_index(index)
            .with_replicas(broker_ids(partition.replicas.iter().copied()))
            .with_adding_replicas(broker_ids(moving.adding()))
            .with_removing_replicas(broker_ids(moving.removing()));
        Some(entry)
    }));
    (!partitions.is_empty()).then(|| {
        OngoingTopicReassignment::default()
            .with_name(TopicName(text(&topic.name)))
            .with_partitions(partitions)
    })
}
