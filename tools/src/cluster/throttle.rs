//! The throttle of a reassignment. It is kept in the settings that Kafka's tool uses, so that either
//! tool can lift the other's.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use doppel_net::admin::ClusterState;
use doppel_net::{BROKER_RESOURCE, TOPIC_RESOURCE};
use doppel_runtime::NodeId;
use doppel_runtime::limits::ALTERED_RESOURCES;
use kafka_protocol::ResponseError::UnknownTopicOrPartition;
use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};

use super::reassign::Move;
use crate::client::Client;
use crate::topic::retry::Refused;

const DELETE: i8 = 1;

/// `moves` must include those under way, since a topic's lists are replaced.
pub async fn set(
    client: &mut Client,
    state: &ClusterState,
    moves: &[Move],
    bytes_per_sec: u64,
) -> Result<()> {
    let mut lists = BTreeMap::<&str, [BTreeSet<(i32, NodeId)>; 2]>::new();
    for it in moves.iter().filter(|it| it.added().next().is_some()) {
        let [leaders, followers] = lists.entry(&it.topic).or_default();
        leaders.extend(it.from.iter().map(|&node| (it.partition, node)));
        followers.extend(it.added().map(|node| (it.partition, node)));
    }
    let text = |replicas: BTreeSet<(i32, NodeId)>| {
        let items = replicas.iter().map(|(index, id)| format!("{index}:{id}"));
        Some(Vec::from_iter(items).join(","))
    };
    let mut resources = rates(state, Some(bytes_per_sec));
    resources.extend((lists.into_iter()).map(|(name, lists)| replicas(name, lists.map(text))));
    let set = alter(client, resources).await;
    set.context("cannot set the throttle")
}

/// Lifts it from those of the topics that do not move, and from the nodes if nothing does.
pub async fn lift<'a>(
    client: &mut Client,
    state: &'a ClusterState,
    topics: impl Iterator<Item = &'a str>,
) -> Result<()> {
    let moving = state.partitions.iter().filter(|it| it.moving.is_some());
    let moving = BTreeSet::from_iter(moving.map(|it| it.topic.as_str()));
    let topics = BTreeSet::from_iter(topics);
    let at_rest = topics.difference(&moving);
    let mut resources = Vec::from_iter(at_rest.map(|name| replicas(name, [None, None])));
    if moving.is_empty() {
        resources.extend(rates(state, None));
    }
    let lifted = alter(client, resources).await;
    lifted.context("cannot lift the throttle; `doppel cluster reassign --wait` tries again")
}

fn rates(state: &ClusterState, rate: Option<u64>) -> Vec<AlterConfigsResource> {
    let values = [rate, rate].map(|rate| rate.map(|it| it.to_string()));
    let of_node = |id: NodeId| resource(BROKER_RESOURCE, &id.to_string(), "rate", values.clone());
    state.nodes.iter().map(|node| of_node(node.id)).collect()
}

fn replicas(topic: &str, lists: [Option<String>; 2]) -> AlterConfigsResource {
    resource(TOPIC_RESOURCE, topic, "replicas", lists)
}

/// The leaders' value comes first, then the followers'.
fn resource(kind: i8, name: &str, key: &str, values: [Option<String>; 2]) -> AlterConfigsResource {
    let configs = ["leader", "follower"].into_iter().zip(values);
    let configs = configs.map(|(side, value)| {
        AlterableConfig::default()
            .with_name(format!("{side}.replication.throttled.{key}").into())
            .with_config_operation(if value.is_none() { DELETE } else { 0 })
            .with_value(value.map(Into::into))
    });
    AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name.to_owned().into())
        .with_configs(configs.collect())
}

async fn alter(client: &mut Client, resources: Vec<AlterConfigsResource>) -> Result<()> {
    for some in resources.chunks(ALTERED_RESOURCES) {
        let request = IncrementalAlterConfigsRequest::default().with_resources(some.to_vec());
        let altered = client.persist(async |connection| {
            for it in connection.call(&request).await?.responses {
                // It has been deleted meanwhile.
                if it.error_code != UnknownTopicOrPartition.code() {
                    Refused::check(it.error_code, it.error_message.as_deref())?;
                }
            }
            Ok(())
        });
        altered.await?;
    }
    Ok(())
}
