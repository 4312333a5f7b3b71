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
    pub(super) fn register(&mut self, new: &Registration, changes: &mut Changes) -> Outcome {
        let (id, epoch) = (new.id, NodeEpoch(self.version as i64 + 1));
        let old = self.member(id).map(|old| &old.registration.storage_id);
        let is_wiped = old.is_some_and(|old| *old != new.storage_id);
        let is_alone = self.members.keys().all(|&other| other == id) && !is_wiped;
        let member = Member {
            registration: new.clone(),
            epoch,
            state: match is_alone {
                true => MemberState::Active,
                false => MemberState::Fenced,
            },
        };
        self.put_member(member, changes);
        if is_wiped {
            self.change_partitions_on(id, changes, |_, partition| {
                if partition.is_in_sync(id) {
                    partition.out_of_sync.push(id);
                }
            });
        }
        self.follow_state_of(id, changes);
        Ok(Applied::Registered(epoch))
    }

    pub(super) fn set_member_state(
        &mut self,
        (id, epoch): (NodeId, NodeEpoch),
        state: MemberState,
        changes: &mut Changes,
    ) -> Outcome {
        let member = self.member(id).filter(|member| member.epoch == epoch);
        let mut member = Member::clone(member.ok_or(Refusal::StaleNode(id))?);
        let is_gone = (member.state, state) == (MemberState::Fenced, MemberState::Leaving);
        if member.state == state || is_gone {
            return Ok(Applied::Unchanged);
        }
        member.state = state;
        self.put_member(member, changes);
        self.follow_state_of(id, changes);
        Ok(Applied::Changed)
    }

    fn put_member(&mut self, member: Member, changes: &mut Changes) {
        changes.members.insert(member.id());
        self.members.insert(member.id(), Arc::new(member));
    }

    /// An ISR keeps its last member, since only that one is sure to have every committed record.
    fn follow_state_of(&mut self, id: NodeId, changes: &mut Changes) {
        let state = self.members[&id].state;
        self.change_partitions_on(id, changes, |image, partition| {
            let successor = partition.isr().find(|&it| image.is_active(it));
            let has_company = partition.isr().any(|it| it != id);
            let leaves = match state {
                MemberState::Active => false,
                MemberState::Leaving => successor.is_some(),
                MemberState::Fenced => true,
            };
            if leaves && has_company && partition.is_in_sync(id) {
                partition.out_of_sync.push(id);
            }
            if leaves && partition.leader == id {
                partition.elect(successor.unwrap_or(NodeId::NONE));
            } else if let (NodeId::NONE, Some(successor)) = (partition.leader, successor) {
                partition.elect(successor);
            }
        });
    }

    fn change_partitions_on(
        &mut self,
        node: NodeId,
        changes: &mut Changes,
        change: impl Fn(&Self, &mut Partition),
    ) {
        let mut edits = Vec::new();
        for topic in self.topics() {
            let all = topic.partition_ids().zip(&topic.partitions);
            for (id, before) in all.filter(|(_, it)| it.replicas.contains(&node)) {
                let mut after = before.clone();
                change(self, &mut after);
                if after != *before {
                    edits.push((id, after));
                }
            }
        }
        self.put_partitions(edits, changes);
    }
}
