//! Writes markers to the partitions that this node leads.

use std::cmp::Ordering;
use std::rc::Rc;
use std::time::Duration;

use doppel_cluster::{MIRROR_STATE_TOPIC, OFFSETS_TOPIC, TimestampType};
use doppel_coordinator::group::GroupCoordinator;
use doppel_coordinator::{Coordinator, Stored};
use doppel_replica::{MarkerSource, Partition, Refused, Role};
use doppel_runtime::{LeaderEpoch, PartitionId};
use doppel_storage::batch::Marker;
use futures::future::join_all;
use kafka_protocol::ResponseError::{
    InvalidTopicException, NotLeaderOrFollower, TransactionCoordinatorFenced,
};

use super::mandate::Mandate;
use crate::shard::Shard;
use crate::shard::commit::Tentative;

/// A marker for one partition.
#[derive(Clone, Copy)]
pub(crate) struct Marking {
    pub(crate) marker: Marker,
    /// An operator has none.
    pub(crate) warrant: Option<Warrant>,
}

/// What shows that a coordinator's marker is not late.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Warrant {
    pub(super) mandate: Mandate,
    /// The election of the partition's leader.
    pub(super) elected_in: LeaderEpoch,
}

impl Shard {
    /// Appends markers, in one message to each shard, and waits until they and all before them are
    /// committed. `limit` is for the other replicas.
    pub(crate) async fn write_markers(
        &self,
        markings: Vec<Result<(PartitionId, Marking), Refused>>,
        source: MarkerSource,
        limit: Duration,
    ) -> Vec<Result<(), Refused>> {
        let appended = self.node.scatter(markings, async move |shard, markings| {
            let each = |(id, marking)| shard.write_marker(id, marking, &source, limit);
            join_all(markings.into_iter().map(each)).await
        });
        let mut results = Vec::new();
        for appended in appended.await {
            results.push(async { appended?.committed().await }.await);
        }
        results
    }

    async fn write_marker(
        self: &Rc<Self>,
        id: PartitionId,
        Marking { marker, warrant }: Marking,
        source: &MarkerSource,
        limit: Duration,
    ) -> Result<Tentative<()>, Refused> {
        let partition = self.partition(id)?;
        if &*partition.topic == MIRROR_STATE_TOPIC {
            return Err(Refused::new(
                InvalidTopicException,
                "this topic has no transactions",
            ));
        }
        let settings = self
            .image
            .borrow()
            .topic_by_id(id.topic)
            .map(|topic| self.topic_settings(topic));
        let has_append_time =
            settings.is_some_and(|it| it.timestamp_type == TimestampType::LogAppendTime);
        // Appends keep the order in which they ask for their turn, so nothing is awaited after the check.
        let append = async |partition: &Partition| {
            warrant.map_or(Ok(()), |it| self.check_warrant(it, partition))?;
            partition.check_enough_replicas()?;
            let appended = partition.append_marker(marker, source, has_append_time);
            appended.await.map(drop)
        };
        if &*partition.topic == OFFSETS_TOPIC {
            let step = async |groups: &mut GroupCoordinator, partition: &Partition| {
                append(partition).await?;
                let (producer, committed) = (marker.producer_id, marker.committed);
                let replayed = groups.replay(Stored::Marker {
                    producer,
                    committed,
                });
                replayed.expect("only entries can be unreadable");
                Ok::<_, Refused>(())
            };
            let written = self.coordinate_here(id, step).await;
            let written = written.map_err(|refused| Refused::new(NotLeaderOrFollower, refused))?;
            written.result.clone()?;
            return Ok(written.map(drop));
        }
        let commit = self.begin_commit(&partition).await;
        append(&partition).await?;
        commit.finish((), limit, async |_, _| ()).await
    }

    fn check_warrant(&self, warrant: Warrant, partition: &Partition) -> Result<(), Refused> {
        let Warrant {
            mandate,
            elected_in,
        } = warrant;
        let differs = || {
            let cause = "the coordinator and this node disagree on who leads; try again";
            Err(Refused::new(NotLeaderOrFollower, cause))
        };
        if partition.role() != Role::Leader(elected_in) {
            return differs();
        }
        let known = self.with_image(|it| Some(it.partition(mandate.coordinator)?.elected_in));
        match known.map(|known| mandate.epoch.cmp(&known)) {
            None | Some(Ordering::Greater) => differs(),
            Some(Ordering::Equal) if self.node.mandates.admit(mandate) => Ok(()),
            Some(Ordering::Equal | Ordering::Less) => Err(Refused::new(
                TransactionCoordinatorFenced,
                "the coordinator has been replaced, or has sent newer markers",
            )),
        }
    }
}
