//! What removes data, across `kill -9`, moves between shards, and mirrors.

mod compaction;
mod deleted_topics;
mod mirrors;

use std::ffi::OsStr;

use anyhow::ensure;
use doppel_harness::NodeBuilder;
use kafka_protocol::ResponseError;

use crate::protocol::retention::keyed::{
    HOUR_MS, delete_before, keyed, now_ms, range, wait_for_range, wait_for_words,
};
use crate::rig::{Doppel, eventually, segment};

fn cleaning(node: NodeBuilder) -> NodeBuilder {
    node.set("log.initial.task.delay.ms", 0)
        .set("log.retention.check.interval.ms", 50)
        .set("log.cleaner.backoff.ms", 50)
}

impl Doppel {
    /// A node whose retention and compaction do not keep a test waiting.
    pub fn start_cleaning() -> Self {
        Self::start_with(cleaning)
    }
}

/// The files of `t`'s segments that begin before `offset`. The active one may be in the journal alone.
fn segments_before(doppel: &Doppel, offset: i64) -> usize {
    let (segments, name) = (
        segment::list(doppel.data_dir(), "t", 0),
        format!("{offset:020}"),
    );
    segments.partition_point(|path| path.file_stem().unwrap() < OsStr::new(&name))
}

#[track_caller]
fn wait_for_removal(doppel: &Doppel, offset: i64) {
    eventually(&format!("no segment begins before {offset}"), || {
        ensure!(segments_before(doppel, offset) == 0);
        Ok(())
    });
}

/// Waits until every shard has made a whole check of its logs.
fn let_retention_run(doppel: &Doppel, name: &str) {
    let mut wire = doppel.wire();
    wire.create_configured(name, 1, &[("retention.ms", "1")]);
    for (end, shard) in (1..).zip([0, 0, 1, 1, 2, 2]) {
        let line = format!("placement move {name}-0 --shard {shard}");
        doppel.cli(&line).succeeds();
        wire.append(name, 0, &keyed(now_ms() - HOUR_MS, "a=1"));
        wait_for_range(&mut wire, name, (end, end));
    }
}

#[test]
fn an_acknowledged_log_start_survives_kills_and_moves_and_frees_the_disk() {
    let mut doppel = Doppel::start_cleaning();
    let config = [("segment.bytes", "100"), ("retention.ms", "-1")];
    doppel.wire().create_configured("t", 1, &config);
    for round in 0..6 {
        let mut wire = doppel.wire();
        for _ in 0..2 {
            wire.append("t", 0, &keyed(now_ms(), "a=1 b=2"));
        }
        let (start, end) = (4 * round + 3, 4 * round + 4);
        assert_eq!(delete_before(&mut wire, "t", start), (0, start));
        if round % 2 == 0 {
            let line = format!("placement move t-0 --shard {}", round % 3);
            doppel.cli(&line).succeeds();
        }
        doppel.kill().unwrap();
        doppel.restart().unwrap();
        assert_eq!(range(&mut doppel.wire(), "t"), (start, end));
        wait_for_words(&mut doppel.wire(), "t", &format!("{start}:b=2"));
    }
    wait_for_removal(&doppel, 22);
    assert_eq!(delete_before(&mut doppel.wire(), "t", -1), (0, 24));
    wait_for_removal(&doppel, 24);
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    assert_eq!(doppel.wire().append("t", 0, &keyed(now_ms(), "c=3")), 24);
}

#[test]
fn a_lowered_default_retention_applies_to_topics_that_exist() {
    let doppel = Doppel::start_cleaning();
    let mut wire = doppel.wire();
    wire.create_configured("t", 1, &[]);
    wire.append("t", 0, &keyed(now_ms() - HOUR_MS, "a=1"));
    doppel.cli("config set log.retention.ms=1000").succeeds();
    wait_for_range(&mut wire, "t", (1, 1));
}

#[test]
fn the_records_of_an_internal_topic_cannot_be_deleted() {
    let (_source, doppel) = crate::mirroring::mirrored_pair(&["t"]);
    let answer = delete_before(&mut doppel.wire(), "__mirror_state", 0);
    assert_eq!(answer, (ResponseError::InvalidTopicException.code(), -1));
}
