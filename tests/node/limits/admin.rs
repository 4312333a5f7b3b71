//! Topics, settings and quotas: how many one request takes, and how many there may be.

use doppel_net::admin::{DescribeHistory, MovePartitions, VerifyMirror};
use doppel_net::{GROUP_RESOURCE, TOPIC_RESOURCE};
use doppel_runtime::limits::*;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::*;
use serde_json::json;

use super::*;
use crate::protocol::admin::calls::{delete_request, grow, grow_request, quota_entry};
use crate::rig::batch;
use crate::rig::calls::*;

const SET: i8 = 0;
const APPEND: i8 = 2;

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|it| format!("n{it}")).collect()
}

fn alter(wire: &mut Wire, kind: i8, names: &[String], (how, key, value): (i8, &str, &str)) -> i16 {
    let config = (AlterableConfig::default().with_name(text(key)))
        .with_config_operation(how)
        .with_value(Some(text(value)));
    let resources = names.iter().map(|name| {
        (AlterConfigsResource::default().with_resource_type(kind))
            .with_resource_name(text(name))
            .with_configs(vec![config.clone()])
    });
    let request = IncrementalAlterConfigsRequest::default().with_resources(resources.collect());
    let answers = wire.call(1, &request).responses;
    sole_code(names.len(), answers.iter().map(|it| it.error_code))
}

fn configure_groups(wire: &mut Wire, names: &[String]) -> i16 {
    let setting = (SET, "share.auto.offset.reset", "earliest");
    alter(wire, GROUP_RESOURCE, names, setting)
}

fn set_quotas(wire: &mut Wire, clients: &[String]) -> i16 {
    let rate = [("producer_byte_rate", Some(1e9))];
    let entries = (clients.iter()).map(|it| quota_entry(&[("client-id", Some(it))], &rate));
    let request = AlterClientQuotasRequest::default().with_entries(entries.collect());
    let answers = wire.call(1, &request).entries;
    sole_code(clients.len(), answers.iter().map(|it| it.error_code))
}

#[test]
fn names_values_and_small_requests_are_taken_up_to_their_limits() {
    let node = Capped::at(128);
    let mut wire = node.wire();
    wire.create_topic("t", 1);
    assert_edge(CONFIGURED_NAME_BYTES, [[true; 2], [false; 2]], |bytes| {
        let names = ["n".repeat(bytes)];
        [
            set_quotas(&mut wire, &names),
            configure_groups(&mut wire, &names),
        ]
        .map(|it| it == 0)
    });

    let (topic, key) = (["t".to_owned()], "leader.replication.throttled.replicas");
    let pairs = Vec::from_iter((1000..5680).map(|it| format!("{it}:1"))).join(",");
    assert_edge(STRING_BYTES, [0, InvalidConfig.code()], |bytes| {
        assert_eq!(
            alter(&mut wire, TOPIC_RESOURCE, &topic, (SET, key, &pairs)),
            0
        );
        let last = format!("1:{}", "9".repeat(bytes - pairs.len() - ",1:".len()));
        alter(&mut wire, TOPIC_RESOURCE, &topic, (APPEND, key, &last))
    });
    assert_edge(REPEATED_RESOURCES, [REPEATED_RESOURCES; 2], |repeats| {
        let resource = (DescribeConfigsResource::default().with_resource_type(TOPIC_RESOURCE))
            .with_configuration_keys(Some(vec![text("retention.ms")]))
            .with_resource_name(text("t"));
        let request = DescribeConfigsRequest::default().with_resources(vec![resource; 1 + repeats]);
        wire.call(4, &request).results.len() - 1
    });
    // No feature has these names, which is another refusal.
    assert_edge(UPDATED_FEATURES, [false, true], |count| {
        let names = numbered(count).into_iter();
        let updates = names.map(|it| FeatureUpdateKey::default().with_feature(text(&it)));
        let request = UpdateFeaturesRequest::default().with_feature_updates(updates.collect());
        wire.call(2, &request).error_code == InvalidRequest.code()
    });
    assert_admin_edge(HISTORY_TOPICS, |count| {
        wire.admin::<DescribeHistory>(json!({ "topics": numbered(count) }))
    });
    assert_admin_edge(ADMIN_REQUEST_BYTES, |bytes| {
        let body = json!({ "topics": [] }).to_string();
        wire.admin::<DescribeHistory>(" ".repeat(bytes - body.len()) + &body)
    });
}

#[test]
#[ignore = "moves hundreds of partitions"]
fn more_partitions_change_shards_and_are_verified_than_one_step_takes() {
    let node = Capped::with(128, |node| node.set("shards", 2));
    let mut wire = node.wire();
    wire.create_topic("t", MOVED_AT_ONCE as i32 + 1);
    wire.append_to_all("t", MOVED_AT_ONCE as i32 + 1, &batch::plain(&["v"]));
    let partitions =
        |count| Vec::from_iter((0..count).map(|it| json!({ "topic": "t", "partition": it })));
    let mut move_to = |shard: usize, count: usize| {
        let request = json!({ "partitions": partitions(count), "shard": shard });
        let moved = wire.admin::<MovePartitions>(request).unwrap();
        moved.as_array().unwrap().len()
    };
    move_to(0, MOVED_AT_ONCE + 1);
    assert_eq!(move_to(1, MOVED_AT_ONCE), MOVED_AT_ONCE);
    assert_eq!(move_to(1, MOVED_AT_ONCE + 1), 1);
    assert_eq!(move_to(0, MOVED_AT_ONCE + 1), MOVED_AT_ONCE + 1);

    let copy = Capped::at(128);
    copy.mirror("dr", node.address(), "t");
    assert_admin_edge(VERIFY_PARTITIONS, |count| {
        (copy.wire())
            .admin::<VerifyMirror>(json!({ "name": "dr", "partitions": partitions(count) }))
    });
}

#[test]
#[ignore = "makes tens of thousands of things"]
fn one_request_makes_grows_alters_and_deletes_ten_thousand_topics() {
    let (node, refused) = (Capped::at(768), PolicyViolation.code());
    let mut wire = node.wire();
    assert_edge(CREATED_TOPICS, [0, refused], |count| {
        let topics = numbered(count)
            .into_iter()
            .flat_map(|it| create_request(&it, 1, &[]).topics);
        let answers = wire.call(7, &create_request("", 1, &[]).with_topics(topics.collect()));
        sole_code(count, answers.topics.iter().map(|it| it.error_code))
    });
    assert_edge(ALTERED_TOPICS, [0, refused], |count| {
        let topics = numbered(count)
            .into_iter()
            .flat_map(|it| grow_request(&it, 2).topics);
        let answers = wire.call(3, &grow_request("", 2).with_topics(topics.collect()));
        sole_code(count, answers.results.iter().map(|it| it.error_code))
    });
    assert_edge(ALTERED_RESOURCES, [0, refused], |count| {
        alter(
            &mut wire,
            TOPIC_RESOURCE,
            &numbered(count),
            (SET, "retention.ms", "1000"),
        )
    });
    assert_edge(ALTERED_RESOURCES, [0, refused], |count| {
        let resources = numbered(count).into_iter().map(|name| {
            alter_configs_request::AlterConfigsResource::default()
                .with_resource_type(TOPIC_RESOURCE)
                .with_resource_name(text(&name))
        });
        let request = AlterConfigsRequest::default().with_resources(resources.collect());
        sole_code(
            count,
            wire.call(2, &request)
                .responses
                .iter()
                .map(|it| it.error_code),
        )
    });
    assert_edge(ALTERED_TOPICS, [0, refused], |count| {
        let names = numbered(count);
        let request = delete_request(6, &Vec::from_iter(names.iter().map(String::as_str)));
        sole_code(
            count,
            wire.call(6, &request)
                .responses
                .iter()
                .map(|it| it.error_code),
        )
    });
    assert_eq!(wire.topic_names(), [""; 0]);
}

#[test]
#[ignore = "makes tens of thousands of things"]
fn ten_thousand_clients_have_quotas_and_as_many_groups_have_settings() {
    let mut node = Capped::at(256);
    type Add = fn(&mut Wire, &[String]) -> i16;
    let cases: [(_, Add); 2] = [
        (QUOTA_ENTITIES, set_quotas),
        (CONFIGURED_GROUPS, configure_groups),
    ];
    for (limit, add) in cases {
        assert_eq!(add(&mut node.wire(), &numbered(limit)), 0);
        node.crash_and_restart();
        let past = add(&mut node.wire(), &["one more".into()]);
        assert_eq!(past, PolicyViolation.code());
    }
    assert_edge(DESCRIBED_RESOURCES, [0, PolicyViolation.code()], |count| {
        let groups = numbered(count).into_iter().map(|name| {
            (DescribeConfigsResource::default().with_resource_type(GROUP_RESOURCE))
                .with_resource_name(text(&name))
        });
        let request = DescribeConfigsRequest::default().with_resources(groups.collect());
        node.wire().call(4, &request).results[count - 1].error_code
    });
}

#[test]
#[ignore = "makes 100,000 partitions"]
fn a_node_holds_its_partitions_and_one_request_names_them_all() {
    let (mut node, refused) = (Capped::at(1536), PolicyViolation.code());
    let mut wire = node.wire();
    let mut create =
        |topic, count| wire.call(7, &create_request(topic, count, &[])).topics[0].error_code;
    assert_eq!(create("t", PARTITIONS as i32 + 1), refused);
    assert_eq!(create("t", PARTITIONS as i32), 0);
    assert_eq!(create("u", 1), refused);
    assert_eq!(grow(&mut wire, "t", PARTITIONS as i32 + 1), refused);

    assert_edge(ASKED_PARTITIONS, [0, refused], |count| {
        let topic = elect_leaders_request::TopicPartitions::default()
            .with_topic(name("t"))
            .with_partitions((0..count as i32).collect());
        let request = ElectLeadersRequest::default().with_topic_partitions(Some(vec![topic]));
        wire.call(2, &request).error_code
    });
    assert_edge(ASKED_PARTITIONS, [0, refused], |count| {
        let partitions = (0..count as i32).map(|index| {
            (ReassignablePartition::default().with_partition_index(index))
                .with_replicas(Some(vec![BrokerId(1)]))
        });
        let topic = (ReassignableTopic::default().with_name(name("t")))
            .with_partitions(partitions.collect());
        let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
        wire.call(0, &request).error_code
    });

    let (last, batch) = (PARTITIONS as i32 - 1, batch::plain(&["kept"]));
    wire.append("t", last, &batch);
    node.crash_and_restart();
    assert_eq!(node.wire().topic("t").partitions.len(), PARTITIONS);
    assert!(node.wire().log("t", last)[0].is(&batch));
}
