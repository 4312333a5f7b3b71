//! What retention and compaction share: their turn at a log, and the right to touch a sealed
//! segment's files.

use doppel_runtime::Offset;
use tokio::sync::MutexGuard;

use super::Log;
use crate::StorageError;
use crate::summary::Segment;

#[derive(Default)]
pub(super) struct Cleaning {
    /// The journal may hold bytes of the sealed segments from this offset on, in generations up to
    /// this one.
    journaled: Option<(Offset, u64)>,
    /// Compaction has mapped the keys of all records before this.
    pub(super) clean_to: Offset,
    /// The first dirty segment, and the timestamp that it opens with.
    pub(super) dirty_since: Option<(Offset, i64)>,
    pub(super) seen_by_retention: Sighting,
    pub(super) seen_by_compaction: Sighting,
}

impl Cleaning {
    pub(super) fn up_to(clean_to: Offset) -> Self {
        Self {
            clean_to,
            ..Self::default()
        }
    }
}

/// Stands in for a file's time, which Kafka goes by where records have no timestamps: the log had
/// reached `end` by `at_ms`. It is never too early.
#[derive(Default)]
pub(super) struct Sighting {
    end: Offset,
    at_ms: i64,
}

impl Sighting {
    /// Starts the clock for `oldest`, unless it runs already.
    pub(super) fn cover(&mut self, oldest: &Segment, end: Offset, now_ms: i64) {
        if oldest.next_offset > self.end {
            *self = Self { end, at_ms: now_ms };
        }
    }

    pub(super) fn age_ms(&self, segment: &Segment, now_ms: i64) -> i64 {
        now_ms.saturating_sub(match segment.max_timestamp {
            timestamp @ 0.. => timestamp,
            _ if segment.next_offset <= self.end => self.at_ms,
            _ => now_ms,
        })
    }
}

/// While it lives, nothing else removes or replaces the log's sealed segments, and the store does
/// not close.
pub(super) struct Turn<'a> {
    pub(super) log: &'a Log,
    interruptions: u64,
    _lock: MutexGuard<'a, ()>,
}

impl Turn<'_> {
    pub(super) fn is_interrupted(&self) -> bool {
        let log = self.log;
        log.interruptions.get() != self.interruptions
            || log.store.closing.get()
            || log.check().is_err()
    }

    /// Makes sure that no replay will write to a sealed segment that starts before `offset`. It
    /// would bring back one that compaction has merged, and garble one that it has replaced.
    pub(super) async fn leave_journal(&self, offset: Offset) -> Result<(), StorageError> {
        let log = self.log;
        let journaled = log.state.borrow().cleaning.journaled;
        if let Some((_, generation)) = journaled.filter(|&(from, _)| from < offset) {
            log.store.drop_journal_up_to(generation).await?;
            let cleaning = &mut log.state.borrow_mut().cleaning;
            cleaning.journaled.take_if(|now| now.1 == generation);
        }
        // A checkpoint does not wait for its removal of a file to be durable.
        log.store.sync_journal_folder().await
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.log.store.cleanings.update(|count| count - 1);
        self.log.store.changed.raise();
    }
}

impl Log {
    /// Ends the retention or compaction under way, which may take until its next step. None begins
    /// while the guard lives.
    pub async fn hold_still(&self) -> MutexGuard<'_, ()> {
        self.interruptions.update(|count| count + 1);
        if let Ok(idle) = self.cleaning_turn.try_lock() {
            return idle;
        }
        self.store.changed.raise();
        self.cleaning_turn.lock().await
    }

    /// `None` if the log is busy, held still, offline or closing.
    pub(super) fn try_cleaning_turn(&self) -> Option<Turn<'_>> {
        let _lock = self.cleaning_turn.try_lock().ok()?;
        self.store.cleanings.update(|count| count + 1);
        let turn = Turn {
            log: self,
            interruptions: self.interruptions.get(),
            _lock,
        };
        (!turn.is_interrupted()).then_some(turn)
    }

    pub(super) fn note_sealed(&self, base_offset: Offset) {
        let journaled = &mut self.state.borrow_mut().cleaning.journaled;
        let earlier = journaled.filter(|it| self.store.may_have_journal(it.1));
        let from = earlier.map_or(base_offset, |it| it.0);
        *journaled = Some((from, self.store.journal.generation()));
    }

    /// Lets go of a segment's open file and mapped index. No read may be under way.
    pub(super) fn close_segment(&self, base_offset: Offset) {
        self.forget_damage(base_offset);
        self.store.files.close(&self.segment_path(base_offset));
        let mut indexes = self.store.indexes.borrow_mut();
        indexes.remove(&self.index_path(base_offset));
    }

    /// Not durably yet.
    pub(super) async fn remove_segment(&self, base_offset: Offset) -> Result<(), StorageError> {
        self.store
            .remove_file(&self.index_path(base_offset))
            .await?;
        self.store
            .remove_file(&self.segment_path(base_offset))
            .await
    }
}
