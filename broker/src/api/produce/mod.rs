//! Produce, v3 to v13. v5 adds the log start offset, v7 zstd, v8 error messages, v10 the leader's
//! address in a refusal, and v13 topic IDs. From v12 on, a transactional batch adds its partition to the transaction.
//!
//! v0 to v2 carry the old message formats. As in Kafka 4 they are advertised, because librdkafka
//! would not compress otherwise, and a client that sends one is disconnected.

mod append;
pub(super) mod aside;
mod framing;
mod validate;

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use doppel_cluster::{Image, Operation, Topic, is_internal_topic};
use doppel_net::{RequestHead, decode, encode_response};
use doppel_replica::{Durability, Partition, Produced, Refused};
use doppel_runtime::limits::RECORD_ERRORS;
use doppel_runtime::{Network, ShardNetwork, TopicId, yield_if_needed};
use doppel_storage::Stamp;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse,
    TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::StrBytes;

use self::append::{Offer, append_all};
use self::validate::{Rejection, validate};
use super::access::{Access, Resource};
use super::leader_hints::LeaderHints;
use super::lookup::{partition_of, topic_named, topic_with_id};
use super::{Closing, Reply, RequestKind, message, text};
use crate::shard::Shard;

/// A request's time-out is meant for replication, and may be zero. The disk gets at least this.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(10);
/// So that a partition whose followers are late times out alone, before the whole request does.
const TIMEOUT_SLACK: Duration = Duration::from_secs(1);
const FIRST_WITH_LEADER_HINTS: i16 = 10;
const PRODUCE: RequestKind = RequestKind::Kafka(ApiKey::Produce as i16);

/// Returns once the records have their offsets. The reply waits for the disk and the followers.
pub(super) async fn answer(
    shard: &std::rc::Rc<Shard>,
    access: &Access<'_>,
    head: &RequestHead,
    body: Bytes,
    throttle_time_ms: i32,
) -> Result<Reply, Closing> {
    let request: ProduceRequest = decode(body, head.version)?;
    let timeout = Duration::from_millis(request.timeout_ms.max(0) as u64);
    let limit = (timeout + TIMEOUT_SLACK).max(SHORTEST_TIMEOUT);
    let offers = validate_all(access, &request).await;
    let (acks, count) = (request.acks, offers.len());
    let sizes = Vec::from_iter(offers.iter().map(|offer| match offer {
        Ok(Offer {
            batch: Ok((header, _)),
            ..
        }) => (header.size as u64, header.record_count as u64),
        _ => (0, 0),
    }));
    let transactional_id = request.transactional_id.as_ref().map(|id| id.as_str());
    // A commit must not outlive a power loss or an election that its records do not.
    let needs_all = !matches!(acks, 0 | 1) || transactional_id.is_some();
    let appended = append_all(shard, offers, transactional_id, head.version, needs_all);
    let appended = within(limit, count, appended).await;

    let closing = appended.iter().find_map(|result| match result {
        Err(refused) | Ok((_, Err(Rejection { refused, .. }))) if acks == 0 => {
            Some(unacknowledged(refused))
        }
        _ => None,
    });
    let (shard, deadline) = (shard.clone(), needs_all.then(|| Instant::now() + timeout));
    let (mut response, correlation_id, version) =
        (blank(&request), head.correlation_id, head.version);
    response.throttle_time_ms = throttle_time_ms;
    let listener = access.listener;
    let frame = async move {
        let stored = (shard.node).on_partitions(appended, move |partition, produced| async move {
            if let Ok(produced) = &produced {
                acknowledge(&partition, produced, deadline).await?;
            }
            Ok(produced)
        });
        let stored = within(limit, count, stored).await;
        for (result, (bytes, records)) in stored.iter().zip(sizes) {
            match result {
                Ok(Ok(_)) => shard.traffic.count(|it| {
                    it.produced_bytes += bytes;
                    it.produced_records += records;
                }),
                Err(refused) | Ok(Err(Rejection { refused, .. })) => {
                    shard.traffic.note_code(PRODUCE, refused.code.code());
                }
            }
        }
        // Nothing is sent, but the connection's next read must find the records.
        if acks == 0 {
            let refused = stored.iter().find_map(|result| result.as_ref().err());
            return refused.map_or(Ok(Vec::new()), |refused| Err(unacknowledged(refused)));
        }
        let topics = response.responses.iter_mut();
        let answers = topics.flat_map(|topic| &mut topic.partition_responses);
        for (answer, result) in answers.zip(stored) {
            *answer = respond(
                answer.index,
                result.unwrap_or_else(|refused| Err(refused.into())),
            );
        }
        if version >= FIRST_WITH_LEADER_HINTS {
            shard.with_image(|image| {
                name_leaders(
                    &mut response,
                    image,
                    &shard.node.settings.listeners[listener].name,
                    version,
                )
            });
        }
        Ok(vec![encode_response(correlation_id, version, &response)?])
    };
    if let Some(closing) = closing {
        // The client's next connection must find the batches that were taken.
        let _: Result<_, Closing> = frame.await;
        return Err(closing);
    }
    Ok(Reply::Later {
        frame: Box::pin(frame),
        entries: count + request.topic_data.len(),
    })
}

/// With a `deadline`, it waits for every in-sync replica.
async fn acknowledge(
    partition: &Partition,
    produced: &Produced,
    deadline: Option<Instant>,
) -> Result<(), Refused> {
    let (term, end) = (produced.term, produced.log_end_offset);
    let Some(deadline) = deadline else {
        partition.stored(end, Durability::Written).await?;
        return partition.check_term(term);
    };
    partition.stored(end, Durability::Synced).await?;
    if partition.high_watermark() >= end || doppel_runtime::Planted::EarlyAnswer.is_on() {
        return partition.check_term(term);
    }
    let left = deadline.saturating_duration_since(Instant::now());
    let replicated = Box::pin(ShardNetwork::timeout(left, partition.replicated(term, end)));
    replicated.await.unwrap_or_else(|| {
        let cause = "the followers did not take the records in time; they may still be committed";
        Err(Refused::new(ResponseError::RequestTimedOut, cause))
    })
}

fn name_leaders(response: &mut ProduceResponse, image: &Image, listener: &str, version: i16) {
    let mut hints = LeaderHints::default();
    for asked in &mut response.responses {
        for answer in &mut asked.partition_responses {
            if answer.error_code == ResponseError::NotLeaderOrFollower.code()
                && let Some(topic) = match version {
                    13.. => image.topic_by_id(TopicId(asked.topic_id)),
                    _ => image.topic(&asked.name),
                }
                && let Some((leader, epoch)) = hints.give(topic, answer.index)
            {
                answer.current_leader = LeaderIdAndEpoch::default()
                    .with_leader_id(leader.0.into())
                    .with_leader_epoch(epoch.0);
            }
        }
    }
    let endpoints = hints.endpoints(image, listener).into_iter().map(|node| {
        NodeEndpoint::default()
            .with_node_id(node.id.0.into())
            .with_host(text(node.host))
            .with_port(node.port.into())
            .with_rack(node.rack.map(text))
    });
    response.node_endpoints = endpoints.collect();
}

/// A client that asks for no answer learns of a refusal by losing its connection.
fn unacknowledged(refused: &Refused) -> Closing {
    Closing::Unacknowledged(refused.message.clone())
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
    let topics = request
        .topic_data
        .iter()
        .filter(|topic| !topic.partition_data.is_empty());
    let topics = topics.map(|topic| {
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
async fn validate_all(
    access: &Access<'_>,
    request: &ProduceRequest,
) -> Vec<Result<Offer, Refused>> {
    let (shard, version) = (access.shard, access.version);
    let whole = framing::transaction_of(request).and_then(|id| {
        id.map_or(Ok(()), |id| {
            access.check(Operation::Write, Resource::TransactionalId(id))
        })
    });
    let (image, may_write) = (shard.image(), |name: &str| {
        access.check(Operation::Write, Resource::Topic(name))
    });
    let (mut offers, mut named_records) = (Vec::new(), RECORD_ERRORS);
    for asked in &request.topic_data {
        let topic = whole.clone().and_then(|()| match version {
            13.. => topic_with_id(&image, TopicId(asked.topic_id))
                .and_then(|it| may_write(&it.name).map(|()| it)),
            _ => may_write(&asked.name).and_then(|()| topic_named(&image, &asked.name)),
        });
        for partition in &asked.partition_data {
            let offer = match &topic {
                Ok(topic) => {
                    offer(
                        shard,
                        topic,
                        partition,
                        request.acks,
                        version,
                        named_records,
                    )
                    .await
                }
                Err(refused) => Err(refused.clone()),
            };
            if let Ok(Offer {
                batch: Err(rejection),
                ..
            }) = &offer
            {
                named_records -= rejection.records.len();
            }
            offers.push(offer);
            yield_if_needed().await;
        }
    }
    offers
}

async fn offer(
    shard: &Shard,
    topic: &Arc<Topic>,
    asked: &PartitionProduceData,
    acks: i16,
    version: i16,
    named_records: usize,
) -> Result<Offer, Refused> {
    let partition = partition_of(topic, asked.index)?;
    // The partition's gate decides. This puts its reason before any about the records.
    if let Some(mirror) = topic.running_mirror() {
        return Err(Refused::read_only(&topic.name, &mirror.name));
    }
    let (header, bytes) = framing::only_batch(&asked.records.clone().unwrap_or_default(), version)?;
    let batch = if !(-1..=1).contains(&acks) {
        Err(Refused::new(
            ResponseError::InvalidRequiredAcks,
            "acks must be 0, 1 or all",
        )
        .into())
    } else if is_internal_topic(&topic.name) {
        Err(Refused::new(
            ResponseError::InvalidTopicException,
            "only the node itself writes to this topic",
        )
        .into())
    } else {
        validate((header, bytes), &shard.topic_settings(topic), named_records).await
    };
    let stamp = (header.is_transactional() && header.has_producer()).then(|| Stamp::of(&header));
    Ok(Offer {
        partition,
        stamp,
        batch,
    })
}

fn respond(index: i32, result: Result<Produced, Rejection>) -> PartitionProduceResponse {
    let response = PartitionProduceResponse::default().with_index(index);
    let record_error = |(number, fault)| {
        BatchIndexAndErrorMessage::default()
            .with_batch_index(number)
            .with_batch_index_error_message(Some(StrBytes::from_static_str(fault)))
    };
    match result {
        Ok(produced) => response
            .with_base_offset(produced.base_offset.0)
            .with_log_append_time_ms(produced.append_time_ms.unwrap_or(-1))
            .with_log_start_offset(produced.log_start_offset.0),
        Err(rejection) => response
            .with_base_offset(-1)
            .with_log_start_offset(rejection.log_start_offset.map_or(-1, |offset| offset.0))
            .with_record_errors(rejection.records.into_iter().map(record_error).collect())
            .with_error_code(rejection.refused.code.code())
            .with_error_message(message(rejection.refused)),
    }
}
