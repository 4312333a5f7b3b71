//! Kafka's admin calls, on the wire.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::*;
use serde_json::Value;

use super::steady;
use crate::rig::calls::{create_request, metadata_request, name, text};
use crate::rig::cluster::Cluster;
use crate::rig::{Doppel, assert_names};

const RACKS: [&str; 3] = ["east", "east", "west"];

fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|id| id.0).collect()
}

fn brokers(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

/// The error code and message.
fn create(node: &Doppel, topic: &str, partitions: i32, factor: i16) -> (i16, String) {
    let mut request = create_request(topic, partitions, &[]);
    request.topics[0].replication_factor = factor;
    let result = node.wire().call(7, &request).topics.remove(0);
    if result.error_code == 0 {
        assert_eq!(result.replication_factor, factor);
    }
    let message = result.error_message.unwrap_or_default();
    (result.error_code, message.to_string())
}

fn create_on(node: &Doppel, topic: &str, replicas: &[&[i32]]) -> i16 {
    let mut request = create_request(topic, -1, &[]);
    request.topics[0].replication_factor = -1;
    request.topics[0].assignments = Vec::from_iter((0..).zip(replicas).map(|(index, ids)| {
        CreatableReplicaAssignment::default()
            .with_partition_index(index)
            .with_broker_ids(brokers(ids))
    }));
    node.wire().call(7, &request).topics[0].error_code
}

fn grow(node: &Doppel, topic: &str, count: i32, replicas: Option<&[i32]>) -> i16 {
    let assigned = |ids| vec![CreatePartitionsAssignment::default().with_broker_ids(brokers(ids))];
    let topic = CreatePartitionsTopic::default()
        .with_name(name(topic))
        .with_count(count)
        .with_assignments(replicas.map(assigned));
    let request = CreatePartitionsRequest::default().with_topics(vec![topic]);
    node.wire().call(3, &request).results[0].error_code
}

fn reassignment(topic: &str, replicas: Option<&[i32]>) -> AlterPartitionReassignmentsRequest {
    let partition = ReassignablePartition::default().with_replicas(replicas.map(brokers));
    let topic = ReassignableTopic::default()
        .with_name(name(topic))
        .with_partitions(vec![partition]);
    AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])
}

fn election(topic: &str, kind: i8) -> ElectLeadersRequest {
    let asked = TopicPartitions::default()
        .with_topic(name(topic))
        .with_partitions(vec![0]);
    ElectLeadersRequest::default()
        .with_election_type(kind)
        .with_topic_partitions(Some(vec![asked]))
}

fn append(topic: &str, key: &str, item: &str) -> IncrementalAlterConfigsRequest {
    let config = AlterableConfig::default()
        .with_name(text(key))
        .with_config_operation(2)
        .with_value(Some(text(item)));
    let resource = AlterConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(text(topic))
        .with_configs(vec![config]);
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

#[test]
fn topics_and_settings_are_changed_through_any_node() {
    let cluster = Cluster::start_with(3, |id, node| {
        steady(node)
            .set("broker.rack", RACKS[id as usize - 1])
            .set("auto.create.topics.enable", true)
            .set("default.replication.factor", 2)
    });
    let replicas = |id, topic| {
        let partitions = cluster.await_partitions(id, topic, |_| true);
        Vec::from_iter(partitions.iter().map(|it| ids(&it.replica_nodes)))
    };

    // Each call is judged by what the one before it did through another node.
    assert_eq!(create(&cluster[1], "orders", 4, 2).0, 0);
    assert_eq!(grow(&cluster[2], "orders", 6, None), 0);
    assert_eq!(
        create(&cluster[3], "orders", 1, 1).0,
        TopicAlreadyExists.code()
    );
    let orders = replicas(3, "orders");
    assert!(
        orders.iter().all(|it| it.len() == 2 && it.contains(&3)),
        "{orders:?}"
    );
    let leads = |id| orders.iter().filter(|it| it[0] == id).count();
    assert_eq!([1, 2, 3].map(leads), [2, 2, 2]);
    let (code, message) = create(&cluster[2], "wide", 1, 4);
    assert_eq!(code, InvalidReplicationFactor.code());
    assert_names(&message, &["factor of 4", "has 3"]);

    let invalid = InvalidReplicaAssignment.code();
    for bad in [&[&[1, 9][..]][..], &[&[1, 1]], &[&[]], &[&[1, 2], &[3]]] {
        assert_eq!(create_on(&cluster[1], "chosen", bad), invalid, "{bad:?}");
    }
    assert_eq!(create_on(&cluster[1], "chosen", &[&[2, 1], &[1, 2]]), 0);
    assert_eq!(grow(&cluster[3], "chosen", 3, Some(&[3])), invalid);
    assert_eq!(grow(&cluster[2], "chosen", 3, Some(&[2, 3])), 0);
    assert_eq!(replicas(2, "chosen"), [[2, 1], [1, 2], [2, 3]]);
    for (id, held) in [(1, 2), (2, 3), (3, 1)] {
        cluster[id].cli("topic list").succeeds();
        let request = DescribeLogDirsRequest::default().with_topics(None);
        let topics = cluster[id]
            .wire()
            .call(4, &request)
            .results
            .remove(0)
            .topics;
        let chosen = topics.iter().find(|it| it.name.as_str() == "chosen");
        assert_eq!(chosen.unwrap().partitions.len(), held, "node {id}");
    }

    cluster[2].wire().call(12, &metadata_request("asked-for"));
    assert_eq!(replicas(1, "asked-for")[0].len(), 2);
    let keys = Vec::from_iter((0..12).map(|number| text(&format!("group-{number}"))));
    let request = FindCoordinatorRequest::default().with_coordinator_keys(keys);
    let found = [1, 2, 3].map(|id| cluster[id].wire().call(4, &request).coordinators);
    assert!(found[0] == found[1] && found[1] == found[2], "{found:?}");
    let addresses = found[0].iter().map(|it| format!("{}:{}", it.host, it.port));
    let all = cluster.nodes.iter().map(|node| node.address().to_owned());
    assert_eq!(BTreeSet::from_iter(addresses), BTreeSet::from_iter(all));
    assert!(
        replicas(1, "__consumer_offsets")
            .iter()
            .all(|it| it.len() == 3)
    );

    // No append is lost to one through another node.
    let key = "leader.replication.throttled.replicas";
    std::thread::scope(|threads| {
        for id in 1..=3 {
            let mut wire = cluster[id].wire();
            threads.spawn(move || {
                for index in 0..6 {
                    let response = wire.call(1, &append("orders", key, &format!("{index}:{id}")));
                    assert_eq!(response.responses[0].error_code, 0, "{response:?}");
                }
            });
        }
    });
    let line = format!("config describe --topic orders {key} --json");
    let settings: Value = cluster[2].cli(&line).succeeds().json();
    assert_eq!(
        settings[0]["value"].as_str().unwrap().split(',').count(),
        18
    );

    let resource = describe_configs_request::DescribeConfigsResource::default()
        .with_resource_type(4)
        .with_resource_name(text("3"))
        .with_configuration_keys(Some(vec![text("broker.rack")]));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let result = cluster[1].wire().call(4, &request).results.remove(0);
    assert_eq!(result.configs[0].value.as_deref(), Some("west"));
}

#[test]
fn the_answers_show_a_dead_node_and_then_the_lack_of_a_quorum() {
    let mut cluster = Cluster::start_with(3, |_, node| steady(node));
    assert_eq!(create_on(&cluster[1], "shared", &[&[3, 1]]), 0);
    assert_eq!(create_on(&cluster[1], "alone", &[&[3]]), 0);
    cluster[3].kill().unwrap();
    cluster.await_nodes([1, 2]);

    let mut wire = cluster[1].wire();
    let mut partition = |version, topic| {
        let mut response = wire.call(version, &metadata_request(topic));
        let it = response.topics.remove(0).partitions.remove(0);
        let lists = [it.replica_nodes, it.isr_nodes, it.offline_replicas];
        (it.error_code, it.leader_id.0, lists.map(|it| ids(&it)))
    };
    assert_eq!(
        partition(12, "shared"),
        (0, 1, [vec![3, 1], vec![1], vec![3]])
    );
    let leaderless = (LeaderNotAvailable.code(), -1, [vec![3], vec![3], vec![3]]);
    assert_eq!(partition(12, "alone"), leaderless);
    let oldest = (ReplicaNotAvailable.code(), 1, [vec![1], vec![1], vec![]]);
    assert_eq!(partition(0, "shared"), oldest);
    let topics = wire
        .call(0, &DescribeTopicPartitionsRequest::default())
        .topics;
    let leaders = topics.iter().map(|topic| {
        let it = &topic.partitions[0];
        (
            it.leader_id.0,
            ids(&it.isr_nodes),
            ids(&it.offline_replicas),
        )
    });
    assert_eq!(
        Vec::from_iter(leaders),
        [(-1, vec![3], vec![3]), (1, vec![1], vec![3])]
    );
    for (with_fenced, expected) in [(false, &[false; 2][..]), (true, &[false, false, true])] {
        let request = DescribeClusterRequest::default().with_include_fenced_brokers(with_fenced);
        let listed = wire.call(2, &request).brokers;
        assert_eq!(
            Vec::from_iter(listed.iter().map(|it| it.is_fenced)),
            expected
        );
    }

    for (topic, kind, error) in [
        ("shared", 0, PreferredLeaderNotAvailable),
        ("shared", 1, ElectionNotNeeded),
        ("alone", 1, EligibleLeadersNotAvailable),
    ] {
        let results = wire
            .call(2, &election(topic, kind))
            .replica_election_results;
        assert_eq!(results[0].partition_result[0].error_code, error.code());
    }
    let invalid = InvalidReplicaAssignment.code();
    assert_eq!(create_on(&cluster[2], "dead", &[&[3]]), invalid);
    assert_eq!(create(&cluster[2], "wide", 1, 3).0, 0);

    // A move to the dead node stays under way.
    assert_eq!(create_on(&cluster[1], "moved", &[&[1, 2]]), 0);
    let mut reassign = |request: AlterPartitionReassignmentsRequest| {
        wire.call(1, &request).responses[0].partitions[0].error_code
    };
    let resized = reassignment("moved", Some(&[3])).with_allow_replication_factor_change(false);
    assert_eq!(reassign(resized), InvalidReplicationFactor.code());
    assert_eq!(reassign(reassignment("moved", Some(&[3, 2]))), 0);
    let list = ListPartitionReassignmentsRequest::default().with_topics(None);
    let moving = cluster[2]
        .wire()
        .call(0, &list)
        .topics
        .remove(0)
        .partitions
        .remove(0);
    let lists = [
        moving.replicas,
        moving.adding_replicas,
        moving.removing_replicas,
    ];
    assert_eq!(lists.map(|it| ids(&it)), [vec![3, 2, 1], vec![3], vec![1]]);
    assert_eq!(reassign(reassignment("moved", None)), 0);
    assert_eq!(
        reassign(reassignment("moved", None)),
        NoReassignmentInProgress.code()
    );
    assert_eq!(cluster[2].wire().call(0, &list).topics, []);

    cluster[2].kill().unwrap();
    let timed_out = RequestTimedOut.code();
    crate::rig::eventually("the last node has no controller", || {
        let response = wire.call(0, &list.clone().with_timeout_ms(1));
        anyhow::ensure!(response.error_code == timed_out, "{response:?}");
        Ok(())
    });
    let request = create_request("late", 1, &[]).with_timeout_ms(1);
    let result = wire.call(7, &request).topics.remove(0);
    assert_eq!(result.error_code, timed_out);
    assert_names(
        &result.error_message.unwrap(),
        &["no controller", "majority"],
    );
    let request = election("shared", 0).with_timeout_ms(1);
    assert_eq!(wire.call(2, &request).error_code, timed_out);
    let request = FindCoordinatorRequest::default().with_key(text("group"));
    assert_eq!(
        wire.call(3, &request).error_code,
        CoordinatorNotAvailable.code()
    );
    assert_eq!(cluster.metadata(1).topics.len(), 4);
}
