//! What must hold at every step, and in the end.

use std::collections::{BTreeMap, BTreeSet};

use doppel_cluster::{Image, Leadership, Partition};
use doppel_runtime::{LeaderEpoch, Offset};

use super::node::Node;
use super::replica::{Entry, Log};
use super::world::{PARTITIONS, metadata};

pub(super) type Broken = String;

/// A partition, between two unclean elections.
type Lineage = (usize, Option<LeaderEpoch>);

#[derive(Default)]
pub(super) struct History {
    /// What any leader has had before its high watermark.
    committed: BTreeMap<Lineage, Vec<Entry>>,
    /// The highest under each election.
    high_watermarks: BTreeMap<Lineage, BTreeMap<LeaderEpoch, Offset>>,
    /// The process that has appended in each leader epoch.
    writers: BTreeMap<(usize, LeaderEpoch), u64>,
    /// The kinds of event that have come up.
    pub(super) seen: BTreeSet<&'static str>,
}

impl History {
    pub(super) fn appended(
        &mut self,
        index: usize,
        epoch: LeaderEpoch,
        process: u64,
    ) -> Result<(), Broken> {
        match *self.writers.entry((index, epoch)).or_insert(process) == process {
            true => Ok(()),
            false => Err(format!(
                "partition {index} has two leaders in epoch {epoch}"
            )),
        }
    }

    /// Takes in what a leader would show its clients, be it deposed or not.
    pub(super) fn shown(
        &mut self,
        index: usize,
        metadata: &Partition,
        leadership: &Leadership,
        log: &Log,
    ) -> Result<(), Broken> {
        let (lineage, mark) = ((index, metadata.unclean_in), leadership.high_watermark());
        if !leadership.is_high_watermark_current() {
            return Ok(());
        }
        let marks = self.high_watermarks.entry(lineage).or_default();
        let earlier = marks.range(..=metadata.elected_in).map(|it| *it.1).max();
        if let Some(earlier) = earlier.filter(|&it| it > mark) {
            return Err(format!(
                "the high watermark of partition {index} fell from {earlier} to {mark}"
            ));
        }
        marks.insert(metadata.elected_in, mark);
        let committed = self.committed.entry(lineage).or_default();
        let shown = &log.entries[..mark.0 as usize];
        let both = shown.len().min(committed.len());
        if shown[..both] != committed[..both] {
            return Err(format!("the committed records of partition {index} differ"));
        }
        if shown.len() > both {
            committed.extend(&shown[both..]);
            self.seen.insert("commit");
        }
        Ok(())
    }

    /// Any member of the ISR may be elected at any time, so each must have every committed record durably.
    /// A disk that was lost is excused until its node registers with it.
    pub(super) fn check_isrs(&self, image: &Image, nodes: &[Node]) -> Result<(), Broken> {
        for index in 0..PARTITIONS {
            let Some((_, partition, _)) = metadata(image, index) else {
                continue;
            };
            let committed = self.committed.get(&(index, partition.unclean_in));
            let committed = committed.map_or(&[][..], |it| it);
            for node in nodes.iter().filter(|it| partition.is_in_sync(it.id())) {
                let (log, id) = (&node.logs[index], node.id());
                let registered = &image.member(id).expect("it is a replica").registration;
                if registered.storage_id == node.registration.storage_id
                    && !log.entries[..log.durable].starts_with(committed)
                {
                    return Err(format!(
                        "node {id} lacks a committed record of partition {index}: {partition:?}"
                    ));
                }
            }
        }
        Ok(())
    }

    /// The error says what has not settled yet.
    pub(super) fn check_converged(&self, image: &Image, nodes: &[Node]) -> Result<(), Broken> {
        if let Some(node) = nodes.iter().find(|it| !image.is_active(it.id())) {
            return Err(format!("node {} is not active", node.id()));
        }
        for index in 0..PARTITIONS {
            let (_, partition, _) = metadata(image, index).ok_or("there is no topic")?;
            let committed = self.committed.get(&(index, partition.unclean_in));
            let is_right = |node: &Node| match partition.replicas.contains(&node.id()) {
                true => Some(&node.logs[index].entries) == committed,
                false => node.logs[index].entries.is_empty(),
            };
            if partition.leader != partition.replicas[0]
                || !partition.out_of_sync.is_empty()
                || partition.reassignment.is_some()
                || !nodes.iter().all(is_right)
            {
                return Err(format!(
                    "the replicas of partition {index} differ: {partition:?}"
                ));
            }
        }
        Ok(())
    }
}
