//! DescribeConfigs, v1 to v4, for topics, groups, nodes and the cluster default. v3 adds types
//! and documentation.

use std::collections::HashSet;
use std::rc::Rc;

use doppel_cluster::{Described, Feature, NodeSettings, TopicSettings, ValueType};
use doppel_net::TOPIC_RESOURCE;
use doppel_replica::Refused;
use doppel_runtime::limits::{DESCRIBED_RESOURCES, REPEATED_RESOURCES};
use doppel_runtime::yield_if_needed;
use kafka_protocol::ResponseError::{BrokerNotAvailable, PolicyViolation};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use serde::{Deserialize, Serialize};

use super::config_resource::{ConfigResource, RESOURCE_TYPES, config_resource, unknown_type};
use crate::api::Access;
use crate::api::lookup::topic_named;
use crate::api::nodes::Nodes;
use crate::api::{Caller, message, text};
use crate::control::Control;
use crate::peers::PeerCall;

pub(super) async fn answer(
    Caller { access, .. }: Caller<'_>,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    // As in Kafka, one resource of an unknown type fails them all.
    let mut types = request.resources.iter().map(|it| it.resource_type);
    let unknown = types.find(|kind| !RESOURCE_TYPES.contains(kind));
    let (mut seen, mut repeats, mut results) = (HashSet::new(), 0, Vec::new());
    // A topic must exist to have settings. A group need not, and a node's ID has many spellings.
    let mut others = 0;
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
        let is_other = resource.resource_type != TOPIC_RESOURCE;
        others += usize::from(is_other);
        let settings = match unknown {
            Some(kind) => Err(unknown_type(kind)),
            None if is_other && others > DESCRIBED_RESOURCES => Err(Refused::new(
                PolicyViolation,
                format!(
                    "one request describes {DESCRIBED_RESOURCES} groups and brokers; make several"
                ),
            )),
            None => settings_of(access, resource).await,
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

async fn settings_of(
    access: &Access<'_>,
    resource: &DescribeConfigsResource,
) -> Result<Vec<Described>, Refused> {
    let shard = access.shard;
    let (node, image) = (shard.settings(), shard.image());
    let resource = config_resource(
        (&image, node.node_id),
        resource.resource_type,
        &resource.resource_name,
    )?;
    Ok(match resource {
        ConfigResource::Topic(name) => {
            let topic = topic_named(&image, name)?;
            TopicSettings::describe(&node, &TopicSettings::overrides_with_mirrors(&image, topic))
        }
        ConfigResource::Node(Some(id)) if id == node.node_id => node.describe(),
        ConfigResource::Node(Some(id)) => {
            let unavailable = |cause: String| Refused::new(BrokerNotAvailable, cause);
            if Nodes::of(&image, access).find_live(id).is_none() {
                let cause = format!("node {id} is down, and only it knows its settings; start it");
                return Err(unavailable(cause));
            }
            let described = shard.node.ask(id, DescribeNodeSettings).await;
            described.map_err(|error| unavailable(error.to_string()))?
        }
        ConfigResource::Node(None) => NodeSettings::describe_cluster_default(&image),
        ConfigResource::Loggers => Vec::new(),
        ConfigResource::Group(group) => image.group_overrides(group).describe(&node),
    })
}

/// Only a node knows what its file says.
#[derive(Serialize, Deserialize)]
pub(crate) struct DescribeNodeSettings;

impl PeerCall for DescribeNodeSettings {
    const NAME: &'static str = "DescribeNodeSettings";
    type Answer = Vec<Described>;

    async fn serve(self, control: Rc<Control>) -> Vec<Described> {
        let image = control.controller.image();
        let mut settings = control.node().settings.under(&image).describe();
        // The node that asks may be of a release that cannot read this type.
        if image.level(Feature::Cluster) < 2 {
            settings.retain(|it| it.value_type != ValueType::Password);
        }
        settings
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
        .with_read_only(setting.read_only)
        .with_is_sensitive(setting.value_type == ValueType::Password)
        .with_synonyms(synonyms.collect())
        .with_config_type(setting.value_type as i8)
        .with_documentation(request.include_documentation.then(|| text(setting.help)))
}
