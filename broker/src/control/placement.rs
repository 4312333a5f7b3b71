//! The calls behind `doppel placement`.

use std::collections::{BTreeSet, HashMap};

use doppel_cluster::{Image, Move, rebalance};
use doppel_mirror::{check_matches, parse_topics};
use doppel_net::admin::{
    AdminError, DescribePlacement, MovePartitions, Moved, NodePlacement, PlacedPartition, Rebalance,
};
use doppel_net::printable;
use doppel_replica::Refused;
use doppel_runtime::{NodeId, PartitionId, TopicId};
use kafka_protocol::ResponseError;

use super::controller::Controller;
use crate::api::lookup::partition_named;
use crate::node::shutting_down;

impl Controller {
    pub(crate) async fn describe_placement(
        &self,
        request: DescribePlacement,
    ) -> Result<NodePlacement, AdminError> {
        let (image, list) = (self.image(), parse_topics(request.topics.as_deref())?);
        let warnings = match &list {
            Some(list) => check_matches(list, image.topics().map(|it| &*it.name), "this node")?,
            None => Vec::new(),
        };
        let covered = image
            .topics()
            .filter(|it| list.as_ref().is_none_or(|list| list.matches(&it.name)));
        let names: HashMap<TopicId, &str> = covered.map(|it| (it.id, &*it.name)).collect();

        let settled = self.placer.settled.read().await;
        let loads = self.node.on_shards(async |shard| shard.load()).await;
        drop(settled);
        let (shards, weighed): (_, Vec<_>) = loads.map_err(shutting_down)?.into_iter().unzip();
        let mut partitions = Vec::from_iter(weighed.iter().flatten().filter_map(|it| {
            let folder = &self.node.folders.paths[self.node.place(it.partition).folder];
            Some(PlacedPartition {
                topic: (*names.get(&it.partition.topic)?).to_owned(),
                partition: it.partition.index,
                shard: it.shard,
                log_dir: folder.to_string_lossy().into_owned(),
                bytes_per_sec: it.bytes_per_sec,
            })
        }));
        partitions.sort_unstable_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        Ok(NodePlacement {
            shards,
            partitions,
            warnings,
        })
    }

    pub(crate) async fn move_partitions(
        &self,
        request: MovePartitions,
    ) -> Result<Vec<Moved>, AdminError> {
        let (to, shards) = (request.shard, self.node.shards.len());
        if to.0 >= shards {
            let message = format!(
                "there is no shard {to}; this node has shards 0 to {}",
                shards - 1
            );
            return Err(Refused::new(ResponseError::InvalidRequest, message).into());
        }
        let _turn = self.placer.moving.lock().await;
        let no_deltas = self.between_deltas().await.map_err(shutting_down)?;
        let (image, placement) = (self.image(), self.node.placement.load_full());
        drop(no_deltas);
        let mut moves = BTreeSet::new();
        for asked in &request.partitions {
            let partition =
                partition_named(&image, &asked.topic, asked.partition).map_err(|refused| {
                    let name = format!("{}-{}", printable(&asked.topic), asked.partition);
                    Refused::new(
                        refused.code,
                        format!("there is no partition {name}; `doppel placement show` lists them"),
                    )
                })?;
            let unplaced = || unplaced(&image, self.node.id(), &asked.topic, partition);
            let from = placement.of(partition).ok_or_else(unplaced)?.shard;
            moves.extend((from != to).then_some(Move {
                from,
                to,
                partition,
            }));
        }
        let moves = Vec::from_iter(moves);
        let moved = named(&image, &moves);
        self.carry_out(moves).await?;
        Ok(moved)
    }

    pub(crate) async fn rebalance(&self, request: Rebalance) -> Result<Vec<Moved>, AdminError> {
        let _turn = self.placer.moving.lock().await;
        let online = self.node.on_shards(async |shard| {
            let mut weighed = shard.weigh();
            weighed.retain(|it| shard.check_movable(it.partition).is_ok());
            weighed
        });
        let online = online.await.map_err(shutting_down)?.concat();
        let moves = rebalance(self.node.shards.len(), &online);
        let moved = named(&self.image(), &moves);
        if !request.dry_run {
            self.carry_out(moves).await?;
        }
        Ok(moved)
    }
}

fn unplaced(image: &Image, node: NodeId, topic: &str, id: PartitionId) -> Refused {
    let replicas = image.partition(id).map_or(&[][..], |it| &it.replicas);
    if replicas.contains(&node) {
        let message = "the partition is being created; try again";
        return Refused::new(ResponseError::LeaderNotAvailable, message);
    }
    let holders = Vec::from_iter(replicas.iter().map(NodeId::to_string)).join(", ");
    let message = format!(
        "node {node} holds no replica of {topic}-{}; give --bootstrap-server the address of a node that \
         does: {holders}",
        id.index
    );
    Refused::new(ResponseError::ReplicaNotAvailable, message)
}

fn named(image: &Image, moves: &[Move]) -> Vec<Moved> {
    let name = |it: &Move| {
        let PartitionId { topic, index } = it.partition;
        Some(Moved {
            topic: image.topic_by_id(topic)?.name.to_string(),
            partition: index,
            from_shard: it.from,
            to_shard: it.to,
        })
    };
    let mut moved = Vec::from_iter(moves.iter().filter_map(name));
    moved.sort_unstable_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
    moved
}
