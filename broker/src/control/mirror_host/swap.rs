//! What `reverse` asks of the shards.

use std::collections::HashSet;

use doppel_mirror::SwapHost;
use doppel_net::admin::LogEnds;
use doppel_replica::Durability;
use doppel_runtime::PartitionId;

use super::MirrorHost;

impl SwapHost for MirrorHost {
    fn advertised_address(&self) -> String {
        self.0.node.advertised.to_string()
    }

    async fn pending_groups(&self, topics: HashSet<String>) -> Result<Vec<String>, String> {
        self.0
            .positions
            .pending_groups(topics, &self.0.image())
            .await
    }

    async fn log_ends(&self, partitions: Vec<PartitionId>) -> Vec<Result<LogEnds, String>> {
        let items = partitions.into_iter().map(|id| Ok((id, ()))).collect();
        let found = self.0.node.on_partitions(items, async |partition, ()| {
            let turn = partition.append_turn().await;
            let log = partition.log()?;
            let open = log.producers().open_transactions().next();
            let ends = LogEnds {
                start: log.start_offset(),
                end: log.end_offset(),
                open_producer: open.map(|open| open.producer_id),
                writable: partition.is_writable(),
            };
            drop(turn);
            if !ends.writable {
                partition.stored(ends.end, Durability::Synced).await?;
            }
            Ok(ends)
        });
        let found = found.await.into_iter();
        Vec::from_iter(found.map(|ends| ends.map_err(|refused| refused.message)))
    }
}
