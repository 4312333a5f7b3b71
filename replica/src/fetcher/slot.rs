//! One partition's place in a fetcher, and what the fetcher tells its owner about it.

use std::cell::Cell;
use std::rc::Rc;

use doppel_runtime::{LeaderEpoch, Offset, now_ms};
use doppel_storage::batch::BatchError;
use doppel_storage::{Log, StorageError};

use super::Absence;
use super::following::Following;
use super::mix::{History, Pace};
use super::plan::Position;
use crate::Partition;

/// Why a fetcher has let go of a partition. Nothing wrong has been stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Halt {
    /// The source answered with this error code.
    Refused(i16),
    /// The source does not have `offset`. Its log starts at `source_start`.
    OutOfRange {
        offset: Offset,
        source_start: Offset,
    },
    /// The source's high watermark is below the local end.
    Shorter,
    /// The two logs differ, at this offset or before it.
    Diverged(Offset),
    /// The source no longer has the last local batch, so an earlier one must be compared.
    Unmatched,
    /// The next batch has an epoch above the local leader epoch.
    EpochAhead(LeaderEpoch),
    /// The source has compacted what it was given up to `to`, during an absence that was long enough
    /// for tombstones and markers to go. The next fetch goes on regardless.
    Compacted {
        to: Offset,
    },
    BadBatch(BatchError),
    Storage(StorageError),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    /// The source has answered, and nothing that it sent contradicts the local log.
    Aligned,
    /// This many bytes of batches have been appended.
    Appended(usize),
    /// Its connection has both live partitions and a backlog, and it is of this kind.
    Mixed(Pace),
    Halted(Halt),
}

/// A partition for a fetcher to fill.
pub struct Assignment {
    pub partition: Rc<Partition>,
    pub log: Rc<Log>,
    /// Whether the source knows the topic by the same ID.
    pub by_id: bool,
    /// The source's leader epoch, or [`LeaderEpoch::NONE`].
    pub source_epoch: LeaderEpoch,
    /// Whether to begin by comparing the last local batch with the source's. If not, the owner has
    /// compared the logs and their epochs. A follower has its leader compare the epochs instead.
    pub compare: bool,
    /// [`Heard::behind_since_ms`] of the slot that the partition had before.
    pub behind_since_ms: Option<i64>,
    /// When the source was last heard for this partition.
    pub heard_at_ms: Option<i64>,
    pub report: Box<dyn Fn(Report)>,
}

/// The source's end, as last heard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heard {
    pub high_watermark: Offset,
    pub at_ms: i64,
    /// False once the connection that it was heard on is gone.
    pub is_current: bool,
    /// Since when the local log has not been seen to reach the source's end.
    pub behind_since_ms: Option<i64>,
}

pub struct Slot {
    pub(super) assignment: Assignment,
    /// Cleared for good when the slot is removed. Checked under the append turn.
    pub(super) active: Cell<bool>,
    /// Whether a request has named this slot. An earlier response is for a slot before it.
    pub(super) asked: Cell<bool>,
    /// Whether a throttle keeps it out of the requests, whose answers then say nothing of it.
    pub(super) parked: Cell<bool>,
    pub(super) comparing: Cell<bool>,
    pub(super) aligned: Cell<bool>,
    /// While the log ends here, its last epoch is one that the source cannot place.
    pub(super) unplaced_at: Cell<Option<Offset>>,
    /// The latest epoch of the source's whose first batch has set off a comparison.
    compared_for: Cell<LeaderEpoch>,
    pub(super) heard: Cell<Option<Heard>>,
    pub(super) history: Cell<History>,
    /// `None` for a mirror.
    pub(super) following: Option<Following>,
}

impl Slot {
    pub(super) fn new(assignment: Assignment, follows: bool) -> Self {
        let compares = assignment.compare && !follows;
        Self {
            active: Cell::new(true),
            asked: Cell::new(false),
            parked: Cell::new(false),
            comparing: Cell::new(compares && assignment.log.last_batch().is_some()),
            aligned: Cell::new(false),
            unplaced_at: Cell::new((!assignment.compare).then(|| assignment.log.end_offset())),
            compared_for: Cell::new(LeaderEpoch::NONE),
            heard: Cell::new(None),
            history: Cell::default(),
            following: follows.then(Following::default),
            assignment,
        }
    }

    pub(super) fn position(&self) -> Position {
        if self.following.is_some() {
            return self.position_as_follower();
        }
        let Assignment {
            partition,
            log,
            source_epoch,
            ..
        } = &self.assignment;
        let last = log.last_batch();
        let compared = last.filter(|_| self.comparing.get());
        let offset = compared.map_or(log.end_offset(), |last| last.last_offset());
        // A hole after the last batch may hold later epochs.
        let placed = last.filter(|last| !self.is_unplaced() && offset <= last.next_offset());
        Position {
            topic: partition.topic.clone(),
            offset,
            leader_epoch: *source_epoch,
            last_fetched_epoch: placed.map_or(LeaderEpoch::NONE, |last| last.leader_epoch),
            held: None,
        }
    }

    pub(super) fn is_unplaced(&self) -> bool {
        self.unplaced_at.get() == Some(self.assignment.log.end_offset())
    }

    /// Whether an answer that opens with a batch of `epoch` is the first sign of an election, which a
    /// source that fences requests would have refused. The log is then compared again.
    pub(super) fn notices_election(&self, epoch: LeaderEpoch) -> bool {
        let Assignment {
            log, source_epoch, ..
        } = &self.assignment;
        let is_news = *source_epoch == LeaderEpoch::NONE
            && !self.comparing.get()
            && !self.is_unplaced()
            && epoch > self.compared_for.get()
            && log
                .last_batch()
                .is_some_and(|last| epoch > last.leader_epoch);
        if is_news {
            self.compared_for.set(epoch);
            self.compare_again();
        }
        is_news
    }

    pub fn behind_since_ms(&self) -> Option<i64> {
        self.heard
            .get()
            .map_or(self.assignment.behind_since_ms, |heard| {
                heard.behind_since_ms
            })
    }

    pub(super) fn report(&self, report: Report) {
        (self.assignment.report)(report);
    }

    /// When the source was last heard, unless it is still being heard.
    fn absent_since_ms(&self) -> Option<i64> {
        match self.heard.get() {
            Some(heard) => (!heard.is_current).then_some(heard.at_ms),
            None => self.assignment.heard_at_ms,
        }
    }

    /// Notes an answer without an error, before its records are appended.
    pub(super) fn note_absence(&self, high_watermark: Offset) {
        let Assignment { partition, log, .. } = &self.assignment;
        // A failback has never heard from its source, and has been away since its last record. One
        // from the future could be of any age.
        let is_first = !partition.absence.get().has_heard;
        let last_record_ms = (log.last_batch().filter(|_| is_first))
            .map(|last| last.max_timestamp)
            .map(|at_ms| if at_ms > now_ms() { 0 } else { at_ms });
        let since_ms = self.absent_since_ms().or(last_record_ms);
        partition.absence.update(Absence::heard);
        if let Some(away_ms) = since_ms.map(|since_ms| now_ms().saturating_sub(since_ms)) {
            partition
                .absence
                .update(|it| it.ended(log, away_ms, high_watermark));
        }
    }

    /// Notes an answer without an error, once its records have been appended.
    pub(super) fn hear(&self, high_watermark: Offset) {
        let at_ms = now_ms();
        // What is missing after an absence may be as old as that.
        let before = self.behind_since_ms().or(self.absent_since_ms());
        let behind = self.assignment.log.end_offset() < high_watermark;
        self.heard.set(Some(Heard {
            high_watermark,
            at_ms,
            is_current: true,
            behind_since_ms: behind.then(|| before.unwrap_or(at_ms)),
        }));
        if !self.comparing.get() && !self.aligned.replace(true) {
            self.report(Report::Aligned);
        }
    }

    /// Notes the source's log start, once the logs are known to agree. The source has just served the
    /// local end, so a start past that is nonsense.
    pub(super) fn hear_start(&self, start: Offset) {
        if start > Offset(0) && start <= self.assignment.log.end_offset() {
            self.assignment.partition.hear_source_start(start, now_ms());
        }
    }

    /// Whatever answers on the next connection may hold another log.
    pub(super) fn disconnect(&self, heard: Option<Heard>) {
        self.heard.set(heard.map(|heard| Heard {
            is_current: false,
            ..heard
        }));
        self.asked.set(false);
        self.compare_again();
    }

    pub(super) fn compare_again(&self) {
        self.aligned.set(false);
        self.comparing
            .set(self.following.is_none() && self.assignment.log.last_batch().is_some());
    }
}
