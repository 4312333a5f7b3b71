//! A part of a file as the disk has it, with the blocks that the disk cannot give.
//!
//! It is read past the tail cache, the pool and the cache of open files, so it takes nothing from readers.

use std::io;
use std::ops::Range;
use std::path::Path;

use doppel_runtime::limits::{BLOCK_BYTES, BUFFER_BYTES};
use doppel_runtime::{File, Offset, Open, align_down, align_up};

use crate::batch::{self, Header, MAGIC, MAGIC_AT};
use crate::error::{During, is_bad_medium};
use crate::log::Log;
use crate::log::cursor::Cursor;
use crate::{StorageError, Store};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Stretch {
    pub(super) position: u64,
    /// Zeros stand in for what is unreadable or missing.
    pub(super) bytes: Vec<u8>,
    unreadable: Vec<Range<usize>>,
}

impl Stretch {
    pub(super) async fn read(
        store: &Store,
        path: &Path,
        range: Range<u64>,
    ) -> Result<Self, StorageError> {
        let mut stretch = Self {
            position: range.start,
            bytes: Vec::with_capacity((range.end - range.start) as usize),
            unreadable: Vec::new(),
        };
        let read = async {
            match store.disk.open(path, Open::Existing).await {
                Ok(file) => stretch.fill(&*file, range.end).await?,
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
            stretch.lose_up_to(range.end);
            Ok(())
        };
        let read = store.files.with_descriptor(read).await;
        read.during("read", path).map(|()| stretch)
    }

    /// It stops early at the end of the file.
    async fn fill(&mut self, file: &dyn File, end: u64) -> io::Result<()> {
        // After an error, each block of that read is tried by itself.
        let mut singly_to = 0;
        while self.end() < end {
            let start = align_down(self.end());
            let bytes = match start < singly_to {
                true => BLOCK_BYTES,
                false => ((align_up(end) - start) as usize).min(BUFFER_BYTES),
            };
            match file.read_at(start, bytes).await {
                Ok(blocks) => {
                    let to = blocks.len().min((end - start) as usize);
                    let new = blocks.get((self.end() - start) as usize..to);
                    self.bytes.extend_from_slice(new.unwrap_or_default());
                    if blocks.len() < bytes {
                        break;
                    }
                }
                Err(error) if !is_bad_medium(&error) => return Err(error),
                Err(_) if bytes > BLOCK_BYTES => singly_to = start + bytes as u64,
                Err(_) => self.lose_up_to(end.min(start + BLOCK_BYTES as u64)),
            }
        }
        Ok(())
    }

    fn lose_up_to(&mut self, end: u64) {
        let lost = self.bytes.len()..(end - self.position) as usize;
        self.bytes.resize(lost.end, 0);
        match self.unreadable.last_mut() {
            Some(last) if last.end == lost.start => last.end = lost.end,
            _ if lost.is_empty() => {}
            _ => self.unreadable.push(lost),
        }
    }

    pub(super) fn end(&self) -> u64 {
        self.position + self.bytes.len() as u64
    }

    pub(super) fn is_readable(&self, range: Range<usize>) -> bool {
        let overlaps = |lost: &Range<usize>| lost.start < range.end && range.start < lost.end;
        !self.unreadable.iter().any(overlaps)
    }

    /// The batch that starts at `at` and ends by `end`, if it is readable and its CRC holds.
    pub(super) fn sound_at(&self, at: usize, end: usize) -> Result<Header, String> {
        let bytes = &self.bytes[at..end];
        let claimed = Header::parse(bytes).map_or(batch::HEADER_BYTES, |header| header.size);
        if !self.is_readable(at..end.min(at + claimed)) {
            return Err("the disk cannot read it, or the file ends too soon".to_owned());
        }
        let checked = batch::check(bytes).map_err(|cause| cause.to_string());
        checked.map(|batch| batch.header)
    }

    /// The places in `range` where a header makes sense.
    pub(super) fn headers_in(&self, range: Range<usize>) -> impl Iterator<Item = (usize, Header)> {
        let bytes = &self.bytes[..range.end];
        let marked = range.filter(move |at| bytes.get(at + MAGIC_AT) == Some(&(MAGIC as u8)));
        marked.filter_map(move |at| Some((at, Header::parse(&bytes[at..]).ok()?)))
    }
}

/// `None` if it does not exist.
pub(super) async fn file_bytes(store: &Store, path: &Path) -> Result<Option<u64>, StorageError> {
    let size = async { store.disk.open(path, Open::Existing).await?.size().await };
    match store.files.with_descriptor(size).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        size => size.during("open", path).map(Some),
    }
}

impl Log {
    /// Readable bytes of a segment. Those that are not in its file yet come from memory.
    pub(super) async fn stretch(
        &self,
        segment: Offset,
        range: Range<u64>,
    ) -> Result<Stretch, StorageError> {
        let in_file_to = {
            let state = self.state.borrow();
            match &state.summary.active {
                Some(active) if active.base_offset == segment => {
                    let writing = state.head.writing.iter().copied();
                    writing.fold(state.tail_position(), u64::min)
                }
                _ => range.end,
            }
        };
        let split = in_file_to.clamp(range.start, range.end);
        let mut cursor = Cursor::new(self, segment, split..range.end);
        let rest = cursor.contiguous(cursor.left()).await?;
        let path = self.segment_path(segment);
        let mut stretch = Stretch::read(&self.store, &path, range.start..split).await?;
        stretch.bytes.extend_from_slice(&rest);
        // A write that has failed meanwhile may have left a gap.
        self.check().map(|()| stretch)
    }
}
