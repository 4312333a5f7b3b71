//! Folds the records about nodes, with the elections that follow from them.
//!
//! The elections are part of the fold, so that none is decided on an image that is out of date.

use std::sync::Arc;

use doppel_runtime::NodeId;

use super::apply::Outcome;
use super::{
    Applied, Changes, Image, Member, MemberState, NodeEpoch, Partition, Refusal, Registration,
};

impl Image {
    /// A node that has restarted may have lost writes that were not synced, so it is fenced first.
    ///
    /// The only node of a cluster is not, and keeps its epoch: nobody has heard from its earlier process.
    /// Unless it has changed, it can then start without a write.
    pub(super) fn register(
        &mut self,
        new: &Registration,
        after: Option<NodeEpoch>,
        changes: &mut Changes,
    ) -> Outcome {
        let (id, old) = (new.id, self.member(new.id).cloned());
        if old.as_ref().map(|old| old.epoch) != after {
            return Err(Refusal::StaleNode(id));
        }
        self.check_supports_levels(new)?;
        let old = old.as_ref().map(|old| &old.registration);
        let is_wiped = old.is_some_and(|old| old.storage_id != new.storage_id);
        let is_alone = self.is_alone(id) && !is_wiped;
        if !is_alone && !old.is_some_and(|old| new.is_restart_of(old)) {
            self.check_gone(id)?;
        }
        let (epoch, state) = match is_alone {
            true => (after.unwrap_or_default(), MemberState::Active),
            false => (NodeEpoch(self.version as i64 + 1), MemberState::Fenced),
        };
        let member = Member {
            registration: new.clone(),
            epoch,
            state,
        };
        if self.member(id).is_some_and(|old| **old == member) {
            return Ok(Applied::Unchanged);
        }
        if self.members.is_empty() {
            self.finalize_first_levels(new);
        }
        self.put_member(member, changes);
        self.adopt_removals(id);
        self.change_partitions_on(id, changes, |image, partition| {
            if is_wiped {
                let others = Vec::from_iter(partition.isr().filter(|&it| it != id));
                partition.set_isr(&others);
                partition.wiped.retain(|&it| it != id);
                partition.wiped.push(id);
            }
            image.follow_members(partition);
        });
        Ok(Applied::Registered(epoch))
    }

    pub(super) fn set_member_state(
        &mut self,
        (id, epoch): (NodeId, NodeEpoch),
        state: MemberState,
        changes: &mut Changes,
    ) -> Outcome {
        use MemberState::{Active, Fenced, Leaving};
        let member = self.member(id).filter(|member| member.epoch == epoch);
        let mut member = Member::clone(member.ok_or(Refusal::StaleNode(id))?);
        let is_late = matches!((member.state, state), (Fenced, Leaving) | (Leaving, Active));
        if member.state == state || is_late {
            return Ok(Applied::Unchanged);
        }
        member.state = state;
        self.put_member(member, changes);
        self.change_partitions_on(id, changes, Self::follow_members);
        Ok(Applied::Changed)
    }

    pub(super) fn unregister(&mut self, id: NodeId, changes: &mut Changes) -> Outcome {
        let member = self.member(id).ok_or(Refusal::UnknownNode(id))?;
        if !member.is_fenced() || self.is_alone(id) {
            return Err(Refusal::NodeRuns(id));
        }
        let mut held = self.topics().flat_map(|topic| {
            let all = topic.partitions.iter().enumerate();
            let held = all.filter(|(_, it)| it.replicas.contains(&id));
            held.map(move |(index, _)| (&topic.name, index))
        });
        if let Some((topic, index)) = held.next() {
            return Err(Refusal::NodeHasReplicas {
                id,
                count: 1 + held.count(),
                first: format!("{topic}-{index}"),
            });
        }
        drop(held);
        self.members.remove(&id);
        changes.members.insert(id);
        // An operator who has left out only this node has nothing against the next.
        self.change_partitions(changes, |image, partition| {
            let has_all = partition.replicas.len() == image.members.len();
            (partition.is_placed_by_hand && has_all).then(|| Partition {
                is_placed_by_hand: false,
                ..partition.clone()
            })
        });
        Ok(Applied::Changed)
    }

    fn put_member(&mut self, member: Member, changes: &mut Changes) {
        changes.members.insert(member.id());
        self.members.insert(member.id(), Arc::new(member));
    }

    /// Leaves only active nodes in the ISR, and one of them in the lead. Where none is active the ISR
    /// stays, since only its members are sure to have every committed record.
    pub(super) fn follow_members(&self, partition: &mut Partition) {
        let active = Vec::from_iter(partition.isr().filter(|&it| self.is_active(it)));
        let leader = partition.leader;
        let holds_on = partition.is_in_sync(leader)
            && (self.member(leader)).is_some_and(|it| it.state == MemberState::Leaving);
        if let Some(&first) = active.first() {
            partition.set_isr(&active);
            if !active.contains(&leader) {
                partition.elect(first);
            }
        } else if leader != NodeId::NONE && !holds_on {
            partition.elect(NodeId::NONE);
        }
    }

    fn change_partitions_on(
        &mut self,
        node: NodeId,
        changes: &mut Changes,
        change: impl Fn(&Self, &mut Partition),
    ) {
        self.change_partitions(changes, |image, before| {
            let mut after = before.replicas.contains(&node).then(|| before.clone())?;
            change(image, &mut after);
            (after != *before).then_some(after)
        });
    }

    fn change_partitions(
        &mut self,
        changes: &mut Changes,
        changed: impl Fn(&Self, &Partition) -> Option<Partition>,
    ) {
        let topics = self.topics();
        let all = topics.flat_map(|topic| topic.partition_ids().zip(&topic.partitions));
        let edits = all.filter_map(|(id, before)| Some((id, changed(self, before)?)));
        let edits = edits.collect();
        self.put_partitions(edits, changes);
    }
}
