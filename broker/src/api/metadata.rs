//! Metadata, v0 to v13. In v0 an empty list means all topics, and replicas that are down are left out. v4 lets a client ask for a topic
//! without creating it, v7 adds leader epochs, v8 the authorized operations, v10 topic IDs, and v12
//! look-ups by ID.

use std::collections::HashSet;

use doppel_cluster::{
    Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic, check_topic_name, is_internal_topic,
};
use doppel_runtime::TopicId;
use kafka_protocol::ResponseError::{
    self, InvalidRequest, InvalidTopicException, LeaderNotAvailable, ReplicaNotAvailable,
    UnknownTopicId, UnknownTopicOrPartition,
};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};

use super::describe_cluster::CLUSTER_OPERATIONS;
use super::nodes::{NO_BROKER, Nodes, broker_ids};
use super::text;
use crate::api::Caller;

/// One bit for each ACL operation. The rule narrows down these, which are all that apply to a topic:
/// Read, Write, Create, Delete, Alter, Describe, DescribeConfigs and AlterConfigs.
pub(super) const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;

pub(super) async fn answer(
    caller @ Caller { shard, version, .. }: Caller<'_>,
    request: MetadataRequest,
) -> MetadataResponse {
    let (node, image) = (&shard.node, shard.image());
    let nodes = Nodes::of(&image, caller.access);
    let describe = |topic: &Topic| describe(topic, &nodes, version);
    let has_id = |topic: &MetadataRequestTopic| !topic.topic_id.is_nil();
    let asked = request
        .topics
        .filter(|asked| version > 0 || !asked.is_empty());
    let mut topics = match asked {
        None => image.topics().map(|topic| describe(topic)).collect(),
        Some(asked) if version < 12 && asked.iter().any(|it| has_id(it) || it.name.is_none()) => {
            return refuse(asked);
        }
        // As in Kafka, one ID makes a request's names count for nothing.
        Some(asked) if asked.iter().any(has_id) => by_id(&image, &asked, describe),
        Some(asked) => {
            let topics = by_name(&image, asked, describe);
            if request.allow_auto_topic_creation && node.settings.auto_create_topics_enable {
                create_unknown(caller, &topics).await;
            }
            topics
        }
    };
    if request.include_topic_authorized_operations {
        for topic in topics.iter_mut().filter(|topic| topic.name.is_some()) {
            topic.topic_authorized_operations = TOPIC_OPERATIONS;
        }
    }
    let brokers = nodes.live().map(|it| {
        MetadataResponseBroker::default()
            .with_node_id(BrokerId(it.id.0))
            .with_host(text(&it.address.host))
            .with_port(it.address.port.into())
            .with_rack(it.rack.map(text))
    });
    let mut response = MetadataResponse::default()
        .with_controller_id(nodes.controller())
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(text(&node.folders.cluster_id)))
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    response
}

/// v10 and v11 have a field for the ID, but may not use it.
fn refuse(asked: Vec<MetadataRequestTopic>) -> MetadataResponse {
    let topics = asked.into_iter().map(|topic| {
        MetadataResponseTopic::default()
            .with_error_code(InvalidRequest.code())
            .with_name(Some(topic.name.unwrap_or_default()))
            .with_topic_id(topic.topic_id)
    });
    MetadataResponse::default().with_topics(topics.collect())
}

fn by_id(
    image: &Image,
    asked: &[MetadataRequestTopic],
    describe: impl Fn(&Topic) -> MetadataResponseTopic,
) -> Vec<MetadataResponseTopic> {
    let mut seen = HashSet::new();
    let ids = asked.iter().map(|topic| TopicId(topic.topic_id));
    let look_up = |id| match image.topic_by_id(id) {
        Some(topic) => describe(topic),
        None => MetadataResponseTopic::default()
            .with_error_code(UnknownTopicId.code())
            .with_name(None)
            .with_topic_id(id.0),
    };
    ids.filter(|&id| !id.is_none() && seen.insert(id))
        .map(look_up)
        .collect()
}

fn by_name(
    image: &Image,
    asked: Vec<MetadataRequestTopic>,
    describe: impl Fn(&Topic) -> MetadataResponseTopic,
) -> Vec<MetadataResponseTopic> {
    let mut seen = HashSet::new();
    let names = asked
        .into_iter()
        .map(|topic| topic.name.unwrap_or_default());
    let look_up = |name: TopicName| match image.topic(&name) {
        Some(topic) => describe(topic),
        None => MetadataResponseTopic::default()
            .with_error_code(error_of_unknown(&name).code())
            .with_is_internal(is_internal_topic(&name))
            .with_name(Some(name)),
    };
    names
        .filter(|name| seen.insert(name.clone()))
        .map(look_up)
        .collect()
}

/// They stay unknown in this response, as in Kafka's, and are there when the client asks again.
async fn create_unknown(
    Caller { shard, quotas, .. }: Caller<'_>,
    topics: &[MetadataResponseTopic],
) {
    let unknown = topics
        .iter()
        .filter(|it| it.error_code == UnknownTopicOrPartition.code());
    let mut names = Vec::new();
    for name in unknown.filter_map(|topic| topic.name.as_ref()) {
        let mut coordinators = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC].into_iter();
        match coordinators.find(|&internal| internal == name.as_str()) {
            // FindCoordinator reports a failure.
            Some(internal) => _ = shard.ensure_internal_topic(internal).await,
            None => names.push(name.to_string()),
        }
    }
    if !names.is_empty() && quotas.mutate(0, true).is_ok() {
        let control = &shard.node.control;
        let created = control.call(async |control| control.auto_create(names).await);
        _ = quotas.mutate(created.await.unwrap_or(0), false);
    }
}

pub(super) fn error_of_unknown(name: &str) -> ResponseError {
    match check_topic_name(name) {
        Ok(()) => UnknownTopicOrPartition,
        Err(_) => InvalidTopicException,
    }
}

fn describe(topic: &Topic, nodes: &Nodes<'_>, version: i16) -> MetadataResponseTopic {
    let partitions = topic.partitions.iter().zip(0..).map(|(partition, index)| {
        let (leader, offline) = (nodes.leader(partition), nodes.offline(partition));
        let is_listed = |id: &_| version > 0 || nodes.find_live(*id).is_some();
        let replicas = partition.replicas.iter().copied();
        let code = match leader {
            NO_BROKER => LeaderNotAvailable.code(),
            _ if version == 0 && !offline.is_empty() => ReplicaNotAvailable.code(),
            _ => 0,
        };
        MetadataResponsePartition::default()
            .with_error_code(code)
            .with_partition_index(index)
            .with_leader_id(leader)
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(broker_ids(replicas.filter(is_listed)))
            .with_isr_nodes(broker_ids(partition.isr().filter(is_listed)))
            .with_offline_replicas(offline)
    });
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(text(&topic.name))))
        .with_topic_id(topic.id.0)
        .with_is_internal(is_internal_topic(&topic.name))
        .with_partitions(partitions.collect())
}
