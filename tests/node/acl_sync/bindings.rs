//! ACLs and quotas over the wire, for Kafka and doppel alike.
//!
//! A binding is written `Allow alice Read Topic pay*`, where the star makes a prefix.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use doppel_cluster::{AclFilter, Operation, PatternType, Permission, ResourceType};
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest,
    DescribeClientQuotasRequest,
};
use serde_json::Value;

use crate::rig::calls::text;
use crate::rig::{Doppel, Wire, eventually};

pub const AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
const ANY: i8 = AclFilter::ANY;

fn creation(binding: &str) -> AclCreation {
    let words = Vec::from_iter(binding.split(' '));
    let prefix = words[4].strip_suffix('*').filter(|it| !it.is_empty());
    let pattern = prefix.map_or(PatternType::Literal, |_| PatternType::Prefixed);
    AclCreation::default()
        .with_permission_type(Permission::named(words[0]).unwrap().code())
        .with_principal(text(&format!("User:{}", words[1])))
        .with_operation(Operation::named(words[2]).unwrap().code())
        .with_resource_type(ResourceType::named(words[3]).unwrap().code())
        .with_resource_name(text(prefix.unwrap_or(words[4])))
        .with_resource_pattern_type(pattern.code())
        .with_host(text("*"))
}

fn sorted(lines: &[impl AsRef<str>]) -> BTreeSet<String> {
    lines.iter().map(|it| it.as_ref().to_owned()).collect()
}

/// Returns once the broker goes by them.
#[track_caller]
pub fn grant(wire: &mut Wire, bindings: &[impl AsRef<str>]) {
    let creations = bindings.iter().map(|it| creation(it.as_ref())).collect();
    let request = CreateAclsRequest::default().with_creations(creations);
    let results = wire.call(3, &request).results;
    assert_eq!(results.iter().find(|it| it.error_code != 0), None);
    eventually("the bindings are there", || {
        ensure!(acls(wire).is_superset(&sorted(bindings)));
        Ok(())
    });
}

#[track_caller]
pub fn revoke(wire: &mut Wire, bindings: &[impl AsRef<str>]) {
    let filters = bindings.iter().map(|it| creation(it.as_ref())).map(|it| {
        DeleteAclsFilter::default()
            .with_permission_type(it.permission_type)
            .with_principal_filter(Some(it.principal))
            .with_operation(it.operation)
            .with_resource_type_filter(it.resource_type)
            .with_resource_name_filter(Some(it.resource_name))
            .with_pattern_type_filter(it.resource_pattern_type)
            .with_host_filter(Some(it.host))
    });
    let request = DeleteAclsRequest::default().with_filters(filters.collect());
    let results = wire.call(3, &request).filter_results;
    assert_eq!(results.iter().find(|it| it.matching_acls.len() != 1), None);
    eventually("the bindings are gone", || {
        ensure!(acls(wire).is_disjoint(&sorted(bindings)));
        Ok(())
    });
}

#[track_caller]
pub fn acls(wire: &mut Wire) -> BTreeSet<String> {
    let request = DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY);
    let (response, mut all) = (wire.call(3, &request), BTreeSet::new());
    assert_eq!(response.error_code, 0, "{response:?}");
    for resource in response.resources {
        let kind = ResourceType::from_code(resource.resource_type)
            .unwrap()
            .name();
        let is_prefix = resource.pattern_type == PatternType::Prefixed.code();
        let name = resource.resource_name.to_string() + if is_prefix { "*" } else { "" };
        for acl in resource.acls {
            assert!(
                acl.unknown_tagged_fields.is_empty(),
                "only a mirror gets routes"
            );
            let permission = Permission::from_code(acl.permission_type).unwrap().name();
            let operation = Operation::from_code(acl.operation).unwrap().name();
            let user = acl.principal.strip_prefix("User:").unwrap();
            all.insert(format!("{permission} {user} {operation} {kind} {name}"));
        }
    }
    all
}

#[track_caller]
pub fn assert_acls(node: &Doppel, expected: &[impl AsRef<str>]) {
    assert_eq!(acls(&mut node.wire()), sorted(expected));
}

#[track_caller]
pub fn await_acls(node: &Doppel, expected: &[impl AsRef<str>]) {
    let (mut wire, expected) = (node.wire(), sorted(expected));
    eventually("the ACLs are as expected", || {
        let found = acls(&mut wire);
        let odd = Vec::from_iter(found.symmetric_difference(&expected).take(20));
        ensure!(odd.is_empty(), "these are missing or too many: {odd:#?}");
        Ok(())
    });
}

/// Sets `user=ann producer_byte_rate 5`, or without the number removes it. `user=` is the default.
#[track_caller]
pub fn set_quota(wire: &mut Wire, quota: &str) {
    let words = Vec::from_iter(quota.split(' '));
    let parts = words[0].split(',').map(|part| {
        let (kind, name) = part.split_once('=').unwrap();
        EntityData::default()
            .with_entity_type(text(kind))
            .with_entity_name((!name.is_empty()).then(|| text(name)))
    });
    let change = OpData::default()
        .with_key(text(words[1]))
        .with_value(words.get(2).map_or(0.0, |it| it.parse().unwrap()))
        .with_remove(words.len() == 2);
    let entry = EntryData::default()
        .with_entity(parts.collect())
        .with_ops(vec![change]);
    let response = wire.call(
        1,
        &AlterClientQuotasRequest::default().with_entries(vec![entry]),
    );
    assert_eq!(response.entries[0].error_code, 0, "{response:?}");
}

#[track_caller]
pub fn quotas(wire: &mut Wire) -> BTreeSet<String> {
    let (response, mut all) = (
        wire.call(1, &DescribeClientQuotasRequest::default()),
        BTreeSet::new(),
    );
    for entry in response.entries.unwrap() {
        let parts = entry.entity.iter().map(|it| {
            format!(
                "{}={}",
                it.entity_type,
                it.entity_name.as_deref().unwrap_or_default()
            )
        });
        let (entity, values) = (Vec::from_iter(parts).join(","), entry.values.iter());
        all.extend(values.map(|it| format!("{entity} {} {}", it.key, it.value)));
    }
    all
}

#[track_caller]
pub fn await_quotas(node: &Doppel, expected: &[&str]) {
    let mut wire = node.wire();
    eventually("the quotas are as expected", || {
        let found = quotas(&mut wire);
        ensure!(found == sorted(expected), "{found:#?}");
        Ok(())
    });
}

/// A sync of mirror `dr`, as `list` shows it.
#[track_caller]
pub fn sync_of(node: &Doppel, name: &str) -> Option<Value> {
    let mirrors: Vec<Value> = node.cli("mirror list --json").succeeds().json();
    let mirror = mirrors.iter().find(|it| it["name"] == "dr").unwrap();
    let mut syncs = mirror["syncs"].as_array().unwrap().iter();
    syncs.find(|it| it["name"] == name).cloned()
}

#[track_caller]
pub fn await_sync(node: &Doppel, name: &str, test: impl Fn(&Value) -> bool) -> Value {
    eventually(&format!("the {name} sync is as expected"), || {
        let sync = sync_of(node, name).context("it has not run")?;
        ensure!(test(&sync), "{sync}");
        Ok(sync)
    })
}

/// Waits until a whole sync has begun and succeeded since the call.
#[track_caller]
pub fn let_sync_pass(node: &Doppel, name: &str) {
    let mut last = Value::Null;
    for _ in 0..3 {
        last = await_sync(node, name, |it| it["lastSuccessAt"] != last)["lastSuccessAt"].take();
    }
}
