//! The scrub on a node that runs alone: repairs from a mirror's source, and damage that stays.

mod cluster;

use std::fs;
use std::os::unix::fs::FileExt;

use anyhow::ensure;
use doppel_harness::NodeBuilder;
use doppel_runtime::limits::DAMAGED_RANGES;
use kafka_protocol::ResponseError::KafkaStorageError;
use serde_json::{Value, json};

use crate::mirroring::assert_same_topic;
use crate::rig::calls::batches;
use crate::rig::segment::{self, edit_batch, flip_value_byte, seal};
use crate::rig::{Doppel, assert_names, batch, count, eventually};

const BATCHES: i64 = 20;
/// In a batch.
const OFFSET: usize = 7;
const LENGTH: usize = 11;
const EPOCH: usize = 15;
const MAGIC: usize = 16;
const RECORDS: usize = 100;

fn scrubbing(node: NodeBuilder) -> NodeBuilder {
    (node.http())
        .set("log.initial.task.delay.ms", 0)
        .set("log.retention.ms", -1)
        .set("log.scrub.interval.ms", 1)
}

fn nth_batch(offset: i64) -> Vec<u8> {
    batch::plain(&[format!("{offset:5000}")])
}

fn filled_source(topics: &[&str]) -> Doppel {
    let source = Doppel::start();
    let mut wire = source.wire();
    for topic in topics {
        wire.create_topic(topic, 1);
        for offset in 0..BATCHES {
            wire.append(topic, 0, &nth_batch(offset));
        }
    }
    source
}

fn mirror_of(source: &Doppel, topics: &[&str]) -> Doppel {
    let doppel = Doppel::start_with(scrubbing);
    doppel.mirror("dr", source.address(), &topics.join(","));
    doppel.wait_for_end("dr", BATCHES);
    doppel
}

/// In place, so that it can be done under a running node.
fn flip(node: &Doppel, topic: &str, offset: i64, byte: usize) {
    let path = &segment::list(node.data_dir(), topic, 0)[0];
    let (mut options, mut stored) = (fs::File::options(), [0]);
    let file = options.read(true).write(true).open(path).unwrap();
    let at = (offset as usize * nth_batch(0).len() + byte) as u64;
    file.read_exact_at(&mut stored, at).unwrap();
    file.write_all_at(&[stored[0] ^ 8], at).unwrap();
    file.sync_all().unwrap();
}

/// The batches in the first segment's file.
fn stored(node: &Doppel, topic: &str) -> Vec<u8> {
    let mut file = fs::read(&segment::list(node.data_dir(), topic, 0)[0]).unwrap();
    file.truncate(BATCHES as usize * nth_batch(0).len());
    file
}

/// Waits until the batches have left the journal for their segment, and gives them.
fn await_written(node: &Doppel, topic: &str) -> Vec<u8> {
    let served = node.wire().log(topic, 0).into_iter().take(BATCHES as usize);
    let sound = Vec::from_iter(served.flat_map(|batch| batch.0));
    eventually("the segment exists", || {
        ensure!(
            node.data_dir()
                .join(format!("{topic}-0/{:020}.log", 0))
                .exists()
        );
        Ok(())
    });
    await_stored(node, topic, &sound);
    await_round(node);
    sound
}

/// Waits until every shard has begun and finished a round, and so has made a checkpoint.
fn await_round(node: &Doppel) {
    let rounds = node.metrics().sum("scrub_rounds_total").unwrap();
    node.await_metrics(&[&format!("scrub_rounds_total > {}", rounds + 1.0)]);
}

#[track_caller]
fn await_stored(node: &Doppel, topic: &str, sound: &[u8]) {
    eventually(&format!("{topic} is as it was"), || {
        ensure!(stored(node, topic) == sound);
        Ok(())
    });
}

#[track_caller]
fn await_logged(node: &Doppel, parts: &[&str]) {
    eventually(&format!("a line of the log has {parts:?}"), || {
        let log = node.log()?;
        ensure!(
            log.lines()
                .any(|line| parts.iter().all(|it| line.contains(it)))
        );
        Ok(())
    });
}

#[test]
fn a_lone_mirror_is_repaired_from_its_source_while_it_runs_and_after_recovery_has_refused_it() {
    let source = filled_source(&["t"]);
    let mut doppel = mirror_of(&source, &["t"]);
    let sound = await_written(&doppel, "t");
    for (offset, byte) in [
        (1, RECORDS),
        (5, EPOCH),
        (9, OFFSET),
        (13, LENGTH),
        (19, MAGIC),
    ] {
        flip(&doppel, "t", offset, byte);
    }
    await_stored(&doppel, "t", &sound);
    await_logged(
        &doppel,
        &[
            "t-0",
            "at offsets 1 to 1 have been repaired from the source of mirror 'dr'",
        ],
    );
    doppel.await_metrics(&["scrub_repairs_total > 3", "scrub_damaged_replicas = 0"]);

    doppel.terminate().unwrap();
    flip(&doppel, "t", 3, MAGIC);
    flip(&doppel, "t", 11, OFFSET);
    doppel.restart().unwrap();
    source.wire().append("t", 0, &nth_batch(BATCHES));
    doppel.wait_for_end("dr", BATCHES + 1);
    assert_names(&doppel.log().unwrap(), &["t-0 is offline"]);
    assert_same_topic(&source, &doppel, "t");
    assert!(stored(&doppel, "t") == sound && !doppel.data_dir().join("diverged").exists());
}

#[test]
fn damage_without_a_good_copy_is_left_alone_withheld_and_reported_until_there_is_one() {
    let topics = ["other", "deleted"];
    let mut source = filled_source(&topics);
    let mut doppel = mirror_of(&source, &topics);
    doppel.cli("mirror stop dr").succeeds();
    source
        .cli("topic delete-records deleted --partition 0 --before 10")
        .succeeds();
    let change_history = |source: &mut Doppel| {
        source.terminate().unwrap();
        edit_batch(source.data_dir(), "other", 7, |batch| {
            flip_value_byte(batch);
            seal(batch);
        });
        source.restart().unwrap();
    };
    change_history(&mut source);
    let [sound, _] = topics.map(|topic| await_written(&doppel, topic));
    topics
        .iter()
        .for_each(|topic| flip(&doppel, topic, 7, RECORDS));
    let damaged = topics.map(|topic| stored(&doppel, topic));

    doppel.await_metrics(&["scrub_damaged_replicas = 2"]);
    let byte = format!("from byte {}", 7 * nth_batch(0).len());
    let place = [
        "00000000000000000000.log",
        &byte,
        "offsets 7 to 7",
        "to offset 8",
    ];
    await_logged(
        &doppel,
        &[&place[..], &["other-0", "another history"]].concat(),
    );
    await_logged(
        &doppel,
        &[&place[..], &["deleted-0", "no longer in the log"]].concat(),
    );
    let mut wire = doppel.wire();
    assert_eq!(batches(&wire.fetch("other", 0, 0)).len(), 7);
    assert_eq!(
        wire.fetch("other", 0, 7).error_code,
        KafkaStorageError.code()
    );
    assert_eq!(batches(&wire.fetch("other", 0, 8))[0].base_offset(), 8);
    assert!(topics.map(|topic| stored(&doppel, topic)) == damaged);

    change_history(&mut source);
    await_stored(&doppel, "other", &sound);
    doppel.await_metrics(&["scrub_damaged_replicas = 1", "scrub_repairs_total = 1"]);
    doppel.terminate().unwrap();
    assert!(stored(&doppel, "deleted") == damaged[1]);
}

#[test]
fn a_partition_lists_its_first_damaged_ranges_and_each_way_to_a_failover_warns_of_them() {
    let mut source = filled_source(&["t"]);
    let (mut wire, end) = (source.wire(), 2 * DAMAGED_RANGES as i64 + 2);
    (BATCHES..end).for_each(|offset| _ = wire.append("t", 0, &nth_batch(offset)));
    let doppel = Doppel::start_with(scrubbing);
    doppel.mirror("dr", source.address(), "t");
    doppel.wait_for_end("dr", end);
    await_written(&doppel, "t");
    // One too many, and the source is no better off.
    let damaged = Vec::from_iter((0..end).step_by(2));
    source.terminate().unwrap();
    (damaged.iter()).for_each(|&offset| flip(&source, "t", offset, RECORDS));
    source.restart().unwrap();
    (damaged.iter()).for_each(|&offset| flip(&doppel, "t", offset, RECORDS));
    await_round(&doppel);

    let described: Value = doppel.cli("mirror describe dr --json").json();
    let listed = damaged[..DAMAGED_RANGES].iter();
    let listed = Value::from_iter(listed.map(|it| json!({"from": it, "to": it + 1})));
    assert_eq!(described[0]["damagedRanges"], listed);
    for (command, warning) in [
        ("describe dr", "damaged 0,2,4"),
        ("check dr", "damaged here and not yet repaired"),
        ("stop dr --dry-run", "t-0 is damaged at offsets 0,2,4"),
        ("promote dr", "keep the source until they are repaired: t-0"),
    ] {
        let ran = doppel.cli(&format!("mirror {command}"));
        assert_names(&format!("{}{}", ran.stdout, ran.stderr), &[warning]);
    }
}

#[test]
fn verify_has_the_damage_that_it_meets_repaired() {
    let source = filled_source(&["t"]);
    let mut doppel = Doppel::start_with(|node| {
        (scrubbing(node).set("shards", 1)).set("log.scrub.interval.ms", i32::MAX)
    });
    doppel.mirror("dr", source.address(), "t");
    doppel.wait_for_end("dr", BATCHES);
    eventually("the only round is on record as over", || {
        let file = fs::read(doppel.data_dir().join("scrub-0.json"))?;
        ensure!(serde_json::from_slice::<Value>(&file)?["round"].is_null());
        Ok(())
    });
    doppel.terminate().unwrap();
    let sound = stored(&doppel, "t");
    doppel.restart().unwrap();
    doppel.wait_for("dr", "it mirrors again", |it| it.state == "MIRRORING");
    flip(&doppel, "t", 7, RECORDS);
    doppel.cli("mirror verify dr").exits(1);
    await_stored(&doppel, "t", &sound);
    doppel.cli("mirror verify dr").succeeds();
}

#[test]
fn a_kill_among_the_repairs_loses_nothing() {
    let source = filled_source(&["t"]);
    let mut doppel = mirror_of(&source, &["t"]);
    let sound = await_written(&doppel, "t");
    for round in 0..count(2, 30) {
        let repairs = doppel.metrics().sum("scrub_repairs_total").unwrap();
        for offset in (0..BATCHES).step_by(2) {
            flip(&doppel, "t", offset, [RECORDS, MAGIC][round % 2]);
        }
        doppel.await_metrics(&[&format!(
            "scrub_repairs_total > {}",
            repairs + (round % 3) as f64
        )]);
        doppel.kill().unwrap();
        doppel.restart().unwrap();
        await_stored(&doppel, "t", &sound);
        doppel.wait_for("dr", "it mirrors again", |it| it.state == "MIRRORING");
        await_round(&doppel);
    }
    assert_same_topic(&source, &doppel, "t");
}

#[test]
fn the_files_that_a_start_needs_are_written_again_before_it() {
    let mut doppel = Doppel::start_with(scrubbing);
    doppel.create_topic("t", 1);
    doppel.produce("t", 0, &["kept"]);
    doppel.terminate().unwrap();
    doppel.restart().unwrap();
    for name in ["metadata/log", "journal/synced-points"] {
        let file = fs::File::options()
            .write(true)
            .open(doppel.data_dir().join(name));
        file.unwrap().write_all_at(b"?", 5).unwrap();
    }
    doppel.await_metrics(&["scrub_repairs_total = 2"]);
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    assert_eq!(doppel.consume("t", 0), ["kept"]);
}

#[test]
#[ignore = "it reads at the lowest rate for some seconds"]
fn a_round_keeps_to_its_rate_and_goes_on_after_a_kill_with_the_damage_that_it_knew() {
    const RATE: f64 = (1 << 20) as f64;
    const LOG_BYTES: f64 = 8.0 * RATE;
    let mut doppel =
        Doppel::start_with(|node| node.http().set("shards", 1).set("log.retention.ms", -1));
    let mut wire = doppel.wire();
    wire.create_topic("t", 1);
    for _ in 0..LOG_BYTES as usize / 100_000 {
        wire.append("t", 0, &batch::plain(&[vec![7; 100_000]]));
    }
    doppel.terminate().unwrap();
    edit_batch(doppel.data_dir(), "t", 40, flip_value_byte);
    doppel.set("log.initial.task.delay.ms", 0);
    doppel.set("log.scrub.max.bytes.per.second", RATE);
    let began = std::time::Instant::now();
    doppel.restart().unwrap();
    let read = doppel.await_metrics(&["scrub_damaged_replicas = 1"]);
    let allowed = RATE * (began.elapsed().as_secs_f64() + 1.0);
    assert!(
        read.sum("scrub_read_bytes_total") < Some(allowed),
        "{read:?}"
    );
    eventually("the damage is on record", || {
        let file = fs::read(doppel.data_dir().join("scrub-0.json"))?;
        ensure!(serde_json::from_slice::<serde_json::Value>(&file)?["damaged"][0][1] == 40);
        Ok(())
    });

    doppel.kill().unwrap();
    doppel.restart().unwrap();
    let read = doppel.await_metrics(&["scrub_rounds_total = 1", "scrub_damaged_replicas = 1"]);
    assert!(
        read.sum("scrub_read_bytes_total") < Some(0.75 * LOG_BYTES),
        "{read:?}"
    );
}
