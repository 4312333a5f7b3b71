//! What must hold of every partition, at every step and in the end.

use std::collections::{BTreeMap, BTreeSet};

use doppel_cluster::Partition;
use doppel_runtime::{LeaderEpoch, Offset};

use super::log::{Entry, agree, are_equal, kept_by};
use super::mirror_rules::MirrorHistory;
use super::node::Node;
use super::replica::Place;
use super::topics::{Known, PARTITIONS, View};

pub(super) type Broken = String;

pub(super) const LACKS_COMMITTED: &str = "lacks a committed record";

/// A partition, between two events that may take committed records from it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lineage {
    index: usize,
    unclean_in: Option<LeaderEpoch>,
    cuts: u32,
}

impl Lineage {
    pub(super) fn of(at: &Place<'_>) -> Self {
        let cuts = at.log.cuts_made;
        Self {
            cuts,
            ..Self::latest(at.index, &at.known.metadata)
        }
    }

    pub(super) fn latest(index: usize, metadata: &Partition) -> Self {
        Self {
            index,
            unclean_in: metadata.unclean_in,
            cuts: metadata.next_cut_number() - 1,
        }
    }
}

/// What the leaders of a lineage have shown their clients.
#[derive(Default)]
struct Shown {
    committed: Vec<Entry>,
    /// The highest under each election.
    high_watermarks: BTreeMap<LeaderEpoch, Offset>,
}

#[derive(Default)]
pub(super) struct History {
    /// For each partition, in the order of their first showing.
    shown: [Vec<(Lineage, Shown)>; PARTITIONS],
    /// The process that has appended in each leader epoch.
    writers: BTreeMap<(usize, LeaderEpoch), u64>,
    pub(super) mirror: MirrorHistory,
    /// The kinds of event that have come up.
    pub(super) seen: BTreeSet<&'static str>,
}

impl History {
    pub(super) fn see(&mut self, view: &View) {
        for Known { metadata, .. } in &view.partitions {
            let seen = &mut self.seen;
            seen.extend((metadata.elected_in.0 > 0).then_some("election"));
            seen.extend(metadata.unclean_in.map(|_| "unclean election"));
            seen.extend(metadata.reassignment.as_ref().map(|_| "reassignment"));
            seen.extend(metadata.wiped.first().map(|_| "wiped disk"));
        }
        self.mirror.see(view);
    }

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
    pub(super) fn shown(&mut self, at: &Place<'_>, mark: Offset) -> Result<(), Broken> {
        let (index, lineage, election) = (at.index, Lineage::of(at), at.known.metadata.elected_in);
        let all = &mut self.shown[index];
        let found = all
            .iter()
            .rposition(|it| it.0 == lineage)
            .unwrap_or_else(|| {
                all.push((lineage, Shown::default()));
                all.len() - 1
            });
        let Shown {
            committed,
            high_watermarks,
        } = &mut all[found].1;
        let count = mark.0 as usize;
        if count < committed.len() {
            let earlier = high_watermarks.range(..=election).map(|it| *it.1).max();
            if let Some(earlier) = earlier.filter(|&it| it > mark) {
                return Err(format!(
                    "the high watermark of partition {index} fell from {earlier} to {mark}"
                ));
            }
        }
        high_watermarks.insert(election, mark);
        let both = count.min(committed.len());
        if !agree(&at.log.entries, committed, both) {
            return Err(format!("the committed records of partition {index} differ"));
        }
        if count > both {
            committed.extend(&at.log.entries[both..count]);
            self.seen.insert("commit");
        }
        Ok(())
    }

    /// Any member of the ISR may be elected at any time, so each must have durably every committed record that
    /// no cut has been ordered for.
    pub(super) fn check_isrs(&self, view: &View, nodes: &[Node]) -> Result<(), Broken> {
        for (index, known) in view.partitions.iter().enumerate() {
            let latest = Lineage::latest(index, &known.metadata);
            for (lineage, Shown { committed, .. }) in &self.shown[index] {
                if lineage.unclean_in != latest.unclean_in {
                    continue;
                }
                let since = &self.mirror.cuts[lineage.cuts as usize..latest.cuts as usize];
                let count = since.iter().map(kept_by).fold(committed.len(), usize::min);
                let lacks_it = |it: &&Node| !agree(it.logs[index].synced(), committed, count);
                if let Some(node) = nodes
                    .iter()
                    .filter(lacks_it)
                    .find(|it| it.is_trusted(view, known))
                {
                    let (id, metadata) = (node.id(), &known.metadata);
                    return Err(format!(
                        "node {id} {LACKS_COMMITTED} of partition {index}: {metadata:?}"
                    ));
                }
            }
        }
        Ok(())
    }

    /// The error says what has not settled yet.
    pub(super) fn check_converged(&self, view: &View, nodes: &[Node]) -> Result<(), Broken> {
        if let Some(node) = nodes.iter().find(|it| !view.image.is_active(it.id())) {
            return Err(format!("node {} is not active", node.id()));
        }
        for (index, Known { metadata, .. }) in view.partitions.iter().enumerate() {
            let latest = Lineage::latest(index, metadata);
            let shown = self.shown[index].iter().find(|it| it.0 == latest);
            let is_right = |node: &Node| match metadata.replicas.contains(&node.id()) {
                true => {
                    shown.is_some_and(|it| are_equal(&node.logs[index].entries, &it.1.committed))
                }
                false => node.logs[index].entries.is_empty(),
            };
            if metadata.leader != metadata.replicas[0]
                || !metadata.out_of_sync.is_empty()
                || metadata.reassignment.is_some()
                || !nodes.iter().all(is_right)
            {
                return Err(format!(
                    "the replicas of partition {index} have not converged: {metadata:?}"
                ));
            }
        }
        Ok(())
    }
}
