//! What alignment asks of the local logs.

use bytes::Bytes;
use doppel_mirror::{AlignHost, LogOutline};
use doppel_replica::Partition;
use doppel_runtime::limits::LEADER_WAIT_MS;
use doppel_runtime::{Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::MirrorHost;
use super::leaders::{Question, Setback};
use crate::shard::Shard;

#[derive(Serialize, Deserialize)]
pub(in crate::control) struct Outline;

impl Question for Outline {
    const NAME: &'static str = "OutlineLog";
    type Answer = LogOutline;

    async fn answer(&self, _: &Shard, partition: &Partition) -> Result<LogOutline, Setback> {
        // A producer may have got past the gate just before the topic was closed.
        if partition.is_closed() {
            drop(partition.append_turn().await);
            partition.check_leads()?;
        }
        let log = partition.log()?;
        let outline = LogOutline::of(log);
        log.written().await?;
        Ok(outline)
    }
}

impl AlignHost for MirrorHost {
    async fn outlines(&self, partitions: &[PartitionId]) -> Vec<Result<LogOutline, String>> {
        self.ask_leaders(Outline, partitions, LEADER_WAIT_MS).await
    }

    async fn local_batch(&self, partition: PartitionId, offset: Offset) -> Result<Bytes, String> {
        let read = self.read_log(partition, offset, None).await;
        read.map_err(|error| error.to_string())
    }
}
