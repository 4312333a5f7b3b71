//! Metadata, v0 to v13. In v0 an empty list means all topics. v7 adds leader epochs, v8 the
//! authorized operations, v10 topic IDs, and v12 look-ups by ID. No topic is created on request.

use std::collections::HashSet;

use doppel_cluster::is_internal_topic;
use doppel_cluster::{Image, Topic, check_topic_name};
use doppel_runtime::{NodeId, TopicId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};

use super::describe_cluster::CLUSTER_OPERATIONS;
use super::text;
use crate::api::Caller;

/// One bit for each ACL operation. Without an authorizer, all that apply to a topic are allowed:
/// Read, Write, Create, Delete, Alter, Describe, DescribeConfigs and AlterConfigs.
const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;

pub(super) async fn answer(
    Caller { shard, version, .. }: Caller<'_>,
    request: MetadataRequest,
) -> MetadataResponse {
    let (node, image) = (&shard.node, shard.image());
    let mut topics: Vec<MetadataResponseTopic> = match request
        .topics
        .filter(|asked| version > 0 || !asked.is_empty())
    {
        None => image.topics().map(|topic| describe(topic)).collect(),
        Some(asked) => {
            let mut seen = HashSet::new();
            let once = asked.into_iter().filter(|topic| {
                let name = topic.name.clone().filter(|_| topic.topic_id.is_nil());
                seen.insert((name, topic.topic_id))
            });
            once.map(|topic| look_up(&image, topic, version)).collect()
        }
    };
    if request.include_topic_authorized_operations {
        for topic in &mut topics {
            topic.topic_authorized_operations = TOPIC_OPERATIONS;
        }
    }
    let broker = MetadataResponseBroker::default()
        .with_node_id(BrokerId(node.settings.node_id.0))
        .with_host(text(&node.advertised.host))
        .with_port(node.advertised.port.into())
        .with_rack(node.settings.rack.as_ref().map(text));
    let mut response = MetadataResponse::default()
        .with_controller_id(broker.node_id)
        .with_brokers(vec![broker])
        .with_cluster_id(Some(text(&node.folders.cluster_id)))
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    response
}

fn look_up(image: &Image, asked: MetadataRequestTopic, version: i16) -> MetadataResponseTopic {
    let id = TopicId(asked.topic_id);
    let name = asked.name.unwrap_or_default();
    let (found, error) = if id.is_none() {
        let error = match check_topic_name(&name) {
            Ok(()) => ResponseError::UnknownTopicOrPartition,
            Err(_) => ResponseError::InvalidTopicException,
        };
        (image.topic(&name), error)
    } else if version >= 12 {
        (image.topic_by_id(id), ResponseError::UnknownTopicId)
    } else {
        (None, ResponseError::InvalidRequest)
    };
    match found {
        Some(topic) => describe(topic),
        None => MetadataResponseTopic::default()
            .with_error_code(error.code())
            .with_name(Some(name).filter(|_| error != ResponseError::UnknownTopicId))
            .with_topic_id(id.0),
    }
}

fn describe(topic: &Topic) -> MetadataResponseTopic {
    let broker = |node: &NodeId| BrokerId(node.0);
    let partitions = topic.partitions.iter().zip(0..).map(|(partition, index)| {
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_leader_id(broker(&partition.leader))
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(partition.replicas.iter().map(broker).collect())
            .with_isr_nodes(partition.replicas.iter().map(broker).collect())
    });
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(text(&topic.name))))
        .with_topic_id(topic.id.0)
        .with_is_internal(is_internal_topic(&topic.name))
        .with_partitions(partitions.collect())
}
