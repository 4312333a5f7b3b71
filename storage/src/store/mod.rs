//! What the logs of one shard share: the journal, the pool and open files.
//!
//! Nothing here reads a clock. The shard calls [`Store::tick`], so a seeded test replays exactly.

mod checkpoint;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use doppel_runtime::limits::{
    BUFFER_BYTES, LOGS_AT_ONCE, MAPPED_INDEXES, READS_IN_FLIGHT, SHARD_TAIL_BYTES,
};
use doppel_runtime::{Disk, Pool, ShardId, Signal, spawn};
use futures::{StreamExt, stream};
use hashlink::LruCache;
use tokio::sync::{Mutex, Semaphore};

use crate::error::During;
use crate::index::SealedIndex;
use crate::journal::{Journal, Logs, Salvage};
use crate::log::{ReadsAhead, Rest};
use crate::open_files::{OpenFiles, remove_if};
use crate::write_queue::{LiveWrites, WriteQueue};
use crate::{Log, StorageError, SyncedPoints, read_sealed_file};

pub struct StoreOptions {
    pub disk: Rc<dyn Disk>,
    /// The data folder, whose journals have been replayed.
    pub root: PathBuf,
    pub synced_points: Arc<SyncedPoints>,
    pub shard: ShardId,
    pub pool: Rc<Pool>,
    /// How many files this shard's logs may hold open.
    pub descriptors: usize,
    /// The large writes that may be with the disk at once, while it has live records.
    pub write_queue_bytes: usize,
    /// Shared by all the stores of one data folder.
    pub live_writes: LiveWrites,
}

pub struct Store {
    pub(crate) disk: Rc<dyn Disk>,
    pub(crate) root: PathBuf,
    pub(crate) synced_points: Arc<SyncedPoints>,
    pub(crate) shard: ShardId,
    pub(crate) pool: Rc<Pool>,
    pub(crate) journal: Journal,
    pub(crate) salvage: Salvage,
    pub(crate) files: OpenFiles,
    pub(crate) indexes: RefCell<LruCache<PathBuf, Rc<SealedIndex>>>,
    pub(crate) reads: Semaphore,
    pub(crate) reads_ahead: ReadsAhead,
    pub(crate) write_queue: WriteQueue,
    /// Small appends that are in memory because no segment has them yet.
    pub(crate) tail_bytes: Cell<usize>,
    pub(crate) ticks: Cell<u64>,
    /// The logs with appends that no sync in the background has taken on yet.
    pub(crate) unsynced: RefCell<Logs>,
    /// The logs whose high watermark has moved since its checkpoint.
    pub(crate) uncheckpointed: RefCell<Vec<Weak<Log>>>,
    /// Whether one is under way for the logs that need the journal alone, and for the others.
    syncing: [Cell<bool>; 2],
    /// The logs that have space set aside in their segment, or a tail in the pool.
    with_room_ahead: RefCell<Logs>,
    since_checkpoint_bytes: Cell<usize>,
    checkpoint_tick: Cell<u64>,
    checkpointing: Cell<bool>,
    /// The logs of the checkpoint under way.
    pub(crate) settling_logs: Cell<usize>,
    /// Why a journal file that a checkpoint should have removed is still there.
    stale_journal: RefCell<Option<StorageError>>,
    /// How many operations wait for room on the disk, and why the last one had to.
    stalled: RefCell<(usize, Option<StorageError>)>,
    /// How many syncs of the data folder have begun, and how the last one ended.
    root_syncs: Cell<u64>,
    last_root_sync: Mutex<Result<(), StorageError>>,
    copied_bytes: Cell<u64>,
    /// The journal files of all generations before this one have been removed.
    oldest_journal: Cell<u64>,
    /// The logs that retention or compaction is at.
    pub(crate) cleanings: Cell<usize>,
    pub(crate) closing: Cell<bool>,
    pub(crate) suspicions: Cell<u64>,
    /// The logs of deleted topics, until they have come to rest.
    pub(crate) deleted: RefCell<Vec<Rc<Log>>>,
    /// Raised by a tick, by the end of a checkpoint, and when a cleaning ends or should.
    pub(crate) changed: Signal,
}

impl Store {
    pub fn start(options: StoreOptions) -> Rc<Self> {
        let store = Rc::new(Self {
            files: OpenFiles::new(options.disk.clone(), options.descriptors),
            disk: options.disk,
            root: options.root,
            synced_points: options.synced_points,
            shard: options.shard,
            pool: options.pool,
            journal: Journal::default(),
            salvage: Salvage::default(),
            indexes: RefCell::new(LruCache::new(MAPPED_INDEXES)),
            reads: Semaphore::new(READS_IN_FLIGHT),
            reads_ahead: ReadsAhead::default(),
            write_queue: WriteQueue::new(options.write_queue_bytes, options.live_writes),
            tail_bytes: Cell::new(0),
            ticks: Cell::new(0),
            unsynced: RefCell::default(),
            uncheckpointed: RefCell::default(),
            syncing: Default::default(),
            with_room_ahead: RefCell::default(),
            since_checkpoint_bytes: Cell::new(0),
            checkpoint_tick: Cell::new(0),
            checkpointing: Cell::new(false),
            settling_logs: Cell::new(0),
            stale_journal: RefCell::default(),
            stalled: RefCell::default(),
            root_syncs: Cell::new(0),
            last_root_sync: Mutex::new(Ok(())),
            copied_bytes: Cell::new(0),
            oldest_journal: Cell::new(0),
            cleanings: Cell::new(0),
            closing: Cell::new(false),
            suspicions: Cell::new(0),
            deleted: RefCell::default(),
            changed: Signal::default(),
        });
        spawn(Journal::write_frames(store.clone()));
        spawn(Journal::sync_frames(store.clone()));
        store
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Record bytes that were copied in user space on their way to disk.
    pub fn copied_bytes(&self) -> u64 {
        self.copied_bytes.get()
    }

    /// Says that someone waits for an append of `bytes`, so that catch-ups make way for its like.
    pub fn note_live(&self, bytes: usize) {
        if bytes < BUFFER_BYTES {
            self.write_queue.note_live();
        }
    }

    /// Whether any shard has lately had such appends on this disk.
    pub fn has_live_records(&self) -> bool {
        self.write_queue.is_shallow()
    }

    pub fn count_copy(&self, bytes: usize) {
        self.copied_bytes.update(|copied| copied + bytes as u64);
    }

    /// Starts to sync what has been appended. Logs whose kind of sync is still under way are left
    /// for a later call, so that syncs never pile up on a slow disk.
    pub fn sync_appended(self: &Rc<Self>) {
        // Apart, so that the small appends do not wait for the segments of the large ones.
        for (kind, is_journaled) in [true, false].into_iter().enumerate() {
            if self.syncing[kind].get() {
                continue;
            }
            let logs: Vec<_> = (self.unsynced.borrow_mut())
                .extract_if(.., |_, log| log.is_all_journaled() == is_journaled)
                .map(|(_, log)| log)
                .collect();
            if !logs.is_empty() {
                self.syncing[kind].set(true);
                let store = self.clone();
                spawn(async move {
                    store.sync_logs(&logs).await;
                    store.syncing[kind].set(false);
                });
            }
        }
    }

    /// Syncs, tries stalled writes again, and gives back the space of logs that have slowed down.
    pub fn tick(self: &Rc<Self>) {
        self.ticks.update(|ticks| ticks + 1);
        self.changed.raise();
        self.pool.collect_loans();
        self.reads_ahead.expire(self.ticks.get());
        self.write_queue.tick();
        self.sync_appended();
        if !self.checkpointing.get() {
            let mut with_room_ahead = self.with_room_ahead.borrow_mut();
            for (_, log) in with_room_ahead
                .extract_if(.., |_, log| log.has_slowed())
                .take(LOGS_AT_ONCE)
            {
                spawn(async move { drop(log.checkpoint(Rest::Trimmed).await) });
            }
        }
        self.checkpoint_high_watermarks();
        self.journal.vouch();
        self.checkpoint_if_due();
    }

    pub(crate) async fn list(&self, folder: &Path) -> Result<Vec<String>, StorageError> {
        let names = self.files.with_descriptor(self.disk.list(folder));
        names.await.during("list", folder)
    }

    pub(crate) async fn read_sealed(&self, path: &Path) -> Result<Vec<u8>, StorageError> {
        let file = read_sealed_file(&*self.disk, path);
        self.files.with_descriptor(file).await.during("read", path)
    }

    /// It need not exist.
    pub(crate) async fn remove_file(&self, path: &Path) -> Result<(), StorageError> {
        match self.files.remove(path).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.during("remove", path),
        }
    }

    /// Makes logs durable with one sync of the journal. A failure takes its log or the journal
    /// offline, and is reported there.
    async fn sync_logs(&self, logs: &[Rc<Log>]) {
        let begun = stream::iter(logs)
            .map(async |log| Some((log, log.begin_sync(log.end_offset()).await.ok()??)));
        let begun: Vec<_> = begun.buffer_unordered(LOGS_AT_ONCE).collect().await;
        if self.journal.sync().await.is_ok() {
            begun
                .into_iter()
                .flatten()
                .for_each(|(log, point)| log.end_sync(point));
        }
    }

    pub(crate) async fn sync_folder(&self, folder: &Path) -> Result<(), StorageError> {
        let sync = self.files.with_descriptor(self.disk.sync_folder(folder));
        sync.await.during("sync", folder)
    }

    /// Makes the logs' folders so far durable. Callers share their syncs.
    pub(crate) async fn sync_root(&self) -> Result<(), StorageError> {
        let begun_before = self.root_syncs.get();
        let mut last = self.last_root_sync.lock().await;
        if self.root_syncs.get() == begun_before {
            self.root_syncs.set(begun_before + 1);
            *last = self.sync_folder(&self.root).await;
        }
        last.clone()
    }

    /// Drops what the store keeps of logs that are at rest.
    pub(crate) fn forget(&self, logs: &[Rc<Log>]) {
        for log in logs {
            self.with_room_ahead.borrow_mut().remove(log.name());
        }
        let folders: HashSet<&Path> = logs.iter().map(|log| log.folder()).collect();
        let is_theirs = |path: &Path| path.parent().is_some_and(|it| folders.contains(it));
        self.files.close_if(is_theirs);
        remove_if(&mut self.indexes.borrow_mut(), is_theirs);
    }

    /// Fails while the disk is full, and waits while the journal or the tails are at their limit.
    pub(crate) async fn admit(self: &Rc<Self>) -> Result<(), StorageError> {
        self.checkpoint_if_due();
        let over = || self.journal.is_long() || self.spare_tail_bytes() >= 2 * SHARD_TAIL_BYTES;
        let may_go = || !(self.checkpointing.get() && over()) || self.check().is_err();
        self.changed.until(may_go).await;
        self.check()?;
        self.journal.room().await;
        Ok(())
    }

    /// Whether the journal has failed, so that no append will be taken until the node restarts.
    pub fn has_failed(&self) -> bool {
        self.journal.check().is_err()
    }

    /// Whether appends are being taken.
    pub fn check(&self) -> Result<(), StorageError> {
        self.journal.check()?;
        self.stalled.borrow().1.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn note_append(&self, log: &Rc<Log>, bytes: usize) {
        self.since_checkpoint_bytes.update(|total| total + bytes);
        let mut unsynced = self.unsynced.borrow_mut();
        unsynced
            .entry(log.name().clone())
            .or_insert_with(|| log.clone());
    }

    pub(crate) fn note_room_ahead(&self, log: &Rc<Log>) {
        let mut with_room_ahead = self.with_room_ahead.borrow_mut();
        with_room_ahead.insert(log.name().clone(), log.clone());
    }

    /// Repeats an operation at each tick for as long as it lacks disk space or a descriptor. It
    /// must start afresh each time, and so must never be the sync of earlier writes.
    pub(crate) async fn insist<T>(
        &self,
        action: &'static str,
        path: &Path,
        mut operation: impl AsyncFnMut() -> io::Result<T>,
    ) -> Result<T, StorageError> {
        let mut outcome = operation().await;
        let Some(cause) = outcome.as_ref().err().filter(|error| is_shortage(error)) else {
            return outcome.during(action, path);
        };
        let full = StorageError::Full {
            path: path.to_owned(),
            cause: cause.to_string(),
        };
        {
            let (count, reason) = &mut *self.stalled.borrow_mut();
            if *count == 0 {
                tracing::error!("{full}");
            }
            (*count, *reason) = (*count + 1, Some(full));
        }
        while outcome.as_ref().is_err_and(is_shortage) {
            let tick = self.ticks.get();
            self.changed.until(|| self.ticks.get() > tick).await;
            outcome = operation().await;
        }
        let (count, reason) = &mut *self.stalled.borrow_mut();
        *count -= 1;
        if *count == 0 {
            tracing::info!(
                "there is room again, and writes resume on shard {}",
                self.shard
            );
            *reason = None;
        }
        outcome.during(action, path)
    }
}

fn is_shortage(error: &io::Error) -> bool {
    use io::ErrorKind::{QuotaExceeded, StorageFull};
    // ENFILE and EMFILE have no kind of their own.
    matches!(error.kind(), StorageFull | QuotaExceeded)
        || matches!(error.raw_os_error(), Some(23 | 24))
}
