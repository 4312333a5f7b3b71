//! Takes live partitions from one shard to another. Their clients' requests wait meanwhile, and
//! get no error.

use std::sync::Arc;

use doppel_cluster::{Move, Placement};
use doppel_replica::Refused;
use doppel_runtime::limits::MOVED_AT_ONCE;
use doppel_runtime::{Gone, PartitionId, ShardId};
use kafka_protocol::ResponseError;

use super::controller::Controller;
use crate::node::shutting_down;

impl Controller {
    /// The caller holds the placer's `moving`. On return the new places are durable. After an error
    /// each partition is whole on one of its two shards.
    pub(super) async fn carry_out(&self, mut moves: Vec<Move>) -> Result<(), Refused> {
        // A shard's store releases the logs of one folder with one checkpoint.
        moves.sort_by_key(|it| (it.from, it.to, self.node.place(it.partition).folder));
        let moved = async {
            let alike = moves.chunk_by(|a, b| (a.from, a.to) == (b.from, b.to));
            for group in alike.flat_map(|alike| alike.chunks(MOVED_AT_ONCE)) {
                let ids: Arc<[PartitionId]> = group.iter().map(|it| it.partition).collect();
                let (from, ended) = (group[0].from, ids.clone());
                let outcome = self.move_group(ids, from, group[0].to).await;
                let end = self.node.shards[from.0].call(async move |shard| shard.end_move(&ended));
                end.await.and(outcome).map_err(shutting_down)??;
            }
            Ok(())
        };
        let moved = moved.await;
        let saved = self.placer.save().await.map_err(|error| {
            disk_error(format!(
                "the partitions have moved, but will be back after a restart, since placement.json \
                 cannot be written: {error}. Check the disk, and run the command again"
            ))
        });
        moved.and(saved)
    }

    async fn move_group(
        &self,
        ids: Arc<[PartitionId]>,
        from: ShardId,
        to: ShardId,
    ) -> Result<Result<(), Refused>, Gone> {
        let (old, new) = (&self.node.shards[from.0], &self.node.shards[to.0]);
        let refuse = |cause: Refused| {
            let message =
                format!("cannot move partitions from shard {from} to shard {to}: {cause}");
            Ok(Err(Refused::new(cause.code, message)))
        };
        let _no_removals = self.removing.lock().await;
        // Once no delta is under way, every partition that has a place is open there.
        drop(self.between_deltas().await?);
        if let Err(error) = new.call(async |shard| shard.check_disk()).await? {
            return refuse(error.into());
        }
        let held = ids.clone();
        let hold = old.call(async move |shard| shard.hold_mirrors(&held).await);
        if let Err(cause) = hold.await? {
            return refuse(cause);
        }

        let _no_deltas = self.between_deltas().await?;
        let mut placement = Placement::clone(&self.node.placement.load());
        let ids: Arc<[PartitionId]> = ids
            .iter()
            .copied()
            .filter(|&id| placement.of(id).is_some_and(|it| it.shard == from))
            .collect();
        let leaving = ids.clone();
        let release = old.call(async move |shard| shard.release(&leaving).await);
        let received = match release.await? {
            Ok(released) => {
                let logs = Vec::from_iter(ids.iter().copied().zip(released));
                let receive = new.call(async move |shard| shard.receive(logs).await);
                receive.await?.map_err(Refused::from)
            }
            Err(cause) => Err(cause),
        };
        if let Err(cause) = received {
            old.call(async move |shard| shard.resume(&ids)).await?;
            return refuse(cause);
        }

        let _changing_hands = self.placer.settled.write().await;
        placement.move_to(&ids, to);
        let luggage = old
            .call(async move |shard| Vec::from_iter(ids.iter().map(|&id| shard.hand_over(id))))
            .await?;
        new.call(async move |shard| luggage.into_iter().for_each(|it| shard.take_over(it)))
            .await?;
        self.node.placement.store(Arc::new(placement));
        Ok(Ok(()))
    }
}

fn disk_error(message: String) -> Refused {
    Refused::new(ResponseError::KafkaStorageError, message)
}
