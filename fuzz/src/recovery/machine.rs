//! A shard with one log.

use std::cell::RefCell;
use std::future::poll_fn;
use std::path::Path;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use doppel_runtime::{Offset, Pool, ShardId, ShardOptions, SimDisk, run_shard};
use doppel_storage::batch::{self, Checked};
use doppel_storage::{
    AbortedTransaction, Compaction, Log, LogConfig, Past, StorageError, Store, StoreOptions,
    replay_journals,
};

const POOL_BYTES: usize = 1 << 20;

thread_local! {
    static STORES: RefCell<Vec<Weak<Store>>> = RefCell::default();
}

/// Ends the stores too, since one that outlived the shard would keep its memory.
pub fn on_shard<T>(work: impl Future<Output = T>) -> T {
    let run = async {
        let (output, mut stores) = (work.await, STORES.take());
        let end_stores = poll_fn(|task| {
            stores.retain(|it| it.upgrade().inspect(|it| it.abandon()).is_some());
            task.waker().wake_by_ref();
            match stores.is_empty() {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        });
        end_stores.await;
        output
    };
    let options = ShardOptions {
        pool_bytes: POOL_BYTES,
        ..ShardOptions::default()
    };
    run_shard(options, run).unwrap()
}

/// Recovers `t-0`, whose segments take about three small batches.
pub async fn boot(disk: &SimDisk) -> Result<Rc<Log>, StorageError> {
    let store = Store::start(StoreOptions {
        synced_points: Arc::new(replay_journals(disk, Path::new("/")).await?),
        disk: Rc::new(disk.clone()),
        root: "/".into(),
        shard: ShardId(0),
        pool: Pool::new(POOL_BYTES),
        descriptors: 4,
        write_queue_bytes: 1 << 17,
        live_writes: Default::default(),
    });
    STORES.with_borrow_mut(|stores| stores.push(Rc::downgrade(&store)));
    let config = LogConfig {
        segment_bytes: 300,
        retention_ms: Some(1 << 40),
        compaction: Some(Compaction {
            delete_retention_ms: 1000,
            min_lag_ms: 0,
            max_lag_ms: i64::MAX,
            min_dirty_ratio: 0.0,
        }),
        ..LogConfig::default()
    };
    Log::open(&store, "t", 0, config, Past::Stored).await
}

pub async fn append(log: &Rc<Log>, batch: &[u8]) -> Result<Checked, StorageError> {
    let checked = batch::check(batch).expect("the batch is sound");
    log.append(&[batch], &[checked]).await.map(|()| checked)
}

pub async fn compact(log: &Rc<Log>, now_ms: i64) -> Result<bool, StorageError> {
    log.compact(now_ms, 4096, async |_| {}).await
}

/// What readers can see of a log.
#[derive(Debug, PartialEq)]
pub struct Seen {
    pub offsets: std::ops::Range<Offset>,
    pub last_stable: Offset,
    pub aborted: Vec<AbortedTransaction>,
    pub batches: Vec<Bytes>,
}

pub async fn look_at(log: &Log) -> Result<Seen, StorageError> {
    let offsets = log.start_offset()..log.readable_offset();
    let (mut batches, mut offset) = (Vec::new(), offsets.start);
    while offset < offsets.end {
        let (pieces, next) = log.read(offset..offsets.end, 200, true).await?;
        // The log may end in a hole.
        if pieces.is_empty() {
            break;
        }
        assert!(next > offset, "a read at {offset} stands still");
        let whole = batch::split(pieces.concat().into());
        batches.extend(whole.map(|it| it.expect("a read gives batches").1));
        offset = next;
    }
    // Either may fail on records that cannot be decoded.
    let _ = (log.find_time(950).await, log.find_latest_time().await);
    Ok(Seen {
        aborted: log.aborted(offsets.clone()).await?,
        offsets,
        last_stable: log.last_stable_offset(),
        batches,
    })
}
