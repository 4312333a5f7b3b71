//! One node at a time is killed, frozen, cut off or restarted under running applications.

use anyhow::ensure;
use kafka_protocol::ResponseError::RequestTimedOut;
use serde_json::json;

use super::workload::{COPIERS, INPUT, Progress, TOPICS, Workload};
use super::{ALL, replicated};
use crate::rig::calls::{PRODUCE_VERSION, batches, produce_request};
use crate::rig::cluster::Cluster;
use crate::rig::switchboard::Switchboard;
use crate::rig::{batch, count, eventually};

/// Takes the writes that a cut-off leader must neither acknowledge nor show.
const BAIT: &str = "bait";

#[derive(Clone, Copy, Debug)]
enum Blow {
    Kill,
    Freeze,
    CutOff,
}

#[derive(Clone, Copy, Debug)]
enum Victim {
    Controller,
    TransactionCoordinator,
    GroupCoordinator,
    /// Every node leads partitions.
    NotController,
}

impl Victim {
    fn node(self, cluster: &Cluster) -> i32 {
        match self {
            Self::Controller => cluster.controller(1),
            Self::TransactionCoordinator => cluster.coordinator(1, 1, COPIERS[0]),
            Self::GroupCoordinator => cluster.coordinator(1, 0, INPUT),
            Self::NotController => cluster.controller(1) % 3 + 1,
        }
    }
}

/// Waits until the cluster is whole, and has each node lead its share again.
fn recover(cluster: &Cluster, progress: &Progress) {
    cluster.await_nodes(ALL);
    cluster.await_in_sync(&TOPICS);
    cluster.await_in_sync(&[BAIT]);
    eventually("the preferred leaders lead", || {
        let outcome = cluster[1].cli("cluster elect");
        ensure!(outcome.status == Some(0), "{outcome:?}");
        Ok(())
    });
    progress.go_on();
}

/// Cuts a node off, and has it take records as the leader that it believes itself to be.
fn cut_off_a_leader(board: &Switchboard, cluster: &Cluster, victim: i32, progress: &Progress) {
    let mut wire = cluster[victim].wire();
    let (partition, end) = eventually("the node leads a partition", || {
        let mut partitions = wire.topic(BAIT).partitions.into_iter();
        let led = partitions.find(|it| it.leader_id == victim);
        let partition = led.map_or(0, |it| it.partition_index);
        let answer = wire.offer(BAIT, partition, &batch::plain(&["kept"]));
        ensure!(answer.error_code == 0, "{answer:?}");
        Ok((partition, answer.base_offset + 1))
    });
    progress.in_a_transaction(|| board.cut_off(victim));
    for (acks, expected) in [(1, 0), (-1, RequestTimedOut.code())] {
        let request = produce_request(BAIT, [(partition, batch::plain(&["doomed"]))]);
        let response = wire.call(
            PRODUCE_VERSION,
            &request.with_acks(acks).with_timeout_ms(200),
        );
        assert_eq!(
            response.responses[0].partition_responses[0].error_code,
            expected
        );
    }
    cluster.await_nodes(ALL.into_iter().filter(|&it| it != victim));
    progress.go_on();
    let shown = wire.fetch(BAIT, partition, end - 1);
    assert_eq!((shown.high_watermark, batches(&shown).len()), (end, 1));
    board.mend(victim);
    cluster.await_nodes(ALL);
    cluster.await_copies(&ALL, &cluster[victim % 3 + 1], BAIT);
    assert_eq!(
        cluster[victim].held(BAIT, partition).unwrap().offsets.end,
        end
    );
}

#[test]
#[ignore = "the fault run is its short form; .ci/full runs it"]
fn nothing_acknowledged_is_lost_and_nothing_else_is_shown_when_any_one_node_fails() {
    let (board, mut cluster) = Switchboard::start(|node| {
        (replicated(node).set("broker.session.timeout.ms", 3000))
            .set("broker.heartbeat.interval.ms", 200)
            .set("group.consumer.heartbeat.interval.ms", 200)
            .set("group.consumer.min.heartbeat.interval.ms", 200)
    });
    cluster[1].create_topic(BAIT, 3);
    // With their defaults, clients stay with a silent or cut-off node for up to five minutes.
    let impatient = json!({
        "request.timeout.ms": 2000,
        "metadata.max.age.ms": 1000,
        "socket.connection.setup.timeout.ms": 1000,
        "socket.connection.setup.timeout.max.ms": 2000,
    });
    let victims = [
        Victim::Controller,
        Victim::TransactionCoordinator,
        Victim::GroupCoordinator,
        Victim::NotController,
    ];
    let blows = [Blow::CutOff, Blow::Freeze, Blow::Kill];
    Workload::start(&cluster, 6000, impatient).run(&mut cluster, |cluster, progress| {
        recover(cluster, progress);
        // Twelve rounds pair each blow with each victim.
        for round in 0..12 {
            let (blow, role) = (blows[round % 3], victims[round % 4]);
            let victim = role.node(cluster);
            eprintln!("round {round}: {blow:?} for node {victim}, the {role:?}");
            match blow {
                Blow::CutOff => cut_off_a_leader(&board, cluster, victim, progress),
                Blow::Freeze => {
                    cluster[victim].freeze().unwrap();
                    progress.go_on();
                    cluster[victim].thaw().unwrap();
                }
                Blow::Kill => {
                    progress.in_a_transaction(|| cluster[victim].kill().unwrap());
                    progress.go_on();
                    board.restart(cluster, victim);
                }
            }
            recover(cluster, progress);
        }
    });
}

#[test]
fn a_rolling_restart_fails_no_call_and_costs_no_member_its_partitions() {
    let mut cluster = Cluster::start_with(3, |_, node| replicated(node));
    let mut workload = Workload::start(&cluster, 45_000, json!({}));
    workload.run(&mut cluster, |cluster, progress| {
        for id in ALL.into_iter().cycle().take(count(3, 15)) {
            cluster[id]
                .cli("cluster describe --wait --timeout 120")
                .succeeds();
            cluster[id].terminate().unwrap();
            progress.go_on();
            cluster[id].restart().unwrap();
        }
        progress.go_on();
    });
    for (name, worker) in &workload.app.workers {
        let is_undisturbed = worker.setbacks.is_empty() && worker.revoked.is_empty();
        assert!(
            is_undisturbed,
            "{name}: {:?} {:?}",
            worker.setbacks, worker.revoked
        );
    }
}
