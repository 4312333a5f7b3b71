//! Failback, and the rules for cutting. docs/failback.md states what these check.

mod compaction;
mod disguise;
mod elections;
mod history;
mod refusals;
mod round_trips;
mod routes;

use anyhow::ensure;
use doppel_harness::NodeBuilder;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    FindCoordinatorRequest, GroupId, OffsetCommitRequest, OffsetFetchRequest,
};

use crate::protocol::retention::keyed::range;
use crate::rig::calls::{name, text};
use crate::rig::doppel::Status;
use crate::rig::doppel::lean;
use crate::rig::{Doppel, assert_names, batch, eventually};

/// The one topic of most scenarios, with one partition.
const TOPIC: &str = "t";
const RESET: &str = "PRODUCER_RESET";

fn brisk(node: NodeBuilder) -> NodeBuilder {
    lean(node)
        .set("shards", 2)
        .set("mirror.metadata.refresh.interval.ms", 200)
        .set("mirror.group.offset.sync.interval.ms", 100)
        .set("mirror.failed.retry.max.backoff.ms", 100)
        .set("mirror.failed.retry.max.attempts", 100_000)
}

fn node() -> Doppel {
    Doppel::start_with(brisk)
}

/// One batch for each word.
fn write(doppel: &Doppel, words: &str) {
    let mut wire = doppel.wire();
    for word in words.split(' ') {
        wire.append(TOPIC, 0, &batch::plain(&[word]));
    }
}

fn origin() -> Doppel {
    let origin = node();
    origin.wire().create_topic(TOPIC, 1);
    write(&origin, "a b c");
    origin
}

/// A new node whose mirror `dr` has caught up with `source`.
fn mirror_of(source: &Doppel) -> Doppel {
    let doppel = node();
    doppel.mirror("dr", source.address(), TOPIC);
    await_same_log(source, &doppel);
    doppel
}

/// A source with the tail `lost too`, and its mirror, which has failed over without that.
fn failed_over() -> (Doppel, Doppel) {
    let old = origin();
    let new = mirror_of(&old);
    new.cli("mirror stop dr").succeeds();
    write(&old, "lost too");
    (old, new)
}

fn end_of(doppel: &Doppel) -> i64 {
    range(&mut doppel.wire(), TOPIC).1
}

#[track_caller]
fn await_same_log(source: &Doppel, doppel: &Doppel) {
    let log = |node: &Doppel| {
        let mut wire = node.wire();
        let (start, end) = range(&mut wire, TOPIC);
        let (mut next, mut log) = (start, Vec::new());
        while next < end {
            let batches = crate::rig::calls::batches(&wire.fetch(TOPIC, 0, next));
            let Some(last) = batches.last() else { break };
            next = last.next_offset();
            log.extend(batches);
        }
        (start, end, log)
    };
    eventually("the logs are equal", || {
        let (there, here) = (log(source), log(doppel));
        ensure!(there == here, "{there:?} at the source, and {here:?} here");
        Ok(())
    });
}

#[track_caller]
fn await_failure(doppel: &Doppel, mirror: &str, parts: &[&str]) {
    let failed = doppel.wait_for(mirror, "it has failed", |it: &Status| it.state == "FAILED");
    assert_names(failed[0].error_message.as_ref().unwrap(), parts);
}

/// Creates the mirror `back`, and fails unless its `start` with `flags` is refused.
#[track_caller]
fn assert_refused(doppel: &Doppel, source: &str, flags: &str, parts: &[&str]) {
    let create = format!("mirror create back --source {source}");
    doppel.cli(&create).succeeds();
    let start = format!("mirror start back --topics {TOPIC} {flags}");
    assert_names(&doppel.cli(start.trim_end()).exits(1).stderr, parts);
    doppel.assert_nothing_cut();
}

#[track_caller]
fn commit(doppel: &Doppel, group: &str, offset: i64) {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default()
        .with_name(name(TOPIC))
        .with_partitions(vec![partition]);
    let request = OffsetCommitRequest::default()
        .with_group_id(GroupId(text(group)))
        .with_topics(vec![topic]);
    let mut wire = doppel.wire();
    eventually("the commit is taken", || {
        wire.call(3, &FindCoordinatorRequest::default().with_key(text(group)));
        let answer = wire.call(7, &request).topics.remove(0).partitions.remove(0);
        ensure!(answer.error_code == 0, "{answer:?}");
        Ok(())
    });
}

#[track_caller]
fn await_position(doppel: &Doppel, group: &str, offset: i64) {
    let request = OffsetFetchRequest::default()
        .with_group_id(GroupId(text(group)))
        .with_topics(None);
    let mut wire = doppel.wire();
    eventually(&format!("{group} is at {offset}"), || {
        wire.call(3, &FindCoordinatorRequest::default().with_key(text(group)));
        let topics = wire.call(7, &request).topics;
        let found = topics.first().map(|it| it.partitions[0].committed_offset);
        ensure!(found == Some(offset), "{found:?}");
        Ok(())
    });
}
