//! Reads ahead for one reader that goes through a log on the disk, since O_DIRECT has no page cache to
//! do it. The disk then works while the reader is busy with what it has.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::{Rc, Weak};

use doppel_runtime::limits::{BUFFER_BYTES, READ_AHEAD_BYTES, READS_AHEAD};
use doppel_runtime::{Frozen, Offset, SetAside, Signal, align_down, spawn};
use futures::future::join_all;
use tokio::sync::RwLockWriteGuard;

use super::cursor::read_blocks;
use super::{Log, segment_path};

/// What nobody has come for after this many ticks is dropped.
const KEPT_TICKS: u64 = 4;

/// Where a read from the disk ended, and what follows there.
pub(super) struct Ahead {
    offset: Offset,
    pub(super) segment: Offset,
    /// It starts at a batch. It is empty until the reader has come back once.
    pub(super) range: Range<u64>,
    /// `None` while they are being read, and once they have been taken.
    blocks: RefCell<Option<Blocks>>,
    loaded: Signal,
}

#[derive(Default)]
struct Blocks {
    /// From the block in which the range starts. After a failed read they end early.
    buffers: Vec<Frozen>,
    _share: Option<SetAside>,
}

impl Ahead {
    pub(super) async fn take(&self) -> Vec<Frozen> {
        self.loaded.until_some(|| self.blocks.take()).await.buffers
    }
}

/// Keeps a store's reads ahead alive, each with its tick.
#[derive(Default)]
pub(crate) struct ReadsAhead(RefCell<VecDeque<(u64, Rc<Ahead>)>>);

impl ReadsAhead {
    pub(crate) fn expire(&self, now: u64) {
        let mut kept = self.0.borrow_mut();
        while kept.pop_front_if(|it| now - it.0 > KEPT_TICKS).is_some() {}
    }

    fn keep(&self, now: u64, ahead: Rc<Ahead>) {
        let mut kept = self.0.borrow_mut();
        if kept.len() == READS_AHEAD {
            kept.pop_front();
        }
        kept.push_back((now, ahead));
    }
}

impl Log {
    /// What was left for a read that goes on from `offset`.
    pub(super) fn take_ahead(&self, offset: Offset) -> Option<Rc<Ahead>> {
        let ahead = self.ahead.borrow().upgrade();
        let ahead = ahead.filter(|ahead| ahead.offset == offset)?;
        self.ahead.take();
        Some(ahead)
    }

    /// Notes that the batches from `offset` on start at `range.start`, and starts to read the range,
    /// which must be in the segment's file.
    pub(super) fn read_ahead(&self, offset: Offset, segment: Offset, mut range: Range<u64>) {
        let store = self.store.clone();
        range.end = range.end.min(range.start + READ_AHEAD_BYTES as u64);
        let start = align_down(range.start);
        let bytes = (range.end - start) as usize;
        let leave = (!range.is_empty()).then(|| {
            // If a cleaning waits, a read that waited behind it would hold up the reader for ever.
            let reading = self.reads.clone().try_read_owned().ok()?;
            Some((reading, store.pool.set_aside(bytes)?))
        });
        let leave = leave.flatten();
        let end = range.end;
        let ahead = Rc::new(Ahead {
            offset,
            segment,
            range,
            blocks: RefCell::new(leave.is_none().then(Blocks::default)),
            loaded: Signal::default(),
        });
        self.ahead.replace(Rc::downgrade(&ahead));
        store.reads_ahead.keep(store.ticks.get(), ahead.clone());
        let Some((reading, share)) = leave else {
            return;
        };
        let path = segment_path(&self.folder, segment);
        spawn(async move {
            let starts = (start..end).step_by(BUFFER_BYTES);
            let reads = join_all(starts.map(|start| read_blocks(&store, &path, start..end))).await;
            // The reader meets the same error, and reports it.
            let buffers = reads.into_iter().map_while(Result::ok).collect();
            let _share = Some(share);
            ahead.blocks.replace(Some(Blocks { buffers, _share }));
            ahead.loaded.raise();
            drop(reading);
        });
    }

    /// Waits for the reads under way, and drops what was read ahead. No read begins while the guard
    /// lives.
    pub(crate) async fn exclude_reads(&self) -> RwLockWriteGuard<'_, ()> {
        let guard = self.reads.write().await;
        self.ahead.replace(Weak::new());
        guard
    }
}
