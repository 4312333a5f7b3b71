//! DescribeTopicPartitions, v0: topics' partitions, sorted by name, a page at a time.

use std::collections::BTreeSet;
use std::ops::Range;

use doppel_cluster::Operation::Describe;
use doppel_cluster::{Image, Topic, is_internal_topic};
use kafka_protocol::ResponseError::{self, InvalidRequest};
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as PartitionEntry,
    DescribeTopicPartitionsResponseTopic as TopicEntry,
};
use kafka_protocol::messages::{
    DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, TopicName,
};

use crate::api::access::Resource;
use crate::api::metadata::{TOPIC_OPERATIONS, error_of_unknown};
use crate::api::nodes::{Nodes, broker_ids};
use crate::api::{Caller, text};

pub(super) async fn answer(
    Caller { shard, access, .. }: Caller<'_>,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let image = shard.image();
    let named: BTreeSet<&str> = request.topics.iter().map(|it| it.name.as_str()).collect();
    let mut start = ("", 0);
    if let Some(cursor) = &request.cursor {
        let name = cursor.topic_name.as_str();
        if cursor.partition_index < 0 || !(named.is_empty() || named.contains(name)) {
            let refused = request
                .topics
                .iter()
                .map(|it| failed(&it.name, InvalidRequest));
            return DescribeTopicPartitionsResponse::default().with_topics(refused.collect());
        }
        start = (name, cursor.partition_index as usize);
    }
    let most = shard.node.settings.max_request_partition_size_limit;
    let room = request.response_partition_limit.clamp(1, most) as usize;
    let nodes = Nodes::of(&image, access);
    if named.is_empty() {
        let names = image.topics_from(start.0).map(|topic| &*topic.name);
        let names = names.filter(|name| access.allows(Describe, Resource::Topic(name)));
        page(&image, &nodes, names, start, room)
    } else {
        let mut refusals = Vec::new();
        let names = named.range(start.0..).copied().filter(|name| {
            let allowed = access.check(Describe, Resource::Topic(name));
            (allowed.map_err(|refused| refusals.push(failed(name, refused.code)))).is_ok()
        });
        let mut response = page(&image, &nodes, names, start, room);
        response.topics.extend(refusals);
        response
    }
}

fn page<'a>(
    image: &Image,
    nodes: &Nodes<'_>,
    names: impl Iterator<Item = &'a str>,
    start: (&str, usize),
    mut room: usize,
) -> DescribeTopicPartitionsResponse {
    let mut response = DescribeTopicPartitionsResponse::default();
    for name in names {
        let cursor = |index: usize| {
            let cursor = Cursor::default().with_topic_name(TopicName(text(name)));
            Some(cursor.with_partition_index(index as i32))
        };
        if room == 0 {
            return response.with_next_cursor(cursor(0));
        }
        let Some(topic) = image.topic(name) else {
            let unknown = failed(name, error_of_unknown(name))
                .with_is_internal(is_internal_topic(name))
                .with_topic_authorized_operations(TOPIC_OPERATIONS);
            response.topics.push(unknown);
            continue;
        };
        let count = topic.partitions.len();
        let first = if name == start.0 {
            start.1.min(count)
        } else {
            0
        };
        let end = count.min(first + room);
        response.topics.push(describe(topic, nodes, first..end));
        if end < count {
            return response.with_next_cursor(cursor(end));
        }
        room -= end - first;
    }
    response
}

fn failed(name: &str, error: ResponseError) -> TopicEntry {
    TopicEntry::default()
        .with_name(Some(TopicName(text(name))))
        .with_error_code(error.code())
}

fn describe(topic: &Topic, nodes: &Nodes<'_>, indexes: Range<usize>) -> TopicEntry {
    let partitions = indexes.map(|index| {
        let partition = &topic.partitions[index];
        PartitionEntry::default()
            .with_partition_index(index as i32)
            .with_leader_id(nodes.leader(partition))
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(broker_ids(partition.replicas.iter().copied()))
            .with_isr_nodes(broker_ids(partition.isr()))
            .with_offline_replicas(nodes.offline(partition))
            .with_eligible_leader_replicas(Some(Vec::new()))
            .with_last_known_elr(Some(Vec::new()))
    });
    TopicEntry::default()
        .with_name(Some(TopicName(text(&topic.name))))
        .with_topic_id(topic.id.0)
        .with_is_internal(is_internal_topic(&topic.name))
        .with_partitions(partitions.collect())
        .with_topic_authorized_operations(TOPIC_OPERATIONS)
}
