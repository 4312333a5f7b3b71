//! The metadata quorum, with real processes. `cluster/src/log/quorum/tests/` has its finer faults.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, ensure};
use doppel_harness::{Port, Voters};
use kafka_protocol::messages::describe_quorum_response::{PartitionData, ReplicaState};
use serde_json::{Value, json};

use crate::rig::calls::{create_request, describe_quorum_request};
use crate::rig::cluster::Cluster;
use crate::rig::wire::{framed, header, read_frame};
use crate::rig::{Doppel, assert_names, eventually};

const ADD_VOTER: i16 = 32040;
const REMOVE_VOTER: i16 = 32041;

fn describe(node: &Doppel) -> PartitionData {
    let mut response = node.wire().call(2, &describe_quorum_request());
    assert_eq!(response.error_code, 0);
    response.topics.remove(0).partitions.remove(0)
}

fn ids(replicas: &[ReplicaState]) -> Vec<i32> {
    replicas.iter().map(|it| it.replica_id.0).collect()
}

/// The leader and its epoch, once `node` knows of one other than `not`.
fn leader(node: &Doppel, not: i32) -> (i32, i32) {
    eventually("the metadata has a leader", || {
        let log = describe(node);
        ensure!(log.error_code == 0 && log.leader_id.0 != not, "{log:?}");
        Ok((log.leader_id.0, log.leader_epoch))
    })
}

fn set_voter(through: &Doppel, key: i16, node: i32) -> Value {
    let mut stream = TcpStream::connect(through.address()).unwrap();
    let body = json!({ "node": node }).to_string().into_bytes();
    let request = framed(&[header(key, 0, 1), body].concat());
    stream.write_all(&request).unwrap();
    serde_json::from_slice(&read_frame(&mut stream).unwrap()[8..]).unwrap()
}

fn create(node: &Doppel, topic: &str) {
    let created = node.wire().call(7, &create_request(topic, 1, &[]));
    assert_eq!(created.topics[0].error_code, 0, "{created:?}");
}

fn await_topics(cluster: &Cluster, id: i32, names: &[&str]) {
    eventually(&format!("node {id} has {names:?}"), || {
        let topics = cluster.metadata(id).topics.into_iter();
        let found = BTreeSet::from_iter(topics.filter_map(|it| Some(it.name?.to_string())));
        ensure!(names.iter().all(|&name| found.contains(name)), "{found:?}");
        Ok(())
    });
}

fn await_line(node: &Doppel, text: &str) -> String {
    eventually(&format!("the log says {text:?}"), || {
        let log = node.log()?;
        let line = log.lines().rfind(|line| line.contains(text));
        Ok(line.context("it does not")?.to_owned())
    })
}

fn refusal(mut node: Doppel) -> String {
    format!("{:#}", node.wait_until_ready().unwrap_err())
}

#[test]
fn the_metadata_outlives_any_one_node_and_a_returning_node_unseats_nobody() {
    let mut cluster = Cluster::start_with(3, |_, node| {
        node.set("metadata.log.max.record.bytes.between.snapshots", 20_000)
    });
    let cluster_id = cluster.metadata(1).cluster_id;
    for id in 1..=3 {
        assert_eq!(cluster.metadata(id).cluster_id, cluster_id);
        create(&cluster[id], &format!("through-{id}"));
    }

    // The leader freezes, and a change that is sent to it goes to its successor.
    let (first, _) = leader(&cluster[1], -1);
    let other = first % 3 + 1;
    cluster[first].freeze().unwrap();
    create(&cluster[other], "frozen");
    let second = leader(&cluster[other], first);
    cluster[first].thaw().unwrap();
    create(&cluster[first], "thawed");
    assert_eq!(leader(&cluster[first], -1), second);

    // Its successor is killed, and comes back with an empty disk.
    cluster[second.0].kill().unwrap();
    create(&cluster[first], "killed");
    let third = leader(&cluster[first], second.0);
    std::fs::remove_dir_all(cluster[second.0].data_dir()).unwrap();
    cluster[second.0].restart().unwrap();
    assert_eq!(cluster.metadata(second.0).cluster_id, cluster_id);
    assert_eq!(leader(&cluster[second.0], -1), third);
    assert_eq!(ids(&describe(&cluster[first]).current_voters), [1, 2, 3]);

    // The quorum now needs the vote of the new disk.
    cluster[third.0].terminate().unwrap();
    create(&cluster[second.0], "stopped");
    cluster[third.0].restart().unwrap();
    let all = [
        "through-1",
        "through-2",
        "through-3",
        "frozen",
        "thawed",
        "killed",
        "stopped",
    ];
    (1..=3).for_each(|id| await_topics(&cluster, id, &all));
}

#[test]
fn a_lone_node_grows_into_a_cluster_whose_voters_can_change() {
    let mut lone = Doppel::start();
    lone.create_topic("old", 1);
    lone.produce("old", 0, &["a", "b"]);
    assert_names(
        &set_voter(&lone, REMOVE_VOTER, 1).to_string(),
        &["only voter"],
    );
    let voters = Voters::reserve(3).unwrap();
    lone.set("controller.quorum.voters", voters.setting());
    lone.restart().unwrap();
    let nodes = vec![lone];
    let mut cluster = Cluster { nodes, voters };
    for _ in 2..=4 {
        cluster.launch_next(|node| node);
    }
    for id in 2..=4 {
        cluster[id].wait_until_ready().unwrap();
        await_topics(&cluster, id, &["old"]);
        assert_eq!(
            cluster.metadata(id).cluster_id,
            cluster.metadata(1).cluster_id
        );
    }
    assert_eq!(cluster[1].consume("old", 0), ["a", "b"]);
    let log = describe(&cluster[4]);
    assert_eq!(
        (ids(&log.current_voters), ids(&log.observers)),
        (vec![1, 2, 3], vec![4])
    );

    assert_eq!(
        set_voter(&cluster[2], ADD_VOTER, 4)["ok"]["voters"],
        json!([1, 2, 3, 4])
    );
    assert_eq!(
        set_voter(&cluster[1], REMOVE_VOTER, 1)["ok"]["voters"],
        json!([2, 3, 4])
    );
    assert_ne!(leader(&cluster[1], -1).0, 1);

    // Wrong visitors: a client on the peer port, a second node 4, and another cluster's data.
    let setting = cluster.voters.setting();
    let peer_port = setting.rsplit('@').next().unwrap();
    let mut client = TcpStream::connect(peer_port).unwrap();
    client.write_all(&framed(&header(18, 0, 1))).unwrap();
    assert_eq!(client.read(&mut [0]).unwrap_or(0), 0);
    await_line(&cluster[3], "Clients belong on the client listener");
    let twin = Doppel::launch_with(|node| cluster.voters.enrol(4, node));
    assert_names(&refusal(twin), &["already running as node 4", "node.id"]);
    let twin = Doppel::launch_with(|node| cluster.voters.enrol(3, node));
    assert_names(&refusal(twin), &["already in use", "node.id"]);
    let mut stranger = Doppel::start_with(|node| node.set("node.id", 5));
    stranger.set("controller.quorum.voters", &setting);
    stranger.launch().unwrap();
    let cluster_id = cluster.metadata(1).cluster_id.unwrap();
    assert_names(
        &refusal(stranger),
        &["belongs to cluster", &cluster_id, "empty data folder"],
    );

    create(&cluster[1], "new");
    await_topics(&cluster, 4, &["new"]);
    let mut first = cluster.nodes.remove(0);
    first.set("controller.quorum.voters", "");
    first.launch().unwrap();
    assert_names(
        &refusal(first),
        &["cannot be used alone", "controller.quorum.voters=2@"],
    );
}

#[test]
fn a_voter_that_was_removed_and_forgotten_returns_without_its_vote() {
    let mut cluster = Cluster::start_with(3, |_, node| {
        node.set("controller.quorum.request.timeout.ms", 500)
    });
    cluster[1].cli("cluster remove-voter 3").succeeds();
    cluster[3].terminate().unwrap();
    cluster[1].cli("cluster unregister 3").succeeds();
    eventually("the log has forgotten node 3", || {
        ensure!(describe(&cluster[1]).observers.is_empty());
        Ok(())
    });
    cluster[3].restart().unwrap();
    let log = describe(&cluster[3]);
    assert_eq!(
        (ids(&log.current_voters), ids(&log.observers)),
        (vec![1, 2], vec![3])
    );
}

#[test]
fn a_node_that_waits_for_its_quorum_says_so_turns_clients_away_and_stops_on_a_signal() {
    let voters = Voters::reserve(3).unwrap();
    let mut node = Doppel::launch_with(|node| voters.enrol(1, node));
    let line = await_line(&node, "waiting for the metadata quorum");
    assert_names(&line, &["node 2 is not there yet", "refused"]);
    assert!(node.wire().is_closed());
    node.terminate().unwrap();

    // A file that names only this node starts it, even if its address cannot be used.
    let port = Port::reserve().unwrap();
    let _taken = std::net::TcpListener::bind(port.address()).unwrap();
    node.set("controller.quorum.voters", format!("1@{}", port.address()));
    node.restart().unwrap();
    await_line(&node, "no other node can join this one");
    assert_eq!(leader(&node, -1).0, 1);
}

#[test]
#[ignore = "opens thousands of logs on each node"]
fn the_leader_stays_while_the_shards_apply_a_large_change() {
    let cluster = Cluster::start();
    let before = leader(&cluster[1], -1);
    let mut request = create_request("wide", 10_000, &[]);
    request.topics[0].replication_factor = 3;
    let created = cluster[before.0 % 3 + 1].wire().call(7, &request);
    assert_eq!(created.topics[0].error_code, 0, "{created:?}");
    for id in 1..=3 {
        await_topics(&cluster, id, &["wide"]);
        assert_eq!(leader(&cluster[id], -1), before);
    }
}
