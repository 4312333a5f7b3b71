//! Which topics have an offset that a transaction may still commit. OffsetFetch does not show that for a
//! group's first offset in a partition, unless the partition is asked for by name.

use std::collections::HashSet;

use crate::group::GroupCoordinator;

impl GroupCoordinator {
    /// Some group with such an offset in one of `topics`.
    pub fn group_with_pending_offset(&self, topics: &HashSet<String>) -> Option<String> {
        let mut pending = self.cx.offsets.transactions.values().flatten();
        let (group, ..) = pending.find(|(_, topic, _)| topics.contains(&**topic))?;
        Some(group.to_string())
    }
}
