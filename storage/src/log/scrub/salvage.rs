//! Sound batches from the files of a log that is offline, or that has been set aside as damaged. Where two
//! replicas are damaged in different places, each has the only copy of what the other lacks.

use std::path::Path;

use bytes::Bytes;
use doppel_runtime::limits::SCRUB_STEP_BYTES;
use doppel_runtime::{Offset, yield_if_needed};

use super::stretch::{Stretch, file_bytes};
use crate::batch::{HEADER_BYTES, Header};
use crate::log::truncate::SET_ASIDE;
use crate::log::{DIVERGED_FOLDER, Log, SEGMENT_EXTENSION, base_offset_in, segment_path};
use crate::{StorageError, Store};

impl Log {
    /// Like [`Store::salvage`], for what a read refuses. Sound batches may lie between two damaged ones, and
    /// before the log's start.
    pub async fn salvage(&self, offset: Offset) -> Result<Bytes, StorageError> {
        let _reading = self.reads.read().await;
        self.check()?;
        let Ok(place) = self.place_before(offset).await else {
            return self.store.salvage_in(&self.folder, offset).await;
        };
        let path = self.segment_path(place.segment);
        let batches = self.store.walk(&path, place.bytes.start, offset).await;
        batches.map(Bytes::from)
    }
}

impl Store {
    /// Some whole batches whose CRCs hold, from the one that holds `offset` or follows it. It reads that
    /// segment from its start, and trusts no other file.
    pub async fn salvage(
        &self,
        topic: &str,
        partition: i32,
        offset: Offset,
    ) -> Result<Bytes, StorageError> {
        let folder = self.root.join(format!("{topic}-{partition}"));
        self.salvage_in(&folder, offset).await
    }

    /// The same from the newest copy that [`crate::Past::Damaged`] has set aside, and that has any.
    pub async fn salvage_set_aside(
        &self,
        topic: &str,
        partition: i32,
        offset: Offset,
    ) -> Result<Bytes, StorageError> {
        let name = format!("{topic}-{partition}");
        let all = self.root.join(DIVERGED_FOLDER).join(name);
        let labels = self.list(&all).await?;
        for label in labels.iter().rev().filter(|it| it.starts_with(SET_ASIDE)) {
            let batches = self.salvage_in(&all.join(label), offset).await?;
            if !batches.is_empty() {
                return Ok(batches);
            }
        }
        Ok(Bytes::new())
    }

    async fn salvage_in(&self, folder: &Path, offset: Offset) -> Result<Bytes, StorageError> {
        let names = self.list(folder).await?;
        let segments = (names.iter()).filter_map(|name| base_offset_in(name, SEGMENT_EXTENSION));
        let segments = Vec::from_iter(segments);
        let first = segments.partition_point(|&base| base <= offset);
        for &segment in segments.iter().skip(first.saturating_sub(1)).take(2) {
            let batches = self.walk(&segment_path(folder, segment), 0, offset).await?;
            if !batches.is_empty() {
                return Ok(batches.into());
            }
        }
        Ok(Bytes::new())
    }

    async fn walk(&self, path: &Path, from: u64, offset: Offset) -> Result<Vec<u8>, StorageError> {
        let size = file_bytes(self, path).await?.unwrap_or_default();
        let (mut position, mut window, mut found) = (from, SCRUB_STEP_BYTES, Vec::new());
        while position < size && found.is_empty() {
            let range = position..size.min(position + window as u64);
            let stretch = Stretch::read(self, path, range).await?;
            let left = (size - position) as usize;
            let (passed, wanted) = pick(&stretch, left, offset, &mut found);
            (position, window) = (position + passed as u64, wanted.max(SCRUB_STEP_BYTES));
            yield_if_needed().await;
        }
        Ok(found)
    }
}

/// Adds the sound batches that end after `offset` to `found`. The file has `left` bytes from the stretch's
/// start on. Gives how many it is done with, and how many it needs to see after those.
fn pick(stretch: &Stretch, left: usize, offset: Offset, found: &mut Vec<u8>) -> (usize, usize) {
    let (mut from, end) = (0, stretch.bytes.len());
    while let Some((at, header)) = stretch.headers_in(from..end).next() {
        let after = at + header.size;
        let with_next_header = left.min(after + HEADER_BYTES);
        if after <= left && with_next_header > end {
            return (at, with_next_header - at);
        }
        if stretch.sound_at(at, end).is_err() {
            from = at + 1;
            continue;
        }
        // An offset that is too high would hide the batches that are wanted.
        let next = Header::parse(&stretch.bytes[after..]);
        let is_ahead = header.base_offset > offset
            && next.is_ok_and(|next| next.base_offset < header.next_offset());
        if header.next_offset() > offset && !is_ahead {
            found.extend_from_slice(&stretch.bytes[at..after]);
        }
        from = after;
    }
    // A header may straddle the end.
    let straddling = if end < left { HEADER_BYTES } else { 0 };
    (from.max(end - straddling), 0)
}
