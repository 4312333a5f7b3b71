use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::ensure;
use rustix::process::{Pid, Signal, kill_process};

use super::{append, await_equal, create, reassign, write};
use crate::protocol::retention::keyed::{delete_before, keyed, now_ms, wait_for_words, words};
use crate::rig::calls::{PRODUCE_VERSION, produce_request};
use crate::rig::cluster::Cluster;
use crate::rig::{batch, eventually, segment};

const COMPACTED: &[(&str, &str)] = &[
    ("cleanup.policy", "compact"),
    ("segment.ms", "1"),
    ("delete.retention.ms", "0"),
    ("min.cleanable.dirty.ratio", "0"),
];

/// Writes to `keyed`, which ends at `end`, until `leader` has nothing of the key `gone`. Gives the new end.
fn await_no_trace(cluster: &Cluster, leader: i32, mut end: i64) -> i64 {
    // A tombstone goes in the pass after the one that it has acted in.
    eventually("the tombstone has gone", || {
        append(cluster, leader, "keyed", &keyed(end * 1000, "last=1"));
        end += 1;
        let words = words(&mut cluster[leader].wire(), "keyed")?;
        ensure!(!words.iter().any(|it| it.contains("gone")), "{words:?}");
        Ok(end)
    })
}

/// Has node 3 lead `keyed`, which ends at `end`, and compact it.
fn assert_node_3_lacks_the_key(cluster: &mut Cluster, end: i64) {
    cluster[1].terminate().unwrap();
    super::await_leader(cluster, "keyed", 3);
    append(cluster, 3, "keyed", &keyed(end * 1000, "other=1"));
    let expected = format!("1:kept=1 {}:last=1 {end}:other=1", end - 1);
    wait_for_words(&mut cluster[3].wire(), "keyed", &expected);
}

#[test]
fn replicas_hold_the_same_bytes_across_moves_between_shards_and_only_holders_can_move_one() {
    let mut cluster = Cluster::start();
    create(&cluster, "t", &[1, 2], &[("max.message.bytes", "20000000")]);
    write(&cluster, 1, "t", "first");
    let (has_moved, mut wire) = (AtomicBool::new(false), cluster[1].wire());
    let end = std::thread::scope(|scope| {
        let producer = scope.spawn(|| {
            let sizes = [0, 4096, 70_000, 3, 600_000, 3_000_000, 5].into_iter();
            let small = std::iter::repeat(100).take_while(|_| !has_moved.load(Relaxed));
            let offsets = sizes.chain(small).map(|size| {
                let value = Vec::from_iter((0..size).map(|it| (it % 251) as u8));
                wire.append("t", 0, &batch::plain(&[value]))
            });
            offsets.last().unwrap() + 1
        });
        let moves = [(1, 0), (2, 1), (1, 1), (2, 0), (1, 0)]
            .map(|(node, shard)| cluster[node].cli(&format!("placement move t-0 --shard {shard}")));
        has_moved.store(true, Relaxed);
        moves.into_iter().for_each(|it| drop(it.succeeds()));
        producer.join().unwrap()
    });
    await_equal(&cluster, "t", &[1, 2], (0, end));
    let refusal = cluster[3].cli("placement move t-0 --shard 1");
    refusal.refuses(&["node 3 holds no replica of t-0", "1, 2"]);
    assert!(!cluster[3].data_dir().join("t-0").exists());

    let files = [2, 1].map(|node| {
        cluster[node].terminate().unwrap();
        let segments = segment::list(cluster[node].data_dir(), "t", 0).into_iter();
        Vec::from_iter(segments.flat_map(|path| std::fs::read(path).unwrap()))
    });
    assert!(files[0].len() > 3_000_000 && files[0] == files[1]);
}

#[test]
fn a_follower_that_was_away_catches_up_past_a_log_start_damage_and_lost_tombstones() {
    let mut cluster = Cluster::start_with(3, |_, node| node.set("log.cleaner.backoff.ms", 10));
    create(&cluster, "keyed", &[1, 3], COMPACTED);
    append(&cluster, 1, "keyed", &keyed(1000, "gone=1 kept=1"));
    for topic in ["passed", "damaged"] {
        create(&cluster, topic, &[1, 3], &[]);
        write(&cluster, 1, topic, "a");
    }
    cluster[3].terminate().unwrap();

    append(&cluster, 1, "passed", &batch::plain(&["b", "c", "d"]));
    assert_eq!(delete_before(&mut cluster[1].wire(), "passed", 2), (0, 2));
    write(&cluster, 1, "damaged", "b");
    std::fs::write(&segment::list(cluster[3].data_dir(), "damaged", 0)[0], "").unwrap();
    append(&cluster, 1, "keyed", &keyed(2000, "gone"));
    let end = await_no_trace(&cluster, 1, 3);

    cluster[3].restart().unwrap();
    await_equal(&cluster, "passed", &[1, 3], (2, 4));
    await_equal(&cluster, "damaged", &[1, 3], (0, 2));
    assert!(cluster[3].data_dir().join("diverged/damaged-0").exists());
    cluster.await_partitions(1, "keyed", |it| it.isr_nodes.len() == 2);
    assert_eq!(delete_before(&mut cluster[1].wire(), "passed", 4), (0, 4));
    assert_eq!(cluster[3].held("passed", 0).unwrap().offsets, 4..4);

    assert_node_3_lacks_the_key(&mut cluster, end);
}

#[test]
fn the_throttle_holds_back_a_new_replica_and_never_one_that_is_in_sync() {
    let cluster = Cluster::start();
    let listed = ("follower.replication.throttled.replicas", "*");
    create(&cluster, "t", &[1, 2], &[listed]);
    let rate = "follower.replication.throttled.rate";
    cluster[1]
        .cli(&format!("config set {rate}=1000"))
        .succeeds();
    let large = batch::plain(&[vec![7; 500_000]]);
    (0..4).for_each(|_| append(&cluster, 1, "t", &large));

    reassign(&cluster, "t", &[1, 2, 3]);
    let folder = cluster[3].data_dir().join("t-0");
    eventually("the new replica has begun", || {
        ensure!(folder.exists());
        Ok(())
    });
    // It is minutes in debt for its first batch.
    (0..20).for_each(|_| append(&cluster, 1, "t", &large));
    await_equal(&cluster, "t", &[1, 2], (0, 24));
    assert_eq!(cluster[3].held("t", 0).unwrap().offsets.end, 1);
    cluster[1].cli(&format!("config unset {rate}")).succeeds();
    await_equal(&cluster, "t", &[1, 2, 3], (0, 24));
}

#[test]
#[ignore = "it waits until the frozen node is fenced"]
fn a_follower_that_was_frozen_while_a_tombstone_came_and_went_fetches_the_log_again() {
    let mut cluster = Cluster::start_with(3, |_, node| node.set("log.cleaner.backoff.ms", 10));
    create(&cluster, "keyed", &[1, 3], COMPACTED);
    append(&cluster, 1, "keyed", &keyed(1000, "gone=1 kept=1"));
    cluster[3].freeze().unwrap();
    // This one still reaches its socket.
    append(&cluster, 1, "keyed", &keyed(2000, "last=1"));
    append(&cluster, 1, "keyed", &keyed(3000, "gone"));
    let end = await_no_trace(&cluster, 1, 4);
    cluster[3].thaw().unwrap();
    cluster.await_in_sync(&["keyed"]);

    assert_node_3_lacks_the_key(&mut cluster, end);
}

#[test]
fn an_uncommitted_end_goes_though_the_leader_has_copied_a_log_in_which_that_range_is_compacted() {
    let mut cluster = Cluster::start_with(3, |_, node| node.set("log.cleaner.backoff.ms", 10));
    let config = [
        COMPACTED[0],
        COMPACTED[1],
        COMPACTED[3],
        ("min.insync.replicas", "2"),
    ];
    create(&cluster, "keyed", &[1, 2], &config);
    let now = now_ms();
    append(&cluster, 1, "keyed", &keyed(now, "kept=1"));
    cluster[2].terminate().unwrap();
    let request = produce_request("keyed", [(0, keyed(now, "uncommitted=1"))]).with_acks(1);
    let response = cluster[1].wire().call(PRODUCE_VERSION, &request);
    assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
    cluster[1].kill().unwrap();
    cluster[2].restart().unwrap();
    cluster.await_nodes([2, 3]);
    for line in [
        "config unset --topic keyed min.insync.replicas",
        "cluster elect keyed-0 --unclean",
    ] {
        cluster[2].cli(line).succeeds();
    }

    for step in 1..=3 {
        append(&cluster, 2, "keyed", &keyed(now + step * 1000, "again=1"));
    }
    append(&cluster, 2, "keyed", &keyed(now + 4000, "last=1"));
    let expected = "0:kept=1 3:again=1 4:last=1";
    wait_for_words(&mut cluster[2].wire(), "keyed", expected);
    reassign(&cluster, "keyed", &[3, 2, 1]);
    cluster.await_partitions(3, "keyed", |it| it.isr_nodes.len() == 2);
    cluster[3].cli("cluster elect keyed-0").succeeds();
    cluster[1].restart().unwrap();
    await_equal(&cluster, "keyed", &[3, 2, 1], (0, 5));
}

#[test]
fn a_leader_that_waits_to_shut_down_still_takes_new_connections() {
    let mut cluster =
        Cluster::start_with(3, |_, node| node.set("broker.session.timeout.ms", 600_000));
    let listed = ("follower.replication.throttled.replicas", "*");
    create(
        &cluster,
        "t",
        &[1, 2],
        &[listed, ("min.insync.replicas", "2")],
    );
    let rate = "follower.replication.throttled.rate";
    cluster[1]
        .cli(&format!("config set {rate}=1000"))
        .succeeds();
    (0..4).for_each(|_| append(&cluster, 1, "t", &batch::plain(&[vec![7; 500_000]])));
    reassign(&cluster, "t", &[1, 2, 3]);

    kill_process(
        Pid::from_raw(cluster[1].pid() as i32).unwrap(),
        Signal::TERM,
    )
    .unwrap();
    eventually("the leader waits", || {
        ensure!(cluster[1].log()?.contains("waits for a replica of t-0"));
        Ok(())
    });
    cluster[1]
        .wire()
        .append("t", 0, &batch::plain(&["meanwhile"]));
    cluster[2].cli(&format!("config unset {rate}")).succeeds();
    await_equal(&cluster, "t", &[2, 3], (0, 5));
    eventually("it has ended", || {
        ensure!(cluster[1].check_running().is_err());
        Ok(())
    });
}
