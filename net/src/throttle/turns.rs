//! Shares one fetcher's bytes between its partitions that are behind.
//!
//! A source serves partitions in turn, but a turn may be one batch of any size. So a partition that
//! has had its part of a round is parked, which leaves it out of the requests until the others have
//! had as much. Nothing is kept for a partition that has caught up.

use std::collections::{BTreeSet, HashMap};

use doppel_runtime::PartitionId;

#[derive(Default)]
pub(super) struct Turns {
    /// Each partition's bytes, on one scale with the round.
    served: HashMap<PartitionId, u64>,
    parked: BTreeSet<(u64, PartitionId)>,
    round_start: u64,
    round_end: u64,
}

impl Turns {
    pub(super) fn behind(&self) -> usize {
        self.served.len()
    }

    pub(super) fn parked(&self) -> usize {
        self.parked.len()
    }

    /// Notes what a response had for a partition, and says whether to park it.
    pub(super) fn note(&mut self, id: PartitionId, bytes: u64, is_behind: bool) -> bool {
        let before = self.served.get(&id).copied();
        if before.is_some_and(|served| self.parked.contains(&(served, id))) {
            return false;
        }
        if !is_behind {
            self.served.remove(&id);
            return false;
        }
        let served = before.unwrap_or(0).max(self.round_start) + bytes;
        self.served.insert(id, served);
        bytes > 0 && served >= self.round_end && self.parked.insert((served, id))
    }

    pub(super) fn forget(&mut self, id: PartitionId) {
        if let Some(served) = self.served.remove(&id) {
            self.parked.remove(&(served, id));
        }
    }

    /// Begins a round of `bytes` for each partition, and names those that are no longer parked.
    pub(super) fn next_round(&mut self, bytes: u64) -> Vec<PartitionId> {
        let Some(&(least, _)) = self.parked.first() else {
            return Vec::new();
        };
        (self.round_start, self.round_end) = (least, least + bytes.max(1));
        let mut resumed = Vec::new();
        while self
            .parked
            .first()
            .is_some_and(|&(served, _)| served < self.round_end)
        {
            resumed.extend(self.parked.pop_first().map(|(_, id)| id));
        }
        resumed
    }
}
