//! What a request about settings names.

use doppel_cluster::{Image, check_topic_name};
use doppel_net::{BROKER_RESOURCE, GROUP_RESOURCE, TOPIC_RESOURCE};
use doppel_replica::Refused;
use doppel_runtime::NodeId;
use kafka_protocol::ResponseError::{InvalidRequest, InvalidTopicException};

pub(super) const LOGGERS_RESOURCE: i8 = 8;
pub(super) const CLIENT_METRICS_RESOURCE: i8 = 16;
/// In the order in which Kafka lists them.
pub(in crate::api) const RESOURCE_TYPES: [i8; 5] = [
    GROUP_RESOURCE,
    CLIENT_METRICS_RESOURCE,
    LOGGERS_RESOURCE,
    BROKER_RESOURCE,
    TOPIC_RESOURCE,
];

pub(super) enum ConfigResource<'a> {
    /// The name is valid. The topic may not exist.
    Topic(&'a str),
    /// A node, or with `None` the cluster default.
    Node(Option<NodeId>),
    /// A node's.
    Loggers,
    Group(&'a str),
}

/// Kafka's brokers each answer for themselves alone. Here any node answers for any other.
pub(super) fn config_resource<'a>(
    (image, here): (&Image, NodeId),
    resource_type: i8,
    name: &'a str,
) -> Result<ConfigResource<'a>, Refused> {
    let invalid = |cause: &str| Err(Refused::new(InvalidRequest, cause));
    let node = name.parse().ok().map(NodeId);
    let node = node.filter(|&id| id == here || image.member(id).is_some());
    let known = || {
        let ids = Vec::from_iter(image.members().map(|it| it.id().to_string()));
        format!("name one of the brokers: {}", ids.join(", "))
    };
    match resource_type {
        TOPIC_RESOURCE => match check_topic_name(name) {
            Ok(()) => Ok(ConfigResource::Topic(name)),
            Err(error) => Err(Refused::new(InvalidTopicException, error)),
        },
        BROKER_RESOURCE if name.is_empty() => Ok(ConfigResource::Node(None)),
        BROKER_RESOURCE if node.is_some() => Ok(ConfigResource::Node(node)),
        BROKER_RESOURCE => invalid(&format!(
            "{}; or give an empty name for the cluster default",
            known()
        )),
        LOGGERS_RESOURCE if node.is_some() => Ok(ConfigResource::Loggers),
        LOGGERS_RESOURCE => invalid(&known()),
        GROUP_RESOURCE if name.is_empty() => invalid("groups have no default; name one"),
        GROUP_RESOURCE => Ok(ConfigResource::Group(name)),
        CLIENT_METRICS_RESOURCE => invalid("doppel does not collect clients' metrics"),
        _ => Err(unknown_type(resource_type)),
    }
}

pub(in crate::api) fn named_twice() -> Refused {
    Refused::new(InvalidRequest, "the request names the resource twice")
}

pub(in crate::api) fn unknown_type(resource_type: i8) -> Refused {
    let cause =
        format!("{resource_type} is no resource type; ask for a topic, a broker or a group");
    Refused::new(InvalidRequest, cause)
}
