//! DeleteRecords, v0 to v2. v1 changes only when quotas apply, and v2 is flexible.

use std::collections::BTreeMap;
use std::time::Duration;

use doppel_cluster::{TopicSettings, is_internal_topic};
use doppel_replica::Refused;
use doppel_runtime::{Network, Offset, ShardNetwork, yield_if_needed};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse, TopicName};

use super::Caller;
use super::lookup::{partition_of, topic_named};
use super::table::{Api, api};

const HIGH_WATERMARK: i64 = -1;

#[rustfmt::skip]
pub(super) const APIS: &[Api] = &[
    api!(DeleteRecords, 0..=2, answer,
        "The new log start is durable before the answer. A mirrored topic gets `POLICY_VIOLATION`."),
];

async fn answer(
    Caller { shard, .. }: Caller<'_>,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let timeout = Duration::from_millis(request.timeout_ms.max(0) as u64);
    // As in Kafka, a partition is answered once, for the last offset that it is given.
    let mut asked: BTreeMap<TopicName, BTreeMap<i32, i64>> = BTreeMap::new();
    for topic in request
        .topics
        .into_iter()
        .filter(|it| !it.partitions.is_empty())
    {
        let offsets = topic
            .partitions
            .iter()
            .map(|it| (it.partition_index, it.offset));
        asked.entry(topic.name).or_default().extend(offsets);
        yield_if_needed().await;
    }
    let (image, settings, mut items) = (shard.image(), shard.settings(), Vec::new());
    for (name, offsets) in &asked {
        let topic = topic_named(&image, name);
        let refusal = topic.as_ref().ok().and_then(|topic| {
            let (code, cause) = if is_internal_topic(name) {
                (
                    ResponseError::InvalidTopicException,
                    "the topic is internal",
                )
            } else if !TopicSettings::resolve(&settings, &topic.configs).deletes {
                (
                    ResponseError::PolicyViolation,
                    "cleanup.policy lacks delete",
                )
            } else {
                return None;
            };
            Some(Refused::new(code, cause))
        });
        items.extend(offsets.iter().map(|(&index, &offset)| {
            let partition = partition_of(topic.clone()?, index)?;
            let before = (offset != HIGH_WATERMARK).then_some(Offset(offset));
            refusal.clone().map_or(Ok((partition, before)), Err)
        }));
        yield_if_needed().await;
    }
    let starts = shard
        .node
        .on_partitions(items, move |partition, before| async move {
            let term = partition.term();
            let offset = partition.delete_records(before).await?;
            let everywhere = partition.deleted_everywhere(term, offset);
            (ShardNetwork::timeout(timeout, everywhere).await).unwrap_or_else(|| {
                let cause = "a follower has not moved its log start in time";
                Err(Refused::new(ResponseError::RequestTimedOut, cause))
            })
        });
    let mut starts = starts.await.into_iter();

    let topics = asked.into_iter().map(|(name, offsets)| {
        let partitions = offsets.into_keys().zip(&mut starts).map(|(index, start)| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(index)
                .with_low_watermark(start.as_ref().map_or(-1, |start| start.0))
                .with_error_code(start.err().map_or(0, |refused| refused.code.code()))
        });
        DeleteRecordsTopicResult::default()
            .with_name(name)
            .with_partitions(partitions.collect())
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}
