//! Reads by offset.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use doppel_runtime::Offset;

use super::Log;
use crate::error::{During, is_bad_medium};
use crate::index::{SealedIndex, View};
use crate::summary::Segment;
use crate::{AbortedTransaction, StorageError};

impl Log {
    /// Whole batches of one segment, from the one that holds `offsets.start` or follows it, up to
    /// `offsets.end` and `max_bytes`. With `at_least_one`, the first batch may be larger. Also gives
    /// the offset after them. What lies before the log's start counts as a hole.
    pub async fn read(
        &self,
        offsets: Range<Offset>,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<(Vec<Bytes>, Offset), StorageError> {
        let _reading = self.reads.read().await;
        let enough = offsets.end;
        (self.read_batches(offsets, enough, max_bytes, at_least_one)).await
    }

    /// Like [`Self::read`], with the aborted transactions among the batches. Asked apart, compaction
    /// could drop one in between, and its records would pass for committed. It stops at the last stable
    /// offset, which a cut may have lowered since the caller looked.
    pub async fn read_with_aborted(
        &self,
        offsets: Range<Offset>,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<(Vec<Bytes>, Offset, Vec<AbortedTransaction>), StorageError> {
        let _reading = self.reads.read().await;
        let enough = offsets.end;
        (self.read_stable(offsets, enough, max_bytes, at_least_one)).await
    }

    /// For a reader that counts records. It reads one batch, and those after it that begin before `enough`
    /// and fit. If it `is_stable`, it is like [`Self::read_with_aborted`].
    pub async fn read_enough(
        &self,
        offsets: Range<Offset>,
        enough: Offset,
        max_bytes: usize,
        is_stable: bool,
    ) -> Result<(Vec<Bytes>, Offset, Vec<AbortedTransaction>), StorageError> {
        let _reading = self.reads.read().await;
        if is_stable {
            return self.read_stable(offsets, enough, max_bytes, true).await;
        }
        let (pieces, next) = self.read_batches(offsets, enough, max_bytes, true).await?;
        Ok((pieces, next, Vec::new()))
    }

    async fn read_stable(
        &self,
        offsets: Range<Offset>,
        enough: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<(Vec<Bytes>, Offset, Vec<AbortedTransaction>), StorageError> {
        let from = offsets.start.max(self.start_offset());
        let offsets = from..offsets.end.min(self.last_stable_offset());
        let (pieces, next) = (self.read_batches(offsets, enough, max_bytes, at_least_one)).await?;
        let aborted = match pieces.is_empty() {
            true => Vec::new(),
            false => self.find_aborted(from..next).await?,
        };
        Ok((pieces, next, aborted))
    }

    /// The aborted transactions that overlap `offsets`.
    pub async fn aborted(
        &self,
        offsets: Range<Offset>,
    ) -> Result<Vec<AbortedTransaction>, StorageError> {
        let _reading = self.reads.read().await;
        self.check()?;
        let from = offsets.start.max(self.start_offset());
        self.find_aborted(from..offsets.end).await
    }

    pub(super) async fn find_aborted(
        &self,
        offsets: Range<Offset>,
    ) -> Result<Vec<AbortedTransaction>, StorageError> {
        let search = |view: View<'_>| view.aborted(offsets.start, offsets.end);
        let (segments, in_active) = {
            let summary = &self.state.borrow().summary;
            let ended_before = summary
                .sealed
                .partition_point(|s| s.next_offset <= offsets.start);
            let later = summary.sealed[ended_before..].iter().copied();
            let overlaps =
                |s: &Segment| s.earliest_aborted.is_some_and(|first| first < offsets.end);
            let in_active = summary
                .active
                .as_ref()
                .map(|active| search(active.index.view()));
            (Vec::from_iter(later.filter(overlaps)), in_active)
        };
        let mut found = Vec::new();
        for segment in &segments {
            found.extend(search(self.sealed_index(segment).await?.view()));
        }
        found.extend(in_active.unwrap_or_default());
        Ok(found)
    }

    /// Maps a sealed segment's index, and rebuilds it if it is missing or damaged.
    pub(super) async fn sealed_index(
        &self,
        segment: &Segment,
    ) -> Result<Rc<SealedIndex>, StorageError> {
        let (store, path) = (&self.store, self.index_path(segment.base_offset));
        if let Some(index) = store.indexes.borrow_mut().get(&path) {
            return Ok(index.clone());
        }
        let index = match self.map_index(segment).await? {
            Some(index) => index,
            None => self.rebuild_index(segment).await?,
        };
        let index = Rc::new(index);
        store.indexes.borrow_mut().insert(path, index.clone());
        Ok(index)
    }

    /// `None` if the file is missing or damaged.
    pub(super) async fn map_index(
        &self,
        segment: &Segment,
    ) -> Result<Option<SealedIndex>, StorageError> {
        let (store, path) = (&self.store, self.index_path(segment.base_offset));
        match store.files.with_descriptor(store.disk.map(&path)).await {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            Err(error) if is_bad_medium(&error) => Ok(None),
            mapped => Ok(SealedIndex::new(
                mapped.during("map", &path)?,
                segment.bytes,
            )),
        }
    }
}
