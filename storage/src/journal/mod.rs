//! A shard's journal, which makes the small appends of all its logs durable with one write and one
//! sync.
//!
//! Entries gather in a frame while the frame before is being written, which is the group commit.
//! Frames are numbered from 1 in each boot. One task writes them and another syncs them, so a slow
//! sync keeps no record from its readers.

mod entry;
mod replay;
mod salvage;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use doppel_runtime::limits::{JOURNAL_BYTES, JOURNAL_QUEUE_BYTES};
use doppel_runtime::{Offset, Pool, Signal};
use tokio::sync::Mutex;

pub(crate) use self::entry::{SyncedPoint, folder};
pub use self::replay::{SyncedPoints, replay_journals};
pub(crate) use self::salvage::Salvage;
use crate::error::During;
use crate::frames::{Draft, FrameWriter, Written};
use crate::{DeletedLogs, Log, StorageError, Store};

/// The file grows in steps of this, so that few writes have to extend it.
const GROWTH_BYTES: u64 = 4 << 20;

pub(crate) type Logs = BTreeMap<Rc<str>, Rc<Log>>;

#[derive(Default)]
struct Queue {
    entries: Draft,
    /// About the largest of the last frames, which saves the next from growing in steps.
    expected_bytes: usize,
    /// The logs that become readable once these entries are written.
    waiting: Logs,
    /// The logs that have bytes in the current generation.
    dirty: Logs,
    /// Every point of this boot. Each generation opens with them, so the one before can go.
    points: BTreeMap<Rc<str>, SyncedPoint>,
    generation: u64,
    generation_bytes: usize,
}

impl Queue {
    fn put_synced(&mut self, log: &str, point: SyncedPoint, pool: &Pool) {
        let size = entry::synced_size(log, point);
        let mut room = self.entries.extend(size, self.expected_bytes, pool);
        entry::put_synced(&mut room, log, point);
    }

    fn is_empty(&self) -> bool {
        self.entries.len() == 0
    }
}

#[derive(Default)]
pub(crate) struct Journal {
    queue: RefCell<Queue>,
    /// The last frame that was taken from the queue, written, and synced.
    taken: Cell<u64>,
    written: Cell<u64>,
    synced: Cell<u64>,
    /// The frames whose sync is waited for, ascending.
    awaited: RefCell<VecDeque<u64>>,
    /// What has been written since the last sync began, and to which file.
    unsynced: RefCell<Option<(Written, Rc<Path>)>>,
    /// One sync at a time, since the kernel reports a failure to only one of two.
    sync_turn: Mutex<()>,
    /// Whether the last frame has been synced and no later one says so, and whether to write one.
    unvouched: Cell<bool>,
    vouch_wanted: Cell<bool>,
    fault: RefCell<Option<StorageError>>,
    closed: Cell<bool>,
    work: Signal,
    sync_work: Signal,
    progress: Signal,
}

impl Journal {
    /// Queues bytes of a segment, and gives the number of the frame that will hold them.
    pub(crate) fn push_bytes(
        &self,
        log: &Rc<Log>,
        segment: Offset,
        position: u64,
        bytes: &[u8],
    ) -> u64 {
        let queue = &mut *self.queue.borrow_mut();
        let (size, pool) = (entry::bytes_size(log.name(), bytes), log.store().pool());
        let mut room = queue.entries.extend(size, queue.expected_bytes, pool);
        entry::put_bytes(&mut room, log.name(), segment, position, bytes);
        for logs in [&mut queue.waiting, &mut queue.dirty] {
            logs.entry(log.name().clone())
                .or_insert_with(|| log.clone());
        }
        self.work.raise();
        self.taken.get() + 1
    }

    /// All of the log before the point must be in the journal already, or synced in its segments.
    pub(crate) fn push_synced(&self, log: &Log, point: SyncedPoint) {
        let (queue, name) = (&mut *self.queue.borrow_mut(), log.name());
        queue.put_synced(name, point, log.store().pool());
        queue.points.entry(name.clone()).or_default().raise(point);
        self.work.raise();
    }

    /// Makes all that has been queued durable.
    pub(crate) async fn sync(&self) -> Result<(), StorageError> {
        let frame = self.taken.get() + u64::from(!self.queue.borrow().is_empty());
        if frame
            > self
                .awaited
                .borrow()
                .back()
                .copied()
                .unwrap_or(self.synced.get())
        {
            self.awaited.borrow_mut().push_back(frame);
            self.sync_work.raise();
        }
        let ended = || self.synced.get() >= frame || self.check().is_err();
        self.progress.until(ended).await;
        self.check()
    }

    /// Has an empty frame follow the last synced one, if none does. Without it, damage to that frame
    /// would pass for a torn write.
    pub(crate) fn vouch(&self) {
        self.vouch_wanted.set(self.unvouched.get());
        self.work.raise();
    }

    fn has_frame_to_write(&self) -> bool {
        self.vouch_wanted.get() || !self.queue.borrow().is_empty()
    }

    pub(crate) fn is_written(&self, frame: u64) -> bool {
        self.written.get() >= frame
    }

    /// Fails from the first failed write or sync on.
    pub(crate) fn check(&self) -> Result<(), StorageError> {
        self.fault.borrow().clone().map_or(Ok(()), Err)
    }

    /// Waits while the queue is at its limit.
    pub(crate) async fn room(&self) {
        let has_room = || self.queue.borrow().entries.len() < JOURNAL_QUEUE_BYTES;
        self.progress.until(has_room).await;
    }

    /// The logs that have bytes in the current generation.
    pub(crate) fn log_count(&self) -> usize {
        self.queue.borrow().dirty.len()
    }

    pub(crate) fn generation(&self) -> u64 {
        self.queue.borrow().generation
    }

    /// Keeps the logs' points out of the generations to come. Says whether this one may hold
    /// anything of them.
    pub(crate) fn forget(&self, deleted: &DeletedLogs) -> bool {
        let queue = &mut *self.queue.borrow_mut();
        let points = queue.points.extract_if(.., |log, _| deleted.contains(log));
        points.count() > 0 || queue.dirty.keys().any(|log| deleted.contains(log))
    }

    pub(crate) fn is_long(&self) -> bool {
        self.queue.borrow().generation_bytes >= JOURNAL_BYTES
    }

    /// Sends all that is not yet written to a new file. Gives the old file, which can go once the
    /// given logs have settled and the journal has been synced.
    pub(crate) fn next_generation(&self, store: &Store) -> (PathBuf, Logs) {
        let queue = &mut *self.queue.borrow_mut();
        let old = entry::file(&store.root, store.shard.0, queue.generation);
        queue.generation += 1;
        queue.generation_bytes = 0;
        let points = take(&mut queue.points);
        for (log, point) in &points {
            queue.put_synced(log, *point, store.pool());
        }
        queue.points = points;
        self.work.raise();
        (old, take(&mut queue.dirty))
    }

    pub(crate) fn close(&self) {
        self.closed.set(true);
        self.sync_work.raise();
        self.work.raise();
    }

    pub(crate) fn fail(&self, error: StorageError) {
        if self.check().is_ok() {
            tracing::error!(
                "a shard's journal has failed, and its partitions take no more writes: {error}"
            );
            self.fault.replace(Some(error));
        }
        let queue = self.queue.take();
        queue.waiting.values().for_each(|log| log.advance());
        self.progress.raise();
        self.work.raise();
        self.sync_work.raise();
    }

    fn has_ended(&self) -> bool {
        self.closed.get() || self.check().is_err()
    }

    /// The task that writes.
    pub(crate) async fn write_frames(store: Rc<Store>) {
        let (journal, mut file) = (&store.journal, None);
        loop {
            journal
                .work
                .until(|| journal.has_frame_to_write() || journal.has_ended())
                .await;
            if journal.has_ended() {
                return;
            }
            journal.write_frame(&store, &mut file).await;
        }
    }

    /// The task that syncs.
    pub(crate) async fn sync_frames(store: Rc<Store>) {
        let journal = &store.journal;
        let is_due = || {
            journal
                .awaited
                .borrow()
                .front()
                .is_some_and(|&frame| journal.is_written(frame))
        };
        loop {
            journal
                .sync_work
                .until(|| is_due() || journal.has_ended())
                .await;
            if journal.has_ended() {
                return;
            }
            journal.sync_written().await;
        }
    }

    async fn write_frame(&self, store: &Store, file: &mut Option<Generation>) {
        self.vouch_wanted.set(false);
        self.unvouched.set(false);
        let (entries, waiting, generation) = {
            let queue = &mut *self.queue.borrow_mut();
            queue.generation_bytes += doppel_runtime::align_up(queue.entries.len() as u64) as usize;
            queue.expected_bytes = queue.entries.len().max(queue.expected_bytes / 4 * 3);
            (
                take(&mut queue.entries),
                take(&mut queue.waiting),
                queue.generation,
            )
        };
        let was_full = entries.len() >= JOURNAL_QUEUE_BYTES;
        self.taken.update(|frame| frame + 1);
        if was_full {
            self.progress.raise();
        }
        let written = async {
            // A point in the new file vouches for bytes in the old one, so that must be durable first.
            if let Some(mut old) = file.take_if(|file| file.number != generation) {
                self.sync_written().await;
                self.check()?;
                // As in `vouch`. The file is about to go, and is whole without it.
                let _ = old.writer.append(&[]).await;
            }
            Generation::append(file, store, generation, entries).await
        };
        match written.await {
            Ok(written) => {
                self.unsynced.replace(Some(written));
                self.written.set(self.taken.get());
                if !self.awaited.borrow().is_empty() {
                    self.sync_work.raise();
                }
            }
            Err(error) => self.fail(error),
        }
        waiting.values().for_each(|log| log.advance());
    }

    async fn sync_written(&self) {
        let _turn = self.sync_turn.lock().await;
        let unsynced = self.unsynced.take().filter(|_| self.check().is_ok());
        let (Some((written, path)), frame) = (unsynced, self.written.get()) else {
            return;
        };
        if !doppel_runtime::Planted::NoSync.is_on()
            && let Err(error) = written.sync().await.during("sync", &path)
        {
            return self.fail(error);
        }
        self.synced.set(frame);
        self.awaited.borrow_mut().retain(|&awaited| awaited > frame);
        self.unvouched.set(true);
        self.progress.raise();
    }
}

/// The file that is being written.
struct Generation {
    number: u64,
    path: Rc<Path>,
    writer: FrameWriter,
    allocated: u64,
}

impl Generation {
    async fn append(
        current: &mut Option<Self>,
        store: &Store,
        number: u64,
        entries: Draft,
    ) -> Result<(Written, Rc<Path>), StorageError> {
        let file = match current {
            Some(file) => file,
            None => {
                let path = entry::file(&store.root, store.shard.0, number);
                let create = async || FrameWriter::create(&*store.disk, &path).await;
                let writer = store.insist("create", &path, create).await?;
                current.insert(Self {
                    number,
                    path: path.into(),
                    writer,
                    allocated: 0,
                })
            }
        };
        let needed = file.writer.size() + entries.len() as u64;
        if needed > file.allocated {
            file.allocated = needed + needed.min(GROWTH_BYTES);
            // The write below reports a full disk, and works without this.
            let _ = file.writer.preallocate(file.allocated).await;
        }
        let frame = file.writer.seal(entries).during("write", &file.path)?;
        let append = async || file.writer.append_sealed(&frame).await;
        store.insist("write", &file.path, append).await?;
        Ok((file.writer.written(), file.path.clone()))
    }
}
