//! Registration, fencing, controlled shutdown, the controller's own elections, and feature levels.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::ensure;
use doppel_harness::{NodeBuilder, Scratch};
use kafka_protocol::ResponseError::{InvalidRequest, InvalidUpdateVersion};
use kafka_protocol::messages::{
    ApiVersionsRequest, BrokerId, FindCoordinatorRequest, UnregisterBrokerRequest,
};
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::protocol::features::update_request;
use crate::rig::calls::text;
use crate::rig::cluster::Cluster;
use crate::rig::{Doppel, PATIENCE, assert_names, batch, eventually};

const SESSION: &str = "broker.session.timeout.ms";
const UNSTABLE: &str = "unstable.feature.versions.enable";
/// Longer than a test waits for anything.
const NEVER_MS: i32 = 3_600_000;

fn small(node: NodeBuilder) -> NodeBuilder {
    node.set("shards", 1)
}

/// One partition for each list of replicas.
fn create(cluster: &Cluster, topic: &str, on: &[&[i32]], config: &[(&str, &str)]) {
    cluster.create_on(topic, on, config);
    for id in 1..=cluster.nodes.len() as i32 {
        cluster.await_partitions(id, topic, |it| it.leader_id == it.replica_nodes[0]);
    }
}

/// The last line of a node that ends by itself.
fn last_words(node: &mut Doppel) -> String {
    eventually("the node has ended", || {
        ensure!(node.check_running().is_err());
        Ok(node.log()?.trim_end().lines().last().unwrap().to_owned())
    })
}

fn level(node: &Doppel, feature: &str) -> i16 {
    let request = ApiVersionsRequest::default()
        .with_client_software_name(text("tests"))
        .with_client_software_version(text("1"));
    let features = node.wire().call(3, &request).finalized_features;
    let found = features.iter().find(|it| &*it.name == feature);
    found.unwrap().max_version_level
}

fn unregister(node: &Doppel, id: i32) -> Result<(), String> {
    let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(id));
    let response = node.wire().call(0, &request);
    if response.error_code == 0 {
        return Ok(());
    }
    assert_eq!(response.error_code, InvalidRequest.code(), "{response:?}");
    Err(response.error_message.unwrap().to_string())
}

/// Counts from 0 into partition 0 of `t` while `work` runs, and says how far it got.
fn producing(bootstrap: &str, work: impl FnOnce()) -> usize {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let producer: BaseProducer = ClientConfig::new()
        .set("bootstrap.servers", bootstrap)
        .set("enable.idempotence", "true")
        .set("reconnect.backoff.max.ms", "200")
        .create()
        .unwrap();
    let is_done = AtomicBool::new(false);
    let count = || {
        let numbers = (0..).take_while(|&it| it == 0 || !is_done.load(Ordering::Relaxed));
        let send = |number: &usize| {
            let value = number.to_string();
            let record = BaseRecord::<(), _>::to("t").partition(0).payload(&value);
            producer.send(record).unwrap();
            producer.flush(PATIENCE).unwrap();
        };
        numbers.inspect(send).count()
    };
    std::thread::scope(|scope| {
        let (counter, stop) = (scope.spawn(count), Stop(&is_done));
        work();
        drop(stop);
        counter.join().unwrap()
    })
}

/// No session ever ends here, so each step must come about without that.
#[test]
fn a_rolling_upgrade_fails_no_write_and_a_killed_node_is_fenced_before_its_session_ends() {
    let mut cluster = Cluster::start_with(3, |_, node| {
        (small(node).set(SESSION, NEVER_MS)).set("leader.imbalance.check.interval.seconds", 1)
    });
    let on: [&[i32]; 3] = [&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]];
    create(&cluster, "t", &on, &[("min.insync.replicas", "2")]);
    let upgrade = update_request(&[("cluster.version", 3), ("mirror.version", 3)]);
    let count = producing(&cluster.bootstrap(), || {
        for id in 1..=3 {
            let refused = cluster[id].wire().call(2, &upgrade);
            assert_eq!(refused.error_code, InvalidUpdateVersion.code());
            assert_names(&refused.error_message.unwrap(), &[&format!("node {id} ")]);
            cluster[id].terminate().unwrap();
            for other in (1..=3).filter(|&it| it != id) {
                let metadata = cluster.metadata(other);
                assert_eq!(metadata.brokers.len(), 2);
                for partition in metadata.topics.iter().flat_map(|it| &it.partitions) {
                    let isr = &partition.isr_nodes;
                    let is_whole = isr.len() == 2 && !isr.contains(&BrokerId(id));
                    assert!(
                        is_whole && isr.contains(&partition.leader_id),
                        "{partition:?}"
                    );
                }
            }
            cluster[id].set(UNSTABLE, true);
            cluster[id].restart().unwrap();
        }
    });
    cluster.await_partitions(1, "t", |it| {
        it.isr_nodes.len() == 3 && it.leader_id == it.replica_nodes[0]
    });
    let expected = Vec::from_iter((0..count).map(|it| it.to_string()));
    eventually("every record is read", || {
        ensure!(cluster[1].consume("t", 0) == expected);
        Ok(())
    });

    assert_eq!(cluster[2].wire().call(2, &upgrade).error_code, 0);
    assert_eq!(level(&cluster[2], "mirror.version"), 3);

    let killed = cluster.controller(1);
    let others = Vec::from_iter((1..=3).filter(|&it| it != killed));
    cluster[killed].kill().unwrap();
    cluster.await_nodes(others.clone());
    cluster.await_partitions(others[0], "t", |it| others.contains(&it.leader_id));
    cluster[killed].set(UNSTABLE, false);
    cluster[killed].launch().unwrap();
    let parts = ["level 3 of cluster.version", "levels 1 to 2"];
    assert_names(&last_words(&mut cluster[killed]), &parts);
}

#[test]
fn the_internal_topics_grow_and_a_node_that_holds_nothing_is_unregistered_and_returns() {
    let quick = |node| {
        small(node)
            .set(SESSION, 2000)
            .set("broker.heartbeat.interval.ms", 200)
    };
    let mut cluster = Cluster::start_with(1, |_, node| {
        quick(node).set("offsets.topic.replication.factor", 2)
    });
    let find = FindCoordinatorRequest::default().with_key(text("group"));
    eventually("the group has a coordinator", || {
        ensure!(cluster[1].wire().call(3, &find).error_code == 0);
        Ok(())
    });
    for _ in 2..=3 {
        let id = cluster.launch_next(quick);
        cluster[id].wait_until_ready().unwrap();
        cluster.await_partitions(1, "__consumer_offsets", |it| it.isr_nodes == [1, 2]);
    }
    assert_names(&unregister(&cluster[1], 3).unwrap_err(), &["running"]);

    cluster[2].freeze().unwrap();
    cluster[3].freeze().unwrap();
    cluster.await_nodes([1]);
    assert_names(
        &unregister(&cluster[1], 2).unwrap_err(),
        &["__consumer_offsets-0", "reassign"],
    );
    unregister(&cluster[1], 3).unwrap();
    cluster[2].thaw().unwrap();
    cluster[3].thaw().unwrap();
    assert_names(
        &last_words(&mut cluster[3]),
        &["node 3 has been unregistered"],
    );
    cluster.await_nodes([1, 2]);
    cluster[3].restart().unwrap();
    cluster.await_nodes(1..=3);
}

#[test]
#[ignore = "it waits out several sessions"]
fn a_second_node_with_an_id_is_refused_until_the_first_is_silent_which_then_ends() {
    let mut cluster = Cluster::start_with(3, |_, node| small(node));
    let id = cluster.launch_next(small);
    cluster[id].wait_until_ready().unwrap();
    for id in [2, id] {
        let mut second = Doppel::launch_with(|node| match id {
            // A voter's port is taken, so this one has an address of its own.
            2 => small(node)
                .set("node.id", 2)
                .set("controller.quorum.voters", {
                    let voters = cluster.voters.setting();
                    Vec::from_iter(voters.split(',').filter(|it| !it.starts_with("2@"))).join(",")
                }),
            _ => cluster.voters.enrol(id, small(node)),
        });
        assert_names(
            &last_words(&mut second),
            &[&format!("node {id}"), "node.id"],
        );
        cluster.await_nodes(1..=4);
    }

    cluster[id].freeze().unwrap();
    let second = Doppel::start_with(|node| cluster.voters.enrol(id, small(node)));
    cluster[id].thaw().unwrap();
    assert_names(&last_words(&mut cluster[id]), &["node 4"]);
    cluster.nodes[3] = second;
    cluster.await_nodes(1..=4);
}

#[test]
#[ignore = "it waits out several sessions"]
fn a_controller_that_was_frozen_or_alone_fences_no_healthy_node_and_stops_without_a_quorum() {
    let mut cluster = Cluster::start_with(3, |_, node| small(node));
    let frozen = cluster.controller(1);
    let others = Vec::from_iter((1..=3).filter(|&it| it != frozen));
    cluster[frozen].freeze().unwrap();
    cluster.await_nodes(others.clone());
    cluster[frozen].thaw().unwrap();
    cluster.await_nodes(1..=3);
    for &id in &others {
        let log = cluster[id].log().unwrap();
        assert!(!log.contains("has been fenced"), "{log}");
    }

    for &id in &others {
        cluster[id].freeze().unwrap();
    }
    cluster[frozen].terminate().unwrap();
    assert_names(
        &cluster[frozen].log().unwrap(),
        &["before its hand-over is complete"],
    );
}

#[test]
#[ignore = "it restarts a cluster several times"]
fn only_the_setting_elects_a_replica_that_is_behind_and_a_power_cut_needs_no_such_election() {
    let mut cluster = Cluster::start_with(3, |_, node| small(node));
    create(&cluster, "safe", &[&[1, 2]], &[]);
    create(
        &cluster,
        "bold",
        &[&[1, 2]],
        &[("unclean.leader.election.enable", "true")],
    );
    create(&cluster, "wide", &[&[1, 2, 3], &[3, 2, 1]], &[]);
    cluster[1]
        .wire()
        .append("wide", 0, &batch::plain(&["kept"]));

    (1..=3).for_each(|id| cluster[id].kill().unwrap());
    (1..=2).for_each(|id| cluster[id].launch().unwrap());
    (1..=2).for_each(|id| cluster[id].wait_until_ready().unwrap());
    cluster.await_partitions(1, "wide", |it| it.isr_nodes.len() == 2);
    assert_eq!(cluster[1].consume("wide", 0), ["kept"]);
    cluster[3].restart().unwrap();
    for topic in ["safe", "bold"] {
        cluster.await_partitions(1, topic, |it| it.isr_nodes.len() == 2);
    }

    cluster[2].terminate().unwrap();
    cluster[1].kill().unwrap();
    cluster[2].restart().unwrap();
    cluster.await_partitions(2, "bold", |it| it.leader_id == 2);
    cluster.await_partitions(2, "safe", |it| it.leader_id == -1 && it.isr_nodes == [1]);
    cluster[1].restart().unwrap();
    cluster.await_partitions(2, "safe", |it| it.leader_id == 1);
}

#[test]
#[ignore = "it needs root, for a small disk; .ci/full runs it"]
fn a_lone_node_starts_with_room_only_for_its_recovery_and_registers_once_there_is_room() {
    let disk = Scratch::on_memory_disk(256 << 20).unwrap();
    let mut doppel =
        Doppel::start_with(|it| small(it).set("log.dirs", disk.path().join("data").display()));
    doppel.create_topic("t", 1);
    doppel.produce("t", 0, &["kept"]);
    let filler = disk.path().join("filler");
    let mut file = File::create(&filler).unwrap();
    for has_moved in [false, true] {
        doppel.terminate().unwrap();
        std::io::copy(&mut std::io::repeat(1), &mut file).unwrap_err();
        if has_moved {
            doppel.set("broker.rack", "other");
        }
        // Recovery needs some room, and gets no more.
        while let Err(error) = doppel.restart() {
            let error = error.to_string();
            assert_names(error.trim_end().lines().last().unwrap(), &["No space left"]);
            let shorter = file.seek(SeekFrom::End(-8192)).unwrap();
            file.set_len(shorter).unwrap();
        }
        assert_eq!(doppel.consume("t", 0), ["kept"]);
        let is_put_off = doppel.log().unwrap().contains("starts without registering");
        assert_eq!(is_put_off, has_moved);
    }
    drop(file);
    std::fs::remove_file(filler).unwrap();
    eventually("a topic can be created", || {
        ensure!(doppel.cli("topic create u").status == Some(0));
        Ok(())
    });
}
