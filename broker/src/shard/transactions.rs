//! The transaction coordinators of a shard.

use std::rc::Rc;

use doppel_runtime::PartitionId;

use super::Shard;

#[derive(Default)]
pub(crate) struct ShardTransactions {}

impl Shard {
    /// Every 100 ms.
    pub(super) fn poll_transactions(self: &Rc<Self>) {}

    /// For any partition that leaves the shard.
    pub(super) fn forget_transactions(&self, _partition: PartitionId) {}
}
