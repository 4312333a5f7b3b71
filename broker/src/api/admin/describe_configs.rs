//! DescribeConfigs, v1 to v4, for topics, this node and the cluster default. v3 adds types and
//! documentation.

use std::collections::HashSet;

use doppel_cluster::{Described, NodeSettings, TopicSettings};
use doppel_replica::Refused;
use doppel_runtime::yield_if_needed;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use crate::api::Caller;
use crate::api::lookup::{ConfigResource, config_resource};
use crate::api::{message, text};
use crate::shard::Shard;

pub(super) async fn answer(
    Caller { shard, .. }: Caller<'_>,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let (mut seen, mut results) = (HashSet::new(), Vec::new());
    for resource in &request.resources {
        if !seen.insert((resource.resource_type, &resource.resource_name)) {
            continue;
        }
        let result = DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone());
        results.push(match settings_of(shard, resource) {
            Ok(mut settings) => {
                if let Some(keys) = resource
                    .configuration_keys
                    .as_ref()
                    .filter(|keys| !keys.is_empty())
                {
                    settings.retain(|setting| keys.iter().any(|key| key.as_str() == setting.name));
                }
                let entries = settings.into_iter().map(|setting| entry(setting, &request));
                result
                    .with_error_message(None)
                    .with_configs(entries.collect())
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
    let (settings, image) = (shard.settings(), shard.image());
    let (kind, name) = (resource.resource_type, &resource.resource_name);
    Ok(
        match config_resource(&image, settings.node_id, kind, name)? {
            ConfigResource::Topic(topic) => TopicSettings::describe(&settings, &topic.configs),
            ConfigResource::Node(Some(_)) => settings.describe(),
            ConfigResource::Node(None) => NodeSettings::describe_cluster_default(&image),
        },
    )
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
