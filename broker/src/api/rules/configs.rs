//! The rules of the APIs about settings and quotas.
//!
//! A mirror's rate is among the cluster's default settings, and takes the rights that its mirror does.

use std::collections::HashMap;

use doppel_cluster::Operation::{self, AlterConfigs, ClusterAction, Describe, DescribeConfigs};
use doppel_cluster::mirror_of_rate_key;
use doppel_net::{BROKER_RESOURCE, GROUP_RESOURCE, TOPIC_RESOURCE};
use doppel_replica::Refused;
use kafka_protocol::messages::alter_client_quotas_response::{EntityData, EntryData};
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::*;

use super::{on_cluster, rule, withhold};
use crate::api::access::Access;
use crate::api::access::Resource::{Cluster, Group, Topic};
use crate::api::admin::config_resource::{RESOURCE_TYPES, named_twice, unknown_type};
use crate::api::message;

fn check(access: &Access<'_>, operation: Operation, kind: i8, name: &str) -> Result<(), Refused> {
    match kind {
        TOPIC_RESOURCE => access.check(operation, Topic(name)),
        GROUP_RESOURCE => access.check(operation, Group(name)),
        _ if RESOURCE_TYPES.contains(&kind) => access.check(operation, Cluster),
        _ => Err(unknown_type(kind)),
    }
}

rule!(DescribeConfigsRequest, |access, mut request, answer| {
    // The handler then refuses them all.
    if (request.resources.iter()).any(|it| !RESOURCE_TYPES.contains(&it.resource_type)) {
        return answer(request).await;
    }
    let withheld = withhold(&mut request.resources, |it| {
        check(access, DescribeConfigs, it.resource_type, &it.resource_name)
    })
    .await;
    let mut response = answer(request).await;
    for result in &mut response.results {
        if result.resource_type == BROKER_RESOURCE && !access.allows(Describe, Cluster) {
            (result.configs).retain(|it| mirror_of_rate_key(&it.name).is_none());
        }
    }
    let refusals = withheld.into_iter().map(|(resource, refused)| {
        DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(refused.code.code())
            .with_error_message(message(refused))
    });
    response.results.extend(refusals);
    response
});

/// The two requests have the same fields, in types of their own.
macro_rules! alters {
    ($kind:ty, $module:ident) => {
        rule!($kind, |access, mut request, answer| {
            let mut counts: HashMap<_, usize> = HashMap::new();
            for it in &request.resources {
                let key = (it.resource_type, it.resource_name.clone());
                *counts.entry(key).or_default() += 1;
            }
            let withheld = withhold(&mut request.resources, |it| {
                if counts[&(it.resource_type, it.resource_name.clone())] > 1 {
                    return Err(named_twice());
                }
                check(access, AlterConfigs, it.resource_type, &it.resource_name)?;
                let mut rates = it
                    .configs
                    .iter()
                    .filter_map(|it| mirror_of_rate_key(&it.name));
                match it.resource_type == BROKER_RESOURCE && rates.next().is_some() {
                    true => access.check(ClusterAction, Cluster),
                    false => Ok(()),
                }
            })
            .await;
            let mut response = answer(request).await;
            let refusals = withheld.into_iter().map(|(resource, refused)| {
                $module::AlterConfigsResourceResponse::default()
                    .with_resource_type(resource.resource_type)
                    .with_resource_name(resource.resource_name)
                    .with_error_code(refused.code.code())
                    .with_error_message(message(refused))
            });
            response.responses.extend(refusals);
            response
        });
    };
}

alters!(AlterConfigsRequest, alter_configs_response);
alters!(
    IncrementalAlterConfigsRequest,
    incremental_alter_configs_response
);

on_cluster!(
    ListConfigResourcesRequest,
    DescribeConfigs,
    |_, _, refused| ListConfigResourcesResponse::default().with_error_code(refused.code.code())
);

on_cluster!(
    DescribeClientQuotasRequest,
    DescribeConfigs,
    |_, _, refused| {
        DescribeClientQuotasResponse::default()
            .with_error_code(refused.code.code())
            .with_error_message(message(refused))
            .with_entries(None)
    }
);

on_cluster!(
    AlterClientQuotasRequest,
    AlterConfigs,
    |request, _, refused| {
        let (code, cause) = (refused.code.code(), message(refused));
        let entries = request.entries.into_iter().map(|entry| {
            let parts = entry.entity.into_iter().map(|it| {
                EntityData::default()
                    .with_entity_type(it.entity_type)
                    .with_entity_name(it.entity_name)
            });
            EntryData::default()
                .with_entity(parts.collect())
                .with_error_code(code)
                .with_error_message(cause.clone())
        });
        AlterClientQuotasResponse::default().with_entries(entries.collect())
    }
);
