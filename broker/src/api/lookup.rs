//! From the fields that many requests share to what they mean.

use std::sync::Arc;

use doppel_cluster::{Image, Topic};
use doppel_net::Isolation;
use doppel_replica::Refused;
use doppel_runtime::{PartitionId, TopicId};
use kafka_protocol::ResponseError;

/// The replica ID of a tool that looks at each replica.
pub(super) const DEBUGGING_REPLICA: i32 = -2;

pub(super) fn topic_named<'a>(image: &'a Image, name: &str) -> Result<&'a Arc<Topic>, Refused> {
    let unknown = || {
        Refused::new(
            ResponseError::UnknownTopicOrPartition,
            "there is no such topic; create it first",
        )
    };
    image.topic(name).ok_or_else(unknown)
}

pub(super) fn topic_with_id(image: &Image, id: TopicId) -> Result<&Arc<Topic>, Refused> {
    let unknown = || {
        Refused::new(
            ResponseError::UnknownTopicId,
            format!("no topic has the ID {id}"),
        )
    };
    image.topic_by_id(id).ok_or_else(unknown)
}

pub(super) fn partition_of(topic: &Topic, index: i32) -> Result<PartitionId, Refused> {
    match topic.partition(index) {
        Some(_) => Ok(PartitionId {
            topic: topic.id,
            index,
        }),
        None => Err(Refused::new(
            ResponseError::UnknownTopicOrPartition,
            format!("topic '{}' has no partition {index}", topic.name),
        )),
    }
}

pub(crate) fn partition_named(
    image: &Image,
    topic: &str,
    index: i32,
) -> Result<PartitionId, Refused> {
    partition_of(topic_named(image, topic)?, index)
}

pub(super) fn isolation(level: i8) -> Isolation {
    match level {
        1 => Isolation::ReadCommitted,
        _ => Isolation::ReadUncommitted,
    }
}
