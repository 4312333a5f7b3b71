//! DescribeConfigs, v1 to v4, for topics, groups, this node and the cluster default. v3 adds types
//! and documentation.

use std::collections::HashSet;

use doppel_cluster::{Described, GroupOverrides, NodeSettings, TopicSettings};
use doppel_replica::Refused;
use doppel_runtime::limits::REPEATED_RESOURCES;
use doppel_runtime::yield_if_needed;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::config_resource::{ConfigResource, RESOURCE_TYPES, config_resource, unknown_type};
use crate::api::lookup::topic_named;
use crate::api::{Caller, message, text};
use crate::shard::Shard;

pub(super) async fn answer(
    Caller { shard, .. }: Caller<'_>,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    // As in Kafka, one resource of an unknown type fails them all.
    let mut types = request.resources.iter().map(|it| it.resource_type);
    let unknown = types.find(|kind| !RESOURCE_TYPES.contains(kind));
    let (mut seen, mut repeats, mut results) = (HashSet::new(), 0, Vec::new());
    for resource in &request.resources {
        if !seen.insert((resource.resource_type, &resource.resource_name)) {
            repeats += 1;
            if repeats > REPEATED_RESOURCES {
                continue;
            }
        }
        let result = DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone());
        let settings = match unknown {
            Some(kind) => Err(unknown_type(kind)),
            None => settings_of(shard, resource),
        };
        results.push(match settings {
            Ok(mut settings) => {
                let keys = resource.configuration_keys.iter().flatten();
                let keys: HashSet<&str> = keys.map(|key| key.as_str()).collect();
                settings.retain(|setting| keys.is_empty() || keys.contains(&*setting.name));
                let entries = settings.into_iter().map(|setting| entry(setting, &request));
                result.with_configs(entries.collect())
            }
            Err(refused) => result
                .with_error_code(refused.code.code())
                .with_error_message(message(refused)),
        });
        yield_if_needed().await;
    }
    DescribeConfigsResponse::default().with_results(results)
}

fn settings_of(
    shard: &Shard,
    resource: &DescribeConfigsResource,
) -> Result<Vec<Described>, Refused> {
    let (node, image) = (shard.settings(), shard.image());
    let resource = config_resource(
        node.node_id,
        resource.resource_type,
        &resource.resource_name,
    )?;
    Ok(match resource {
        ConfigResource::Topic(name) => {
            let topic = topic_named(&image, name)?;
            TopicSettings::describe(&node, &TopicSettings::overrides_with_mirrors(&image, topic))
        }
        ConfigResource::Node(Some(_)) => node.describe(),
        ConfigResource::Node(None) => NodeSettings::describe_cluster_default(&image),
        ConfigResource::Loggers => Vec::new(),
        ConfigResource::Group(group) => {
            GroupOverrides::describe(&node, image.group_settings(group))
        }
    })
}

fn entry(setting: Described, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let synonyms = setting
        .synonyms
        .into_iter()
        .filter(|_| request.include_synonyms);
    let synonyms = synonyms.map(|synonym| {
        DescribeConfigsSynonym::default()
            .with_name(text(synonym.name))
            .with_value(Some(text(synonym.value)))
            .with_source(synonym.source as i8)
    });
    DescribeConfigsResourceResult::default()
        .with_name(text(setting.name))
        .with_value(setting.value.map(text))
        .with_config_source(setting.source as i8)
        .with_read_only(setting.read_only)
        .with_synonyms(synonyms.collect())
        .with_config_type(setting.value_type as i8)
        .with_documentation(request.include_documentation.then(|| text(setting.help)))
}
