//! The admin requests that several scenarios make.

use anyhow::ensure;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, DeleteTopicsRequest, MetadataRequest,
};

use crate::rig::calls::{metadata_request, name, text};
use crate::rig::{Wire, eventually};

pub const TIMEOUT_MS: i32 = 120_000;

/// Each type with its name, or `None` for the default.
pub type Entity<'a> = &'a [(&'a str, Option<&'a str>)];

pub fn broker_id(wire: &mut Wire) -> BrokerId {
    wire.call(12, &MetadataRequest::default()).brokers[0].node_id
}

/// It never creates the topic.
pub fn look_up(wire: &mut Wire, topic: &str) -> MetadataResponseTopic {
    let request = metadata_request(topic).with_allow_auto_topic_creation(false);
    wire.call(12, &request).topics.remove(0)
}

/// Kafka shows a change a moment later. A topic that is gone has no partitions.
#[track_caller]
pub fn wait_for_partitions(wire: &mut Wire, topic: &str, count: usize) {
    eventually(&format!("{topic} has {count} partitions"), || {
        let found = look_up(wire, topic);
        ensure!(found.partitions.len() == count, "{found:?}");
        Ok(())
    });
}

pub fn delete_request(version: i16, topics: &[&str]) -> DeleteTopicsRequest {
    let request = DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
    let names = topics.iter().map(|topic| name(topic));
    if version < 6 {
        return request.with_topic_names(names.collect());
    }
    let topics = names.map(|name| DeleteTopicState::default().with_name(Some(name)));
    request.with_topics(topics.collect())
}

pub fn grow_request(topic: &str, count: i32) -> CreatePartitionsRequest {
    let topic = CreatePartitionsTopic::default()
        .with_name(name(topic))
        .with_count(count)
        .with_assignments(None);
    CreatePartitionsRequest::default()
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(vec![topic])
}

pub fn grow(wire: &mut Wire, topic: &str, count: i32) -> i16 {
    wire.call(3, &grow_request(topic, count)).results[0].error_code
}

/// A quota without a value is removed.
pub fn quota_entry(entity: Entity, quotas: &[(&str, Option<f64>)]) -> EntryData {
    let parts = entity.iter().map(|&(kind, name)| {
        EntityData::default()
            .with_entity_type(text(kind))
            .with_entity_name(name.map(text))
    });
    let ops = quotas.iter().map(|&(key, value)| {
        OpData::default()
            .with_key(text(key))
            .with_value(value.unwrap_or_default())
            .with_remove(value.is_none())
    });
    EntryData::default()
        .with_entity(parts.collect())
        .with_ops(ops.collect())
}
