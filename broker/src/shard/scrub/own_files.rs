//! The files that belong to no log, and whose damage would keep the node from starting. While it runs, it
//! has all that they hold in memory.

use std::fmt::Display;

use doppel_runtime::{ControlDisk, ShardId};

use crate::control::Control;
use crate::shard::Shard;

impl Shard {
    pub(super) async fn scrub_own_files(&self) {
        // An idle shard's journal would otherwise be kept for ever. A failure is reported where it happens.
        for store in self.stores.iter().filter(|store| store.check().is_ok()) {
            drop(store.checkpoint().await);
        }
        if self.id == ShardId(0) {
            let rewritten = self
                .node
                .control
                .call(async |control| control.scrub().await);
            let rewritten = rewritten.await.unwrap_or_default();
            self.scrubber.count(|it| it.repairs += rewritten as u64);
        }
    }
}

impl Control {
    /// Gives the count of files that were damaged.
    async fn scrub(&self) -> usize {
        let folders = &self.controller.node.folders;
        let mut rewritten = or_warn(self.controller.log.scrub().await);
        for root in &folders.paths {
            let scrubbed = folders.synced_points.scrub(&ControlDisk, root).await;
            rewritten += or_warn(scrubbed.map(usize::from));
        }
        rewritten
    }
}

fn or_warn(outcome: Result<usize, impl Display>) -> usize {
    let warn = |error: &_| tracing::warn!("the scrub leaves a file for its next round: {error}");
    outcome.inspect_err(warn).unwrap_or_default()
}
