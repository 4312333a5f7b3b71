//! What `reverse` asks of the leaders and the coordinators.

use std::collections::HashSet;

use doppel_mirror::SwapHost;
use doppel_net::admin::LogEnds;
use doppel_replica::{Durability, Partition};
use doppel_runtime::limits::LEADER_WAIT_MS;
use doppel_runtime::{NodeId, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::MirrorHost;
use super::leaders::{Question, Setback};
use crate::shard::Shard;

impl SwapHost for MirrorHost {
    fn advertised_address(&self) -> String {
        self.0.node.advertised[0].to_string()
    }

    async fn pending_groups(&self, topics: HashSet<String>) -> Result<Vec<String>, String> {
        self.0
            .positions
            .pending_groups(topics, || self.0.image())
            .await
    }

    async fn log_ends(&self, partitions: Vec<PartitionId>) -> Vec<Result<LogEnds, String>> {
        self.ask_leaders(Ends, &partitions, LEADER_WAIT_MS).await
    }
}

#[derive(Serialize, Deserialize)]
pub(in crate::control) struct Ends;

impl Question for Ends {
    const NAME: &'static str = "LogEnds";
    type Answer = LogEnds;

    async fn answer(&self, shard: &Shard, partition: &Partition) -> Result<LogEnds, Setback> {
        let turn = partition.append_turn().await;
        let (log, term) = (partition.log()?, partition.term());
        let open = log.producers().open_transactions().next();
        let mut ends = LogEnds {
            start: log.start_offset(),
            end: log.end_offset(),
            open_producer: open.map(|open| open.producer_id),
            writable: partition.is_writable(),
            doubt: None,
        };
        drop(turn);
        if !ends.writable {
            partition.stored(ends.end, Durability::Synced).await?;
            ends.doubt = doubt(shard, partition, ends.end);
        }
        partition.check_term(term)?;
        Ok(ends)
    }
}

/// Why the next leader's log might end elsewhere. An unheard follower may have an earlier leader's tail.
fn doubt(shard: &Shard, partition: &Partition, end: Offset) -> Option<String> {
    let (topic, index) = (&partition.topic, partition.id.index);
    if partition.high_watermark() < end {
        let shortage = partition.check_enough_replicas().err().map(|it| it.message);
        return shortage
            .or_else(|| Some(format!("the end of {topic}-{index} is not committed yet")));
    }
    let is_in_sync = |&node: &NodeId| {
        shard.with_image(|image| {
            image
                .partition(partition.id)
                .is_some_and(|it| it.is_in_sync(node))
        })
    };
    let unheard = partition.unheard_replicas().into_iter().find(is_in_sync)?;
    Some(format!(
        "node {unheard} has yet to fetch {topic}-{index} from its leader"
    ))
}
