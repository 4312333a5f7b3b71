//! What a coordinator knows of a transactional ID.

use std::collections::{BTreeMap, BTreeSet};

use doppel_runtime::ProducerId;

use crate::Producer;

pub(super) const NO_EPOCH: i16 = -1;
/// The last that a producer is given. The one after it is kept for fencing.
pub(super) const LAST_EPOCH: i16 = i16::MAX - 1;

/// Numbered as in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty,
    Ongoing,
    PrepareCommit,
    PrepareAbort,
    CompleteCommit,
    CompleteAbort,
}

impl State {
    pub(super) const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::PrepareCommit,
        Self::PrepareAbort,
        Self::CompleteCommit,
        Self::CompleteAbort,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::PrepareCommit => "PrepareCommit",
            Self::PrepareAbort => "PrepareAbort",
            Self::CompleteCommit => "CompleteCommit",
            Self::CompleteAbort => "CompleteAbort",
        }
    }

    pub(super) fn is_prepared(self) -> bool {
        matches!(self, Self::PrepareCommit | Self::PrepareAbort)
    }
}

/// The protocol that a request follows, numbered as in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// The client adds each partition, and keeps its epoch.
    Classic = 0,
    /// KIP-890: a write adds its partition, and each transaction has an epoch of its own.
    EpochBump = 2,
}

/// By topic name, as Kafka stores them.
pub type Partitions = BTreeMap<String, BTreeSet<i32>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub producer: Producer,
    pub state: State,
    pub timeout_ms: i32,
    /// -1 until a producer begins its first.
    pub started_ms: i64,
    pub partitions: Partitions,
    pub(super) updated_ms: i64,
    pub(super) version: Version,
    /// The ID that the last change replaced, by which its retry is known.
    pub(super) previous_id: Option<ProducerId>,
    /// The ID that takes over once the markers are written.
    pub(super) next_id: Option<ProducerId>,
    /// The epoch before the last bump, if its holder may go on.
    pub(super) last_epoch: i16,
}

impl Transaction {
    pub(super) fn new(producer: Producer, timeout_ms: i32) -> Self {
        Self {
            producer,
            state: State::Empty,
            timeout_ms,
            started_ms: -1,
            partitions: Partitions::new(),
            updated_ms: -1,
            version: Version::Classic,
            previous_id: None,
            next_id: None,
            last_epoch: NO_EPOCH,
        }
    }

    pub fn has(&self, topic: &str, index: i32) -> bool {
        self.partitions
            .get(topic)
            .is_some_and(|indexes| indexes.contains(&index))
    }

    /// The producer as it will be once the transaction is complete.
    pub(super) fn successor(&self) -> Producer {
        self.next_id
            .map_or(self.producer, |id| Producer { id, epoch: 0 })
    }

    /// About the memory that it takes.
    pub(super) fn weight(&self, id: &str) -> usize {
        let topic =
            |(name, indexes): (&String, &BTreeSet<i32>)| 128 + name.len() + 8 * indexes.len();
        256 + id.len() + self.partitions.iter().map(topic).sum::<usize>()
    }
}
