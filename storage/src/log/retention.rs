//! Moving a log's start, and removing the segments before it.
//!
//! A removal begins with a rename, which needs no room on the disk: one of the segments becomes the
//! file `<offset>.start`. Recovery removes whatever segment it finds before that offset, such as one
//! that a journal's replay has brought back, and takes a missing one after it for lost.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use doppel_runtime::{Offset, Open};

use super::{Log, SEGMENT_EXTENSION, base_offset_in};
use crate::StorageError;
use crate::error::During;
use crate::summary::Segment;

pub(super) const START_EXTENSION: &str = "start";
/// Whoever interrupts a removal waits for no more segments than this.
const REMOVED_AT_ONCE: usize = 64;

impl Log {
    /// Hides the committed records before `offset`. It is durable at the next sync.
    pub fn raise_start(self: &Rc<Self>, offset: Offset) {
        let offset = offset.min(self.high_watermark());
        if offset > self.start_offset() && self.check().is_ok() {
            self.state.borrow_mut().summary.start = offset;
            self.store.note_append(self, 0);
            self.announce();
        }
    }

    /// Moves the start past the segments that the log's retention has no room or time for.
    pub fn apply_retention(self: &Rc<Self>, now_ms: i64) {
        let (config, committed) = (self.config.get(), self.high_watermark());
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
                segment.next_offset <= committed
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

    /// Seals the active segment, if it is one that [`Self::has_expired`] means. It waits for room on
    /// the disk.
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

    /// Removes the sealed segments that [`Self::has_expired`] means, unless the log is busy. It works
    /// on a full disk.
    pub async fn remove_expired(&self, limit: Offset) -> Result<(), StorageError> {
        let expired = {
            let summary = &self.state.borrow().summary;
            // Until a roll has ended, the snapshot may have its segment as the active one.
            let may_be_rolling = summary.active.is_none() && self.head_turn.try_lock().is_err();
            let sealed = summary.sealed.len().saturating_sub(may_be_rolling.into());
            let (sealed, before) = (summary.sealed[..sealed].iter(), summary.start.min(limit));
            Vec::from_iter(sealed.copied().take_while(|it| it.next_offset <= before))
        };
        let Some(turn) = self.try_cleaning_turn() else {
            return Ok(());
        };
        for segments in expired.chunks(REMOVED_AT_ONCE) {
            // The reads that begin from now on stay after the start.
            drop(self.exclude_reads().await);
            if turn.is_interrupted() {
                break;
            }
            self.remove_oldest(segments).await?;
        }
        Ok(())
    }

    async fn remove_oldest(&self, segments: &[Segment]) -> Result<(), StorageError> {
        let (store, start) = (&self.store, segments[segments.len() - 1].next_offset);
        let first = self.segment_path(segments[0].base_offset);
        let path = self.start_path(start);
        match store.disk.rename(&first, &path).await {
            // Someone has made room by hand.
            Err(error) if error.kind() == ErrorKind::NotFound => self.empty(&path).await?,
            renamed => renamed.during("rename", &first)?,
        }
        // Whatever fails from here on, compaction must not merge them with segments that stay.
        let earlier = {
            let summary = &mut self.state.borrow_mut().summary;
            summary.sealed.drain(..segments.len());
            std::mem::replace(&mut summary.removed_to, start)
        };
        for segment in segments {
            self.close_segment(segment.base_offset);
        }
        let bases = segments.iter().map(|segment| segment.base_offset);
        self.end_removal(start, bases, [earlier]).await?;
        let (name, count) = (&self.name, segments.len());
        tracing::info!("removed the segments of {name} before offset {start}, {count} in all");
        Ok(())
    }

    /// For recovery: gives the offset before which all segments have been removed, and removes those
    /// that are there all the same. `names` are the folder's, and lose theirs too.
    pub(super) async fn resume_removal(
        &self,
        names: &mut Vec<String>,
    ) -> Result<Offset, StorageError> {
        let offsets = |extension| {
            names
                .iter()
                .filter_map(move |it| base_offset_in(it, extension))
        };
        let Some(start) = offsets(START_EXTENSION).max() else {
            return Ok(Offset(0));
        };
        let before = |extension| offsets(extension).filter(|&offset| offset < start);
        self.end_removal(start, before(SEGMENT_EXTENSION), before(START_EXTENSION))
            .await?;
        names.retain(|name| base_offset_in(name, SEGMENT_EXTENSION).is_none_or(|it| it >= start));
        Ok(start)
    }

    /// Makes the name of the file for `start` durable, and then frees all the room before it.
    async fn end_removal(
        &self,
        start: Offset,
        segments: impl IntoIterator<Item = Offset>,
        earlier_starts: impl IntoIterator<Item = Offset>,
    ) -> Result<(), StorageError> {
        let store = &self.store;
        let synced = store.sync_folder(&self.folder).await;
        synced.map_err(|error| self.fail(error))?;
        let emptied = self.empty(&self.start_path(start)).await;
        for base_offset in segments {
            self.remove_segment(base_offset).await?;
        }
        for earlier in earlier_starts {
            store.remove_file(&self.start_path(earlier)).await?;
        }
        emptied
    }

    async fn empty(&self, path: &Path) -> Result<(), StorageError> {
        let empty = async { self.store.disk.open(path, Open::Empty).await.map(drop) };
        let emptied = self.store.files.with_descriptor(empty).await;
        emptied.during("empty", path)
    }

    fn start_path(&self, start: Offset) -> PathBuf {
        self.segment_path(start).with_extension(START_EXTENSION)
    }
}
