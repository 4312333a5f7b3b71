//! DescribeConfigs, v1 to v4, for topics and for this node. v3 adds types and documentation.

use std::collections::HashSet;

use doppel_cluster::{Described, TopicSettings, check_topic_name};
use doppel_replica::Refused;
use doppel_runtime::yield_if_needed;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::lookup::topic_named;
use super::{message, text};
use crate::shard::Shard;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

pub(super) async fn answer(
    shard: &Shard,
    request: DescribeConfigsRequest,
    _: i16,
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
                    settings.retain(|setting| keys.iter().any(|key| key == setting.name));
                }
                // No call changes a node's settings while it runs.
                let read_only = resource.resource_type == BROKER;
                let entries = settings
                    .into_iter()
                    .map(|setting| entry(setting, &request).with_read_only(read_only));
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
    let (settings, name) = (&shard.node.settings, resource.resource_name.as_str());
    let node = settings.node_id;
    let invalid = |cause: String| Err(Refused::new(ResponseError::InvalidRequest, cause));
    match resource.resource_type {
        TOPIC => {
            check_topic_name(name)
                .map_err(|error| Refused::new(ResponseError::InvalidTopicException, error))?;
            Ok(TopicSettings::describe(
                settings,
                &topic_named(&shard.image(), name)?.configs,
            ))
        }
        // The cluster's dynamic defaults, of which there are none.
        BROKER if name.is_empty() => Ok(Vec::new()),
        BROKER if name == node.to_string() => Ok(settings.describe()),
        BROKER => invalid(format!(
            "this is broker {node}; ask for its settings, or with an empty name"
        )),
        other => invalid(format!(
            "resources of type {other} have no settings here; ask for a topic or a broker"
        )),
    }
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
        .with_synonyms(synonyms.collect())
        .with_config_type(setting.value_type as i8)
        .with_documentation(request.include_documentation.then(|| text(setting.help)))
}
