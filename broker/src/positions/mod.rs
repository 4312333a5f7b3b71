//! Writes consumer groups' positions for the mirrors. It runs on the control core.
//!
//! A sync reads where the logs end and then writes positions up to there, while a cut or a failover
//! changes a log and then pulls positions back. The two take turns, so a pull-back always comes after
//! a sync that has read the old end. Nothing that needs a source or the metadata log is done in a
//! turn, so neither can hold up a failover.

mod pending;
mod pull_back;
mod sync;

use std::cell::RefCell;
use std::sync::Arc;

use doppel_cluster::{Image, OFFSETS_TOPIC};
use doppel_coordinator::group::GroupCoordinator;
use doppel_replica::{Partition, Refused};
use doppel_runtime::PartitionId;
use futures::future::join_all;
use kafka_protocol::ResponseError::KafkaStorageError;
use tokio::sync::Mutex;

pub(crate) use self::pull_back::PullBack;
use self::pull_back::Waiting;
use crate::node::Node;

pub(crate) struct Positions {
    node: Arc<Node>,
    turn: Mutex<()>,
    /// The pull-backs that wait for the turn. Each shard has at most one for each partition.
    waiting: RefCell<Vec<Waiting>>,
}

/// What a coordinator whose log is offline fails with. Waiting does not mend that.
const OFFLINE: kafka_protocol::ResponseError = KafkaStorageError;

impl Positions {
    pub(crate) fn new(node: Arc<Node>) -> Self {
        Self {
            node,
            turn: Mutex::default(),
            waiting: RefCell::default(),
        }
    }

    /// Takes a step with each item to its coordinator, in one message for each shard. The writes
    /// are durable on return.
    async fn coordinate<T: Send + 'static, R: Send + 'static>(
        &self,
        items: impl IntoIterator<Item = (PartitionId, T)>,
        step: impl Fn(&mut GroupCoordinator, &Partition, T) -> R + Clone + Send + 'static,
    ) -> Vec<Result<R, Refused>> {
        let items = items.into_iter().map(Ok).collect();
        let stepped = self.node.scatter(items, move |shard, items| async move {
            let (shard, step) = (&shard, &step);
            let each = |(id, item): (PartitionId, T)| async move {
                let offline = |error| Refused::new(OFFLINE, error);
                shard.partition(id)?.log().map_err(offline)?;
                let step = async |groups: &mut GroupCoordinator, partition: &Partition| {
                    step(groups, partition, item)
                };
                shard.coordinate_here(id, step).await
            };
            join_all(items.into_iter().map(each)).await
        });
        stepped.await
    }

    /// There are none until the first group is used.
    async fn coordinate_all<R: Send + 'static>(
        &self,
        image: &Image,
        step: impl Fn(&mut GroupCoordinator, &Partition) -> R + Clone + Send + 'static,
    ) -> Vec<Result<R, Refused>> {
        let all = image.topic(OFFSETS_TOPIC).into_iter().flat_map(|topic| {
            let (topic, count) = (topic.id, topic.partitions.len() as i32);
            (0..count).map(move |index| (PartitionId { topic, index }, ()))
        });
        self.coordinate(all, move |groups, partition, ()| step(groups, partition))
            .await
    }
}

fn unavailable(refused: Refused) -> String {
    format!("a group coordinator of this node is not available: {refused}")
}
