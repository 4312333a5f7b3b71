//! The group coordinators of a shard.

use std::rc::Rc;

use doppel_runtime::PartitionId;

use super::Shard;

#[derive(Default)]
pub(crate) struct ShardGroups {}

impl Shard {
    /// Every 100 ms.
    pub(super) fn poll_groups(self: &Rc<Self>) {}

    /// For any partition that leaves the shard.
    pub(super) fn forget_groups(&self, _partition: PartitionId) {}
}
