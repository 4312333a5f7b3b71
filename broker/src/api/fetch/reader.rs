//! Who a fetch is from, and what a partition's shard gives such a one.

use std::sync::Arc;

use doppel_cluster::{Image, NodeEpoch};
use doppel_net::PartitionReply;
use doppel_replica::{Consumer, Heard, ReadRequest, Refused, Watcher};
use doppel_runtime::{NodeId, PartitionId};
use kafka_protocol::messages::FetchRequest;

use super::size;
use crate::api::lookup::{DEBUGGING_REPLICA, isolation};
use crate::shard::Shard;

const FIRST_WITH_RACK: i16 = 11;
const FIRST_WITH_REPLICA_STATE: i16 = 15;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Reader {
    Consumer(Consumer),
    /// As the request says. Each partition checks it.
    Follower(NodeId, NodeEpoch),
}

pub(super) enum Served {
    /// With whether the partition has more to give.
    Reply(PartitionReply, bool),
    /// It is to be asked again shortly, and may have its offsets to tell meanwhile.
    Deferred(Option<PartitionReply>),
}

impl Served {
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Reply(reply, _) => size(reply),
            Self::Deferred(_) => 0,
        }
    }
}

impl Reader {
    pub(super) fn of(shard: &Shard, request: &FetchRequest, version: i16) -> Self {
        let state = &request.replica_state;
        let (replica, epoch) = match version {
            FIRST_WITH_REPLICA_STATE.. => (state.replica_id.0, state.replica_epoch),
            _ => (request.replica_id.0, -1),
        };
        if replica >= 0 {
            return Self::Follower(NodeId(replica), NodeEpoch(epoch));
        }
        let (settings, rack) = (&shard.node.settings, Some(request.rack_id.as_str()));
        let in_rack = |image: &Image| {
            let members = image.members();
            let near = members.filter(|it| it.registration.rack.as_deref() == rack);
            near.map(|it| it.id()).collect()
        };
        let is_far = settings.leader.selects_by_rack
            && !request.rack_id.is_empty()
            && settings.rack.as_deref() != rack;
        Self::Consumer(Consumer {
            isolation: isolation(request.isolation_level),
            may_use_follower: version >= FIRST_WITH_RACK || replica == DEBUGGING_REPLICA,
            nearer: match is_far {
                true => shard.with_image(in_rack),
                false => Vec::new(),
            },
        })
    }

    pub(super) fn is_follower(&self) -> bool {
        matches!(self, Self::Follower(..))
    }

    /// Whether it is one of the cluster's nodes, which client quotas do not cover.
    pub(super) fn is_member(&self, image: &Image) -> bool {
        match *self {
            Self::Follower(node, epoch) => image.member(node).is_some_and(|it| it.epoch == epoch),
            Self::Consumer(_) => false,
        }
    }

    /// On the partition's shard.
    pub(super) async fn read(
        &self,
        shard: &Shard,
        (id, mut request): (PartitionId, ReadRequest),
        mut at_least_one: bool,
        watcher: &Arc<Watcher>,
    ) -> Result<Served, Refused> {
        let follower = match *self {
            Self::Consumer(ref consumer) => {
                let partition = shard.replica(id)?;
                let read = partition.read(request, consumer, at_least_one, watcher);
                return read.await.map(|(reply, more)| Served::Reply(reply, more));
            }
            Self::Follower(..) if !shard.may_serve_follower(id) => {
                return Ok(Served::Deferred(None));
            }
            Self::Follower(node, epoch) => (node, epoch),
        };
        let partition = shard.replica(id)?;
        let hear = |image: &Image| partition.hear_follower(follower, request, image, watcher);
        let rate = match shard.with_image(hear)? {
            Heard::Misplaced(reply) => return Ok(Served::Reply(reply, false)),
            Heard::Withheld => return Ok(Served::Deferred(None)),
            Heard::CatchingUp if partition.throttles_followers.get() => {
                shard.settings().leader_throttled_rate()
            }
            Heard::CatchingUp | Heard::Awaited => None,
        };
        let account = rate.map(|rate| shard.node.quotas.leader.at(rate));
        let room = account.as_ref().map_or(Some(usize::MAX), |it| it.room());
        request.max_bytes = request.max_bytes.min(room.unwrap_or(0));
        at_least_one &= room.is_some();
        let (reply, more) = partition.read_for_follower(request, at_least_one).await?;
        if let Some(account) = account {
            account.spend(size(&reply));
        }
        Ok(match room.is_none() && more {
            true => Served::Deferred(Some(reply)),
            false => Served::Reply(reply, more),
        })
    }
}
