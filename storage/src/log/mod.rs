//! One partition's log.
//!
//! Every appended byte goes to the segment in a write of whole blocks, or to the journal. A
//! segment's last partial block is written only when the log settles, and is journaled again before
//! it is next rewritten. So writes in flight never share a block, and a torn write cannot take
//! synced bytes with it.

mod ahead;
mod append;
mod batches;
mod cleaning;
mod compact;
mod config;
mod cursor;
mod cut;
mod history;
mod read;
mod recover;
mod retention;
mod run;
mod scan;
mod scrub;
mod sealed_sizes;
mod search;
mod settle;
mod swap;
mod tail;
mod truncate;
mod vet;
mod watermark;
mod write;

use std::cell::{Cell, OnceCell, Ref, RefCell, RefMut};
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use doppel_runtime::limits::BLOCK_BYTES;
use doppel_runtime::{Offset, Signal, WeakFrozen};
use tokio::sync::{Mutex, RwLock};

use self::ahead::Ahead;
pub(crate) use self::ahead::ReadsAhead;
use self::cleaning::Cleaning;
pub use self::config::{Compaction, LogConfig};
pub use self::cut::DIVERGED_FOLDER;
use self::history::History;
pub use self::recover::Past;
pub use self::run::Run;
use self::scrub::Findings;
pub use self::scrub::{Damage, Mended, Repair, Replacement, Scrubbed};
pub use self::search::TimedOffset;
pub(crate) use self::settle::Rest;
use self::tail::Tail;
use self::watermark::Watermark;
use crate::batch::Header;
use crate::journal::SyncedPoint;
use crate::summary::Summary;
use crate::{EpochHistory, Producers, StorageError, Store};

/// A log counts as having readers for this many ticks after a read.
const READER_TICKS: u64 = 120;
const SEGMENT_EXTENSION: &str = "log";
/// Not Kafka's `.index`, since the format is not Kafka's.
const INDEX_EXTENSION: &str = "seek";
const SNAPSHOT_FILE: &str = "summary";

pub(crate) fn segment_path(folder: &Path, base_offset: Offset) -> PathBuf {
    folder.join(format!("{:020}.{SEGMENT_EXTENSION}", base_offset.0))
}

/// The base offset in the name of a segment's file.
fn base_offset_in(name: &str, extension: &str) -> Option<Offset> {
    let digits = name.strip_suffix(extension)?.strip_suffix('.')?;
    let is_kafkas = digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| is_kafkas).map(Offset)
}

/// Whether `name` is one plain path component, which cannot lead out of the data folder.
pub(crate) fn is_folder_name(name: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    name.bytes().all(plain) && name.ends_with(|last: char| last.is_ascii_digit())
}

/// The log as it stood after some append.
#[derive(Clone, Copy, Debug, Default)]
struct Point {
    end: Offset,
    last_stable: Offset,
    /// In the active segment.
    position: u64,
}

/// An append that is not readable yet.
struct Unwritten {
    point: Point,
    journal_frame: u64,
    writing_segment: bool,
}

/// A stretch of the active segment that may still be in memory.
struct Extent {
    position: u64,
    bytes: usize,
    buffer: WeakFrozen,
}

/// The active segment's file, and the bytes that are on their way to it.
#[derive(Default)]
struct Head {
    /// The segment's last bytes, which are in the journal and not yet in the file. If they start
    /// inside a block, the file has the beginning of that block.
    tail: Tail,
    /// Ascending. A write in flight keeps its extents alive, and the tail cache after that.
    extents: VecDeque<Extent>,
    /// The first offset and position of the last few appends, where tail readers start.
    recent_appends: VecDeque<(Offset, u64)>,
    /// Where each write in flight starts.
    writing: Vec<u64>,
    /// With padding and preallocation.
    file_bytes: u64,
    /// Whether the file has changed since its last sync began.
    changed: bool,
    /// Whether the entries that lead to the file are durable.
    linked: bool,
}

/// Bytes appended, halved at each tick.
#[derive(Clone, Copy, Default)]
struct Rate {
    bytes: usize,
    tick: u64,
}

impl Rate {
    fn at(self, tick: u64) -> usize {
        self.bytes >> (tick - self.tick).min(63)
    }
}

#[derive(Default)]
struct State {
    /// Covers every append, readable or not.
    summary: Summary,
    head: Head,
    unwritten: VecDeque<Unwritten>,
    readable: Point,
    durable: SyncedPoint,
    /// The last point that the journal was given.
    journaled: SyncedPoint,
    /// The end of the last append that the journal does not hold in full.
    bypassed: Offset,
    since_snapshot_bytes: usize,
    rate: Rate,
    cleaning: Cleaning,
    history: History,
    fault: Option<StorageError>,
}

impl State {
    fn point(&self) -> Point {
        Point {
            end: self.summary.end,
            last_stable: self.summary.producers.last_stable(self.summary.end),
            position: self.summary.active_bytes(),
        }
    }

    fn synced_point(&self, end: Offset) -> SyncedPoint {
        let (era, start) = (self.history.era, self.summary.start);
        SyncedPoint {
            era,
            start,
            end,
            ..SyncedPoint::default()
        }
    }

    fn tail_position(&self) -> u64 {
        self.summary.active_bytes() - self.head.tail.len() as u64
    }

    fn active_base(&self) -> Offset {
        let active = self.summary.active.as_ref();
        active.expect("there are bytes to write").base_offset
    }
}

/// A log, on the shard that owns it. Its owner makes one append at a time, and awaits every call
/// that changes it to its end.
pub struct Log {
    name: Rc<str>,
    folder: PathBuf,
    has_folder: Cell<bool>,
    read_at_tick: Cell<Option<u64>>,
    store: Rc<Store>,
    config: Cell<LogConfig>,
    state: RefCell<State>,
    watermark: RefCell<Watermark>,
    findings: RefCell<Findings>,
    /// Held while the head changes. Never held while waiting for a peer or for the pool.
    head_turn: Mutex<()>,
    /// One sync at a time, since the kernel reports a failure to only one of two. It keeps the
    /// offset before which the last one has covered every write to a segment.
    sync_turn: Mutex<Offset>,
    /// Held while a lost index is rebuilt. It keeps how far the last rebuild has read.
    rebuild_turn: Mutex<Option<Box<Summary>>>,
    /// Shared by the reads under way, whose segments must stay as they are.
    reads: Arc<RwLock<()>>,
    ahead: RefCell<Weak<Ahead>>,
    /// Held by retention, by compaction, and by whoever keeps those away.
    cleaning_turn: Mutex<()>,
    interruptions: Cell<u64>,
    /// The runs that have begun and not ended.
    runs: Cell<u32>,
    changed: Signal,
    on_change: OnceCell<Box<dyn Fn()>>,
}

impl Log {
    pub(crate) fn name(&self) -> &Rc<str> {
        &self.name
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn configure(&self, config: LogConfig) {
        self.config.set(config);
    }

    pub fn config(&self) -> LogConfig {
        self.config.get()
    }

    /// Calls `listener` whenever more becomes readable, the start moves, or the log goes offline. For a
    /// replicated log, also when more becomes durable.
    pub fn on_change(&self, listener: impl Fn() + 'static) {
        let first = self.on_change.set(Box::new(listener)).is_ok();
        assert!(first, "a log has one owner");
    }

    pub fn start_offset(&self) -> Offset {
        self.state.borrow().summary.start
    }

    /// The offset after the last append, readable or not.
    pub fn end_offset(&self) -> Offset {
        self.state.borrow().summary.end
    }

    /// No batch may start before this. It is below the end only just after [`Self::skip_to`], which
    /// may land inside a batch.
    pub fn lowest_base_offset(&self) -> Offset {
        self.state.borrow().summary.batches_end()
    }

    /// Everything before this has been written.
    pub fn readable_offset(&self) -> Offset {
        self.state.borrow().readable.end
    }

    /// The header of the last append, unless the log has skipped past it.
    pub fn last_batch(&self) -> Option<Header> {
        self.state.borrow().summary.last_batch
    }

    pub fn epochs(&self) -> Ref<'_, EpochHistory> {
        Ref::map(self.state.borrow(), |state| &state.summary.epochs)
    }

    pub fn producers(&self) -> Ref<'_, Producers> {
        Ref::map(self.state.borrow(), |state| &state.summary.producers)
    }

    /// For expiry and verification, which do not follow from the batches.
    pub fn producers_mut(&self) -> RefMut<'_, Producers> {
        RefMut::map(self.state.borrow_mut(), |state| {
            &mut state.summary.producers
        })
    }

    /// The batches in all its segments, without padding and indexes.
    pub fn size_bytes(&self) -> u64 {
        let summary = &self.state.borrow().summary;
        summary.sealed.iter().map(|it| it.bytes).sum::<u64>() + summary.active_bytes()
    }

    /// Fails once a write or a sync has. The log then stays offline until the node restarts.
    pub fn check(&self) -> Result<(), StorageError> {
        self.state.borrow().fault.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn point_at_end(&self) -> SyncedPoint {
        self.state.borrow().synced_point(self.end_offset())
    }

    /// Whether every append so far is readable and durable.
    pub fn is_durable(&self) -> bool {
        let state = self.state.borrow();
        let SyncedPoint { start, end, .. } = state.durable;
        (start, end) == (state.summary.start, state.summary.end) && state.unwritten.is_empty()
    }

    /// Whether the appends have slowed to where space set aside for them is wasted.
    pub(crate) fn has_slowed(&self) -> bool {
        self.state.borrow().rate.at(self.store.ticks.get()) < BLOCK_BYTES
    }

    fn has_readers(&self) -> bool {
        self.read_at_tick
            .get()
            .is_some_and(|tick| self.store.ticks.get() - tick < READER_TICKS)
    }

    /// Waits until every append so far is readable.
    pub async fn written(&self) -> Result<(), StorageError> {
        self.written_to(self.end_offset()).await
    }

    /// Waits until everything before `end` is readable.
    pub async fn written_to(&self, end: Offset) -> Result<(), StorageError> {
        // The log may have been cut since.
        self.wait_for(|state| state.readable.end >= end.min(state.summary.end))
            .await
    }

    async fn wait_for(&self, holds: impl Fn(&State) -> bool) -> Result<(), StorageError> {
        let ended = || {
            let state = self.state.borrow();
            state.fault.is_some() || holds(&state)
        };
        self.changed.until(ended).await;
        self.check()
    }

    /// Moves the readable end over the appends whose writes, and all before them, are complete.
    pub(crate) fn advance(&self) {
        let journal = &self.store.journal;
        let waits_for_journal = {
            let state = &mut *self.state.borrow_mut();
            let done = |append: &mut Unwritten| {
                !append.writing_segment && journal.is_written(append.journal_frame)
            };
            while let Some(append) = state.unwritten.pop_front_if(done) {
                state.readable = append.point;
            }
            !state.unwritten.is_empty()
        };
        match journal.check() {
            Err(error) if waits_for_journal => drop(self.fail(error)),
            _ => self.announce(),
        }
    }

    fn announce(&self) {
        self.watermark.borrow_mut().follow(&self.state.borrow());
        self.changed.raise();
        if let Some(listener) = self.on_change.get() {
            listener();
        }
    }

    /// Takes the log offline, and gives the error back.
    fn fail(&self, error: StorageError) -> StorageError {
        if self.check().is_ok() {
            tracing::error!("partition {} is offline: {error}", self.name);
            let state = &mut *self.state.borrow_mut();
            state.fault = Some(error.clone());
        }
        self.announce();
        error
    }

    /// Makes all that waits for the log fail, and all that comes later. [`Store::forget_deleted`] must
    /// follow.
    pub fn close_deleted(self: &Rc<Self>) {
        self.state.borrow_mut().fault = Some(StorageError::Deleted);
        self.store.deleted.borrow_mut().push(self.clone());
        self.announce();
    }

    /// Waits until nothing of a deleted log's can touch a file any more.
    pub(crate) async fn come_to_rest(&self) {
        drop(self.hold_still().await);
        drop(self.head_turn.lock().await);
        drop(self.sync_turn.lock().await);
        drop(self.exclude_reads().await);
        let is_idle = || self.state.borrow().head.writing.is_empty();
        self.changed.until(is_idle).await;
    }

    fn segment_path(&self, base_offset: Offset) -> PathBuf {
        segment_path(&self.folder, base_offset)
    }

    fn index_path(&self, base_offset: Offset) -> PathBuf {
        self.segment_path(base_offset)
            .with_extension(INDEX_EXTENSION)
    }
}
