//! A refused request changes nothing, where the same request from a super user does.

use anyhow::ensure;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialDeletion;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::{
    alter_configs_request as whole, incremental_alter_configs_request as incremental, *,
};
use kafka_protocol::protocol::Request;

use super::site::{Site, guest};
use crate::rig::calls::{
    PRODUCE_VERSION, create_request, list_offsets_request, metadata_request, name, produce_request,
    text,
};
use crate::rig::{Wire, batch, eventually};

const TOPIC: i8 = 2;
const TIMEOUT_MS: i32 = 120_000;

/// A request's type, and what sends it.
type Change = (&'static str, Box<dyn Fn(&mut Wire)>);

fn change<R: Request + 'static>(version: i16, request: R) -> Change {
    let send = move |wire: &mut Wire| {
        wire.call(version, &request);
    };
    (std::any::type_name::<R>(), Box::new(send))
}

fn commit(group: &str) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(1);
    let topic = OffsetCommitRequestTopic::default()
        .with_name(name("t"))
        .with_partitions(vec![partition]);
    OffsetCommitRequest::default()
        .with_group_id(GroupId(text(group)))
        .with_topics(vec![topic])
}

#[rustfmt::skip]
fn changes() -> Vec<Change> {
    let grown = CreatePartitionsTopic::default().with_name(name("grown")).with_count(2).with_assignments(None);
    let setting = whole::AlterableConfig::default().with_name(text("retention.ms")).with_value(Some(text("777777777777777")));
    let replaced = whole::AlterConfigsResource::default()
        .with_resource_type(TOPIC).with_resource_name(text("grown")).with_configs(vec![setting]);
    let setting = incremental::AlterableConfig::default().with_name(text("retention.ms")).with_value(Some(text("888888888888888")));
    let amended = incremental::AlterConfigsResource::default()
        .with_resource_type(TOPIC).with_resource_name(text("grown")).with_configs(vec![setting]);
    let quota = EntryData::default()
        .with_entity(vec![EntityData::default().with_entity_type(text("user")).with_entity_name(Some(text("bob")))])
        .with_ops(vec![OpData::default().with_key(text("producer_byte_rate")).with_value(1000.0)]);
    let records = DeleteRecordsTopic::default()
        .with_name(name("t")).with_partitions(vec![DeleteRecordsPartition::default().with_offset(1)]);
    let offsets = OffsetDeleteRequestTopic::default()
        .with_name(name("t")).with_partitions(vec![OffsetDeleteRequestPartition::default()]);
    // Allows Read on the topic of this very name.
    let binding = AclCreation::default()
        .with_resource_type(TOPIC).with_resource_name(text("t")).with_resource_pattern_type(3)
        .with_principal(text("User:cid")).with_host(text("*")).with_operation(3).with_permission_type(3);
    // 1 matches anything.
    let of_bob = DeleteAclsFilter::default()
        .with_resource_type_filter(1).with_resource_name_filter(None).with_pattern_type_filter(1)
        .with_principal_filter(Some(text("User:bob"))).with_host_filter(None).with_operation(1).with_permission_type(1);
    let sha_512 = ScramCredentialDeletion::default().with_name(text("ann")).with_mechanism(2);
    vec![
        // First, so that a creation in the background has the longest time to show.
        change(12, metadata_request("automatic").with_allow_auto_topic_creation(true)),
        change(7, create_request("created", 1, &[])),
        change(5, DeleteTopicsRequest::default().with_topic_names(vec![name("doomed")]).with_timeout_ms(TIMEOUT_MS)),
        change(3, CreatePartitionsRequest::default().with_topics(vec![grown]).with_timeout_ms(TIMEOUT_MS)),
        change(2, AlterConfigsRequest::default().with_resources(vec![replaced])),
        change(1, IncrementalAlterConfigsRequest::default().with_resources(vec![amended])),
        change(1, AlterClientQuotasRequest::default().with_entries(vec![quota])),
        change(2, DeleteRecordsRequest::default().with_topics(vec![records]).with_timeout_ms(TIMEOUT_MS)),
        change(PRODUCE_VERSION, produce_request("t", [(0, batch::plain(&["more"]))])),
        change(8, commit("new")),
        change(0, OffsetDeleteRequest::default().with_group_id(GroupId(text("trimmed"))).with_topics(vec![offsets])),
        change(2, DeleteGroupsRequest::default().with_groups_names(vec![GroupId(text("doomed"))])),
        change(3, CreateAclsRequest::default().with_creations(vec![binding])),
        change(3, DeleteAclsRequest::default().with_filters(vec![of_bob])),
        change(0, AlterUserScramCredentialsRequest::default().with_deletions(vec![sha_512])),
        change(4, InitProducerIdRequest::default()
            .with_transactional_id(Some(TransactionalId(text("ledger")))).with_transaction_timeout_ms(60_000)),
    ]
}

/// What a super user sees, without anything that changes by itself.
fn view(site: &Site) -> Vec<String> {
    let mut wire = site.wire();
    let mut seen = Vec::new();
    let all = MetadataRequest::default().with_topics(None);
    for topic in wire.call(12, &all).topics {
        if !topic.is_internal {
            seen.push(format!("{:?}: {}", topic.name, topic.partitions.len()));
        }
    }
    seen.sort();
    for end in [-2, -1] {
        let response = wire.call(6, &list_offsets_request("t", &[0], end));
        seen.push(response.topics[0].partitions[0].offset.to_string());
    }
    for group in ["new", "trimmed", "doomed"] {
        let request = OffsetFetchRequest::default()
            .with_group_id(GroupId(text(group)))
            .with_topics(None);
        seen.push(format!("{:?}", wire.call(7, &request).topics));
    }
    let grown = DescribeConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text("grown"))
        .with_configuration_keys(Some(vec![text("retention.ms")]));
    let configs = DescribeConfigsRequest::default().with_resources(vec![grown]);
    let configs = wire.call(4, &configs).results;
    let quotas = wire.call(1, &DescribeClientQuotasRequest::default());
    let transactions = wire.call(0, &ListTransactionsRequest::default());
    seen.extend([
        format!("{configs:?}"),
        format!("{:?}", quotas.entries),
        format!("{:?}", transactions.transaction_states),
        site.cli("acl list").succeeds().stdout,
        site.cli("user list --json").succeeds().stdout,
    ]);
    seen
}

#[test]
fn a_user_without_rights_changes_nothing_by_requests_with_which_a_super_user_does() {
    let site = Site::start_with(|node| node.set("auto.create.topics.enable", true));
    let mut admin = site.wire();
    for topic in ["t", "grown", "doomed"] {
        admin.create_topic(topic, 1);
    }
    admin.append("t", 0, &batch::plain(&["one", "two"]));
    for group in ["trimmed", "doomed"] {
        eventually("the group has an offset", || {
            let find = FindCoordinatorRequest::default().with_key(text(group));
            ensure!(admin.call(3, &find).error_code == 0);
            ensure!(admin.call(8, &commit(group)).topics[0].partitions[0].error_code == 0);
            Ok(())
        });
    }
    site.cli("acl add --allow bob --topic t --operation read")
        .succeeds();
    site.cli_with(&["user", "set", "ann"], "secret").succeeds();
    // Otherwise a coordinator that is still loading would stand in for the refusal.
    let find = FindCoordinatorRequest::default()
        .with_key(text("ready"))
        .with_key_type(1);
    let init = InitProducerIdRequest::default()
        .with_transactional_id(Some(TransactionalId(text("ready"))))
        .with_transaction_timeout_ms(60_000);
    eventually("transactions are coordinated", || {
        ensure!(admin.call(3, &find).error_code == 0 && admin.call(4, &init).error_code == 0);
        Ok(())
    });

    let (mut alice, mut before) = (guest(&site, "alice"), view(&site));
    for (api, send) in changes() {
        send(&mut alice);
        assert_eq!(view(&site), before, "{api}");
    }
    for (api, send) in changes() {
        send(&mut admin);
        before = eventually(&format!("a super user's {api} shows"), || {
            let after = view(&site);
            ensure!(after != before, "{after:?}");
            Ok(after)
        });
    }
}
