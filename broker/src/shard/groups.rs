//! The group coordinators of a shard.

use std::cell::Cell;
use std::rc::Rc;

use doppel_cluster::OFFSETS_TOPIC;
use doppel_coordinator::group::{Answer, GroupCoordinator};
use doppel_replica::Partition;
use doppel_runtime::{PartitionId, TopicId};

use super::Shard;
use super::hosting::{Hosted, Hosts};

#[derive(Default)]
pub(crate) struct ShardGroups {
    hosts: Hosts<GroupCoordinator>,
    /// The last image that the coordinators were woken for.
    image_version: Cell<u64>,
}

impl Hosted for GroupCoordinator {
    const TOPIC: &'static str = OFFSETS_TOPIC;

    fn hosts(shard: &Shard) -> &Hosts<Self> {
        &shard.groups.hosts
    }

    fn empty(shard: &Shard, _: &Partition) -> Self {
        let (high, low) = TopicId::random().0.as_u64_pair();
        Self::new(shard.settings().groups.clone(), shard.image(), high ^ low)
    }

    fn refresh(&mut self, shard: &Shard, _now_ms: i64) {
        self.set_image(&shard.image.borrow());
    }

    fn perform(_: &Rc<Shard>, _: PartitionId, answer: Answer) {
        answer.send();
    }
}

impl Shard {
    /// Every 100 ms.
    pub(super) fn poll_groups(self: &Rc<Self>) {
        // A topic may have been deleted, and then its offsets go.
        let version = self.image.borrow().version();
        if self.groups.image_version.replace(version) != version {
            self.groups.hosts.wake_all();
        }
        self.poll_coordinators::<GroupCoordinator>();
    }

    /// For any partition that leaves the shard.
    pub(super) fn forget_groups(&self, partition: PartitionId) {
        self.groups.hosts.forget(partition);
    }
}
