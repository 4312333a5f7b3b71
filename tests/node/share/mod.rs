//! Share groups on doppel: across crashes, moves and failovers.

mod cluster;
mod commands;
mod failover;
mod limits;
mod newer;
mod resets;
mod shards;
mod syncing;

use std::ops::Range;

use anyhow::ensure;
use doppel_harness::NodeBuilder;
use kafka_protocol::messages::AlterShareGroupOffsetsRequest;
use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};

use crate::groups::calls::{coordinating, group_id};
use crate::rig::calls::name;
use crate::rig::share::*;
use crate::rig::{Doppel, Wire, batch, eventually};

/// No lock runs out here, and no member is removed for its silence.
const PATIENT: [(&str, &str); 4] = [
    ("group.share.record.lock.duration.ms", "3600000"),
    ("group.share.max.record.lock.duration.ms", "3600000"),
    ("group.share.session.timeout.ms", "3600000"),
    ("group.share.max.session.timeout.ms", "3600000"),
];
const FROM_EARLIEST: &[(&str, &str)] = &[("share.auto.offset.reset", "earliest")];

fn patient(node: NodeBuilder) -> NodeBuilder {
    let node = (node.set("offsets.topic.num.partitions", 1))
        .set("group.initial.rebalance.delay.ms", 0)
        .set("mirror.group.offset.sync.interval.ms", 20);
    (PATIENT.iter()).fold(node, |node, (key, value)| node.set(key, value))
}

/// It coordinates groups, and has the topic `t` with one batch of ten records.
fn with_records() -> Doppel {
    with_records_and(|node| node)
}

fn with_records_and(adjust: impl FnOnce(NodeBuilder) -> NodeBuilder) -> Doppel {
    let doppel = Doppel::start_with(|node| adjust(patient(node)));
    coordinating(doppel.wire()).create_topic("t", 1);
    append(&doppel, 10);
    doppel
}

/// To partition 0 of `t`, in one batch.
#[track_caller]
fn append(node: &Doppel, records: usize) {
    (node.wire()).append("t", 0, &batch::plain(&vec!["value"; records]));
}

#[track_caller]
fn join(node: &Doppel, group: &str) -> Sharer {
    Sharer::joined(|| node.wire(), group, "t")
}

/// These offsets of partition 0, each at its first delivery.
fn fresh(offsets: Range<i64>) -> Vec<Delivery> {
    offsets.map(|offset| (0, offset, 1)).collect()
}

fn offsets_of(deliveries: Vec<Delivery>) -> Vec<i64> {
    deliveries.into_iter().map(|it| it.1).collect()
}

/// A member comes, must get just `expected`, accepts each range from its first to its last, and leaves.
#[track_caller]
fn work(node: &Doppel, group: &str, expected: &[Delivery], accepted: &[(i64, i64)]) {
    let mut member = join(node, group);
    assert_eq!(member.take(expected.len()), expected);
    let verdicts = Vec::from_iter(accepted.iter().map(|&(first, last)| (first, last, ACCEPT)));
    assert_eq!(member.acknowledge(0, &verdicts), None);
    member.leave(&mut node.wire());
}

/// In partition 0 of `t`. It creates the group.
#[track_caller]
fn set_start(coordinator: &Doppel, group: &str, offset: i64) {
    let partition = AlterShareGroupOffsetsRequestPartition::default().with_start_offset(offset);
    let topic = AlterShareGroupOffsetsRequestTopic::default()
        .with_topic_name(name("t"))
        .with_partitions(vec![partition]);
    let request = AlterShareGroupOffsetsRequest::default()
        .with_group_id(group_id(group))
        .with_topics(vec![topic]);
    eventually("the start offset is set", || {
        let response = coordinator.wire().call(0, &request);
        let is_set =
            response.error_code == 0 && response.responses[0].partitions[0].error_code == 0;
        ensure!(is_set, "{response:?}");
        Ok(())
    });
}

/// In partition 0 of `t`.
#[track_caller]
fn start(coordinator: &Doppel, group: &str) -> Option<i64> {
    start_offsets(&mut coordinator.wire(), group).remove(&("t".to_owned(), 0))
}

#[track_caller]
fn await_start(coordinator: &Doppel, group: &str, expected: i64) {
    eventually(&format!("{group} starts at {expected}"), || {
        let found = start(coordinator, group);
        ensure!(found == Some(expected), "{found:?}");
        Ok(())
    });
}

/// As a client does whose connection has ended.
fn reconnect(member: &mut Sharer, leader: Wire) {
    (member.wire, member.session_epoch) = (leader, 0);
}
