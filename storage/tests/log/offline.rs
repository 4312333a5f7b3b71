//! A log goes offline at a checkpoint, while the journal has its last appends.

use std::rc::Rc;

use bytes::Bytes;
use doppel_runtime::{Disk, Offset, SimDisk};
use doppel_storage::{Compaction, DeletedLogs, Log, LogConfig, Store};
use futures::future::join;

use crate::bench::{boot_log, fill, on_shard, open, read_from};

const SEGMENT: &str = "/t-0/00000000000000000000.log";

/// Gives the batches that the log has acknowledged. The last is still queued when the checkpoint
/// begins.
async fn go_offline(disk: &SimDisk, store: &Store, log: &Rc<Log>) -> Vec<Bytes> {
    let mut batches = fill(log, &[100]).await;
    log.sync().await.unwrap();
    batches.extend(fill(log, &[200]).await);
    disk.fail_next_write(SEGMENT.as_ref());
    let (synced, _) = join(log.sync(), store.checkpoint()).await;
    assert!(log.check().is_err());
    batches.truncate(if synced.is_ok() { 2 } else { 1 });
    batches
}

#[test]
fn it_keeps_what_it_acknowledged_and_the_other_logs_are_still_compacted() {
    let run = async |seed| {
        let disk = SimDisk::new(seed);
        let (store, log) = boot_log(&disk, 1 << 30).await;
        let other = open(&store, 1, 1).await.unwrap();
        other.configure(LogConfig {
            compaction: Some(Compaction {
                delete_retention_ms: 0,
                min_lag_ms: 0,
                max_lag_ms: i64::MAX,
                min_dirty_ratio: 0.0,
            }),
            ..other.config()
        });
        fill(&other, &[100; 3]).await;
        let acknowledged = go_offline(&disk, &store, &log).await;
        // They have no keys, so they all go.
        assert_eq!(other.compact(0, 0, async |_| ()).await, Ok(true));
        let compacted = read_from(&other, Offset(0)).await.unwrap();
        assert_eq!(compacted.len(), 2);
        for _ in 0..2 {
            store.checkpoint().await.unwrap();
        }

        let (store, log) = boot_log(&disk.lose_power(), 1 << 30).await;
        let found = read_from(&log, Offset(0)).await.unwrap();
        assert!(found.starts_with(&acknowledged), "seed {seed}");
        let other = open(&store, 1, 1).await.unwrap();
        assert_eq!(read_from(&other, Offset(0)).await.unwrap(), compacted);
    };
    (0..20).for_each(|seed| on_shard(run(seed)));
}

#[test]
fn once_it_is_deleted_no_replay_brings_it_back() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (store, log) = boot_log(&disk, 1 << 30).await;
        go_offline(&disk, &store, &log).await;
        let deleted = DeletedLogs([("t".into(), [0].into())].into());
        log.close_deleted();
        store.forget_deleted(&deleted).await.unwrap();
        store.remove_folders(&deleted).await.unwrap();

        let disk = disk.lose_power();
        assert_eq!(boot_log(&disk, 1 << 30).await.1.end_offset(), Offset(0));
        assert_eq!(disk.list("/".as_ref()).await.unwrap(), ["journal"]);
    });
}
