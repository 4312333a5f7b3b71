//! What the sync of group offsets asks of the coordinators.

use std::collections::BTreeSet;
use std::sync::Arc;

use doppel_coordinator::group::{SourceGroups, SyncOutcome};
use doppel_mirror::PositionsHost;
use doppel_runtime::PartitionId;

use super::MirrorHost;

impl PositionsHost for MirrorHost {
    async fn store_positions(
        &self,
        groups: Arc<SourceGroups>,
        shares: Arc<BTreeSet<String>>,
        partitions: Vec<(PartitionId, u32)>,
    ) -> Result<Vec<(String, SyncOutcome)>, String> {
        let image = || self.0.image();
        self.0
            .positions
            .store(groups, shares, partitions, image)
            .await
    }

    async fn advance_positions(&self, mirror: &str, all: bool) -> Result<bool, String> {
        let image = || self.0.image();
        self.0.positions.advance(mirror, all, image).await
    }

    async fn age_positions(&self, mirror: &str, all: Arc<SourceGroups>) -> Result<(), String> {
        let image = || self.0.image();
        self.0.positions.age_missing(mirror, &all, image).await
    }
}
