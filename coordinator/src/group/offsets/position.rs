//! Where a synced offset stands, and where it is heading.

use doppel_cluster::Topic;
use doppel_runtime::{LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

use super::Committed;

/// The next offset to read, and the leader epoch of the record before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub offset: Offset,
    pub epoch: LeaderEpoch,
}

/// A spell in which a partition's log only grows, and only in one way. What has been found out about
/// the log in one is not acted on in another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    created_in: u64,
    run: u32,
    /// The number of the next cut.
    cut: u32,
    is_mirrored: bool,
}

impl History {
    pub fn of(topic: &Topic, index: i32) -> Option<Self> {
        Some(Self {
            created_in: topic.created_in,
            run: topic.run.number,
            cut: topic.partition(index)?.next_cut_number(),
            is_mirrored: topic.running_mirror().is_some(),
        })
    }

    /// False once its mirror has been told to stop.
    pub fn is_mirrored(&self) -> bool {
        self.is_mirrored
    }
}

/// How far a partition's log reached.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LogEnd {
    pub history: History,
    pub end: Position,
}

impl LogEnd {
    pub(super) fn run(&self) -> u32 {
        self.history.run
    }

    pub(super) fn is_of(&self, topic: &Topic, index: i32) -> bool {
        History::of(topic, index) == Some(self.history)
    }
}

/// What is kept beside an offset that a mirror has written. It is stored, so that a failover finds
/// the right record without the source, after a restart too.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Synced {
    /// What the source has for the group.
    pub source: Position,
    /// Where an unclean election took away the records that lead up to `source`. The group has not
    /// read those that take their offsets.
    pub cut: Option<Position>,
    /// No sync has come since the cut, so the group may have read further into the lost records.
    pub is_cut_new: bool,
    /// No source vouches for it any more, since the time of the commit.
    pub is_ageing: bool,
}

impl Position {
    pub(super) fn at_most(self, end: Self) -> Self {
        let is_past = self.offset > end.offset && !doppel_runtime::Planted::NoPullBack.is_on();
        if is_past { end } else { self }
    }
}

impl Synced {
    pub fn goal(&self) -> Position {
        self.cut.map_or(self.source, |cut| self.source.at_most(cut))
    }
}

impl Committed {
    pub(super) fn position(&self) -> Position {
        Position {
            offset: Offset(self.offset),
            epoch: LeaderEpoch(self.leader_epoch),
        }
    }

    pub(super) fn moved_to(&self, position: Position) -> Self {
        Self {
            offset: position.offset.0,
            leader_epoch: position.epoch.0,
            deliveries: (self.deliveries.clone()).filter(|_| position.offset.0 == self.offset),
            ..self.clone()
        }
    }

    /// What an earlier run has synced is as stale as what clients committed then.
    pub(super) fn synced_in(&self, run: u32) -> Option<Synced> {
        self.synced.as_deref().copied().filter(|_| self.run == run)
    }

    pub(super) fn is_clients_in(&self, run: u32) -> bool {
        self.synced.is_none() && self.run >= run
    }

    /// Whether it is behind its goal, for lack of records.
    pub(super) fn is_held(&self) -> bool {
        let synced = self.synced.as_ref();
        synced.is_some_and(|it| it.goal().offset.0 > self.offset)
    }

    /// `None` for a client's commit, and for an offset that ages already.
    pub(super) fn ageing_from(&self, now_ms: i64) -> Option<Self> {
        let synced = self.synced.as_deref().filter(|it| !it.is_ageing)?;
        let is_ageing = true;
        Some(Self {
            commit_ms: now_ms,
            synced: Some(Box::new(Synced {
                is_ageing,
                ..*synced
            })),
            ..self.clone()
        })
    }
}
