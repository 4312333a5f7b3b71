//! What a mirror of a compacted topic may have missed while it did not hear from its source.
//!
//! The source keeps a tombstone or an idle marker for `delete.retention.ms`. A mirror that was away
//! for longer, and finds compacted what was written meanwhile, may never see some of them.

use doppel_runtime::{Offset, now_ms};
use doppel_storage::Log;
use doppel_storage::batch::{Checked, Control, Header};

use crate::Partition;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Absence {
    /// The source's end at the return from a long absence.
    unseen_to: Offset,
    reported_to: Offset,
    /// Whether the source has answered since the log was opened or cut.
    pub(super) has_heard: bool,
}

impl Partition {
    /// Up to where the batches still to come were written during a long absence. Its owner keeps this
    /// across restarts and moves, after which the absence would look short.
    pub fn unseen_to(&self) -> Option<Offset> {
        let (absence, end) = (self.absence.get(), self.log().ok()?.end_offset());
        Some(absence.unseen_to).filter(|&to| to > end.max(absence.reported_to))
    }

    /// Takes back what [`Self::unseen_to`] gave.
    pub fn recall_unseen(&self, to: Option<Offset>) {
        let unseen_to = to.unwrap_or_default();
        self.absence.update(|it| Absence { unseen_to, ..it });
    }
}

impl Absence {
    pub(super) fn heard(self) -> Self {
        Self {
            has_heard: true,
            ..self
        }
    }

    pub(super) fn ended(self, log: &Log, away_ms: i64, high_watermark: Offset) -> Self {
        // An empty log holds nothing that a tombstone could have deleted.
        match is_long(log, away_ms) && log.end_offset() > log.start_offset() {
            true => Self {
                unseen_to: high_watermark,
                ..self
            },
            false => self,
        }
    }

    /// Whatever follows a failover's reset record was written after it. So a recent one shows that a
    /// failback has missed nothing, however old the records before it are.
    pub(super) fn past(self, batch: &Checked, log: &Log) -> Self {
        let age_ms = || now_ms().saturating_sub(batch.header.max_timestamp);
        match batch.control == Some(Control::ProducerReset) && !is_long(log, age_ms()) {
            true => Self {
                unseen_to: Offset(0),
                ..self
            },
            false => self,
        }
    }

    /// The end of the unseen range, if `batch` shows that it has been compacted and that is news. The
    /// batch before ends at `expected`.
    pub(super) fn compacted_to(self, batch: &Header, expected: Offset) -> Option<Offset> {
        let is_thinned =
            batch.base_offset > expected || batch.record_count <= batch.last_offset_delta;
        self.unseen_from(expected).filter(|_| is_thinned)
    }

    /// The end of the unseen range, if `offset` lies in it and it has not been reported.
    pub(super) fn unseen_from(self, offset: Offset) -> Option<Offset> {
        let is_unseen = (self.reported_to..self.unseen_to).contains(&offset);
        is_unseen.then_some(self.unseen_to)
    }

    pub(super) fn reported(self, reported_to: Offset) -> Self {
        Self {
            reported_to,
            ..self
        }
    }
}

fn is_long(log: &Log, away_ms: i64) -> bool {
    let compaction = log.config().compaction;
    compaction.is_some_and(|it| away_ms > it.delete_retention_ms)
}
