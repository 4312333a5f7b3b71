//! Asks partitions' leaders, on any node, how far their logs are committed.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use doppel_net::Isolation;
use doppel_replica::{Asker, OffsetQuery};
use doppel_runtime::limits::STATUS_WAIT_MS;
use doppel_runtime::{LeaderEpoch, Network, Offset, PartitionId, ShardNetwork};
use serde::{Deserialize, Serialize};

use crate::control::Control;
use crate::peers::PeerCall;
use crate::shard::Shard;

#[derive(Serialize, Deserialize)]
pub(crate) struct ReadHighWatermarks(Vec<(PartitionId, ())>);

impl PeerCall for ReadHighWatermarks {
    const NAME: &'static str = "ReadHighWatermarks";
    type Answer = Vec<Option<Offset>>;

    async fn serve(self, control: Rc<Control>) -> Self::Answer {
        let items = self.0.into_iter().map(Ok).collect();
        let read = control
            .node()
            .on_partitions(items, |partition, ()| async move {
                let asker = Asker::Client(Isolation::ReadUncommitted);
                (partition.list_offset(OffsetQuery::Latest, asker, LeaderEpoch::NONE)).await
            });
        Vec::from_iter(read.await.into_iter().map(|it| Some(it.ok()??.offset)))
    }
}

/// Of those whose leaders answer. If one is silent, of none.
pub(super) async fn high_watermarks(
    shard: &Shard,
    ids: BTreeSet<PartitionId>,
) -> HashMap<PartitionId, Offset> {
    let (image, items) = (shard.image(), ids.iter().map(|&id| (id, ())).collect());
    let asked = shard.node.ask_leaders(&image, items, ReadHighWatermarks);
    let ends = ShardNetwork::timeout(Duration::from_millis(STATUS_WAIT_MS), asked).await;
    let ends = ids.into_iter().zip(ends.unwrap_or_default());
    ends.filter_map(|(id, end)| Some((id, end.ok()??)))
        .collect()
}
