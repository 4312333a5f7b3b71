//! Produce, v3 to v13. v5 adds the log start offset, v7 zstd, v8 error messages, and v13 topic IDs.
//!
//! v0 to v2 carry the old message formats. As in Kafka 4 they are advertised, because librdkafka
//! would not compress otherwise, and a client that sends one is disconnected.

mod validate;

use std::time::Duration;

use bytes::Bytes;
use doppel_cluster::TopicSettings;
use doppel_mirror::STATE_TOPIC;
use doppel_net::{RequestHead, decode, encode_response};
use doppel_replica::{Durability, Produced, Refused};
use doppel_runtime::{Network, PartitionId, ShardNetwork, TopicId, now_ms, yield_if_needed};
use doppel_storage::batch::Header;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};

use self::validate::validate;
use super::lookup::{partition_of, topic_named, topic_with_id};
use super::{Closing, message};
use crate::shard::Shard;

/// A request's time-out is meant for replication, and may be zero. The disk gets at least this.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(10);

type Append = Result<(PartitionId, (Header, Bytes)), Refused>;

pub(super) async fn answer(
    shard: &Shard,
    head: &RequestHead,
    body: Bytes,
) -> Result<Vec<Bytes>, Closing> {
    let request: ProduceRequest = decode(body, head.version)?;
    let appends = validate_all(shard, &request, head.version).await;
    let count = appends.len();
    let durability = if request.acks == -1 {
        Durability::Synced
    } else {
        Durability::Written
    };
    let produced = shard
        .node
        .on_partitions(appends, move |partition, (header, body)| async move {
            partition.produce(header, &body, durability).await
        });
    let limit = Duration::from_millis(request.timeout_ms.max(0) as u64).max(SHORTEST_TIMEOUT);
    let results = ShardNetwork::timeout(limit, produced)
        .await
        .unwrap_or_else(|| {
            let cause = "the disk did not take the records in time; they may still be stored";
            vec![Err(Refused::new(ResponseError::RequestTimedOut, cause)); count]
        });

    if request.acks == 0 {
        let refused = results.into_iter().find_map(Result::err);
        return refused.map_or(Ok(Vec::new()), |refused| {
            Err(Closing::Unacknowledged(refused.message))
        });
    }
    let mut results = results.into_iter();
    let topics = request.topic_data.iter().map(|topic| {
        let partitions = topic.partition_data.iter().zip(results.by_ref());
        TopicProduceResponse::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id)
            .with_partition_responses(
                partitions
                    .map(|(asked, result)| respond(asked.index, result))
                    .collect(),
            )
    });
    let response = ProduceResponse::default().with_responses(topics.collect());
    Ok(vec![encode_response(
        head.correlation_id,
        head.version,
        &response,
    )?])
}

/// Runs on the connection's shard, which leaves the partition's own only the append.
async fn validate_all(shard: &Shard, request: &ProduceRequest, version: i16) -> Vec<Append> {
    let (image, mut appends) = (shard.image(), Vec::new());
    for asked in &request.topic_data {
        let topic = match version {
            _ if !(-1..=1).contains(&request.acks) => Err(Refused::new(
                ResponseError::InvalidRequiredAcks,
                "acks must be 0, 1 or all",
            )),
            13.. => topic_with_id(&image, TopicId(asked.topic_id)),
            _ => topic_named(&image, &asked.name),
        };
        let topic = topic.and_then(|topic| match &*topic.name {
            STATE_TOPIC => Err(Refused::new(
                ResponseError::InvalidTopicException,
                "only the node itself writes to this topic",
            )),
            _ => Ok((
                topic,
                TopicSettings::resolve(&shard.settings(), &topic.configs),
            )),
        });
        for partition in &asked.partition_data {
            appends.push(topic.clone().and_then(|(topic, settings)| {
                let id = partition_of(topic, partition.index)?;
                // The partition's gate decides. This puts its reason before any about the records.
                if let Some(mirror) = topic.running_mirror() {
                    return Err(Refused::read_only(&topic.name, &mirror.name));
                }
                let records = partition.records.clone().unwrap_or_default();
                Ok((id, validate(records, &settings, version, now_ms())?))
            }));
            yield_if_needed().await;
        }
    }
    appends
}

fn respond(index: i32, result: Result<Produced, Refused>) -> PartitionProduceResponse {
    let response = PartitionProduceResponse::default().with_index(index);
    match result {
        Ok(produced) => response
            .with_base_offset(produced.base_offset.0)
            .with_log_append_time_ms(produced.append_time_ms.unwrap_or(-1))
            .with_log_start_offset(produced.log_start_offset.0),
        Err(refused) => response
            .with_base_offset(-1)
            .with_error_code(refused.code.code())
            .with_error_message(message(refused)),
    }
}
