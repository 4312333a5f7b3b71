//! Bringing a log to rest in its own files: for a checkpoint, and to seal a segment.

use std::path::Path;
use std::rc::Rc;

use doppel_runtime::Open;
use doppel_runtime::limits::{
    SNAPSHOT_AFTER_BYTES, SNAPSHOT_LOG_SLACK_BYTES, SNAPSHOT_SLACK_BYTES,
};

use super::{Head, Log, SNAPSHOT_FILE, segment_path};
use crate::{StorageError, replace_file};

/// How far a log settles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rest {
    /// The last partial block stays in memory, and is journaled anew. That spares a busy log a
    /// read and a sync of the journal before its next write.
    KeepLastBlock,
    /// All is in the segment.
    Whole,
    /// The segment also loses its padding and its preallocated space.
    Trimmed,
}

impl Log {
    /// Ends the log's need for what the journal holds so far.
    pub(crate) async fn checkpoint(self: &Rc<Self>, rest: Rest) -> Result<(), StorageError> {
        let _turn = self.head_turn.lock().await;
        let settled = self.settle(rest).await;
        if settled.is_err() {
            // The tail of a log that is offline must not keep checkpoints coming.
            let tail = std::mem::take(&mut self.state.borrow_mut().head.tail);
            self.store.tail_bytes.update(|total| total - tail.len());
        }
        if self.check() == Err(StorageError::Deleted) {
            return Ok(());
        }
        settled?;
        // A log that still has a tail is in the new journal, so the next checkpoint comes back to it.
        let slack = match self.state.borrow().head.tail.is_empty() {
            true => 0,
            false => SNAPSHOT_LOG_SLACK_BYTES
                .min(SNAPSHOT_SLACK_BYTES / self.store.settling_logs.get().max(1)),
        };
        if self.state.borrow().since_snapshot_bytes >= SNAPSHOT_AFTER_BYTES.max(slack) {
            if rest == Rest::KeepLastBlock {
                self.store.journal.sync().await?;
            }
            match self.snapshot().await {
                Err(_) if self.check() == Err(StorageError::Deleted) => {}
                stored => stored?,
            }
        }
        Ok(())
    }

    /// Seals the active segment. It is whole and durable before the next one exists, so recovery
    /// looks for a torn tail in the last segment alone.
    pub(super) async fn roll(self: &Rc<Self>) -> Result<(), StorageError> {
        let Some((base_offset, index)) = self.state.borrow().summary.index_file() else {
            return Ok(());
        };
        self.settle(Rest::Trimmed).await?;
        self.replace(&self.index_path(base_offset), &index).await?;
        {
            let state = &mut *self.state.borrow_mut();
            state.summary.seal();
            state.head = Head::default();
            state.readable = state.point();
        }
        self.note_sealed(base_offset);
        self.snapshot().await
    }

    /// Writes the tail out and syncs the segment.
    pub(super) async fn settle(self: &Rc<Self>, rest: Rest) -> Result<(), StorageError> {
        self.try_settle(rest)
            .await
            .map_err(|error| self.fail(error))
    }

    async fn try_settle(self: &Rc<Self>, rest: Rest) -> Result<(), StorageError> {
        self.check()?;
        let size = self.state.borrow().summary.active_bytes();
        let must_trim = || rest == Rest::Trimmed && self.state.borrow().head.file_bytes > size;
        let has_tail = !self.state.borrow().head.tail.is_empty();
        if has_tail && rest == Rest::KeepLastBlock {
            self.flush_tail().await?;
            let state = self.state.borrow();
            let (segment, position) = (state.active_base(), state.tail_position());
            self.store
                .journal
                .push_bytes(self, segment, position, &state.head.tail);
        } else if has_tail || must_trim() {
            // Also without a tail: to cut a file inside a block, the kernel rewrites that block.
            self.reclaim_last_block().await?;
            let tail_bytes = self.state.borrow().head.tail.len();
            self.write_tail(tail_bytes);
        }
        self.wait_for(|state| state.head.writing.is_empty() && state.unwritten.is_empty())
            .await?;
        if must_trim() {
            let path = segment_path(&self.folder, self.state.borrow().active_base());
            let truncate = async || {
                let segment = self.store.files.open(&path, Open::Existing).await?;
                segment.file.truncate(size).await
            };
            self.store.insist("trim", &path, truncate).await?;
            let head = &mut self.state.borrow_mut().head;
            (head.file_bytes, head.changed) = (size, true);
        }
        self.sync_segment().await
    }

    /// All must be durable, since a snapshot vouches for all that it covers.
    pub(super) async fn snapshot(&self) -> Result<(), StorageError> {
        let snapshot = self.state.borrow().summary.snapshot();
        self.replace(&self.folder.join(SNAPSHOT_FILE), &snapshot)
            .await?;
        self.state.borrow_mut().since_snapshot_bytes = 0;
        Ok(())
    }

    pub(super) async fn replace(&self, path: &Path, content: &[u8]) -> Result<(), StorageError> {
        let store = &self.store;
        let replace = async || {
            let replace = replace_file(&*store.disk, path, content);
            store.files.with_descriptor(replace).await
        };
        let replaced = store.insist("write", path, replace).await;
        replaced.map_err(|error| self.fail(error))
    }
}
