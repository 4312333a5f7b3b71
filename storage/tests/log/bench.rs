//! What the tests share: a booted store, and batches to put in it.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::path::Path;
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use doppel_runtime::{LeaderEpoch, Offset, Pool, ShardId, ShardOptions, SimDisk, run_shard};
use doppel_storage::batch::{self, Builder, Codec};
use doppel_storage::{
    Log, LogConfig, Past, StorageError, Store, StoreOptions, SyncedPoints, replay_journals,
};
use fastrand::Rng;
use futures::future::{Either, select};

thread_local! {
    static STORES: RefCell<Vec<Weak<Store>>> = RefCell::default();
}

/// One buffer of a store that outlives the shard would keep the shard's whole arena.
pub fn on_shard<T>(test: impl Future<Output = T>) -> T {
    let run = async {
        let output = test.await;
        // A write that waits for room on a full disk never ends.
        let (mut stores, mut turns) = (STORES.take(), 0..10_000);
        let end_stores = poll_fn(|task| {
            stores.retain(|it| it.upgrade().inspect(|it| it.abandon()).is_some());
            task.waker().wake_by_ref();
            match stores.is_empty() || turns.next().is_none() {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        });
        end_stores.await;
        output
    };
    run_shard(ShardOptions::default(), run).unwrap()
}

/// How many seeds a test runs, unless `DOPPEL_SEEDS` says otherwise.
pub fn seeds(short: u64) -> u64 {
    std::env::var("DOPPEL_SEEDS").map_or(short, |seeds| seeds.parse().unwrap())
}

/// Runs `work` while syncs fail and the disk fills up and is freed, at moments that `rng` picks. The disk
/// must be healed before the next boot.
pub async fn with_faults<T>(disk: &SimDisk, mut rng: Rng, work: impl Future<Output = T>) -> T {
    let longest_calm = rng.choice([30, 150, 600]).unwrap();
    let faults = async {
        loop {
            for _ in 0..rng.u32(..longest_calm) {
                next_turn().await;
            }
            match rng.u8(..60) {
                0..2 => disk.fail_next_sync(),
                2 => disk.fail_next_folder_sync(),
                3..9 => disk.set_full(true),
                9..30 => disk.set_full(false),
                // Writes that wait for room try again at a tick.
                _ => {
                    let stores = STORES
                        .with_borrow(|all| Vec::from_iter(all.iter().filter_map(Weak::upgrade)));
                    stores.iter().for_each(Store::tick);
                }
            }
        }
    };
    let Either::Left((output, _)) = select(pin!(work), pin!(faults)).await;
    output
}

/// Whether the simulated disk has caused it.
pub fn is_simulated(error: &StorageError, has_faults: bool) -> bool {
    let (text, faults) = (error.to_string(), ["simulated I/O", "no storage space"]);
    text.contains("has halted") || (has_faults && faults.iter().any(|it| text.contains(it)))
}

pub async fn next_turn() {
    let mut has_waited = false;
    let wait = poll_fn(|task| {
        task.waker().wake_by_ref();
        match std::mem::replace(&mut has_waited, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    });
    wait.await
}

/// Removes the segments before the log's start.
pub async fn expire(log: &Rc<Log>) -> Result<(), StorageError> {
    log.seal_expired(Offset(i64::MAX)).await?;
    log.remove_expired(Offset(i64::MAX)).await
}

/// A store with a small pool and few descriptors, so that both run out.
pub async fn boot(disk: &SimDisk, shard: usize) -> Result<Rc<Store>, StorageError> {
    let synced_points = Arc::new(replay_journals(disk, Path::new("/")).await?);
    Ok(store_on(disk, shard, synced_points))
}

pub fn store_on(disk: &SimDisk, shard: usize, synced_points: Arc<SyncedPoints>) -> Rc<Store> {
    let store = Store::start(StoreOptions {
        disk: Rc::new(disk.clone()),
        root: "/".into(),
        synced_points,
        shard: ShardId(shard),
        pool: Pool::new(1 << 20),
        descriptors: 4,
        write_queue_bytes: 1 << 17,
        live_writes: Default::default(),
    });
    STORES.with_borrow_mut(|stores| stores.push(Rc::downgrade(&store)));
    store
}

pub async fn open(
    store: &Rc<Store>,
    partition: i32,
    segment_bytes: u64,
) -> Result<Rc<Log>, StorageError> {
    open_after(Past::Stored, store, partition, segment_bytes).await
}

pub async fn open_after(
    past: Past,
    store: &Rc<Store>,
    partition: i32,
    segment_bytes: u64,
) -> Result<Rc<Log>, StorageError> {
    let config = LogConfig {
        segment_bytes,
        ..LogConfig::default()
    };
    Log::open(store, "t", partition, config, past).await
}

/// The store and partition 0 of a disk that is working.
pub async fn boot_log(disk: &SimDisk, segment_bytes: u64) -> (Rc<Store>, Rc<Log>) {
    let store = boot(disk, 0).await.unwrap();
    let log = open(&store, 0, segment_bytes).await.unwrap();
    (store, log)
}

/// One record of `bytes`, whose timestamp is its offset.
pub fn batch_at(offset: Offset, bytes: usize, rng: &mut Rng) -> Bytes {
    let mut value = vec![rng.u8(..2); bytes];
    rng.fill(&mut value[..bytes.min(16)]);
    let mut builder = Builder::new(Codec::None).at(offset, LeaderEpoch(1));
    builder.push(offset.0, None, Some(&value));
    builder.finish()
}

pub async fn append(log: &Rc<Log>, batches: &[Bytes]) -> Result<(), StorageError> {
    let checked = Vec::from_iter(batches.iter().map(|bytes| batch::check(bytes).unwrap()));
    let parts = Vec::from_iter(batches.iter().map(|bytes| &bytes[..]));
    log.append(&parts, &checked).await
}

/// Appends one batch for each size, and gives them.
pub async fn fill(log: &Rc<Log>, sizes: &[usize]) -> Vec<Bytes> {
    let mut batches = Vec::new();
    for &bytes in sizes {
        let batch = batch_at(log.end_offset(), bytes, &mut Rng::with_seed(bytes as u64));
        append(log, std::slice::from_ref(&batch)).await.unwrap();
        batches.push(batch);
    }
    batches
}

/// Every readable batch from `offset` on.
pub async fn read_from(log: &Log, mut offset: Offset) -> Result<Vec<Bytes>, StorageError> {
    let (mut batches, end) = (Vec::new(), log.readable_offset());
    while offset < end {
        let (pieces, next) = log.read(offset..end, 150_000, true).await?;
        assert!(
            next > offset,
            "a read at {offset} of {end} made no progress"
        );
        let whole = batch::split(pieces.concat().into());
        batches.extend(whole.map(|batch| batch.unwrap().1));
        offset = next;
    }
    Ok(batches)
}

/// What a log was given, and how many of those batches it has promised to keep.
#[derive(Default)]
pub struct Written {
    pub batches: RefCell<Vec<Bytes>>,
    pub acknowledged: Cell<usize>,
}

impl Written {
    /// Appends up to `most` batches, and syncs after half of them.
    pub async fn write(&self, log: &Rc<Log>, most: u8, rng: &mut Rng) -> Result<(), StorageError> {
        for _ in 0..rng.u8(1..=most) {
            let bytes = rng.choice([50, 100, 5000, 70_000]).unwrap();
            let batch = batch_at(log.end_offset(), bytes, rng);
            self.batches.borrow_mut().push(batch.clone());
            append(log, &[batch]).await?;
            if rng.bool() {
                log.sync().await?;
                self.acknowledged.set(self.batches.borrow().len());
            }
        }
        Ok(())
    }

    /// After a start, which has found so many batches.
    pub fn keep(&self, found: usize, seed: u64) {
        assert!(found >= self.acknowledged.get(), "seed {seed}");
        self.batches.borrow_mut().truncate(found);
        self.acknowledged.set(found);
    }
}
