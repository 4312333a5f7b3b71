//! The group coordinators of a shard.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use doppel_cluster::OFFSETS_TOPIC;
use doppel_coordinator::group::{Answer, GroupCoordinator};
use doppel_replica::Partition;
use doppel_runtime::{PartitionId, TopicId, yield_if_needed};
use kafka_protocol::ResponseError::CoordinatorNotAvailable;

use super::Shard;
use super::host::{Host, Hosts};
use super::hosting::Hosted;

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
        let (settings, memory) = (shard.settings().groups.clone(), &shard.node.group_memory);
        Self::new(settings, memory.clone(), shard.image(), high ^ low)
    }

    async fn refresh(&mut self, shard: &Shard) {
        self.set_image(&shard.image.borrow());
        while self.catch_up() {
            yield_if_needed().await;
        }
    }

    fn commit_timeout(&mut self, shard: &Shard) -> Duration {
        Duration::from_millis(shard.node.settings.groups.commit_timeout_ms)
    }

    fn perform(_: &Rc<Shard>, _: PartitionId, answer: Answer) {
        answer.send();
    }

    fn put_off(answer: Answer) -> Option<Answer> {
        answer.refuse(CoordinatorNotAvailable);
        None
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

    /// For any partition that is no longer led on this shard.
    pub(super) fn forget_groups(
        &self,
        partition: PartitionId,
    ) -> Option<Rc<Host<GroupCoordinator>>> {
        self.groups.hosts.forget(partition)
    }
}
