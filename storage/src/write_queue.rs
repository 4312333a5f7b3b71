//! How much of a catch-up is with the disk at once. A deep queue of large writes is fastest, but a
//! record that someone waits for would wait behind it all. So while a disk has such records, the
//! catch-up's writes are smaller, and wait here.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use doppel_runtime::limits::{BUFFER_BYTES, LOGS_AT_ONCE, RUN_BYTES};
use tokio::sync::{Semaphore, SemaphorePermit};

/// The queue stays shallow for this many ticks after the last live record.
const LIVE_TICKS: u32 = 20;
/// The deep queue is this many times the shallow one.
const DEEPER: usize = 16;

/// Counts up while a disk has live records, on any shard.
#[derive(Clone, Debug, Default)]
pub struct LiveWrites(Arc<AtomicU64>);

/// Whose large append it is, where they compete for the pool and the disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precedence {
    /// It has a queue of its own, since producers on other nodes wait for it.
    Follower,
    #[default]
    Ordinary,
    /// It keeps to the shallow queue while followers have filled theirs.
    Mirror,
}

pub(crate) struct WriteQueue {
    shallow_bytes: usize,
    /// Of the deep queue. In the shallow one a byte takes `DEEPER` of them.
    bytes: Semaphore,
    followers_bytes: Semaphore,
    lesser: Semaphore,
    live: LiveWrites,
    seen: Cell<u64>,
    live_ticks: Cell<u32>,
    /// Other shards are told once a tick, to keep the counter's cache line still.
    has_told: Cell<bool>,
}

impl WriteQueue {
    pub(crate) fn new(shallow_bytes: usize, live: LiveWrites) -> Self {
        Self {
            shallow_bytes,
            bytes: Semaphore::new(shallow_bytes * DEEPER),
            followers_bytes: Semaphore::new(shallow_bytes * DEEPER),
            lesser: Semaphore::new(LOGS_AT_ONCE),
            live,
            seen: Cell::new(0),
            live_ticks: Cell::new(0),
            has_told: Cell::new(false),
        }
    }

    pub(crate) fn note_live(&self) {
        if !self.has_told.replace(true) {
            self.live.0.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn tick(&self) {
        self.has_told.set(false);
        if self.is_shallow() {
            self.live_ticks.update(|ticks| ticks - 1);
        }
    }

    /// The size of one write.
    pub(crate) fn write_bytes(&self) -> usize {
        match self.is_shallow() {
            true => (1 << (self.shallow_bytes / 2).ilog2()).min(BUFFER_BYTES),
            false => RUN_BYTES,
        }
    }

    /// A place for one of a bulk append's writes.
    pub(crate) async fn enter_bulk(&self, bytes: usize, of: Precedence) -> SemaphorePermit<'_> {
        let gives_way = of == Precedence::Mirror && self.followers_bytes.available_permits() == 0;
        let weight = if gives_way || self.is_shallow() {
            DEEPER
        } else {
            1
        };
        let queue = match of {
            Precedence::Follower => &self.followers_bytes,
            Precedence::Ordinary | Precedence::Mirror => &self.bytes,
        };
        let places = (bytes * weight).min(self.shallow_bytes * DEEPER);
        let place = queue.acquire_many(places as u32);
        place.await.expect("it is never closed")
    }

    /// A place for a lesser append, which passes the bulk ones. The kernel walks its list of waiting
    /// operations each time that the shard sleeps, so that list is kept short.
    pub(crate) async fn enter_lesser(&self) -> SemaphorePermit<'_> {
        self.lesser.acquire().await.expect("it is never closed")
    }

    pub(crate) fn is_shallow(&self) -> bool {
        let count = self.live.0.load(Relaxed);
        if self.seen.replace(count) != count {
            self.live_ticks.set(LIVE_TICKS);
        }
        self.live_ticks.get() > 0
    }
}

#[test]
fn one_shards_live_record_keeps_anothers_queue_shallow_for_a_while() {
    use futures::FutureExt;

    let disk = LiveWrites::default();
    let [live, bulk] = [(); 2].map(|()| WriteQueue::new(1 << 20, disk.clone()));
    let depth = || {
        let enter = || {
            bulk.enter_bulk(bulk.write_bytes(), Precedence::Mirror)
                .now_or_never()
        };
        Vec::from_iter(std::iter::from_fn(enter)).len() * bulk.write_bytes()
    };
    assert_eq!(depth(), 16 << 20);
    live.note_live();
    for _ in 0..LIVE_TICKS {
        assert_eq!(depth(), 1 << 20);
        bulk.tick();
    }
    assert_eq!(depth(), 16 << 20);
}

#[test]
fn a_follower_passes_a_mirror_which_gives_way_while_the_followers_queue_is_full() {
    use futures::FutureExt;

    let queue = WriteQueue::new(1 << 20, LiveWrites::default());
    let fill = |of| {
        Vec::from_iter(std::iter::from_fn(|| {
            queue.enter_bulk(1 << 20, of).now_or_never()
        }))
    };
    let mirrors = fill(Precedence::Mirror);
    let followers = fill(Precedence::Follower);
    assert_eq!((mirrors.len(), followers.len()), (16, 16));
    drop(mirrors);
    assert_eq!(fill(Precedence::Mirror).len(), 1);
    assert_eq!(fill(Precedence::Ordinary).len(), 16);
}
