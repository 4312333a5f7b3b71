//! DescribeAcls, CreateAcls and DeleteAcls, v1 to v3.
//!
//! Without an authorizer they answer as Kafka does, which tools take to mean that there are no ACLs.

use std::collections::BTreeSet;

use doppel_cluster::{
    Acl, AclFilter, AlterAcls, CLUSTER_NAME, Image, Operation, PatternFilter, PatternType,
    Permission, Record, ResourceType,
};
use doppel_net::admin::tell_route;
use doppel_replica::Refused;
use doppel_runtime::limits::{ACL_BYTES, ALTERED_ACLS};
use doppel_runtime::yield_if_needed;
use kafka_protocol::ResponseError::{InvalidRequest, SecurityDisabled};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};

use super::proposal::{on_the_wire, propose, refused};
use crate::api::access::Access;
use crate::api::{Caller, message, text};
use crate::shard::Shard;

/// The two requests have the same fields, in types of their own.
macro_rules! filter {
    ($asked:expr) => {
        (|| {
            Ok::<_, Refused>(AclFilter {
                resource: any_or($asked.resource_type_filter, ResourceType::from_code)?,
                pattern: known($asked.pattern_type_filter, PatternFilter::from_code)?,
                name: $asked.resource_name_filter.as_deref(),
                principal: $asked.principal_filter.as_deref(),
                host: $asked.host_filter.as_deref(),
                operation: any_or($asked.operation, Operation::from_code)?,
                permission: any_or($asked.permission_type, Permission::from_code)?,
            })
        })()
    };
}

pub(super) async fn describe(
    Caller { shard, .. }: Caller<'_>,
    request: DescribeAclsRequest,
) -> DescribeAclsResponse {
    let image = shard.image();
    let found = match check_enabled(shard).and_then(|()| filter!(request)) {
        Ok(filter) => find(&image, filter, usize::MAX).await,
        Err(refused) => return undescribed(&refused),
    };
    let is_same =
        |a: &Acl, b: &Acl| (a.resource, a.pattern, &a.name) == (b.resource, b.pattern, &b.name);
    let mut response = DescribeAclsResponse::default();
    let route_of = image.acl_routes();
    for of_one in found.chunk_by(is_same) {
        let entries = of_one.iter().map(|acl| {
            let route = || route_of(acl);
            AclDescription::default()
                .with_unknown_tagged_fields(tell_route(&request.unknown_tagged_fields, route))
                .with_principal(text(&acl.principal))
                .with_host(text(&acl.host))
                .with_operation(acl.operation.code())
                .with_permission_type(acl.permission.code())
        });
        let resource = DescribeAclsResource::default()
            .with_resource_type(of_one[0].resource.code())
            .with_resource_name(text(&of_one[0].name))
            .with_pattern_type(of_one[0].pattern.code());
        response
            .resources
            .push(resource.with_acls(entries.collect()));
        yield_if_needed().await;
    }
    response
}

pub(super) async fn create(
    Caller { shard, access, .. }: Caller<'_>,
    request: CreateAclsRequest,
) -> CreateAclsResponse {
    if let Err(refused) = prepare(shard, request.creations.len()).await {
        return uncreated(&request, &refused);
    }
    let plans = Vec::from_iter(request.creations.iter().map(binding));
    let stored = store(
        access,
        plans.iter().flatten().cloned().collect(),
        Vec::new(),
    )
    .await;
    let results = plans
        .into_iter()
        .map(|plan| creation(&plan.and(stored.clone())));
    CreateAclsResponse::default().with_results(results.collect())
}

pub(super) async fn delete(
    Caller { shard, access, .. }: Caller<'_>,
    request: DeleteAclsRequest,
) -> DeleteAclsResponse {
    if let Err(refused) = prepare(shard, request.filters.len()).await {
        return undeleted(&request, &refused);
    }
    let (image, mut plans, mut count) = (shard.image(), Vec::new(), 0);
    for asked in &request.filters {
        let plan = match filter!(asked) {
            Ok(filter) => Ok(find(&image, filter, ALTERED_ACLS + 1).await),
            Err(refused) => Err(refused),
        };
        count += plan.as_ref().map_or(0, Vec::len);
        if count > ALTERED_ACLS {
            return undeleted(&request, &too_many());
        }
        plans.push(plan);
    }
    let doomed = BTreeSet::from_iter(plans.iter().flatten().flatten().cloned());
    if let Err(refused) = store(access, Vec::new(), doomed.into_iter().collect()).await {
        return undeleted(&request, &refused);
    }
    DeleteAclsResponse::default().with_filter_results(plans.iter().map(deletion).collect())
}

pub(in crate::api) fn undescribed(refused: &Refused) -> DescribeAclsResponse {
    DescribeAclsResponse::default()
        .with_error_code(refused.code.code())
        .with_error_message(message(refused))
}

pub(in crate::api) fn uncreated(
    request: &CreateAclsRequest,
    refused: &Refused,
) -> CreateAclsResponse {
    let result = creation(&Err(refused.clone()));
    CreateAclsResponse::default().with_results(vec![result; request.creations.len()])
}

pub(in crate::api) fn undeleted(
    request: &DeleteAclsRequest,
    refused: &Refused,
) -> DeleteAclsResponse {
    let result = deletion(&Err(refused.clone()));
    DeleteAclsResponse::default().with_filter_results(vec![result; request.filters.len()])
}

fn check_enabled(shard: &Shard) -> Result<(), Refused> {
    let cause =
        "there is no authorizer, so every client may do everything; set authorizer.class.name";
    let authorizer = shard.node.settings.authorizer.as_ref();
    (authorizer.map(drop)).ok_or_else(|| Refused::new(SecurityDisabled, cause))
}

async fn prepare(shard: &Shard, entries: usize) -> Result<(), Refused> {
    check_enabled(shard)?;
    if entries > ALTERED_ACLS {
        return Err(too_many());
    }
    shard.node.catch_up(None).await
}

fn too_many() -> Refused {
    let cause = format!("one request changes at most {ALTERED_ACLS} bindings; make several");
    Refused::new(InvalidRequest, cause)
}

fn known<T>(code: i8, from_code: fn(i8) -> Option<T>) -> Result<T, Refused> {
    let cause =
        || format!("{code} is no resource type, pattern, operation or permission that fits here");
    from_code(code).ok_or_else(|| Refused::new(InvalidRequest, cause()))
}

fn any_or<T>(code: i8, from_code: fn(i8) -> Option<T>) -> Result<Option<T>, Refused> {
    (code != AclFilter::ANY)
        .then(|| known(code, from_code))
        .transpose()
}

fn binding(asked: &AclCreation) -> Result<Acl, Refused> {
    let resource = known(asked.resource_type, ResourceType::from_code)?;
    let (name, principal, host) = (&*asked.resource_name, &*asked.principal, &*asked.host);
    let cause = if resource == ResourceType::Cluster && name != CLUSTER_NAME {
        format!("the cluster's name in a binding must be {CLUSTER_NAME}")
    } else if name.is_empty() {
        "the resource has no name; use * for all".to_owned()
    } else if !principal.contains(':') {
        "a principal needs its type, as in User:alice".to_owned()
    } else if name.len() + principal.len() + host.len() > ACL_BYTES {
        format!("a binding's name, principal and host may have {ACL_BYTES} bytes together")
    } else {
        return Ok(Acl {
            resource,
            pattern: known(asked.resource_pattern_type, PatternType::from_code)?,
            name: name.into(),
            principal: principal.into(),
            host: host.into(),
            operation: known(asked.operation, Operation::from_code)?,
            permission: known(asked.permission_type, Permission::from_code)?,
        });
    };
    Err(Refused::new(InvalidRequest, cause))
}

async fn find(image: &Image, filter: AclFilter<'_>, most: usize) -> Vec<Acl> {
    let mut found = Vec::new();
    for acl in image.acls_near(&filter) {
        found.extend(filter.matches(acl).then(|| acl.clone()));
        if found.len() == most {
            break;
        }
        yield_if_needed().await;
    }
    found
}

/// All of a request takes effect at once, so no allow is ever there without the deny beside it.
async fn store(access: &Access<'_>, add: Vec<Acl>, remove: Vec<Acl>) -> Result<(), Refused> {
    let (added, removed) = (add.len(), remove.len());
    if added + removed == 0 {
        return Ok(());
    }
    let mirror = None;
    let record = Record::AlterAcls(AlterAcls {
        mirror,
        add,
        remove,
    });
    let readable = (access.shard).with_image(|image| image.check_level_for(&record));
    let mut plans = [readable.map_err(refused)];
    propose(access.shard, &mut plans, |()| record.clone()).await;
    let [stored] = plans;
    stored.inspect(|()| {
        tracing::info!("{access} has added {added} ACL bindings and removed {removed}")
    })
}

fn creation(outcome: &Result<(), Refused>) -> AclCreationResult {
    let (code, message) = on_the_wire(outcome);
    AclCreationResult::default()
        .with_error_code(code)
        .with_error_message(message)
}

fn deletion(outcome: &Result<Vec<Acl>, Refused>) -> DeleteAclsFilterResult {
    let (code, message) = on_the_wire(outcome);
    let deleted = outcome.iter().flatten().map(|acl| {
        DeleteAclsMatchingAcl::default()
            .with_error_message(None)
            .with_resource_type(acl.resource.code())
            .with_resource_name(text(&acl.name))
            .with_pattern_type(acl.pattern.code())
            .with_principal(text(&acl.principal))
            .with_host(text(&acl.host))
            .with_operation(acl.operation.code())
            .with_permission_type(acl.permission.code())
    });
    DeleteAclsFilterResult::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_matching_acls(deleted.collect())
}
