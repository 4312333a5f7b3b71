//! What must hold of the mirrored partition and its states, besides what holds of any partition.

use std::collections::{BTreeMap, BTreeSet};

use doppel_cluster::{Cut, CutCause, Desired, Partition};
use doppel_net::admin::PartitionState;
use doppel_runtime::{LeaderEpoch, NodeId, Offset};

use super::invariants::{Broken, Lineage};
use super::log::{Entry, Log, RESET, are_equal, kept_by};
use super::node::Node;
use super::replica::Place;
use super::source::Source;
use super::states::StateCall;
use super::topics::{Known, MIRRORED, STATES, View};
use crate::StateRecord;
use crate::state::Failover;

#[derive(Default)]
pub(super) struct MirrorHistory {
    /// All that any log of `__mirror_state` has had.
    pub(super) records: Vec<StateRecord>,
    /// All that have been ordered, of which the metadata keeps only the last.
    pub(super) cuts: Vec<Cut>,
    /// For each cut that has been proposed, the first entry that it is to remove.
    condemned: Vec<(Cut, Entry)>,
    /// The last cut that each node has carried out, on any disk.
    cuts_made: BTreeMap<NodeId, u32>,
    elections: BTreeSet<LeaderEpoch>,
    /// By the last unclean election of `__mirror_state`, and then by the election of the caller.
    answered: BTreeMap<Option<LeaderEpoch>, BTreeMap<LeaderEpoch, Answered>>,
    runs: BTreeMap<u32, Run>,
    /// Of the two partitions.
    unclean_in: [Option<LeaderEpoch>; 2],
    /// The reset records after which a leader has taken writes, each with its offset.
    resets: BTreeMap<Lineage, BTreeSet<(usize, u64)>>,
    pub(super) seen: BTreeSet<&'static str>,
}

/// The lowest state epoch that a leader has been given, if it has read at all, and the highest that it has stored.
#[derive(Default)]
struct Answered {
    read: Option<Option<u64>>,
    stored: Option<u64>,
}

#[derive(Default)]
struct Run {
    /// Of the mirrored partition or of `__mirror_state`. Each may move the failover offset once.
    unclean_elections: usize,
    failover_offsets: BTreeSet<Offset>,
    /// The elections whose leaders have stored `STOPPING`.
    stopped_by: BTreeSet<LeaderEpoch>,
}

/// For an entry from the source, after which the local log has the checksum `sum`.
pub(super) fn check_mirrored(entry: Entry, sum: u64, metadata: &Partition) -> Result<(), Broken> {
    if sum != entry.sum {
        return Err("the mirror has appended to a log that the source never had".to_owned());
    }
    match entry.epoch <= metadata.leader_epoch {
        true => Ok(()),
        false => Err(format!(
            "a batch of epoch {} is above the leader epoch {}",
            entry.epoch, metadata.leader_epoch
        )),
    }
}

impl MirrorHistory {
    pub(super) fn see(&mut self, view: &View) {
        let (Some(mirrored), Some(states)) =
            (view.partitions.get(MIRRORED), view.partitions.get(STATES))
        else {
            return;
        };
        self.elections.insert(mirrored.metadata.elected_in);
        let known = self.cuts.len() as u32;
        (self.cuts).extend(mirrored.metadata.cuts.iter().filter(|it| it.number > known));
        let run = self.runs.entry(mirrored.topic.run.number).or_default();
        for (last, known) in self.unclean_in.iter_mut().zip([mirrored, states]) {
            run.unclean_elections += usize::from(*last != known.metadata.unclean_in);
            *last = known.metadata.unclean_in;
        }
        self.seen.extend(self.unclean_in[1].map(|_| "lost states"));
    }

    /// For a cut that has been decided on `log`.
    pub(super) fn condemned(&mut self, cut: Cut, log: &Log) {
        let first = log.entries.get(kept_by(&cut));
        self.condemned.extend(first.map(|&entry| (cut, entry)));
    }

    pub(super) fn has_cut(&mut self, node: NodeId, cut: Cut) {
        let made = self.cuts_made.entry(node).or_default();
        *made = cut.number.max(*made);
        self.seen
            .extend((cut.number < self.cuts.len() as u32).then_some("missed cuts"));
    }

    /// A cut is carried out once, so nothing would remove its records again.
    pub(super) fn check_cuts_last(&self, node: NodeId, log: &Log) -> Result<(), Broken> {
        let is_back = |(cut, entry): &&(Cut, Entry)| {
            log.entries.get(kept_by(cut)) == Some(entry)
                && cut.number <= log.cuts_made
                && self.cuts[cut.number as usize - 1] == *cut
        };
        match self.condemned.iter().find(is_back) {
            Some((cut, _)) => Err(format!("node {node} has got back what was cut: {cut:?}")),
            None => Ok(()),
        }
    }

    /// For a record that is about to be stored.
    pub(super) fn decided(
        &mut self,
        last: Option<&StateRecord>,
        next: &StateRecord,
        known: &Known,
    ) -> Result<(), Broken> {
        let ends_recovery = known.desired() == Desired::Mirroring
            && last.is_some_and(|it| it.cut < next.cut)
            && (known.metadata.cuts.last())
                .is_some_and(|it| (it.number, it.cause) == (next.cut, CutCause::UncleanElection));
        if !ends_recovery {
            return Ok(());
        }
        self.seen.insert("unclean election at the source");
        let lacks_it = |node: &&NodeId| self.cuts_made.get(node) < Some(&next.cut);
        match known.metadata.replicas.iter().find(lacks_it) {
            Some(node) => Err(format!("the mirror goes on before node {node} has cut")),
            None => Ok(()),
        }
    }

    /// For a call that succeeds. `found` is what a load gets, and `states` the metadata of the partition that answers.
    pub(super) fn answered(
        &mut self,
        call: &StateCall,
        found: Option<&StateRecord>,
        states: &Partition,
    ) -> Result<(), Broken> {
        let election = self.elections.range(..=call.asker.leader_epoch).next_back();
        let election = election.copied().unwrap_or_default();
        let leaders = self.answered.entry(states.unclean_in).or_default();
        let own = leaders.entry(election).or_default();
        match &call.record {
            Some(record) => own.stored = own.stored.max(Some(record.state_epoch)),
            None => {
                let read = found.map(|it| it.state_epoch);
                own.read = Some(own.read.map_or(read, |before| before.min(read)));
            }
        }
        let mut stored = None;
        for (election, answered) in leaders {
            if answered.read.is_some_and(|read| read < stored) {
                return Err(format!(
                    "the leader of epoch {election} has missed a stored state"
                ));
            }
            stored = stored.max(answered.stored);
        }
        (call.record.as_deref().or(found)).map_or(Ok(()), |it| self.committed(it, election))
    }

    fn committed(&mut self, record: &StateRecord, election: LeaderEpoch) -> Result<(), Broken> {
        let run = self.runs.entry(record.run).or_default();
        run.stopped_by
            .extend((record.state == PartitionState::Stopping).then_some(election));
        run.failover_offsets
            .extend(record.failover.as_ref().map(|it| it.offset));
        let offsets = &run.failover_offsets;
        self.seen
            .extend((run.stopped_by.len() > 1).then_some("election during a failover"));
        self.seen
            .extend((offsets.len() > 1).then_some("moved failover"));
        self.seen
            .extend((record.state == PartitionState::Paused).then_some("pause"));
        self.seen.extend((record.run > 0).then_some("second run"));
        match offsets.len() <= 1 + run.unclean_elections {
            true => Ok(()),
            false => Err(format!("the failover offset has moved: {offsets:?}")),
        }
    }

    /// For a leader that takes writes, be it deposed or not. After an unclean election the failover offset
    /// may stay below the reset record.
    pub(super) fn opened(&mut self, at: &Place<'_>, failover: &Failover) -> Result<(), Broken> {
        let (offset, entries) = (failover.offset.0 as usize, at.log.synced());
        let is_exact = self.runs[&at.known.topic.run.number].unclean_elections == 0;
        let own = entries.partition_point(|it| it.epoch < failover.writable_epoch);
        let is_placed = own == offset || (own > offset && !is_exact);
        let Some(reset) = entries.get(own).filter(|it| it.value == RESET && is_placed) else {
            return Err(format!(
                "node {} is writable without a reset at offset {offset}",
                at.node
            ));
        };
        self.resets
            .entry(Lineage::of(at))
            .or_default()
            .insert((own, reset.sum));
        self.seen.insert("failover");
        Ok(())
    }

    /// Any member of the ISR may be elected, and will then take writes at once.
    pub(super) fn check_resets(&self, view: &View, nodes: &[Node]) -> Result<(), Broken> {
        let Some(known) = view.partitions.get(MIRRORED) else {
            return Ok(());
        };
        for &(offset, sum) in self
            .resets
            .get(&Lineage::latest(MIRRORED, &known.metadata))
            .into_iter()
            .flatten()
        {
            let lacks_it = |it: &&Node| {
                it.logs[MIRRORED]
                    .synced()
                    .get(offset)
                    .is_none_or(|it| it.sum != sum)
            };
            if let Some(node) = nodes
                .iter()
                .filter(lacks_it)
                .find(|it| it.is_trusted(view, known))
            {
                return Err(format!(
                    "node {} is in sync without the reset at offset {offset}",
                    node.id()
                ));
            }
        }
        Ok(())
    }
}

/// The error says what has not settled yet.
pub(super) fn check_reached(
    goal: Desired,
    view: &View,
    nodes: &[Node],
    source: &Source,
) -> Result<(), Broken> {
    let Known {
        topic, metadata, ..
    } = &view.partitions[MIRRORED];
    let state = (nodes.iter().find_map(|it| it.driver(metadata))).map(|it| it.state(topic));
    let mut replicas = nodes
        .iter()
        .filter(|it| metadata.replicas.contains(&it.id()));
    let has_reached = replicas.all(|node| {
        let log = &node.logs[MIRRORED];
        log.missed_cut(metadata).is_none()
            && match goal {
                Desired::Mirroring => {
                    state == Some(PartitionState::Mirroring)
                        && are_equal(&log.entries, &source.log.entries)
                }
                Desired::Paused => state == Some(PartitionState::Paused),
                Desired::Stopped => state == Some(PartitionState::Stopped),
            }
    });
    match has_reached {
        true => Ok(()),
        false => Err(format!(
            "the mirror has not settled: it is {state:?}, and should be {goal:?}"
        )),
    }
}
