//! When checkpoints come, and how much may wait in memory until then.

use std::path::Path;
use std::rc::Rc;

use doppel_runtime::limits::{
    BLOCK_BYTES, CHECKPOINT_LEAST_BYTES, JOURNAL_QUEUE_BYTES, SHARD_TAIL_BYTES,
};
use doppel_runtime::{Disk, SimDisk};
use doppel_storage::Log;
use futures::FutureExt;

use crate::bench::{boot, boot_log, fill, on_shard, open};

/// A batch that goes through the journal.
const SMALL_BYTES: usize = 32 * 1024;
/// Enough that no one log's tail is written out for being long.
const LOGS: usize = 200;

#[test]
fn a_log_that_grows_fast_gets_a_snapshot_within_seconds_and_not_only_after_gigabytes() {
    const BATCH_BYTES: usize = 1 << 20;
    on_shard(async {
        let disk = SimDisk::new(1);
        let (store, log) = boot_log(&disk, 1 << 30).await;
        let has_snapshot = || disk.files().contains_key(Path::new("/t-0/summary"));
        fill(&log, &[BATCH_BYTES; CHECKPOINT_LEAST_BYTES / BATCH_BYTES]).await;
        assert!(!has_snapshot(), "no time has passed");
        // It stays busy, so that no checkpoint comes because it has slowed down.
        for _ in 0..4 {
            fill(&log, &[BATCH_BYTES; 2]).await;
            store.tick();
        }
        fill(&log, &[BATCH_BYTES; 4]).await;
        assert!(has_snapshot());
    });
}

async fn many_logs(disk: &SimDisk) -> Vec<Rc<Log>> {
    let (store, mut logs) = (boot(disk, 0).await.unwrap(), Vec::new());
    for partition in 0..LOGS as i32 {
        logs.push(open(&store, partition, 1 << 30).await.unwrap());
    }
    logs
}

#[test]
fn appends_wait_once_the_journals_queue_is_full() {
    on_shard(async {
        let logs = many_logs(&SimDisk::new(1)).await;
        // The journal's writer gets no turn meanwhile.
        let append = |log| fill(log, &[SMALL_BYTES]).now_or_never();
        let taken = logs.iter().map_while(append).count();
        assert_eq!(taken, JOURNAL_QUEUE_BYTES / SMALL_BYTES);
        fill(&logs[taken], &[SMALL_BYTES]).await;
    });
}

#[test]
fn so_many_small_appends_bring_a_checkpoint() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (logs, mut bytes) = (many_logs(&disk).await, 0);
        let journals = async || disk.list(Path::new("/journal")).await.unwrap();
        fill(&logs[0], &[0]).await;
        logs[0].sync().await.unwrap();
        let first = journals().await;
        for log in logs.iter().cycle() {
            bytes += fill(log, &[SMALL_BYTES]).await[0].len();
            log.sync().await.unwrap();
            if journals().await != first {
                break;
            }
        }
        let limit = SHARD_TAIL_BYTES + LOGS * BLOCK_BYTES;
        assert!((limit..limit + 8 * SMALL_BYTES).contains(&bytes), "{bytes}");
    });
}
