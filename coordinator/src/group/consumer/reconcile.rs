//! One member's steps towards its target. They are what keeps a partition from having two owners.

use doppel_runtime::{PartitionId, TopicId};
use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;

use super::{ConsumerGroup, Current, Member, Progress};
use crate::group::assignor::Assignment;
use crate::group::context::{Context, Id};
use crate::group::timers::Timer;

/// The partitions that a member says it reads.
#[derive(Clone, Copy)]
pub enum Owned<'a> {
    /// So they may be any.
    Untold,
    Listed(&'a [TopicPartitions]),
    Embedded(&'a Assignment),
}

impl<'a> Owned<'a> {
    pub fn of(request: &'a ConsumerGroupHeartbeatRequest) -> Self {
        let listed = request.topic_partitions.as_deref();
        listed.map_or(Self::Untold, Self::Listed)
    }

    fn any(self, test: impl Fn(&PartitionId) -> bool) -> bool {
        match self {
            Self::Untold => true,
            Self::Embedded(owned) => owned.iter().any(test),
            Self::Listed(topics) => topics.iter().any(|listed| {
                let topic = TopicId(listed.topic_id);
                let mut indexes = listed.partitions.iter();
                indexes.any(|&index| test(&PartitionId { topic, index }))
            }),
        }
    }

    fn overlaps(self, partitions: &Assignment) -> bool {
        self.any(|it| partitions.contains(it))
    }

    pub(super) fn is_within(self, partitions: &Assignment) -> bool {
        !self.any(|it| !partitions.contains(it))
    }
}

impl ConsumerGroup {
    /// Takes the member's next step, if it has one. Says whether its partitions have changed.
    pub fn reconcile(&mut self, id: &Id, owned: Owned, cx: &mut Context) -> bool {
        let member = &self.members[id];
        let Some(next) = self
            .next_step(member, owned)
            .filter(|it| *it != member.current)
        else {
            return false;
        };
        let is_changed = next.assigned != member.current.assigned;
        let timer = Timer::Rebalance(id.clone());
        match next.progress {
            _ if member.is_classic() => {}
            Progress::Revoking => cx.schedule(timer, member.subscription.rebalance_timeout_ms),
            _ => cx.cancel(timer),
        }
        self.members.set_current(id, next);
        self.store_current(id, cx);
        is_changed
    }

    pub(super) fn is_reconciled(&self, member: &Member) -> bool {
        member.current.progress == Progress::Stable && member.current.epoch == self.target_epoch
    }

    /// The partitions of its target that other members own.
    pub(super) fn withheld(&self, member: &Member) -> Assignment {
        let missing = member.target.difference(&member.current.assigned);
        let is_others = |it: &&PartitionId| {
            self.members.owners.count(*it) > 0 && !member.current.revoking.contains(it)
        };
        missing.filter(is_others).copied().collect()
    }

    fn next_step(&self, member: &Member, owned: Owned) -> Option<Current> {
        let current = &member.current;
        let epoch = match current.progress {
            _ if self.is_reconciled(member) => return None,
            Progress::Revoking if owned.overlaps(&current.revoking) => return None,
            // The target may have moved on again, and a second revocation is told by its epoch.
            Progress::Revoking => current.epoch.saturating_add(1),
            _ => current.epoch,
        };
        let surplus = &current.assigned - &member.target;
        if !surplus.is_empty() && owned.overlaps(&surplus) {
            return Some(Current {
                epoch,
                previous_epoch: current.epoch,
                progress: Progress::Revoking,
                assigned: &current.assigned & &member.target,
                revoking: surplus,
            });
        }
        let withheld = self.withheld(member);
        Some(Current {
            epoch: self.target_epoch,
            previous_epoch: current.epoch,
            progress: match withheld.is_empty() {
                true => Progress::Stable,
                false => Progress::Waiting,
            },
            assigned: &member.target - &withheld,
            revoking: Assignment::new(),
        })
    }
}
