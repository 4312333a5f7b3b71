//! What is known of the two logs of a partition before any batch is read.

use doppel_net::admin::{LoggedFailover, OffsetRange};
use doppel_replica::UNSEEN_ELECTIONS;
use doppel_runtime::{LeaderEpoch, Offset};
use doppel_storage::batch::Header;
use doppel_storage::{EpochHistory, Log};
use serde::{Deserialize, Serialize};

/// A local log at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogOutline {
    pub(super) start: Offset,
    pub(super) end: Offset,
    /// This and the two below may lie before the start.
    #[serde(with = "stored_header")]
    pub(super) last_batch: Option<Header>,
    pub(super) epochs: EpochHistory,
    /// In a writable log this is the cluster's own, since it became writable by writing one.
    pub(super) last_reset: Option<Offset>,
}

impl LogOutline {
    pub fn of(log: &Log) -> Self {
        Self {
            start: log.start_offset(),
            end: log.end_offset(),
            last_batch: log.last_batch(),
            epochs: log.epochs().clone(),
            last_reset: log.producers().last_reset(),
        }
    }

    /// Whether it has never had a record.
    pub(in crate::control) fn is_unused(&self) -> bool {
        self.end == Offset(0)
    }

    /// Before `end` if the log ends in a hole.
    pub(super) fn batches_end(&self) -> Offset {
        let last = self.last_batch;
        last.map_or(self.start, |last| last.next_offset())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches_end() <= self.start
    }

    /// Where the epochs up to `epoch` end.
    pub(super) fn end_of(&self, epoch: LeaderEpoch) -> Offset {
        self.epochs.end_of(epoch, self.end).1
    }

    pub(super) fn start_of(&self, epoch: LeaderEpoch) -> Offset {
        self.end_of(epoch.raised_by(-1))
    }

    /// The epoch of the last batch that began before `offset`.
    pub(super) fn epoch_before(&self, offset: Offset) -> Option<LeaderEpoch> {
        let epoch = self.epochs.at(offset + -1)?;
        (self.start_of(epoch) < offset).then_some(epoch)
    }

    /// Whether it was copied from a log that had lost its beginning.
    pub(super) fn lacks_its_past(&self) -> bool {
        self.start > Offset(0) && self.epoch_before(self.start).is_none()
    }

    /// A `stop` writes its markers and its reset record as the first batches after a leap of the epoch. An
    /// election in between adds a small step.
    pub(super) fn failover(&self) -> Option<LoggedFailover> {
        let of_reset = self.epochs.at(self.last_reset?)?;
        let before = |epoch: &LeaderEpoch| self.epoch_before(self.start_of(*epoch));
        let leaps = |epoch: &LeaderEpoch| {
            before(epoch).is_some_and(|it| it.raised_by(UNSEEN_ELECTIONS) <= *epoch)
        };
        let mut earlier = std::iter::successors(Some(of_reset), before);
        let writable_epoch = earlier.find(leaps).unwrap_or(of_reset);
        let offset = self.start_of(writable_epoch);
        Some(LoggedFailover {
            offset,
            mirrored_epoch: self.epoch_before(offset),
            writable_epoch,
        })
    }
}

/// A header goes to another node as its batch has it.
mod stored_header {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Header;

    pub(super) fn serialize<S: Serializer>(
        header: &Option<Header>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        header.map(|it| it.encode().to_vec()).serialize(to)
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(
        from: D,
    ) -> Result<Option<Header>, D::Error> {
        let bytes = Option::<Vec<u8>>::deserialize(from)?;
        (bytes.map(|it| Header::parse(&it)).transpose()).map_err(D::Error::custom)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct SourceOutline {
    /// From its log start to its high watermark, taken after the local outline.
    pub(super) range: OffsetRange,
    /// Whether the source has topic IDs, and the local topic has the same.
    pub(super) has_same_id: bool,
    pub(super) leader_epoch: LeaderEpoch,
    pub(super) is_doppel: bool,
    /// Only doppel tells of these two.
    pub(super) failover: Option<LoggedFailover>,
    pub(super) mirror_from: Option<Offset>,
}
