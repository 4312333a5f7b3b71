//! What a request about settings names.

use doppel_cluster::check_topic_name;
use doppel_net::{BROKER_RESOURCE, TOPIC_RESOURCE};
use doppel_replica::Refused;
use doppel_runtime::NodeId;
use kafka_protocol::ResponseError::{InvalidRequest, InvalidTopicException};

pub(super) const LOGGERS_RESOURCE: i8 = 8;
pub(super) const CLIENT_METRICS_RESOURCE: i8 = 16;
pub(super) const GROUP_RESOURCE: i8 = 32;
/// In the order in which Kafka lists them.
pub(super) const RESOURCE_TYPES: [i8; 5] = [
    GROUP_RESOURCE,
    CLIENT_METRICS_RESOURCE,
    LOGGERS_RESOURCE,
    BROKER_RESOURCE,
    TOPIC_RESOURCE,
];

pub(super) enum ConfigResource<'a> {
    /// The name is valid. The topic may not exist.
    Topic(&'a str),
    /// This node, or with `None` the cluster default.
    Node(Option<NodeId>),
    /// This node's.
    Loggers,
    Group(&'a str),
}

pub(super) fn config_resource(
    node: NodeId,
    resource_type: i8,
    name: &str,
) -> Result<ConfigResource<'_>, Refused> {
    let invalid = |cause: &str| Err(Refused::new(InvalidRequest, cause));
    let is_this_node = name.parse() == Ok(node.0);
    match resource_type {
        TOPIC_RESOURCE => match check_topic_name(name) {
            Ok(()) => Ok(ConfigResource::Topic(name)),
            Err(error) => Err(Refused::new(InvalidTopicException, error)),
        },
        BROKER_RESOURCE if name.is_empty() => Ok(ConfigResource::Node(None)),
        BROKER_RESOURCE if is_this_node => Ok(ConfigResource::Node(Some(node))),
        BROKER_RESOURCE => invalid(&format!(
            "this is broker {node}; name it, or give an empty name for the cluster default"
        )),
        LOGGERS_RESOURCE if is_this_node => Ok(ConfigResource::Loggers),
        LOGGERS_RESOURCE => invalid(&format!("this is broker {node}; name it")),
        GROUP_RESOURCE if name.is_empty() => invalid("groups have no default; name one"),
        GROUP_RESOURCE => Ok(ConfigResource::Group(name)),
        CLIENT_METRICS_RESOURCE => invalid("doppel does not collect clients' metrics"),
        _ => Err(unknown_type(resource_type)),
    }
}

pub(super) fn unknown_type(resource_type: i8) -> Refused {
    let cause =
        format!("{resource_type} is no resource type; ask for a topic, a broker or a group");
    Refused::new(InvalidRequest, cause)
}
