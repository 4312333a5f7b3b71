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
use doppel_runtime::{NodeId, yield_if_needed};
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
use super::topic_change::{check_topic_count, named_replicas, once_each};
use crate::api::{Caller, text};
use crate::new_partitions::{for_new_topic, topic_on};

pub(super) async fn answer(
    caller @ Caller { shard, version, .. }: Caller<'_>,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let current = shard.node.catch_up(Some(request.timeout_ms)).await;
    let settings = &*shard.settings();
    let size = current.and_then(|()| check_size(&request, settings));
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
                "the request asks for {asked} partitions, and the cluster's limit is {PARTITIONS}"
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
    let replicas = match asked.assignments.is_empty() {
        true => chosen_replicas(asked, settings, trial)?,
        false => assigned_replicas(asked, trial)?,
    };
    caller.quotas.mutate(replicas.len(), caller.version >= 6)?;
    let topic = CreateTopic {
        configs,
        ..topic_on(name, replicas)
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

fn chosen_replicas(
    asked: &CreatableTopic,
    settings: &NodeSettings,
    image: &Image,
) -> Result<Vec<Vec<NodeId>>, Refused> {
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
    if factor < 1 {
        let cause = format!("the replication factor is {factor}; use 1 or more");
        return Err(Refused::new(InvalidReplicationFactor, cause));
    }
    if count < 1 {
        let cause = format!("a topic cannot have {count} partitions; use 1 or more");
        return Err(Refused::new(InvalidPartitions, cause));
    }
    for_new_topic(image, count as usize, factor as usize).map_err(refused)
}

fn assigned_replicas(asked: &CreatableTopic, image: &Image) -> Result<Vec<Vec<NodeId>>, Refused> {
    if (asked.num_partitions, asked.replication_factor) != (-1, -1) {
        let cause = "with an assignment, the partition count and the replication factor must be -1";
        return Err(Refused::new(InvalidRequest, cause));
    }
    let mut assigned = Vec::from_iter(&asked.assignments);
    assigned.sort_by_key(|it| it.partition_index);
    let indexes = assigned.iter().map(|it| it.partition_index);
    if !indexes.eq(0..assigned.len() as i32) {
        let cause = "assign each partition from 0 up, once";
        return Err(Refused::new(InvalidReplicaAssignment, cause));
    }
    let named = assigned.iter().map(|it| &it.broker_ids[..]);
    let replicas = named_replicas(image, named, assigned[0].broker_ids.len())?;
    image.check_room(replicas.len()).map_err(refused)?;
    Ok(replicas)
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
        .with_replication_factor(topic.partitions[0].replicas.len() as i16)
        .with_configs(Some(configs.collect()))
}
