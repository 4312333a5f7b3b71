//! CreateTopics, v2 to v7. v4 lets -1 stand for the defaults, v5 returns the settings, and v7 the
//! topic ID.

use std::collections::{BTreeMap, HashMap};

use doppel_cluster::{
    CreateTopic, Image, NodeSettings, Partition, Record, Refusal, TopicSettings, check_topic_name,
};
use doppel_mirror::STATE_TOPIC;
use doppel_net::printable;
use doppel_replica::Refused;
use doppel_runtime::limits::{CREATED_TOPICS, PARTITIONS};
use doppel_runtime::{LeaderEpoch, TopicId, yield_if_needed};
use kafka_protocol::ResponseError::{
    self, InvalidConfig, InvalidReplicaAssignment, InvalidRequest, PolicyViolation,
};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{BrokerId, CreateTopicsRequest, CreateTopicsResponse};

use crate::api::Caller;
use crate::api::{message, text};
use crate::shard::Shard;

pub(super) async fn answer(
    Caller { shard, version, .. }: Caller<'_>,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let settings = &*shard.settings();
    let mut counts: HashMap<&str, usize> = HashMap::new();
    for topic in &request.topics {
        *counts.entry(&topic.name).or_default() += 1;
    }
    // Each topic is tried on a copy of the image first, which bounds what one request can build.
    let mut trial = shard.image();
    let (mut names, mut plans) = (Vec::new(), Vec::new());
    for topic in &request.topics {
        let Some(count) = counts.remove(topic.name.as_str()) else {
            continue;
        };
        names.push(topic.name.clone());
        plans.push(if request.topics.len() > CREATED_TOPICS {
            Err(Refused::new(
                PolicyViolation,
                format!("one request creates at most {CREATED_TOPICS} topics"),
            ))
        } else if count > 1 {
            Err(Refused::new(
                InvalidRequest,
                "the request names the topic twice",
            ))
        } else {
            plan(topic, settings, &mut trial)
        });
        yield_if_needed().await;
    }
    if !request.validate_only {
        create(shard, &mut plans).await;
    }

    let results = names.into_iter().zip(plans).map(|(name, plan)| {
        let result = CreatableTopicResult::default().with_name(name);
        match plan {
            Ok(topic) => describe(result.with_error_message(None), &topic, settings, version),
            Err(refused) => result
                .with_error_code(refused.code.code())
                .with_error_message(message(refused)),
        }
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

async fn create(shard: &Shard, plans: &mut [Result<CreateTopic, Refused>]) {
    let records = Vec::from_iter(plans.iter().flatten().cloned().map(Record::CreateTopic));
    let proposed = shard
        .node
        .control
        .call(async |control| control.controller.propose(records).await);
    let mut outcomes = proposed
        .await
        .unwrap_or_else(|gone| Err(gone.to_string()))
        .map(Vec::into_iter);
    for plan in plans {
        let Ok(topic) = plan else { continue };
        match outcomes
            .as_mut()
            .map(|outcomes| outcomes.next().expect("one for each record"))
        {
            Ok(Ok(_)) => {
                if let Some(warning) = TopicSettings::warning(&topic.configs) {
                    tracing::warn!("topic '{}': {warning}", topic.name);
                }
            }
            Ok(Err(refusal)) => *plan = Err(from_refusal(refusal)),
            Err(cause) => *plan = Err(Refused::new(ResponseError::KafkaStorageError, cause)),
        }
    }
}

fn plan(
    asked: &CreatableTopic,
    settings: &NodeSettings,
    trial: &mut Image,
) -> Result<CreateTopic, Refused> {
    let name = asked.name.as_str();
    check_topic_name(name)
        .map_err(|error| Refused::new(ResponseError::InvalidTopicException, error))?;
    if name == STATE_TOPIC && trial.topic(name).is_none() {
        return Err(Refused::new(
            InvalidRequest,
            format!("{STATE_TOPIC} is created with the first mirror"),
        ));
    }
    let mut configs = BTreeMap::new();
    for config in &asked.configs {
        let null = || {
            Refused::new(
                InvalidConfig,
                format!("the setting '{}' has no value", printable(&config.name)),
            )
        };
        configs.insert(
            config.name.to_string(),
            config.value.as_ref().ok_or_else(null)?.to_string(),
        );
    }
    TopicSettings::validate(&configs).map_err(|error| Refused::new(InvalidConfig, error))?;
    let (held, asked) = (trial.partition_count(), partition_count(asked, settings)?);
    if held + asked > PARTITIONS {
        return Err(from_refusal(Refusal::TooManyPartitions { held, asked }));
    }
    let topic = CreateTopic {
        name: name.to_owned(),
        id: TopicId::random(),
        configs,
        partitions: vec![Partition::on(settings.node_id, LeaderEpoch(0)); asked],
        mirror: None,
        replaces: None,
    };
    trial
        .apply(&Record::CreateTopic(topic.clone()))
        .map_err(from_refusal)?;
    Ok(topic)
}

fn partition_count(asked: &CreatableTopic, settings: &NodeSettings) -> Result<usize, Refused> {
    let node = settings.node_id;
    if !asked.assignments.is_empty() {
        if (asked.num_partitions, asked.replication_factor) != (-1, -1) {
            let cause =
                "with an assignment, the partition count and the replication factor must be -1";
            return Err(Refused::new(InvalidRequest, cause));
        }
        let mut indexes = Vec::from_iter(
            asked
                .assignments
                .iter()
                .map(|assigned| assigned.partition_index),
        );
        indexes.sort_unstable();
        let all_here = asked
            .assignments
            .iter()
            .all(|assigned| assigned.broker_ids == [BrokerId(node.0)]);
        if !all_here || !indexes.iter().copied().eq(0..indexes.len() as i32) {
            let cause = format!(
                "assign each partition from 0 up, once, to broker {node}, which is the only one"
            );
            return Err(Refused::new(InvalidReplicaAssignment, cause));
        }
        return Ok(indexes.len());
    }
    let factor = match asked.replication_factor {
        -1 => settings.default_replication_factor,
        factor => factor,
    };
    if factor != 1 {
        let cause =
            format!("the replication factor is {factor}, but the cluster has one node; use 1");
        return Err(Refused::new(ResponseError::InvalidReplicationFactor, cause));
    }
    match asked.num_partitions {
        -1 => Ok(settings.num_partitions as usize),
        count @ 1.. => Ok(count as usize),
        count => Err(Refused::new(
            ResponseError::InvalidPartitions,
            format!("a topic cannot have {count} partitions; use 1 or more"),
        )),
    }
}

fn from_refusal(refusal: Refusal) -> Refused {
    let code = match refusal {
        Refusal::TopicExists { .. } | Refusal::TopicBeingDeleted(_) => {
            ResponseError::TopicAlreadyExists
        }
        Refusal::InvalidName(_) | Refusal::NameCollision { .. } => {
            ResponseError::InvalidTopicException
        }
        Refusal::TooManyPartitions { .. } => PolicyViolation,
        _ => InvalidRequest,
    };
    Refused::new(code, refusal)
}

fn describe(
    result: CreatableTopicResult,
    topic: &CreateTopic,
    settings: &NodeSettings,
    version: i16,
) -> CreatableTopicResult {
    if version < 5 {
        return result;
    }
    let configs = TopicSettings::describe(settings, &topic.configs)
        .into_iter()
        .map(|setting| {
            CreatableTopicConfigs::default()
                .with_name(text(setting.name))
                .with_value(setting.value.map(text))
                .with_read_only(setting.read_only)
                .with_config_source(setting.source as i8)
        });
    result
        .with_topic_id(topic.id.0)
        .with_num_partitions(topic.partitions.len() as i32)
        .with_replication_factor(1)
        .with_configs(Some(configs.collect()))
}
