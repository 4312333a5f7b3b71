//! Folds the records about a partition's replicas: ISR changes, elections and reassignments.
//!
//! One record covers many partitions. Each is judged alone, and the proposer reads the outcome from the
//! image. Only `Reassign` is refused as a whole.

use std::collections::BTreeMap;

use doppel_runtime::{NodeId, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use super::apply::Outcome;
use super::{Applied, Changes, Image, NodeEpoch, Partition, Reassignment, Refusal, Topic};
use crate::is_internal_topic;

/// A leader's wish. Taken or refused, it raises the partition epoch that it names, so the leader learns
/// the outcome from the image, and may send it any number of times until then.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IsrChange {
    pub partition: PartitionId,
    pub partition_epoch: i32,
    /// Each with the registration under which it has fetched.
    pub adding: Vec<(NodeId, NodeEpoch)>,
    /// A leader whose log is offline names itself. It stays unless another member can take over.
    pub removing: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Election {
    /// The first replica, if it is active and in sync.
    Preferred,
    /// For a partition without a leader: an active replica, though committed records may be lost.
    Unclean,
}

impl Image {
    pub(super) fn change_isrs(&mut self, wishes: &[IsrChange], changes: &mut Changes) -> Outcome {
        let edits = wishes.iter().filter_map(|wish| {
            let partition = self.partition(wish.partition)?;
            let mut partition =
                (partition.partition_epoch == wish.partition_epoch).then(|| partition.clone())?;
            let is_current = |&(id, epoch): &(NodeId, NodeEpoch)| {
                self.is_active(id) && self.members[&id].epoch == epoch
            };
            let added = wish.adding.iter().filter(|it| is_current(it));
            let kept = partition.isr().filter(|it| !wish.removing.contains(it));
            let mut isr = Vec::from_iter(kept.chain(added.map(|it| it.0)));
            if !isr.iter().any(|&it| self.is_active(it)) {
                isr = partition.isr().collect();
            }
            partition.set_isr(&isr);
            // The leader may have resigned, or be leaving and have found its successor.
            self.follow_members(&mut partition);
            Some((wish.partition, partition))
        });
        let edits = edits.collect();
        Ok(self.put_partitions(edits, changes))
    }

    pub(super) fn elect(
        &mut self,
        election: Election,
        ids: &[PartitionId],
        changes: &mut Changes,
    ) -> Outcome {
        let edits = ids.iter().filter_map(|&id| {
            let mut partition = self.partition(id)?.clone();
            let leader = self.winner(election, &partition)?;
            partition.elect(leader);
            if !partition.is_in_sync(leader) {
                partition.set_isr(&[leader]);
                partition.unclean_in = Some(partition.leader_epoch);
            }
            Some((id, partition))
        });
        let edits = edits.collect();
        Ok(self.put_partitions(edits, changes))
    }

    /// Who would take the lead in such an election. `None` if it would change nothing.
    pub fn winner(&self, election: Election, partition: &Partition) -> Option<NodeId> {
        let first = partition.replicas.first().copied();
        let winner = match election {
            Election::Preferred => first.filter(|&it| partition.is_in_sync(it)),
            Election::Unclean if partition.leader != NodeId::NONE => None,
            Election::Unclean => self.fullest_active(partition),
        };
        winner.filter(|&it| it != partition.leader && self.is_active(it))
    }

    /// A replica that has lost its disk would make the others drop all that they have. So it wins only
    /// once no replica that is to stay has kept its data.
    fn fullest_active(&self, partition: &Partition) -> Option<NodeId> {
        let move_ = partition.reassignment.as_deref();
        let is_wiped = |id: &NodeId| partition.wiped.contains(id);
        let is_new = |id: &NodeId| move_.is_some_and(|it| !it.from.contains(id));
        let staying = move_.map_or(&partition.replicas, |it| &it.to);
        let has_better = staying.iter().any(|it| !is_wiped(it) && !is_new(it));
        let replicas = partition.replicas.iter().copied();
        let candidates = replicas.filter(|it| self.is_active(*it) && !(is_wiped(it) && has_better));
        candidates.min_by_key(|it| is_wiped(it) || is_new(it))
    }

    /// Begins the reassignments that only add to what a partition has, unless an operator has a say.
    pub(super) fn add_replicas(
        &mut self,
        targets: &[(PartitionId, Vec<NodeId>)],
        changes: &mut Changes,
    ) -> Outcome {
        let edits = targets.iter().filter_map(|(id, to)| {
            let before = self.partition(*id).filter(|it| it.may_grow())?;
            let mut after = self.reassigned(*id, Some(to)).ok()?;
            after.is_placed_by_hand = false;
            let grows = to.starts_with(&before.replicas) && *to != before.replicas;
            grows.then_some((*id, after))
        });
        let edits = edits.collect();
        Ok(self.put_partitions(edits, changes))
    }

    /// With `None` a reassignment is cancelled.
    pub(super) fn reassign(
        &mut self,
        targets: &[(PartitionId, Option<Vec<NodeId>>)],
        changes: &mut Changes,
    ) -> Outcome {
        let mut edits = Vec::new();
        for (id, target) in targets {
            let after = self.reassigned(*id, target.as_deref())?;
            if self.partition(*id) != Some(&after) {
                edits.push((*id, after));
            }
        }
        Ok(self.put_partitions(edits, changes))
    }

    /// The partition as a reassignment, or its cancellation, would leave it at first.
    pub fn reassigned(
        &self,
        id: PartitionId,
        target: Option<&[NodeId]>,
    ) -> Result<Partition, Refusal> {
        let topic = self.known_topic(id.topic)?;
        let unknown = || Refusal::UnknownPartition {
            topic: topic.name.to_string(),
            index: id.index,
        };
        let mut partition = topic.partition(id.index).ok_or_else(unknown)?.clone();
        let from = match (partition.reassignment.take(), target) {
            (Some(under_way), _) => under_way.from,
            (None, Some(_)) => partition.replicas.clone(),
            (None, None) => return Err(Refusal::NoReassignment),
        };
        let to = match target {
            Some(to) => self.check_replicas(to).map(|()| to.to_vec())?,
            None => from.clone(),
        };
        let (isr, move_) = (Vec::from_iter(partition.isr()), Reassignment { from, to });
        partition.replicas = move_.to.iter().copied().chain(move_.removing()).collect();
        partition.set_isr(&isr);
        let leader_goes =
            partition.leader != NodeId::NONE && !partition.replicas.contains(&partition.leader);
        let successor = partition.isr().find(|&it| self.is_active(it));
        if (partition.isr().next().is_none() && !isr.is_empty())
            || (leader_goes && successor.is_none())
        {
            return Err(Refusal::DropsIsr);
        }
        if let Some(successor) = successor.filter(|_| leader_goes) {
            partition.elect(successor);
        }
        partition.is_placed_by_hand =
            is_internal_topic(&topic.name) && move_.to.len() < self.members.len();
        let moves = move_.adding().chain(move_.removing()).next().is_some();
        partition.reassignment = moves.then(|| move_.into());
        Ok(partition)
    }

    /// Ends a reassignment once the new replicas are in sync, unless the ISR would get smaller than it
    /// must.
    fn complete_reassignment(&self, partition: &mut Partition) {
        let Some(move_) = partition.reassignment.as_deref() else {
            return;
        };
        let (to, in_sync) = (move_.to.clone(), partition.isr().count());
        let isr = Vec::from_iter(to.iter().copied().filter(|&it| partition.is_in_sync(it)));
        let leader = match isr.contains(&partition.leader) {
            true => Some(partition.leader),
            false => isr.iter().copied().find(|&it| self.is_active(it)),
        };
        let is_ready = move_.adding().all(|it| isr.contains(&it))
            && isr.len() >= in_sync.min(to.len()).min(move_.from.len());
        if let Some(leader) = leader.filter(|_| is_ready) {
            (partition.replicas, partition.reassignment) = (to, None);
            partition.set_isr(&isr);
            if leader != partition.leader {
                partition.elect(leader);
            }
        }
    }

    /// Stores partitions whose replicas, ISR or leader have changed. Each must exist.
    pub(super) fn put_partitions(
        &mut self,
        edits: Vec<(PartitionId, Partition)>,
        changes: &mut Changes,
    ) -> Applied {
        let mut topics: BTreeMap<TopicId, Topic> = BTreeMap::new();
        for (id, mut after) in edits {
            self.complete_reassignment(&mut after);
            self.note_dropped_replicas(id, &after);
            after.partition_epoch = after.partition_epoch.wrapping_add(1);
            // A removed replica drops its log. Should it return, what it has fetched must not count.
            let before = self.partition(id).expect("it exists");
            if (before.replicas.iter()).any(|it| !after.replicas.contains(it)) {
                after.leader_epoch = after.leader_epoch.max(before.leader_epoch.raised_by(1));
            }
            let copy = || Topic::clone(self.topic_by_id(id.topic).expect("it exists"));
            let topic = topics.entry(id.topic).or_insert_with(copy);
            topic.partitions.set(id.index as usize, after);
        }
        self.change_topics(topics.into_values(), changes)
    }

    /// A new partition, without the replicas in its ISR that have gone since it was assigned. It is
    /// empty, so any replica may lead it.
    pub(super) fn settled(&self, partition: &Partition) -> Partition {
        let mut partition = partition.clone();
        // An image from before format version 5 has no members.
        let is_away = |&id: &NodeId| !self.members.is_empty() && !self.is_active(id);
        let isr = Vec::from_iter(partition.isr().filter(|it| !is_away(it)));
        match isr.first() {
            None => partition.leader = NodeId::NONE,
            Some(&first) => {
                partition.set_isr(&isr);
                if !isr.contains(&partition.leader) {
                    partition.leader = first;
                }
            }
        }
        partition
    }
}
