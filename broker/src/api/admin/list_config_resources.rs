//! ListConfigResources, v0 and v1. v0 lists only client metrics.

use doppel_net::{BROKER_RESOURCE, GROUP_RESOURCE, TOPIC_RESOURCE};
use kafka_protocol::ResponseError::UnsupportedVersion;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::config_resource::{LOGGERS_RESOURCE, RESOURCE_TYPES};
use crate::api::nodes::Nodes;
use crate::api::{Caller, text};

pub(super) async fn answer(
    Caller {
        shard,
        access,
        version,
        ..
    }: Caller<'_>,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    let (mut response, asked) = (
        ListConfigResourcesResponse::default(),
        request.resource_types,
    );
    if version == 0 {
        return response;
    }
    if asked.iter().any(|kind| !RESOURCE_TYPES.contains(kind)) {
        return response.with_error_code(UnsupportedVersion.code());
    }
    let image = shard.image();
    let nodes = Nodes::of(&image, access);
    for kind in RESOURCE_TYPES {
        let names: Vec<_> = match kind {
            _ if !asked.is_empty() && !asked.contains(&kind) => continue,
            GROUP_RESOURCE => image.configured_groups().map(text).collect(),
            BROKER_RESOURCE | LOGGERS_RESOURCE => nodes.live().map(|it| text(it.id)).collect(),
            TOPIC_RESOURCE => image.topics().map(|topic| text(&topic.name)).collect(),
            _ => continue,
        };
        response
            .config_resources
            .extend(names.into_iter().map(|name| {
                ConfigResource::default()
                    .with_resource_type(kind)
                    .with_resource_name(name)
            }));
    }
    response
}
