//! DescribeAcls, CreateAcls and DeleteAcls.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use doppel_cluster::{Acl, AclFilter, Operation, PatternType, Permission, ResourceType, acl_host};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use kafka_protocol::protocol::StrBytes;

use crate::client::Client;
use crate::topic::retry::Refused;

/// The two requests have the same fields, in types of their own.
macro_rules! filter {
    ($kind:ty, $filter:expr) => {
        <$kind>::default()
            .with_resource_type_filter($filter.resource.map_or(AclFilter::ANY, ResourceType::code))
            .with_pattern_type_filter($filter.pattern.code())
            .with_resource_name_filter($filter.name.map(text))
            .with_principal_filter($filter.principal.map(text))
            .with_host_filter($filter.host.map(text))
            .with_operation($filter.operation.map_or(AclFilter::ANY, Operation::code))
            .with_permission_type($filter.permission.map_or(AclFilter::ANY, Permission::code))
    };
}

/// And so have the responses.
macro_rules! binding {
    ($resource:expr, $entry:expr) => {
        (|| {
            Some(Acl {
                resource: ResourceType::from_code($resource.resource_type)?,
                pattern: PatternType::from_code($resource.pattern_type)?,
                name: $resource.resource_name.as_str().into(),
                principal: $entry.principal.as_str().into(),
                host: $entry.host.as_str().into(),
                operation: Operation::from_code($entry.operation)?,
                permission: Permission::from_code($entry.permission_type)?,
            })
        })()
        .context("the cluster has a kind of binding that doppel does not know; use its own tools")
    };
}

fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

/// `add` respells an IPv6 address, and other tools do not. So a filter looks for both spellings.
fn spellings(filter: &AclFilter) -> BTreeSet<Option<StrBytes>> {
    let javas = filter.host.and_then(|it| it.parse().ok()).map(acl_host);
    [filter.host, javas.as_deref().or(filter.host)]
        .map(|it| it.map(text))
        .into()
}

pub async fn describe(client: &mut Client, filters: &[AclFilter<'_>]) -> Result<BTreeSet<Acl>> {
    let mut found = BTreeSet::new();
    for filter in filters {
        for host in spellings(filter) {
            let request = filter!(DescribeAclsRequest, filter).with_host_filter(host);
            let response = client
                .persist(async |it| Ok(it.call(&request).await?))
                .await?;
            Refused::check(response.error_code, response.error_message.as_deref())?;
            for resource in &response.resources {
                for entry in &resource.acls {
                    found.insert(binding!(resource, entry)?);
                }
            }
        }
    }
    Ok(found)
}

pub async fn create(client: &mut Client, acls: &BTreeSet<Acl>) -> Result<()> {
    let creations = acls.iter().map(|acl| {
        AclCreation::default()
            .with_resource_type(acl.resource.code())
            .with_resource_pattern_type(acl.pattern.code())
            .with_resource_name(text(&acl.name))
            .with_principal(text(&acl.principal))
            .with_host(text(&acl.host))
            .with_operation(acl.operation.code())
            .with_permission_type(acl.permission.code())
    });
    let request = CreateAclsRequest::default().with_creations(creations.collect());
    let created = client.persist(async |connection| {
        for result in connection.call(&request).await?.results {
            Refused::check(result.error_code, result.error_message.as_deref())?;
        }
        Ok(())
    });
    created.await
}

pub async fn delete(client: &mut Client, filters: &[AclFilter<'_>]) -> Result<BTreeSet<Acl>> {
    let filters = filters.iter().flat_map(|filter| {
        let hosts = spellings(filter).into_iter();
        hosts.map(move |host| filter!(DeleteAclsFilter, filter).with_host_filter(host))
    });
    let request = DeleteAclsRequest::default().with_filters(filters.collect());
    let deleted = client.persist(async |connection| {
        let mut deleted = BTreeSet::new();
        for result in connection.call(&request).await?.filter_results {
            Refused::check(result.error_code, result.error_message.as_deref())?;
            for acl in &result.matching_acls {
                Refused::check(acl.error_code, acl.error_message.as_deref())?;
                deleted.insert(binding!(acl, acl)?);
            }
        }
        Ok(deleted)
    });
    deleted.await
}
