//! CreateTopics, v2 to v7. v4 lets -1 stand for the defaults, v5 returns the settings, v6 can
//! be refused by a quota, and v7 returns the topic ID.

use std::collections::BTreeMap;

use doppel_cluster::{
    CreateTopic, Image, KAFKA_METADATA_TOPIC, NodeSettings, Record, TopicSettings,
    is_internal_topic,
};
use doppel_net::printable;
use doppel_replica::Refused;
use doppel_runtime::limits::{CREATED_TOPICS, PARTITIONS};
use doppel_runtime::yield_if_needed;
use kafka_protocol::ResponseError::{
    InvalidConfig, InvalidPartitions, InvalidReplicaAssignment, InvalidReplicationFactor,
    InvalidRequest, PolicyViolation,
};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};

use super::proposal::{on_the_wire, propose, refused};
use super::topic_change::{check_replicas, check_topic_count, once_each};
use crate::api::{Caller, text};

pub(super) async fn answer(
    caller @ Caller { shard, version, .. }: Caller<'_>,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let settings = &*shard.settings();
    let size = check_size(&request, settings);
    let mut asked = once_each(&request.topics, |topic| &topic.name);
    asked.sort_by_key(|(_, once)| once.is_err());
    // Each topic is tried on a copy of the image first, which bounds what one request can build.
    let mut trial = shard.image().without_deleted_topics();
    let mut plans = Vec::new();
    for (topic, once) in &asked {
        let allowed = size.clone().and_then(|()| once.clone());
        plans.push(allowed.and_then(|()| plan(caller, topic, settings, &mut trial)));
        yield_if_needed().await;
    }
    if !request.validate_only {
        propose(shard, &mut plans, |topic| {
            Record::CreateTopic(topic.clone())
        })
        .await;
    }

    let mut results = Vec::new();
    for ((asked, _), plan) in asked.into_iter().zip(plans) {
        let (code, message) = on_the_wire(&plan);
        let result = CreatableTopicResult::default()
            .with_name(asked.name.clone())
            .with_error_code(code)
            .with_error_message(message);
        results.push(match plan {
            Ok(topic) if version >= 5 => describe(result, &topic, settings),
            _ => result,
        });
        yield_if_needed().await;
    }
    CreateTopicsResponse::default().with_topics(results)
}

/// A request that is too large is refused whole.
fn check_size(request: &CreateTopicsRequest, settings: &NodeSettings) -> Result<(), Refused> {
    check_topic_count(request.topics.len(), CREATED_TOPICS)?;
    let partitions = request
        .topics
        .iter()
        .map(|topic| match topic.num_partitions {
            _ if !topic.assignments.is_empty() => topic.assignments.len(),
            -1 => settings.num_partitions as usize,
            count => count.max(0) as usize,
        });
    match partitions.sum::<usize>() {
        0..=PARTITIONS => Ok(()),
        asked => Err(Refused::new(
            PolicyViolation,
            format!(
                "the request asks for {asked} partitions, and the node's limit is {PARTITIONS}"
            ),
        )),
    }
}

fn plan(
    caller: Caller<'_>,
    asked: &CreatableTopic,
    settings: &NodeSettings,
    trial: &mut Image,
) -> Result<CreateTopic, Refused> {
    let name = asked.name.as_str();
    trial.check_name_is_free(name).map_err(refused)?;
    if is_internal_topic(name) || name == KAFKA_METADATA_TOPIC {
        let cause = format!("{name} is internal, and only the node itself creates such a topic");
        return Err(Refused::new(InvalidRequest, cause));
    }
    let configs = configs(asked)?;
    let count = partition_count(asked, settings)?;
    trial.check_room(count).map_err(refused)?;
    caller.quotas.mutate(count, caller.version >= 6)?;
    let topic = CreateTopic {
        configs,
        ..CreateTopic::on(settings.node_id, name, count)
    };
    trial
        .apply(&Record::CreateTopic(topic.clone()))
        .map_err(refused)?;
    Ok(topic)
}

fn configs(asked: &CreatableTopic) -> Result<BTreeMap<String, String>, Refused> {
    let mut configs = BTreeMap::new();
    for config in &asked.configs {
        let Some(value) = &config.value else {
            let cause = format!("the setting '{}' has no value", printable(&config.name));
            return Err(Refused::new(InvalidConfig, cause));
        };
        configs.insert(config.name.to_string(), value.to_string());
    }
    TopicSettings::validate(&configs).map_err(|error| Refused::new(InvalidConfig, error))?;
    Ok(configs)
}

fn partition_count(asked: &CreatableTopic, settings: &NodeSettings) -> Result<usize, Refused> {
    if !asked.assignments.is_empty() {
        return assigned_count(asked, settings);
    }
    let factor = match asked.replication_factor {
        -1 => settings.default_replication_factor,
        factor => factor,
    };
    let count = match asked.num_partitions {
        -1 => settings.num_partitions,
        count => count,
    };
    // Kafka finds a factor that is not positive before it looks at the count, and one that is too
    // large after.
    if count < 1 && factor >= 1 {
        let cause = format!("a topic cannot have {count} partitions; use 1 or more");
        return Err(Refused::new(InvalidPartitions, cause));
    }
    if factor != 1 {
        let cause =
            format!("the replication factor is {factor}, but the cluster has one node; use 1");
        return Err(Refused::new(InvalidReplicationFactor, cause));
    }
    Ok(count as usize)
}

fn assigned_count(asked: &CreatableTopic, settings: &NodeSettings) -> Result<usize, Refused> {
    if (asked.num_partitions, asked.replication_factor) != (-1, -1) {
        let cause = "with an assignment, the partition count and the replication factor must be -1";
        return Err(Refused::new(InvalidRequest, cause));
    }
    let mut indexes = Vec::new();
    for assigned in &asked.assignments {
        check_replicas(&assigned.broker_ids, settings.node_id)?;
        indexes.push(assigned.partition_index);
    }
    indexes.sort_unstable();
    if !indexes.iter().copied().eq(0..indexes.len() as i32) {
        let cause = "assign each partition from 0 up, once";
        return Err(Refused::new(InvalidReplicaAssignment, cause));
    }
    Ok(indexes.len())
}

fn describe(
    result: CreatableTopicResult,
    topic: &CreateTopic,
    settings: &NodeSettings,
) -> CreatableTopicResult {
    let configs = TopicSettings::describe(settings, &topic.configs)
        .into_iter()
        .map(|setting| {
            // Here Kafka repeats a value as it was given, and not in its canonical form.
            let value = topic.configs.get(&*setting.name).cloned().or(setting.value);
            CreatableTopicConfigs::default()
                .with_name(text(setting.name))
                .with_value(value.map(text))
                .with_read_only(setting.read_only)
                .with_config_source(setting.source as i8)
        });
    result
        .with_topic_id(topic.id.0)
        .with_num_partitions(topic.partitions.len() as i32)
        .with_replication_factor(1)
        .with_configs(Some(configs.collect()))
}
