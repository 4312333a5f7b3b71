//! What each replica of a partition holds, whether it leads or follows.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::batch::Stored;
use super::calls::{batches, list_offsets_request};
use super::cluster::Cluster;
use super::{Doppel, eventually};

/// The replica ID for which any replica answers.
const DEBUGGING: i32 = -2;

#[derive(Debug, PartialEq)]
pub struct Held {
    pub offsets: Range<i64>,
    pub batches: Vec<Stored>,
}

impl Doppel {
    /// This node's replica, if it knows all of it to be committed.
    pub fn held(&self, topic: &str, partition: i32) -> Result<Held> {
        let mut wire = self.wire();
        let mut ask = |end| {
            let request = list_offsets_request(topic, &[partition], end);
            let mut response = wire.call(6, &request.with_replica_id(DEBUGGING.into()));
            let answer = response.topics.remove(0).partitions.remove(0);
            ensure!(answer.error_code == 0, "{answer:?}");
            Ok(answer.offset)
        };
        let offsets = ask(-2)?..ask(-1)?;
        let (mut next, mut all) = (offsets.start, Vec::new());
        while next < offsets.end {
            let answer = wire.fetch(topic, partition, next);
            let (code, committed) = (answer.error_code, answer.high_watermark);
            ensure!(
                code == 0 && committed == offsets.end,
                "at {next} of {offsets:?}: error {code}, committed to {committed}"
            );
            let some = batches(&answer);
            next = some.last().map_or(offsets.end, Stored::next_offset);
            all.extend(some);
        }
        Ok(Held {
            offsets,
            batches: all,
        })
    }
}

impl Cluster {
    /// Starts the mirror `dr` with three replicas, however many its source has.
    #[track_caller]
    pub fn mirror_everywhere(&self, source: &str, topics: &str) {
        let create = format!("mirror create dr --source {source} --config replication.factor=3");
        self[1].cli(&create).succeeds();
        let start = format!("mirror start dr --topics {topics} --timeout 300");
        self[2].cli(&start).succeeds();
    }

    /// Waits until each of `nodes` holds the bytes that `model` does, which must be some.
    #[track_caller]
    pub fn await_copies(&self, nodes: &[i32], model: &Doppel, topic: &str) {
        let mut is_empty = true;
        for partition in 0..model.wire().topic(topic).partitions.len() as i32 {
            let what = format!("the replicas of {topic}-{partition} are equal");
            eventually(&what, || {
                let there = model.held(topic, partition)?;
                for &node in nodes {
                    let here = self[node].held(topic, partition)?;
                    let (ours, theirs) = (&here.offsets, &there.offsets);
                    ensure!(here == there, "node {node} has {ours:?} for {theirs:?}");
                }
                is_empty &= there.batches.is_empty();
                Ok(())
            });
        }
        assert!(!is_empty, "{topic} has no batch");
    }

    /// Waits until every replica of these topics is in sync, as each node has it.
    #[track_caller]
    pub fn await_in_sync(&self, topics: &[&str]) {
        for (id, topic) in
            (1..=self.nodes.len() as i32).flat_map(|id| topics.iter().map(move |it| (id, it)))
        {
            self.await_partitions(id, topic, |it| it.isr_nodes.len() == it.replica_nodes.len());
        }
    }
}
