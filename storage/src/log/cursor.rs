//! Walks a segment's batches, from memory where they still are and from the disk elsewhere.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};
use doppel_runtime::limits::BUFFER_BYTES;
use doppel_runtime::{Frozen, Offset, Open, align_down, align_up};

use super::ahead::Ahead;
use super::{Log, segment_path};
use crate::batch::{BatchError, HEADER_BYTES, Header};
use crate::error::{During, is_bad_medium};
use crate::{StorageError, Store};

pub(super) struct Cursor<'a> {
    log: &'a Log,
    segment: Offset,
    /// No batch from here on starts before it.
    offset: Offset,
    /// The start of the next batch.
    position: u64,
    end: u64,
    /// The segment's bytes from `position` on, as far as they have been loaded.
    loaded: VecDeque<Bytes>,
    loaded_to: u64,
    /// Loads go as far as this in one piece, where they can.
    read_ahead_to: u64,
    is_on_disk: bool,
}

/// The blocks that hold the first part of `range`.
pub(super) async fn read_blocks(
    store: &Store,
    path: &Path,
    range: Range<u64>,
) -> io::Result<Frozen> {
    let start = align_down(range.start);
    let bytes = ((align_up(range.end) - start) as usize).min(BUFFER_BYTES);
    let _permit = store.reads.acquire().await;
    let segment = store.files.open(path, Open::Existing).await?;
    let charge = store.pool.charge(bytes.next_power_of_two());
    Ok(segment.file.read_at(start, bytes).await?.charged(charge))
}

impl<'a> Cursor<'a> {
    /// `range` must start at a batch, and all of it must have been written.
    pub(super) fn new(log: &'a Log, segment: Offset, range: Range<u64>) -> Self {
        Self {
            log,
            segment,
            offset: segment,
            position: range.start,
            end: range.end,
            loaded: VecDeque::new(),
            loaded_to: range.start,
            read_ahead_to: range.end,
            is_on_disk: false,
        }
    }

    pub(super) fn log(&self) -> &'a Log {
        self.log
    }

    pub(super) fn offset(&self) -> Offset {
        self.offset
    }

    pub(super) fn set_offset(&mut self, offset: Offset) {
        self.offset = offset;
    }

    /// Whether any of its bytes have come from the disk.
    pub(super) fn is_on_disk(&self) -> bool {
        self.is_on_disk
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    /// The bytes up to the end of the range.
    pub(super) fn left(&self) -> usize {
        (self.end - self.position) as usize
    }

    pub(super) fn read_ahead(&mut self, bytes: usize) {
        self.read_ahead_to = self.position.saturating_add(bytes as u64);
    }

    /// Starts where an earlier read ended, if that is in this segment. Says whether it is.
    pub(super) async fn resume(&mut self, ahead: &Ahead) -> bool {
        let (buffers, range) = (ahead.take().await, &ahead.range);
        if ahead.segment != self.segment || range.start > self.end {
            return false;
        }
        (self.position, self.loaded_to) = (range.start, range.start);
        let end = range.end.min(self.end);
        let starts = (align_down(range.start)..end).step_by(BUFFER_BYTES);
        for (start, blocks) in starts.zip(buffers) {
            let to = end.min(start + blocks.len() as u64);
            // A read may have been short.
            if !(start..to).contains(&self.loaded_to) {
                break;
            }
            let wanted = (self.loaded_to - start) as usize..(to - start) as usize;
            let piece = self.log.store.pool.lend(&blocks, wanted);
            self.loaded.push_back(piece);
            (self.loaded_to, self.is_on_disk) = (to, true);
        }
        true
    }

    /// If this cursor has needed the disk, remembers that `offset` is `after` bytes on, and has `bytes`
    /// from there read ahead.
    pub(super) fn leave(&self, offset: Offset, after: usize, bytes: usize) {
        let start = self.position + after as u64;
        if self.is_on_disk && start < self.end {
            let end = start.saturating_add(bytes as u64).min(self.end);
            if let Err(on_disk_to) = self.in_memory(start..end) {
                (self.log).read_ahead(offset, self.segment, start..on_disk_to);
            }
        }
    }

    /// The header of the batch that starts `ahead` bytes on, if the batch lies inside the range.
    /// `None` at the end. Everything up to it gets loaded.
    pub(super) async fn peek(
        &mut self,
        ahead: usize,
    ) -> Result<Option<Result<Header, BatchError>>, StorageError> {
        let left = self.left() - ahead;
        if left == 0 {
            return Ok(None);
        }
        let wanted = left.min(HEADER_BYTES);
        self.load(ahead + wanted).await?;
        // Headers are read in order, so this one is in the last piece or close to it.
        let (mut first, mut to_end) = (self.loaded.len(), 0);
        let behind_end = (self.loaded_to - self.position) as usize - ahead;
        while to_end < behind_end {
            first -= 1;
            to_end += self.loaded[first].len();
        }
        let opening = &self.loaded[first][to_end - behind_end..];
        let header = if opening.len() >= wanted {
            Header::parse(opening)
        } else {
            let bytes = opening
                .iter()
                .chain(self.loaded.range(first + 1..).flatten());
            Header::parse(&Vec::from_iter(bytes.take(wanted).copied()))
        };
        let whole = |header: Header| {
            (header.size <= left)
                .then_some(header)
                .ok_or(BatchError::Truncated)
        };
        Ok(Some(header.and_then(whole)))
    }

    /// Like [`Self::peek`], for a look past the batch at hand. What is wrong there shows in its own turn.
    pub(super) async fn header_after(&mut self, ahead: usize) -> Option<Header> {
        self.peek(ahead).await.ok()??.ok()
    }

    /// Whether the batch that starts `ahead` bytes on lies within `offsets`, which start where the one before it
    /// ends. No CRC covers its offset, so a hole before it counts only if the next batch leaves room for it.
    pub(super) async fn is_in_order(
        &mut self,
        ahead: usize,
        header: &Header,
        offsets: Range<Offset>,
    ) -> bool {
        let (base, end) = (header.base_offset, header.next_offset());
        if base < offsets.start || end > offsets.end {
            return false;
        }
        let overlapping = offsets.start + (end - base)..end;
        overlapping.is_empty()
            || !(self.header_after(ahead + header.size).await)
                .is_some_and(|next| overlapping.contains(&next.base_offset))
    }

    /// The next header of a range that must be sound. `after` is for the error.
    pub(super) async fn header(&mut self, after: Offset) -> Result<Option<Header>, StorageError> {
        let header = self.peek(0).await?.transpose();
        header.map_err(|cause| self.damaged(after, cause))
    }

    /// The scrub is asked to look there too.
    pub(super) fn damaged(&self, offset: Offset, cause: impl ToString) -> StorageError {
        self.log.suspect(offset);
        StorageError::Damaged {
            path: self.path(),
            position: self.position,
            offset,
            cause: cause.to_string(),
        }
    }

    /// Moves on without loading what it passes.
    pub(super) fn skip(&mut self, mut bytes: usize) {
        self.position += bytes as u64;
        self.loaded_to = self.loaded_to.max(self.position);
        while let Some(piece) = self.loaded.pop_front_if(|piece| piece.len() <= bytes) {
            bytes -= piece.len();
        }
        if let Some(piece) = self.loaded.front_mut() {
            piece.advance(bytes);
        }
    }

    /// The next `bytes`, in pieces, without moving on.
    pub(super) async fn pieces(&mut self, mut bytes: usize) -> Result<Vec<Bytes>, StorageError> {
        self.load(bytes).await?;
        let pieces = self.loaded.iter().map_while(|piece| {
            let taken = piece.len().min(bytes);
            bytes -= taken;
            (taken > 0).then(|| piece.slice(..taken))
        });
        Ok(pieces.collect())
    }

    /// The next `bytes` in one piece, without moving on.
    pub(super) async fn contiguous(&mut self, bytes: usize) -> Result<Bytes, StorageError> {
        let mut pieces = self.pieces(bytes).await?;
        Ok(match pieces.len() {
            1 => pieces.remove(0),
            _ => pieces.concat().into(),
        })
    }

    fn path(&self) -> PathBuf {
        segment_path(&self.log.folder, self.segment)
    }

    /// Makes sure that the next `bytes` are in memory.
    pub(super) async fn load(&mut self, bytes: usize) -> Result<(), StorageError> {
        let needed_to = self.position + bytes as u64;
        while self.loaded_to < needed_to {
            let to = needed_to.max(self.read_ahead_to).min(self.end);
            let piece = match self.in_memory(self.loaded_to..to) {
                Ok(piece) => piece,
                Err(on_disk_to) => {
                    self.is_on_disk = true;
                    match self.on_disk(self.loaded_to..on_disk_to).await {
                        // The block that cannot be read may be one that is not needed.
                        Err(StorageError::Damaged { .. }) if on_disk_to > needed_to => {
                            self.read_ahead_to = 0;
                            continue;
                        }
                        piece => piece?,
                    }
                }
            };
            self.loaded_to += piece.len() as u64;
            self.loaded.push_back(piece);
        }
        Ok(())
    }

    /// The first part of `range`, or else how far it must come from the disk.
    fn in_memory(&self, range: Range<u64>) -> Result<Bytes, u64> {
        let state = self.log.state.borrow();
        let active = state.summary.active.as_ref();
        if active.is_none_or(|active| active.base_offset != self.segment) {
            return Err(range.end);
        }
        let within = |start: u64, bytes: usize| {
            (range.start - start) as usize..bytes.min((range.end - start) as usize)
        };
        let (head, tail_position) = (&state.head, state.tail_position());
        if range.start >= tail_position {
            let bytes = &head.tail[within(tail_position, head.tail.len())];
            return Ok(Bytes::copy_from_slice(bytes));
        }
        let later = head
            .extents
            .partition_point(|extent| extent.position <= range.start);
        if let Some(extent) = later.checked_sub(1).map(|at| &head.extents[at])
            && range.start < extent.position + extent.bytes as u64
            && let Some(buffer) = extent.buffer.upgrade()
        {
            let pool = &self.log.store.pool;
            return Ok(pool.lend(&buffer, within(extent.position, extent.bytes)));
        }
        // An extent that is still in memory may not have been written yet.
        let mut later = head.extents.range(later..);
        let next = later.find(|extent| extent.buffer.upgrade().is_some());
        let next = next.map_or(tail_position, |extent| extent.position);
        Err(range.end.min(next).min(tail_position))
    }

    /// The first part of `range`.
    async fn on_disk(&self, range: Range<u64>) -> Result<Bytes, StorageError> {
        let (store, path) = (&self.log.store, self.path());
        let start = align_down(range.start);
        let blocks = match read_blocks(store, &path, range.clone()).await {
            Err(error) if is_bad_medium(&error) => return Err(self.damaged(self.offset, error)),
            blocks => blocks.during("read", &path)?,
        };
        let wanted = (range.start - start) as usize..blocks.len().min((range.end - start) as usize);
        if wanted.is_empty() {
            return Err(self.damaged(self.offset, "the file ends too soon"));
        }
        Ok(store.pool.lend(&blocks, wanted))
    }
}
