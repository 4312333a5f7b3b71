//! What is known of the two logs of a partition before any batch is read.

use doppel_net::admin::{LoggedFailover, OffsetRange};
use doppel_runtime::{LeaderEpoch, Offset};
use doppel_storage::batch::Header;
use doppel_storage::{EpochHistory, Log};

/// A local log at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogOutline {
    pub(super) start: Offset,
    pub(super) end: Offset,
    /// This and the two below may lie before the start.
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

    /// A `stop` writes its markers and its reset record as the first batches of a new epoch.
    pub(super) fn failover(&self) -> Option<LoggedFailover> {
        let writable_epoch = self.epochs.at(self.last_reset?)?;
        let offset = self.start_of(writable_epoch);
        Some(LoggedFailover {
            offset,
            mirrored_epoch: self.epoch_before(offset),
            writable_epoch,
        })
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
