//! A compacted segment while it is being written.
//!
//! Nobody waits for it, so a write that lacks room is given up and stalls no other.

use doppel_runtime::limits::{BLOCK_BYTES, BUFFER_BYTES};
use doppel_runtime::{Frozen, Offset, Open};

use crate::batch::Header;
use crate::error::During;
use crate::log::{INDEX_EXTENSION, Log, SEGMENT_EXTENSION};
use crate::summary::Segment;
use crate::{Index, StorageError, replace_file};

pub(super) struct Draft<'a> {
    log: &'a Log,
    pub(super) index: Index,
    /// The first batch's base offset, and the last one's end.
    offsets: Option<(Offset, Offset)>,
    written: u64,
    unwritten: Vec<u8>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(log: &'a Log) -> Self {
        Self {
            log,
            index: Index::default(),
            offsets: None,
            written: 0,
            unwritten: Vec::new(),
        }
    }

    pub(super) async fn push(&mut self, batch: &[u8]) -> Result<(), StorageError> {
        let header = Header::parse(batch).expect("it was checked or built here");
        self.index.note(&header, self.bytes());
        let first = self.offsets.map_or(header.base_offset, |(first, _)| first);
        self.offsets = Some((first, header.next_offset()));
        for piece in batch.chunks(BUFFER_BYTES) {
            self.unwritten.extend_from_slice(piece);
            if self.unwritten.len() >= BUFFER_BYTES {
                self.write(self.unwritten.len() / BLOCK_BYTES * BLOCK_BYTES)
                    .await?;
            }
        }
        Ok(())
    }

    /// Makes it and its index durable. `None` if it has no batch.
    pub(super) async fn finish(mut self) -> Result<Option<Segment>, StorageError> {
        let Some((base_offset, next_offset)) = self.offsets else {
            return Ok(None);
        };
        self.write(self.unwritten.len()).await?;
        let (store, path) = (&self.log.store, self.log.draft_path(SEGMENT_EXTENSION));
        let synced = async {
            let draft = store.files.open(&path, Open::Existing).await?;
            draft.file.truncate(self.written).await?;
            draft.file.sync().await
        };
        synced.await.during("sync", &path)?;
        // Its sync of the folder covers the segment's entry too.
        let (path, index) = (
            self.log.draft_path(INDEX_EXTENSION),
            self.index.encode(self.written),
        );
        let replace = replace_file(&*store.disk, &path, &index);
        store
            .files
            .with_descriptor(replace)
            .await
            .during("write", &path)?;
        Ok(Some(Segment {
            base_offset,
            next_offset,
            bytes: self.written,
            max_timestamp: self.index.max_timestamp(),
            earliest_aborted: self.index.view().earliest_aborted(),
        }))
    }

    /// No swap may be under way.
    pub(super) async fn discard(log: &Log) -> Result<(), StorageError> {
        for extension in [SEGMENT_EXTENSION, INDEX_EXTENSION] {
            log.store.remove_file(&log.draft_path(extension)).await?;
        }
        Ok(())
    }

    fn bytes(&self) -> u64 {
        self.written + self.unwritten.len() as u64
    }

    async fn write(&mut self, bytes: usize) -> Result<(), StorageError> {
        if bytes == 0 {
            return Ok(());
        }
        let (store, path) = (&self.log.store, self.log.draft_path(SEGMENT_EXTENSION));
        let blocks = Frozen::padded_copy(&self.unwritten[..bytes]);
        let written = async {
            // In the order of a catch-up's writes, which it queues with.
            let draft = store.files.open(&path, Open::Create).await?;
            let _place = store
                .write_queue
                .enter_bulk(bytes, crate::Precedence::Ordinary)
                .await;
            draft.file.write_at(blocks, self.written).await
        };
        written.await.during("write", &path)?;
        self.unwritten.drain(..bytes);
        self.written += bytes as u64;
        Ok(())
    }
}
