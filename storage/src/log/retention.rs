//! Moving a log's start, and removing the segments before it.
//!
//! The start is durable before a file goes, and the summary lists a segment until its removal is.
//! So recovery can tell a removed segment from a lost one.

use std::rc::Rc;

use doppel_runtime::Offset;

use super::Log;
use crate::StorageError;
use crate::summary::Segment;

impl Log {
    /// Hides the readable records before `offset`. It is durable at the next sync.
    pub fn raise_start(self: &Rc<Self>, offset: Offset) {
        let offset = offset.min(self.readable_offset());
        if offset > self.start_offset() && self.check().is_ok() {
            self.state.borrow_mut().summary.start = offset;
            self.store.note_append(self, 0);
            self.announce();
        }
    }

    /// Moves the start past the segments that the log's retention has no room or time for.
    pub fn apply_retention(self: &Rc<Self>, now_ms: i64) {
        let config = self.config.get();
        let start = {
            let state = &mut *self.state.borrow_mut();
            let (summary, seen) = (&state.summary, &mut state.cleaning.seen_by_retention);
            let all = summary
                .live()
                .iter()
                .copied()
                .chain(summary.active_segment());
            let all = all.filter(|segment| segment.next_offset > summary.start);
            let size: u64 = all.clone().map(|segment| segment.bytes).sum();
            let mut excess = config.retention_bytes.and_then(|it| size.checked_sub(it));
            let mut segments = all.peekable();
            let Some(oldest) = segments.peek() else {
                return;
            };
            seen.cover(oldest, summary.end, now_ms);
            let mut is_over = |segment: &Segment| {
                excess = excess.and_then(|bytes| bytes.checked_sub(segment.bytes));
                let is_old = |ms| seen.age_ms(segment, now_ms) > ms;
                segment.next_offset <= state.readable.end
                    && (excess.is_some() || config.retention_ms.is_some_and(is_old))
            };
            if std::iter::from_fn(|| segments.next_if(&mut is_over)).count() == 0 {
                return;
            }
            segments.next().map_or(summary.end, |kept| kept.base_offset)
        };
        self.raise_start(start);
    }

    /// Whether a segment lies wholly before both the log's start and `limit`.
    pub fn has_expired(&self, limit: Offset) -> bool {
        let summary = &self.state.borrow().summary;
        let oldest = summary.sealed.first().copied().or(summary.active_segment());
        oldest.is_some_and(|oldest| oldest.next_offset <= summary.start.min(limit))
    }

    /// Seals the active segment, if it is one that [`Self::has_expired`] means. Do that for many logs
    /// before [`Self::remove_expired`], so that one checkpoint serves them all.
    pub async fn seal_expired(self: &Rc<Self>, limit: Offset) -> Result<(), StorageError> {
        let is_expired = || {
            let summary = &self.state.borrow().summary;
            let active = summary.active.as_ref();
            active.is_some_and(|active| active.next_offset <= summary.start.min(limit))
        };
        let Some(_cleaning) = self.try_cleaning_turn().filter(|_| is_expired()) else {
            return Ok(());
        };
        let _turn = self.head_turn.lock().await;
        // A run has counted on the segment's last block.
        match is_expired() && self.runs.get() == 0 {
            true => self.roll().await,
            false => Ok(()),
        }
    }

    /// Removes the sealed segments that [`Self::has_expired`] means, unless the log is busy.
    pub async fn remove_expired(self: &Rc<Self>, limit: Offset) -> Result<(), StorageError> {
        let expired = {
            let summary = &self.state.borrow().summary;
            let before = summary.start.min(limit);
            let sealed = summary.sealed.iter().copied();
            Vec::from_iter(sealed.take_while(|segment| segment.next_offset <= before))
        };
        let (Some(last), Some(turn)) = (expired.last(), self.try_cleaning_turn()) else {
            return Ok(());
        };
        self.sync().await?;
        turn.leave_journal(last.next_offset).await?;
        // The reads that begin from now on stay after the start.
        drop(self.reads.write().await);
        let mut removed = 0;
        for segment in expired.iter().take_while(|_| !turn.is_interrupted()) {
            self.close_segment(segment.base_offset);
            self.remove_segment(segment.base_offset).await?;
            removed += 1;
        }
        let synced = self.store.sync_folder(&self.folder).await;
        synced.map_err(|error| self.fail(error))?;
        self.state.borrow_mut().summary.sealed.drain(..removed);
        let (name, start) = (&self.name, self.start_offset());
        tracing::debug!("{name} starts at offset {start}, and has lost {removed} segments");
        Ok(())
    }
}
