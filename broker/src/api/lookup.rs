//! From the fields that many requests share to what they mean.

use std::sync::Arc;

use doppel_cluster::{Image, Topic, check_topic_name};
use doppel_net::{BROKER_RESOURCE, Isolation, TOPIC_RESOURCE};
use doppel_replica::Refused;
use doppel_runtime::{NodeId, PartitionId, TopicId};
use kafka_protocol::ResponseError;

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

/// What a request about settings names.
pub(super) enum ConfigResource {
    Topic(Arc<Topic>),
    /// This node, or with `None` the cluster default.
    Node(Option<NodeId>),
}

pub(super) fn config_resource(
    image: &Image,
    node: NodeId,
    resource_type: i8,
    name: &str,
) -> Result<ConfigResource, Refused> {
    let invalid = |cause: String| Err(Refused::new(ResponseError::InvalidRequest, cause));
    match resource_type {
        TOPIC_RESOURCE => {
            check_topic_name(name)
                .map_err(|error| Refused::new(ResponseError::InvalidTopicException, error))?;
            Ok(ConfigResource::Topic(topic_named(image, name)?.clone()))
        }
        BROKER_RESOURCE if name.is_empty() => Ok(ConfigResource::Node(None)),
        BROKER_RESOURCE if name == node.to_string() => Ok(ConfigResource::Node(Some(node))),
        BROKER_RESOURCE => invalid(format!(
            "this is broker {node}; name it, or give an empty name for the cluster default"
        )),
        other => invalid(format!(
            "resources of type {other} have no settings here; ask for a topic or a broker"
        )),
    }
}

pub(super) fn isolation(level: i8) -> Isolation {
    match level {
        1 => Isolation::ReadCommitted,
        _ => Isolation::ReadUncommitted,
    }
}
