//! The APIs of share groups. A group's coordinator has its members and its start offsets, and each
//! partition's leader hands out the records.

mod acknowledge;
mod fetch;
mod lag;
mod membership;
mod offsets;
mod search;
mod session;

use doppel_cluster::Image;
use doppel_cluster::Operation::Read;
use doppel_net::share::{CurrentLeader, LeaderEndpoint};
use doppel_replica::Refused;
use doppel_runtime::{PartitionId, TopicId};
use kafka_protocol::ResponseError::{NotLeaderOrFollower, UnsupportedVersion};
use kafka_protocol::protocol::StrBytes;

pub(crate) use self::lag::ReadHighWatermarks;
pub(super) use self::session::Sessions;
use super::access::{Access, Resource};
use super::leader_hints::LeaderHints;
use super::lookup::{partition_of, topic_with_id};
use super::table::{Api, api};
use super::{message, text};
use crate::shard::Shard;

#[rustfmt::skip]
pub(super) const APIS: &[Api] = &[
    api!(ShareGroupHeartbeat, 1..=1, membership::heartbeat, "See [share groups](share-groups.md)."),
    api!(ShareGroupDescribe, 1..=1, membership::describe, ""),
    api!(ShareFetch, 1..=2, serve |client, head, body| Box::pin(fetch::answer(client, head, body)), ""),
    api!(ShareAcknowledge, 1..=2, serve |client, head, body| Box::pin(acknowledge::answer(client, head, body)), ""),
    api!(DescribeShareGroupOffsets, 0..=1, offsets::describe, ""),
    api!(AlterShareGroupOffsets, 0..=0, offsets::alter, ""),
    api!(DeleteShareGroupOffsets, 0..=0, offsets::delete, ""),
];

fn check_level(shard: &Shard) -> Result<(), Refused> {
    let cause =
        "share groups need share.version 1; upgrade every node, and run `doppel cluster upgrade`";
    let is_on = shard.with_image(Image::has_share_groups);
    is_on
        .then_some(())
        .ok_or_else(|| Refused::new(UnsupportedVersion, cause))
}

/// Whether the partition exists, and the caller may read it.
fn check_readable(access: &Access<'_>, image: &Image, id: PartitionId) -> Result<(), Refused> {
    let topic = topic_with_id(image, id.topic)?;
    access.check(Read, Resource::Topic(&topic.name))?;
    partition_of(topic, id.index).map(drop)
}

/// A response's two fields for an error.
fn error_fields(refused: Option<&Refused>) -> (i16, Option<StrBytes>) {
    refused.map_or((0, None), |it| (it.code.code(), message(it)))
}

/// Puts the partitions of each topic together.
fn by_topic<P>(partitions: impl IntoIterator<Item = (PartitionId, P)>) -> Vec<(TopicId, Vec<P>)> {
    let mut topics = hashlink::LinkedHashMap::<TopicId, Vec<P>>::new();
    for (id, partition) in partitions {
        match topics.get_mut(&id.topic) {
            Some(partitions) => partitions.push(partition),
            None => drop(topics.insert(id.topic, vec![partition])),
        }
    }
    topics.into_iter().collect()
}

/// Names the leaders of the partitions that this node does not lead.
struct Redirects {
    image: Image,
    hints: LeaderHints,
}

impl Redirects {
    fn new(shard: &Shard) -> Self {
        let (image, hints) = (shard.image(), LeaderHints::default());
        Self { image, hints }
    }

    fn leader(&mut self, id: PartitionId, codes: &[i16]) -> CurrentLeader {
        if !codes.contains(&NotLeaderOrFollower.code()) {
            return CurrentLeader::default();
        }
        let found = (self.image.topic_by_id(id.topic)).and_then(|it| self.hints.give(it, id.index));
        let (id, epoch) = found.map_or((-1, -1), |(node, epoch)| (node.0, epoch.0));
        CurrentLeader { id, epoch }
    }

    fn endpoints(&self, listener: &str) -> Vec<LeaderEndpoint> {
        let nodes = self.hints.endpoints(&self.image, listener).into_iter();
        let nodes = nodes.map(|node| LeaderEndpoint {
            id: node.id.0,
            host: text(node.host),
            port: node.port.into(),
            rack: node.rack.map(text),
        });
        nodes.collect()
    }
}
