//! Checkpoints, which move what the journal holds into the segments and so keep it short.

use std::rc::{Rc, Weak};

use doppel_runtime::limits::{
    BLOCK_BYTES, CHECKPOINT_INTERVAL_BYTES, CHECKPOINT_LEAST_BYTES, LOGS_AT_ONCE, SHARD_TAIL_BYTES,
    SNAPSHOT_LOG_SLACK_BYTES,
};
use doppel_runtime::spawn;
use futures::{StreamExt, stream};

use super::Store;
use crate::log::Rest;
use crate::{StorageError, journal};

/// Two seconds.
const CHECKPOINT_TICKS: u64 = 4;

impl Store {
    /// Moves what the journal holds into the segments, and starts another journal file.
    pub async fn checkpoint(&self) -> Result<(), StorageError> {
        self.changed
            .until(|| !self.checkpointing.replace(true))
            .await;
        let outcome = self.settle_logs(false).await;
        self.end_checkpoint();
        outcome
    }

    /// Makes everything durable in the segments, so that the next start has nothing to replay.
    /// There must be no appends after this.
    pub async fn close(&self) -> Result<(), StorageError> {
        self.closing.set(true);
        self.changed.raise();
        self.changed.until(|| self.cleanings.get() == 0).await;
        self.changed
            .until(|| !self.checkpointing.replace(true))
            .await;
        self.sync_logs(&Vec::from_iter(self.unsynced.take().into_values()))
            .await;
        self.checkpoint_high_watermarks();
        let mut outcome = self.settle_logs(true).await;
        // Settling journals the blocks that it rewrites. With those gone too, a partition's folder
        // can be taken to another disk.
        if outcome.is_ok() {
            outcome = self.settle_logs(false).await;
        }
        if outcome.is_ok() && self.stale_journal.borrow().is_none() {
            outcome = self.confirm_old_journals_gone().await;
        }
        self.journal.close();
        outcome
    }

    /// Ends the store's tasks and lets go of its logs, writing nothing. For tests that simulate many
    /// crashes in one process: a store and its logs otherwise keep each other alive.
    pub fn abandon(&self) {
        let cause = "its store has been abandoned".to_owned();
        self.journal.fail(StorageError::Journal(cause));
        self.unsynced.take();
        self.with_room_ahead.take();
        self.deleted.take();
    }

    pub(super) fn checkpoint_high_watermarks(&self) {
        for log in self.uncheckpointed.take().iter().filter_map(Weak::upgrade) {
            log.checkpoint_high_watermark();
        }
    }

    /// Makes sure that no replay will meet what the checkpoints so far have dropped.
    pub(crate) async fn confirm_old_journals_gone(&self) -> Result<(), StorageError> {
        self.stale_journal.borrow().clone().map_or(Ok(()), Err)?;
        self.sync_journal_folder().await
    }

    pub(crate) async fn sync_journal_folder(&self) -> Result<(), StorageError> {
        self.sync_folder(&journal::folder(&self.root)).await
    }

    /// Fails if the journal has, or if one of its files has had to stay whole.
    pub(crate) fn check_journal_files(&self) -> Result<(), StorageError> {
        self.journal.check()?;
        self.stale_journal.borrow().clone().map_or(Ok(()), Err)
    }

    pub(crate) fn may_have_journal(&self, generation: u64) -> bool {
        generation >= self.oldest_journal.get()
    }

    /// Removes the journal's files up to a generation. Callers share their checkpoints.
    pub(crate) async fn drop_journal_up_to(&self, generation: u64) -> Result<(), StorageError> {
        loop {
            let is_gone = || !self.may_have_journal(generation);
            self.changed
                .until(|| is_gone() || !self.checkpointing.get())
                .await;
            if is_gone() {
                return Ok(());
            }
            self.check_journal_files()?;
            self.checkpoint().await?;
        }
    }

    /// The tails, less a block for each log in the journal, whose length bounds those. A checkpoint
    /// costs every log a write and a sync, so it should have more than a block to write for each.
    pub(super) fn spare_tail_bytes(&self) -> usize {
        let logs = self.journal.log_count().max(self.settling_logs.get());
        self.tail_bytes.get().saturating_sub(logs * BLOCK_BYTES)
    }

    pub(super) fn checkpoint_if_due(self: &Rc<Self>) {
        let due = self.journal.is_long()
            || self.spare_tail_bytes() >= SHARD_TAIL_BYTES
            || self.has_much_to_recover();
        if due && self.journal.check().is_ok() && !self.checkpointing.replace(true) {
            let store = self.clone();
            spawn(async move {
                // A failure has taken its log or the journal offline, and is reported there.
                let _ = store.settle_logs(false).await;
                store.end_checkpoint();
            });
        }
    }

    /// Keeps what a recovery reads to the last seconds' appends, as far as that is worth a checkpoint.
    fn has_much_to_recover(&self) -> bool {
        let (bytes, age) = (
            self.since_checkpoint_bytes.get(),
            self.ticks.get() - self.checkpoint_tick.get(),
        );
        let worthwhile =
            CHECKPOINT_LEAST_BYTES.max(self.journal.log_count() * SNAPSHOT_LOG_SLACK_BYTES);
        bytes >= CHECKPOINT_INTERVAL_BYTES || (age >= CHECKPOINT_TICKS && bytes >= worthwhile)
    }

    fn end_checkpoint(&self) {
        self.checkpointing.set(false);
        self.settling_logs.set(0);
        self.changed.raise();
    }

    async fn settle_logs(&self, closing: bool) -> Result<(), StorageError> {
        self.journal.check()?;
        self.since_checkpoint_bytes.set(0);
        self.checkpoint_tick.set(self.ticks.get());
        let (old_journal, mut logs) = self.journal.next_generation(self);
        if closing {
            logs.append(&mut self.with_room_ahead.borrow_mut());
        }
        self.settling_logs.set(logs.len());
        let mut may_keep = SHARD_TAIL_BYTES / 2 / BLOCK_BYTES;
        let settled = stream::iter(logs.values()).map(|log| {
            log.checkpoint(if closing {
                Rest::Trimmed
            } else if may_keep > 0 && !log.has_slowed() {
                may_keep -= 1;
                Rest::KeepLastBlock
            } else {
                Rest::Whole
            })
        });
        let outcomes: Vec<_> = settled.buffered(LOGS_AT_ONCE).collect().await;
        let failed = logs.keys().zip(&outcomes).filter(|it| it.1.is_err());
        let failed = failed.map(|(log, _)| log.clone()).collect();
        let keep_old = |error: &StorageError| drop(self.stale_journal.replace(Some(error.clone())));
        self.journal.sync().await.inspect_err(keep_old)?;
        let retired = Box::pin(self.salvage.retire(self, old_journal, failed)).await;
        if let Err(error) = retired.inspect_err(keep_old) {
            tracing::warn!("{error}");
        }
        if self.stale_journal.borrow().is_none() {
            self.oldest_journal.set(self.journal.generation());
        }
        // A log that has failed is offline. It stops no other, but a shutdown is not clean.
        outcomes.into_iter().filter(|_| closing).collect()
    }
}
