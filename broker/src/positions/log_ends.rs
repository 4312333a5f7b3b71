//! Asks the leaders how far the mirrored logs are committed.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use doppel_cluster::Image;
use doppel_coordinator::group::{History, LogEnd, Position};
use doppel_net::Isolation;
use doppel_replica::{Asker, OffsetQuery, Refused};
use doppel_runtime::{LeaderEpoch, Offset, PartitionId, yield_if_needed};
use serde::{Deserialize, Serialize};

use super::Positions;
use super::reach::{Fault, Item, Outcomes};
use crate::control::Control;
use crate::peers::PeerCall;
use crate::shard::Shard;

pub(super) type Ends = HashMap<PartitionId, LogEnd>;

#[derive(Default)]
pub(super) struct Survey {
    pub(super) ends: Ends,
    /// Those whose end will soon be known.
    pub(super) unsettled: HashSet<PartitionId>,
    /// Why a leader has not answered.
    pub(super) trouble: Option<String>,
}

/// Each partition comes with its topic's run.
#[derive(Serialize, Deserialize)]
pub(crate) struct ReadLogEnds(Vec<(PartitionId, u32)>);

impl Item for u32 {}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reading {
    End(LogEnd),
    /// It is about to be cut, or its leader does not know yet how much is committed.
    Unsettled,
    /// It is offline, or is no longer synced in that run.
    Excluded,
}

impl PeerCall for ReadLogEnds {
    const NAME: &'static str = "ReadLogEnds";
    type Answer = Outcomes<Reading>;

    async fn serve(self, control: Rc<Control>) -> Self::Answer {
        let (node, items) = (
            &control.controller.positions.node,
            self.0.into_iter().map(Ok),
        );
        let read = node.scatter(items.collect(), async |shard, items| {
            let mut readings = Vec::new();
            for (id, run) in items {
                readings.push(read(&shard, id, run).await);
                yield_if_needed().await;
            }
            readings
        });
        Vec::from_iter(read.await.into_iter().map(|it| it.map_err(Fault::from)))
    }
}

async fn read(shard: &Shard, id: PartitionId, run: u32) -> Result<Reading, Refused> {
    let (partition, asker) = (
        shard.partition(id)?,
        Asker::Client(Isolation::ReadUncommitted),
    );
    let latest = partition.list_offset(OffsetQuery::Latest, asker, LeaderEpoch::NONE);
    let is_known = latest.await.is_ok();
    // From here on nothing is awaited, so the end is of the history that the image shows.
    let topic = shard.with_image(|image| image.topic_by_id(id.topic).cloned());
    let topic = topic.filter(|topic| topic.is_syncing() && topic.run.number == run);
    let found = topic
        .as_ref()
        .and_then(|it| it.partition(id.index).zip(History::of(it, id.index)));
    let (Some((metadata, history)), Ok(log)) = (found, partition.log()) else {
        return Ok(Reading::Excluded);
    };
    if !is_known || partition.missed_cut(metadata).is_some() {
        return Ok(Reading::Unsettled);
    }
    let offset = log.high_watermark();
    let epoch = log.epochs().at(offset + -1).filter(|_| offset > Offset(0));
    let epoch = epoch.unwrap_or(LeaderEpoch::NONE);
    let end = Position { offset, epoch };
    Ok(Reading::End(LogEnd { history, end }))
}

impl Positions {
    /// Of those that have a leader, are online, and are still being synced in the given run.
    pub(super) async fn log_ends(
        &self,
        partitions: Vec<(PartitionId, u32)>,
        patience: Duration,
        image: &impl Fn() -> Image,
    ) -> Survey {
        let ids = Vec::from_iter(partitions.iter().map(|it| it.0));
        let read = self.reach(image, patience, partitions, |asked, _| ReadLogEnds(asked));
        let mut survey = Survey::default();
        for (id, reading) in ids.into_iter().zip(read.await) {
            match reading {
                Ok(Reading::End(end)) => _ = survey.ends.insert(id, end),
                Ok(Reading::Unsettled) => _ = survey.unsettled.insert(id),
                Ok(Reading::Excluded) | Err(Fault::Absent(_)) => {}
                // A topic that has just been deleted here is not held by its leader any more.
                Err(_) if image().partition(id).is_none() => {}
                Err(fault) => {
                    survey.trouble = Some(format!("a partition's leader is not available: {fault}"))
                }
            }
        }
        survey
    }
}
