//! Writes the markers that end a transaction.

use std::rc::Rc;
use std::sync::Weak;
use std::time::Duration;

use doppel_cluster::{Image, MIRROR_STATE_TOPIC, OFFSETS_TOPIC, TimestampType};
use doppel_coordinator::group::GroupCoordinator;
use doppel_coordinator::transaction::{Ending, TransactionCoordinator};
use doppel_coordinator::{Coordinator, Stored};
use doppel_replica::{Durability, MarkerSource, Partition, Refused};
use doppel_runtime::{Network, PartitionId, ShardNetwork};
use doppel_storage::batch::Marker;
use futures::future::join_all;
use kafka_protocol::ResponseError::{
    InvalidProducerEpoch, InvalidTopicException, NotLeaderOrFollower, PolicyViolation,
};

use crate::api::lookup::partition_named;
use crate::shard::Shard;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

impl Shard {
    /// Appends markers, in one message to each shard, and waits until they and all before them are
    /// durable.
    pub(crate) async fn write_markers(
        &self,
        markers: Vec<Result<(PartitionId, Marker), Refused>>,
        source: MarkerSource,
    ) -> Vec<Result<(), Refused>> {
        let written = self.node.scatter(markers, async move |shard, markers| {
            let each = |(id, marker)| shard.write_marker(id, marker, &source);
            join_all(markers.into_iter().map(each)).await
        });
        written.await
    }

    async fn write_marker(
        self: &Rc<Self>,
        id: PartitionId,
        marker: Marker,
        source: &MarkerSource,
    ) -> Result<(), Refused> {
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
        if &*partition.topic == OFFSETS_TOPIC {
            let step = async |groups: &mut GroupCoordinator, partition: &Partition| {
                partition
                    .append_marker(marker, source, has_append_time)
                    .await?;
                let (producer, committed) = (marker.producer_id, marker.committed);
                let replayed = groups.replay(Stored::Marker {
                    producer,
                    committed,
                });
                replayed.expect("only entries can be unreadable");
                Ok(())
            };
            let written = self.coordinate_here(id, step).await;
            return written.map_err(|refused| Refused::new(NotLeaderOrFollower, refused))?;
        }
        let end = partition
            .append_marker(marker, source, has_append_time)
            .await?;
        Ok(partition.stored(end, Durability::Synced).await?)
    }

    /// Goes on until the transaction is complete, or the coordinator's term is over. It holds no
    /// pass meanwhile, since a marker may have to wait for a move.
    pub(super) async fn finish_transaction(
        &self,
        coordinator: PartitionId,
        ending: Ending,
        term: Weak<()>,
    ) {
        let Ok(leader_epoch) = self.partition(coordinator).map(|it| it.leader_epoch()) else {
            return;
        };
        let marker = Marker {
            producer_id: ending.producer.id,
            producer_epoch: ending.producer.epoch,
            committed: ending.committed,
            coordinator_epoch: leader_epoch.0,
        };
        let topics = ending.partitions.iter();
        let all =
            topics.flat_map(|(topic, indexes)| indexes.iter().map(move |&index| (&**topic, index)));
        let (mut left, mut pause) = (Vec::from_iter(all), FIRST_PAUSE);
        while !left.is_empty() {
            let Some(image) = self
                .image_with(&left)
                .await
                .filter(|_| term.strong_count() > 0)
            else {
                return;
            };
            left.retain(|&(topic, index)| partition_named(&image, topic, index).is_ok());
            let address = |&(topic, index): &(&str, i32)| {
                Ok((partition_named(&image, topic, index)?, marker))
            };
            let source = MarkerSource::Coordinator(term.clone());
            let written = self.write_markers(left.iter().map(address).collect(), source);
            let mut failures = Vec::new();
            for (partition, result) in std::mem::take(&mut left).into_iter().zip(written.await) {
                if let Some(refused) = result.err().filter(needs_retry) {
                    left.push(partition);
                    failures.push(refused);
                }
            }
            if let Some(((topic, index), cause)) = left.first().zip(failures.first()) {
                if pause < LONGEST_PAUSE && pause * 2 >= LONGEST_PAUSE {
                    tracing::warn!(
                        "the transaction of {:?} waits for {topic}-{index}: {cause}",
                        ending.id
                    );
                }
                ShardNetwork::sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
        let complete = move |it: &mut TransactionCoordinator, now_ms| {
            if term.strong_count() > 0 {
                it.complete(&ending.id, now_ms);
            }
        };
        // A coordinator that fails is loaded again, and then finds the transaction prepared.
        let _ = self.coordinate(coordinator, complete).await;
    }

    /// An image that lacks a partition only if it has been deleted. This shard's may also be behind
    /// that of the shard which took the partition's records.
    async fn image_with(&self, partitions: &[(&str, i32)]) -> Option<Image> {
        let image = self.image();
        if partitions
            .iter()
            .all(|&(topic, index)| partition_named(&image, topic, index).is_ok())
        {
            return Some(image);
        }
        let newest = self
            .node
            .control
            .call(async |control| control.controller.image());
        newest.await.ok()
    }
}

/// A partition that refuses for these reasons holds no open transaction of the producer.
fn needs_retry(refused: &Refused) -> bool {
    !matches!(
        refused.code,
        InvalidTopicException | PolicyViolation | InvalidProducerEpoch
    )
}
