//! A shard's journal, which makes the small appends of all its logs durable with one write and one
//! sync.
//!
//! Entries gather in a frame while the frame before is being written, which is the group commit.
//! Frames are numbered from 1 in each boot.

mod entry;
mod replay;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use doppel_runtime::limits::{JOURNAL_BYTES, JOURNAL_QUEUE_BYTES};
use doppel_runtime::{Offset, Signal};

pub(crate) use self::entry::{SyncedPoint, folder};
pub use self::replay::{SyncedPoints, replay_journals};
use crate::error::During;
use crate::frames::FrameWriter;
use crate::{Log, StorageError, Store};

/// The file grows in steps of this, so that few writes have to extend it.
const GROWTH_BYTES: u64 = 4 << 20;

pub(crate) type Logs = BTreeMap<Rc<str>, Rc<Log>>;

#[derive(Default)]
struct Queue {
    entries: Vec<u8>,
    /// The logs that become readable once these entries are written.
    waiting: Logs,
    /// The logs that have bytes in the current generation.
    dirty: Logs,
    /// Every point of this boot. Each generation opens with them, so the one before can go.
    points: BTreeMap<Rc<str>, SyncedPoint>,
    generation: u64,
    generation_bytes: usize,
}

#[derive(Default)]
pub(crate) struct Journal {
    queue: RefCell<Queue>,
    /// The last frame that was taken from the queue, written, synced, and asked to be synced.
    taken: Cell<u64>,
    written: Cell<u64>,
    synced: Cell<u64>,
    sync_wanted: Cell<u64>,
    /// Whether the last frame has been synced and no later one says so, and whether to write one.
    unvouched: Cell<bool>,
    vouch_wanted: Cell<bool>,
    fault: RefCell<Option<StorageError>>,
    closed: Cell<bool>,
    work: Signal,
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
        entry::put_bytes(&mut queue.entries, log.name(), segment, position, bytes);
        for logs in [&mut queue.waiting, &mut queue.dirty] {
            logs.entry(log.name().clone())
                .or_insert_with(|| log.clone());
        }
        self.work.raise();
        self.taken.get() + 1
    }

    /// All of the log before the point must be in the journal already, or synced in its segments.
    pub(crate) fn push_synced(&self, log: &Rc<str>, point: SyncedPoint) {
        let queue = &mut *self.queue.borrow_mut();
        entry::put_synced(&mut queue.entries, log, point);
        queue.points.entry(log.clone()).or_default().raise(point);
        self.work.raise();
    }

    /// Makes all that has been queued durable.
    pub(crate) async fn sync(&self) -> Result<(), StorageError> {
        let frame = self.taken.get() + u64::from(!self.queue.borrow().entries.is_empty());
        self.sync_wanted.set(frame);
        self.work.raise();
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
        self.vouch_wanted.get() || !self.queue.borrow().entries.is_empty()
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
        for (log, point) in &queue.points {
            entry::put_synced(&mut queue.entries, log, *point);
        }
        (old, std::mem::take(&mut queue.dirty))
    }

    pub(crate) fn close(&self) {
        self.closed.set(true);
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
    }

    /// The journal's task.
    pub(crate) async fn run(store: Rc<Store>) {
        let journal = &store.journal;
        let mut file = None;
        loop {
            let has_work =
                || journal.has_frame_to_write() || journal.sync_wanted.get() > journal.synced.get();
            let ended = || journal.closed.get() || journal.check().is_err();
            journal.work.until(|| has_work() || ended()).await;
            if ended() {
                return;
            }
            if let Err(error) = journal.commit(&store, &mut file).await {
                return journal.fail(error);
            }
        }
    }

    async fn commit(
        &self,
        store: &Store,
        file: &mut Option<Generation>,
    ) -> Result<(), StorageError> {
        if self.has_frame_to_write() {
            self.vouch_wanted.set(false);
            self.unvouched.set(false);
            let (entries, waiting, generation) = {
                let queue = &mut *self.queue.borrow_mut();
                queue.generation_bytes +=
                    doppel_runtime::align_up(queue.entries.len() as u64) as usize;
                let entries = std::mem::take(&mut queue.entries);
                (
                    entries,
                    std::mem::take(&mut queue.waiting),
                    queue.generation,
                )
            };
            self.taken.update(|frame| frame + 1);
            self.progress.raise();
            match Generation::append(file, store, generation, &entries).await {
                Ok(()) => self.written.set(self.taken.get()),
                Err(error) => self.fail(error),
            }
            waiting.values().for_each(|log| log.advance());
            self.check()?;
        }
        let wanted = self.sync_wanted.get() > self.synced.get();
        if let Some(file) = file.as_mut().filter(|_| wanted) {
            file.writer.sync().await.during("sync", &file.path)?;
            self.synced.set(self.written.get());
            self.unvouched.set(true);
            self.progress.raise();
        }
        Ok(())
    }
}

/// The file that is being written.
struct Generation {
    number: u64,
    path: PathBuf,
    writer: FrameWriter,
    allocated: u64,
}

impl Generation {
    async fn append(
        current: &mut Option<Self>,
        store: &Store,
        number: u64,
        entries: &[u8],
    ) -> Result<(), StorageError> {
        // A point in the new file vouches for bytes in the old one, so that must be durable first.
        if let Some(mut old) = current.take_if(|file| file.number != number) {
            old.writer.sync().await.during("sync", &old.path)?;
            // As in `vouch`. The file is about to go, and is whole without it.
            let _ = old.writer.append(&[]).await;
        }
        let file = match current {
            Some(file) => file,
            None => {
                let path = entry::file(&store.root, store.shard.0, number);
                let create = async || FrameWriter::create(&*store.disk, &path).await;
                let writer = store.insist("create", &path, create).await?;
                current.insert(Self {
                    number,
                    path,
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
        let append = async || file.writer.append(entries).await;
        store.insist("write", &file.path, append).await
    }
}
