//! Takes steps to this node's group coordinators.

use doppel_coordinator::group::GroupCoordinator;
use doppel_replica::{Partition, Refused};
use doppel_runtime::PartitionId;
use futures::future::join_all;
use kafka_protocol::ResponseError::KafkaStorageError;

use super::Positions;
use super::reach::{Fault, Outcomes};
use crate::shard::commit::Tentative;
use crate::shard::hosting::Intent;

/// Steps that have been taken, and may not be committed yet.
#[must_use]
pub(super) struct Taken<R>(Vec<Result<Tentative<R>, Refused>>);

impl Positions {
    /// Takes a step with each item to its coordinator, in one message for each shard.
    pub(super) async fn take_steps<T: Send + 'static, R: Send + 'static>(
        &self,
        items: impl IntoIterator<Item = (PartitionId, T)>,
        intent: Intent,
        step: impl Fn(&mut GroupCoordinator, &Partition, T) -> R + Clone + Send + 'static,
    ) -> Taken<R> {
        let items = items.into_iter().map(Ok).collect();
        let taken = self.node.scatter(items, move |shard, items| async move {
            let (shard, step) = (&shard, &step);
            let each = |(id, item): (PartitionId, T)| async move {
                let offline = |error| Refused::new(KafkaStorageError, error);
                shard.partition(id)?.log().map_err(offline)?;
                shard.check_intent(id, intent)?;
                let step = async |groups: &mut GroupCoordinator, partition: &Partition| {
                    step(groups, partition, item)
                };
                shard.coordinate_here(id, step).await
            };
            join_all(items.into_iter().map(each)).await
        });
        Taken(taken.await)
    }
}

impl<R> Taken<R> {
    pub(super) async fn committed(self) -> Outcomes<R> {
        let mut outcomes = Vec::new();
        for taken in self.0 {
            outcomes.push(match taken {
                Ok(tentative) => tentative.committed().await.map_err(Fault::from),
                Err(refused) if refused.code == KafkaStorageError => {
                    Err(Fault::Absent(refused.message))
                }
                Err(refused) => Err(refused.into()),
            });
        }
        outcomes
    }
}
