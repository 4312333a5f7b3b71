//! Produce, v3 to v13. v5 adds the log start offset, v7 zstd, v8 error messages, and v13 topic IDs.
//!
//! v0 to v2 carry the old message formats. As in Kafka 4 they are advertised, because librdkafka
//! would not compress otherwise, and a client that sends one is disconnected.

mod validate;

use std::time::Duration;

use bytes::Bytes;
use doppel_cluster::{TopicSettings, is_internal_topic};
use doppel_net::{RequestHead, decode, encode_response};
use doppel_replica::{Durability, Produced, Refused};
use doppel_runtime::{Network, PartitionId, ShardNetwork, TopicId, now_ms, yield_if_needed};
use doppel_storage::batch::Header;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};

use self::validate::validate;
use super::lookup::{partition_of, topic_named, topic_with_id};
use super::{Closing, Reply, message, text};
use crate::shard::Shard;

/// A request's time-out is meant for replication, and may be zero. The disk gets at least this.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(10);

type Append = Result<(PartitionId, (Header, Bytes)), Refused>;

/// Returns once the records have their offsets. The reply waits for the disk.
pub(super) async fn answer(
    shard: &std::rc::Rc<Shard>,
    head: &RequestHead,
    body: Bytes,
    throttle_time_ms: i32,
) -> Result<Reply, Closing> {
    let request: ProduceRequest = decode(body, head.version)?;
    let limit = Duration::from_millis(request.timeout_ms.max(0) as u64).max(SHORTEST_TIMEOUT);
    let appends = validate_all(shard, &request, head.version).await;
    let (node, count) = (shard.node.clone(), appends.len());
    let appended = node.on_partitions(appends, async |partition, (header, body)| {
        Ok((partition.id, partition.produce(header, &body).await?))
    });
    let appended = within(limit, count, appended).await;

    let acks = request.acks;
    if acks == 0 {
        close_if_refused(&appended)?;
    }
    let durability = match acks {
        0 | 1 => Durability::Written,
        _ => Durability::Synced,
    };
    let (mut response, correlation_id, version) =
        (blank(&request), head.correlation_id, head.version);
    response.throttle_time_ms = throttle_time_ms;
    let frame = async move {
        let stored = node.on_partitions(appended, move |partition, produced| async move {
            let end = produced.log_end_offset;
            partition.stored(end, durability).await?;
            Ok(produced)
        });
        let stored = within(limit, count, stored).await;
        // Nothing is sent, but the connection's next read must find the records.
        if acks == 0 {
            return close_if_refused(&stored).map(|()| Vec::new());
        }
        let topics = response.responses.iter_mut();
        let answers = topics.flat_map(|topic| &mut topic.partition_responses);
        for (answer, result) in answers.zip(stored) {
            *answer = respond(answer.index, result);
        }
        Ok(vec![encode_response(correlation_id, version, &response)?])
    };
    Ok(Reply::Later {
        frame: Box::pin(frame),
        entries: count + request.topic_data.len(),
    })
}

/// A client that asks for no answer learns of a refusal by losing its connection.
fn close_if_refused<T>(results: &[Result<T, Refused>]) -> Result<(), Closing> {
    match results.iter().find_map(|result| result.as_ref().err()) {
        Some(refused) => Err(Closing::Unacknowledged(refused.message.clone())),
        None => Ok(()),
    }
}

async fn within<T: Clone>(
    limit: Duration,
    count: usize,
    results: impl Future<Output = Vec<Result<T, Refused>>>,
) -> Vec<Result<T, Refused>> {
    ShardNetwork::timeout(limit, results)
        .await
        .unwrap_or_else(|| {
            let cause = "the disk did not take the records in time; they may still be stored";
            vec![Err(Refused::new(ResponseError::RequestTimedOut, cause)); count]
        })
}

/// The names are copied, since a slice of the request would keep all its records in memory.
fn blank(request: &ProduceRequest) -> ProduceResponse {
    let topics = request.topic_data.iter().map(|topic| {
        let partitions = topic.partition_data.iter();
        let partitions =
            partitions.map(|it| PartitionProduceResponse::default().with_index(it.index));
        TopicProduceResponse::default()
            .with_name(text(topic.name.as_str()).into())
            .with_topic_id(topic.topic_id)
            .with_partition_responses(partitions.collect())
    });
    ProduceResponse::default().with_responses(topics.collect())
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
            name if is_internal_topic(name) => Err(Refused::new(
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
