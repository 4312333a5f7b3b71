//! Keeps a share partition's progress for its leader.
//!
//! A leader claims the progress with a random token, and can store it for as long as that token is the one
//! on record. A later claim replaces the token, and an operator, a sync or a pull-back drops it. So no
//! store, however late, undoes any of those.

use std::sync::Arc;

use bytes::Bytes;
use doppel_cluster::Topic;
use doppel_runtime::{LeaderEpoch, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::{Committed, Offsets};
use crate::Unreadable;
use crate::fields::{Reader, Writer};
use crate::group::GroupCoordinator;
use crate::group::context::Context;
use crate::share_partition::{Progress, Runs};

/// What a run is taken to weigh. That is its size on the leader, so the coordinators' limits bound both.
const RUN_BYTES: usize = 64;
/// No claim has this token.
const UNCLAIMED: u64 = 0;

#[derive(Clone, PartialEq)]
pub(super) struct Deliveries {
    token: u64,
    /// Of the last store with that token.
    serial: u64,
    pub runs: Runs,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Claim {
    /// Never 0.
    pub token: u64,
    pub elected_in: LeaderEpoch,
    /// Where the group begins if it has no start offset.
    pub reset_to: Offset,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ShareFault {
    #[error(
        "the partition has another leader, or the group's start offset has been set; fetch again"
    )]
    Fenced,
    #[error("no share group of this ID subscribes to the topic; join the group first")]
    NoSuchGroup,
    #[error(
        "the group's coordinator is at its limit of memory; delete unused groups, or raise \
         group.coordinator.memory.bytes"
    )]
    NoRoom,
    /// The call may have had its effect.
    #[error("the group's coordinator is not available: {0}")]
    Unavailable(String),
}

impl GroupCoordinator {
    /// A group's first start offset is stored before any record is delivered, so `latest` is chosen once.
    pub fn claim_progress(
        &mut self,
        group: &str,
        partition: PartitionId,
        claim: Claim,
        now_ms: i64,
    ) -> Result<Progress, ShareFault> {
        let topic = self.topic_to_share(partition, now_ms)?;
        let metadata = topic.partition(partition.index);
        if metadata.is_none_or(|it| it.elected_in > claim.elected_in) {
            return Err(ShareFault::Fenced);
        }
        self.visit(group, |group, cx| {
            let mut committed = match group.offsets.committed(&topic.name, partition.index) {
                _ if !group.membership.is_share() => return Err(ShareFault::NoSuchGroup),
                Some(committed) => committed.clone(),
                None if group.membership.subscribes_to(&topic.name) => {
                    Committed::start_at(claim.reset_to, &topic, cx)
                }
                None => return Err(ShareFault::NoSuchGroup),
            };
            let progress = committed.progress();
            committed.deliveries = Deliveries::of(claim.token, 0, progress.runs.clone());
            let stored = group
                .offsets
                .store_if_room(&topic, partition.index, committed, cx);
            stored.map(|()| progress)
        })
    }

    /// Whether a claim's `reset_to` would have no effect.
    pub fn has_progress(&mut self, group: &str, partition: PartitionId, now_ms: i64) -> bool {
        let topic = self.topic_to_share(partition, now_ms).ok();
        let found = topic.zip(self.groups.get(group));
        found
            .is_some_and(|(topic, it)| it.offsets.committed(&topic.name, partition.index).is_some())
    }

    /// `serial` rises with each store. One that brings nothing new only checks the token.
    pub fn store_progress(
        &mut self,
        group: &str,
        partition: PartitionId,
        (token, serial): (u64, u64),
        progress: Progress,
        now_ms: i64,
    ) -> Result<(), ShareFault> {
        let topic = self.topic_to_share(partition, now_ms)?;
        self.visit(group, |group, cx| {
            let old = group.offsets.committed(&topic.name, partition.index);
            let claimed = old.and_then(|old| Some((old.offset, old.deliveries.as_ref()?)));
            let (start, old) =
                (claimed.filter(|it| it.1.token == token)).ok_or(ShareFault::Fenced)?;
            if serial <= old.serial || (start, &old.runs) == (progress.start.0, &progress.runs) {
                return Ok(());
            }
            let new = Committed {
                deliveries: Deliveries::of(token, serial, progress.runs),
                ..Committed::start_at(progress.start, &topic, cx)
            };
            group
                .offsets
                .store_if_room(&topic, partition.index, new, cx)
        })
    }

    fn topic_to_share(
        &mut self,
        partition: PartitionId,
        now_ms: i64,
    ) -> Result<Arc<Topic>, ShareFault> {
        self.cx.now_ms = now_ms;
        self.drop_offsets_of_deleted_topics();
        let topic = self.cx.image.topic_by_id(partition.topic);
        topic.cloned().ok_or(ShareFault::Fenced)
    }
}

impl Offsets {
    pub(super) fn committed(&self, topic: &str, index: i32) -> Option<&Committed> {
        self.slot(topic, index)?.committed.as_ref()
    }

    fn store_if_room(
        &mut self,
        topic: &Topic,
        index: i32,
        new: Committed,
        cx: &mut Context,
    ) -> Result<(), ShareFault> {
        let weigh = |it: &Committed| it.bytes(&cx.group, &topic.name);
        let growth =
            weigh(&new).saturating_sub(self.committed(&topic.name, index).map_or(0, weigh));
        if !cx.fits(growth) {
            return Err(ShareFault::NoRoom);
        }
        self.store(topic, index, new, None, cx);
        Ok(())
    }
}

impl Committed {
    /// As a client's commit, which no sync replaces in this run.
    pub(super) fn start_at(start: Offset, topic: &Topic, cx: &Context) -> Self {
        Self {
            offset: start.0,
            leader_epoch: LeaderEpoch::NONE.0,
            metadata: Default::default(),
            commit_ms: cx.now_ms,
            expire_ms: None,
            run: topic.run.number,
            synced: None,
            deliveries: None,
        }
    }

    /// For a log that has been cut or failed over. The claim ends too, or a store that is on its way could
    /// bring back what was past the end.
    pub(super) fn end_deliveries_at(&mut self, end: Offset) {
        if let Some(deliveries) = &mut self.deliveries {
            (deliveries.token, deliveries.serial) = (UNCLAIMED, 0);
            deliveries.runs.truncate(end - Offset(self.offset));
        }
    }

    fn progress(&self) -> Progress {
        Progress {
            start: Offset(self.offset),
            runs: (self.deliveries.as_ref()).map_or_else(Runs::default, |it| it.runs.clone()),
        }
    }
}

impl Deliveries {
    fn of(token: u64, serial: u64, runs: Runs) -> Option<Box<Self>> {
        Some(Box::new(Self {
            token,
            serial,
            runs,
        }))
    }

    pub fn bytes(&self) -> usize {
        self.runs.len() * RUN_BYTES
    }

    pub fn encode(&self) -> Bytes {
        let mut content = Writer::tag();
        content
            .fixed(self.token.to_be_bytes())
            .fixed(self.serial.to_be_bytes());
        self.runs.encode(&mut content)
    }

    pub fn decode(content: &mut Reader) -> Result<Self, Unreadable> {
        Ok(Self {
            token: content.i64()? as u64,
            serial: content.i64()? as u64,
            runs: Runs::decode(content)?,
        })
    }
}
