//! Appends from memory. Small ones go to the journal and gather in the tail.

use std::rc::Rc;

use doppel_runtime::Offset;
use doppel_runtime::limits::{LARGE_APPEND_BYTES, SEGMENT_ABORTS, TAIL_BYTES};

use super::{Log, Rate, Unwritten};
use crate::StorageError;
use crate::batch::{Checked, Header, size_of_all};

const RECENT_APPENDS: usize = 8;

impl Log {
    /// Appends `batches`, whose bytes are `parts` end to end. They become readable once written,
    /// and durable at the next [`Self::sync`] or [`crate::Store::sync_appended`].
    pub async fn append(
        self: &Rc<Self>,
        parts: &[&[u8]],
        batches: &[Checked],
    ) -> Result<(), StorageError> {
        self.append_unsynced(parts, batches).await?;
        let unsynced = self.end_offset() - self.state.borrow().durable.end;
        if unsynced >= self.config.get().flush_messages {
            Box::pin(self.sync()).await?;
        }
        Ok(())
    }

    async fn append_unsynced(
        self: &Rc<Self>,
        parts: &[&[u8]],
        batches: &[Checked],
    ) -> Result<(), StorageError> {
        let Some(first) = batches.first() else {
            return Ok(());
        };
        let bytes: usize = parts.iter().map(|part| part.len()).sum();
        assert_eq!(bytes, size_of_all(batches));
        if bytes >= LARGE_APPEND_BYTES {
            let mut run = self.begin_run(&first.header).await?;
            run.copy_from(parts).await;
            return run.commit(batches).await;
        }

        self.store.admit().await?;
        let _turn = self.head_turn.lock().await;
        self.roll_if_due(&first.header, bytes).await?;
        if self.state.borrow().head.tail.len() + bytes > TAIL_BYTES {
            self.flush_tail().await?;
        }
        self.check_writable()?;
        self.note(batches, false);
        let is_busy = self.state.borrow().rate.bytes >= TAIL_BYTES;
        if is_busy && self.state.borrow_mut().head.tail.move_to(&self.store.pool) {
            self.store.note_room_ahead(self);
        }
        self.extend_tail(parts);
        Ok(())
    }

    /// Makes the log go on from `offset`, which is past its end, and makes that its start. Open
    /// transactions are forgotten. It is durable on return.
    pub async fn skip_to(self: &Rc<Self>, offset: Offset) -> Result<(), StorageError> {
        assert!(offset > self.end_offset());
        self.store.admit().await?;
        // A new segment, so that no scan mistakes the gap for a torn tail.
        let _turn = self.head_turn.lock().await;
        self.roll().await?;
        {
            let state = &mut *self.state.borrow_mut();
            state.summary.skip_to(offset);
            state.readable = state.point();
        }
        self.announce();
        self.sync().await
    }

    /// A failed journal would never write the append, so that nothing would wake its waiters.
    pub(super) fn check_writable(&self) -> Result<(), StorageError> {
        self.check()?;
        self.store.journal.check()
    }

    /// Rolls if an append of `bytes` that opens with `first` does not belong in the active segment.
    pub(super) async fn roll_if_due(
        self: &Rc<Self>,
        first: &Header,
        bytes: usize,
    ) -> Result<(), StorageError> {
        let config = self.config.get();
        let due = self
            .state
            .borrow()
            .summary
            .active
            .as_ref()
            .is_some_and(|active| {
                let age_ms = first.max_timestamp.saturating_sub(active.opened_at);
                active.bytes + bytes as u64 > config.segment_bytes
                    || (active.opened_at >= 0
                        && age_ms > config.roll_ms(&self.name, active.opened_at))
                    || active.index.abort_count() >= SEGMENT_ABORTS
            });
        if due { self.roll().await } else { self.check() }
    }

    /// Counts batches as part of the log. The caller then places their bytes, ending with
    /// [`Self::extend_tail`], without waiting in between.
    pub(super) fn note(self: &Rc<Self>, batches: &[Checked], writing_segment: bool) {
        let bytes = size_of_all(batches);
        let state = &mut *self.state.borrow_mut();
        let recent = &mut state.head.recent_appends;
        if recent.len() == RECENT_APPENDS {
            recent.pop_front();
        }
        recent.push_back((state.summary.end, state.summary.active_bytes()));
        for batch in batches {
            assert!(batch.header.next_offset() > state.summary.end);
            let summary = &mut state.summary;
            let stable = (batch.control).map(|_| summary.producers.last_stable(summary.end));
            summary.apply(batch);
            if let Some(stable) = stable {
                self.watermark.borrow_mut().note_marker(stable, state);
            }
        }
        state.unwritten.push_back(Unwritten {
            point: state.point(),
            journal_frame: 0,
            writing_segment,
        });
        state.since_snapshot_bytes += bytes;
        let tick = self.store.ticks.get();
        state.rate = Rate {
            bytes: state.rate.at(tick) + bytes,
            tick,
        };
        self.store.note_append(self, bytes);
    }

    /// Journals the last bytes of the append that was just noted, and keeps them in the tail.
    pub(super) fn extend_tail(self: &Rc<Self>, parts: &[&[u8]]) {
        let state = &mut *self.state.borrow_mut();
        let (segment, kept) = (state.active_base(), state.head.tail.len());
        for part in parts {
            state.head.tail.extend(part);
        }
        let added = &state.head.tail[kept..];
        let position = state.summary.active_bytes() - added.len() as u64;
        let frame = self
            .store
            .journal
            .push_bytes(self, segment, position, added);
        let append = state.unwritten.back_mut().expect("it was just noted");
        append.journal_frame = frame;
        self.store.tail_bytes.update(|total| total + added.len());
        // Into the tail, and into the journal's frame.
        self.store.count_copy(2 * added.len());
    }
}
