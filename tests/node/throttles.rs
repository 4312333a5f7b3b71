//! Throttled mirrors. A slow machine only makes a mirror slower, so these check upper bounds and
//! outcomes. `doppel-perf throttle` measures how close a node comes to its rate.

use std::time::Instant;

use anyhow::ensure;

use crate::mirroring::assert_same_topic;
use crate::rig::{Doppel, batch, eventually};

const NODE_RATE: &str = "mirror.replication.throttled.rate";
const REPLICAS: &str = "mirror.replication.throttled.replicas";
const BATCH_BYTES: usize = 10_000;

/// Appends batches of one record to every partition.
fn fill(source: &Doppel, topic: &str, partitions: i32, batches: usize) {
    let (mut wire, batch) = (source.wire(), batch::plain(&[[0; BATCH_BYTES]]));
    (0..batches).for_each(|_| wire.append_to_all(topic, partitions, &batch));
}

/// An empty topic `t`, and a node whose mirror `dr` has started on it.
fn idle_pair(partitions: i32) -> (Doppel, Doppel) {
    let (source, doppel) = (Doppel::start(), Doppel::start());
    source.wire().create_topic("t", partitions);
    doppel.mirror("dr", source.address(), "t");
    (source, doppel)
}

fn ends(doppel: &Doppel) -> Vec<i64> {
    let partitions = doppel.describe("dr").into_iter();
    partitions
        .map(|it| it.destination_offset.unwrap())
        .collect()
}

#[test]
fn a_throttled_mirror_is_never_ahead_of_its_rate_and_copies_everything() {
    const RATE: f64 = 1e6;
    // A bucket's savings, and for each of three fetchers a first batch or the request under way.
    const HEAD_START_BYTES: f64 = 0.3e6;
    for limit in [
        format!("config set {NODE_RATE}={RATE}"),
        format!("mirror alter dr --config throttled.rate={RATE}"),
    ] {
        let (source, doppel) = (Doppel::start(), Doppel::start());
        source.wire().create_topic("t", 7);
        fill(&source, "t", 7, 30);
        let create = format!("mirror create dr --source {}", source.address());
        doppel.cli(&create).succeeds();
        doppel.cli(&limit).succeeds();
        let began = Instant::now();
        doppel.cli("mirror start dr --no-wait").succeeds();
        eventually("all is copied", || {
            let ends = ends(&doppel);
            let bytes = ends.iter().sum::<i64>() as f64 * BATCH_BYTES as f64;
            let allowed = HEAD_START_BYTES + RATE * began.elapsed().as_secs_f64();
            assert!(
                bytes <= allowed,
                "{limit}: {bytes} bytes, where {allowed} are allowed"
            );
            ensure!(ends == [30; 7], "{ends:?}");
            Ok(())
        });
        assert_same_topic(&source, &doppel, "t");
    }
}

#[test]
fn a_mirror_in_debt_shows_its_true_lag_and_goes_on_once_the_rate_changes() {
    let (source, doppel) = idle_pair(1);
    let node = format!("config set --broker 1 {NODE_RATE}=1");
    let own = "mirror alter dr --config throttled.rate=1";
    for (round, (limit, lift)) in [
        (&*node, &*format!("config unset --broker 1 {NODE_RATE}")),
        (
            &node,
            &format!("config set --broker 1 {NODE_RATE}=100000000"),
        ),
        (own, "mirror alter dr --delete-config throttled.rate"),
    ]
    .into_iter()
    .enumerate()
    {
        let before = 10 * round as i64;
        doppel.cli(limit).succeeds();
        // One batch may answer a request from before the change, and one more is hours of debt.
        for more in 1..=10 {
            fill(&source, "t", 1, 1);
            if more <= 2 || more == 10 {
                doppel.wait_for("dr", "the source's end is known", |it| {
                    it.source_offset == Some(before + more)
                });
            }
        }
        let status = doppel.describe("dr").remove(0);
        assert!(status.lag >= Some(8), "{status:?}");
        assert_eq!((&*status.state, status.error_message), ("MIRRORING", None));
        doppel.cli(lift).succeeds();
        doppel.wait_for_end("dr", before + 10);
    }
    assert_same_topic(&source, &doppel, "t");
}

#[test]
fn replicas_that_are_not_listed_pass_a_throttled_one_on_its_shard() {
    let (source, mut doppel) = (
        Doppel::start(),
        Doppel::start_with(|it| it.set("shards", 1)),
    );
    source.wire().create_topic("t", 3);
    doppel.mirror("dr", source.address(), "t");
    doppel
        .cli(&format!("config set --topic t {REPLICAS}=0:1,1:2"))
        .succeeds();
    doppel.cli(&format!("config set {NODE_RATE}=1")).succeeds();
    doppel.terminate().unwrap();
    fill(&source, "t", 3, 20);
    doppel.restart().unwrap();
    doppel.wait_for("dr", "the others are through", |it| {
        it.destination_offset == Some(if it.partition == 0 { 1 } else { 20 })
    });

    doppel
        .cli(&format!("config set --topic t {REPLICAS}="))
        .succeeds();
    doppel.wait_for_end("dr", 20);
    assert_same_topic(&source, &doppel, "t");
}

#[test]
fn a_throttled_partition_can_move_and_fail_over_while_it_waits() {
    let (source, doppel) = idle_pair(4);
    doppel
        .cli(&format!("config set {NODE_RATE}=300000"))
        .succeeds();
    fill(&source, "t", 4, 15);
    for shard in [0, 2, 1] {
        let line = format!("placement move t-0 t-1 t-2 --shard {shard}");
        doppel.cli(&line).succeeds();
    }
    doppel.wait_for_end("dr", 15);
    assert_same_topic(&source, &doppel, "t");

    doppel.cli(&format!("config set {NODE_RATE}=1")).succeeds();
    fill(&source, "t", 4, 15);
    doppel.cli("mirror stop dr").succeeds();
    doppel.produce("t", 0, &["after"]);
}

#[test]
fn the_time_behind_goes_along_with_a_move() {
    let (source, doppel) = idle_pair(1);
    doppel
        .cli("mirror alter dr --config throttled.rate=20000")
        .succeeds();
    fill(&source, "t", 1, 2000);
    let before = doppel.wait_for("dr", "it has lagged for long", |it| {
        it.lag > Some(0) && it.lag_ms > Some(3000)
    });
    let shard = (before[0].shard + 1) % 3;
    doppel
        .cli(&format!("placement move t-0 --shard {shard}"))
        .succeeds();
    let after = doppel.wait_for("dr", "its lag is known", |it| it.lag_ms.is_some());
    assert!(after[0].lag_ms >= before[0].lag_ms);
}
