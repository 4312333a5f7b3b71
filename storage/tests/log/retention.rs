//! Which segments retention takes. In these logs a record's timestamp is its offset.

use std::rc::Rc;

use doppel_runtime::{Disk, LeaderEpoch, Offset, SimDisk};
use doppel_storage::batch::{Builder, Codec, check};
use doppel_storage::{Log, LogConfig, StorageError};

use crate::bench::{append, boot, boot_log, expire, fill, on_shard, open, read_from};

/// Each has two batches.
const SEGMENT_BYTES: u64 = 2500;

async fn segments(disk: &SimDisk) -> Vec<i64> {
    let names = disk.list("/t-0".as_ref()).await.unwrap();
    let bases = names.iter().filter_map(|name| name.strip_suffix(".log"));
    bases.map(|base| base.parse().unwrap()).collect()
}

async fn retain(log: &Rc<Log>, ms: Option<i64>, bytes: Option<u64>, now_ms: i64) -> i64 {
    log.configure(LogConfig {
        retention_ms: ms,
        retention_bytes: bytes,
        ..log.config()
    });
    log.written().await.unwrap();
    log.apply_retention(now_ms);
    expire(log).await.unwrap();
    log.start_offset().0
}

#[test]
fn a_segment_goes_once_all_of_it_is_too_old_or_too_much() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (_store, log) = boot_log(&disk, SEGMENT_BYTES).await;
        let batches = fill(&log, &[1000; 9]).await;
        let size = batches[0].len() as u64;
        assert_eq!(retain(&log, None, None, i64::MAX).await, 0);
        assert_eq!(retain(&log, Some(100), None, 103).await, 2);
        assert_eq!(retain(&log, Some(100), None, 104).await, 4);
        assert_eq!(retain(&log, None, Some(3 * size + 1), 0).await, 4);
        assert_eq!(retain(&log, None, Some(3 * size), 0).await, 6);
        assert_eq!(segments(&disk).await[0], 6);
        assert_eq!(read_from(&log, Offset(6)).await.unwrap(), batches[6..]);
    });
}

#[test]
fn an_idle_log_loses_its_active_segment_and_keeps_its_end() {
    on_shard(async {
        let disk = SimDisk::new(2);
        let (_store, log) = boot_log(&disk, SEGMENT_BYTES).await;
        fill(&log, &[1000; 3]).await;
        assert_eq!(retain(&log, Some(0), None, 100).await, 3);
        let disk = disk.lose_power();
        let (_store, log) = boot_log(&disk, SEGMENT_BYTES).await;
        assert_eq!((log.start_offset().0, log.end_offset().0), (3, 3));
        assert_eq!((segments(&disk).await, log.size_bytes()), (vec![], 0));
        let batches = fill(&log, &[1000]).await;
        log.sync().await.unwrap();
        let (_store, log) = boot_log(&disk.lose_power(), SEGMENT_BYTES).await;
        assert_eq!(read_from(&log, Offset(3)).await.unwrap(), batches);
    });
}

#[test]
fn records_without_a_timestamp_age_from_when_they_are_first_seen() {
    on_shard(async {
        let (_store, log) = boot_log(&SimDisk::new(3), SEGMENT_BYTES).await;
        let mut untimed = Builder::new(Codec::None).at(Offset(0), LeaderEpoch(1));
        untimed.push(-1, None, None);
        append(&log, &[untimed.finish()]).await.unwrap();
        assert_eq!(retain(&log, Some(100), None, 5000).await, 0);
        assert_eq!(retain(&log, Some(100), None, 5100).await, 0);
        assert_eq!(retain(&log, Some(100), None, 5101).await, 1);
    });
}

#[test]
fn a_segment_that_a_run_has_begun_in_is_not_sealed_under_it() {
    on_shard(async {
        let (_store, log) = boot_log(&SimDisk::new(4), 1 << 30).await;
        let first = fill(&log, &[1000]).await.remove(0);
        let run = log.begin_run(&check(&first).unwrap().header).await.unwrap();
        assert_eq!(retain(&log, Some(0), None, 100).await, 1);
        assert!(log.size_bytes() > 0);
        drop(run);
        retain(&log, Some(0), None, 100).await;
        assert_eq!(log.size_bytes(), 0);
    });
}

#[test]
fn a_missing_segment_after_the_start_is_still_damage() {
    on_shard(async {
        let disk = SimDisk::new(5);
        let (store, log) = boot_log(&disk, SEGMENT_BYTES).await;
        fill(&log, &[1000; 7]).await;
        assert_eq!(retain(&log, Some(0), None, 2).await, 2);
        store.close().await.unwrap();
        let oldest = "/t-0/00000000000000000002.log";
        disk.remove(oldest.as_ref()).await.unwrap();
        let store = boot(&disk.kill(), 0).await.unwrap();
        let opened = open(&store, 0, SEGMENT_BYTES).await.map(drop);
        assert!(matches!(opened, Err(StorageError::Damaged { .. })));
    });
}

#[test]
fn a_full_disk_is_freed_and_the_journal_brings_nothing_back() {
    for seed in 0..10 {
        on_shard(async {
            let disk = SimDisk::new(seed);
            let (_store, log) = boot_log(&disk, SEGMENT_BYTES).await;
            let batches = fill(&log, &[1000; 9]).await;
            log.sync().await.unwrap();
            disk.set_full(true);
            assert_eq!(retain(&log, Some(0), None, 2).await, 2);
            assert_eq!(retain(&log, Some(0), None, 6).await, 6);
            let names = disk.list("/t-0".as_ref()).await.unwrap();
            let oldest = ["log", "seek", "start"].map(|it| format!("00000000000000000006.{it}"));
            assert_eq!(names[..3], oldest);
            let start = disk.map(format!("/t-0/{}", oldest[2]).as_ref()).await;
            assert_eq!((*start.unwrap()).as_ref(), b"");

            disk.set_full(false);
            let disk = disk.lose_power();
            let (_store, log) = boot_log(&disk, SEGMENT_BYTES).await;
            assert_eq!(log.start_offset(), Offset(6));
            assert_eq!(segments(&disk).await, [6, 8]);
            assert_eq!(read_from(&log, Offset(6)).await.unwrap(), batches[6..]);
        });
    }
}

#[test]
fn retention_goes_on_past_a_segment_that_was_removed_by_hand() {
    on_shard(async {
        let disk = SimDisk::new(7);
        let (_store, log) = boot_log(&disk, SEGMENT_BYTES).await;
        fill(&log, &[1000; 5]).await;
        let oldest = "/t-0/00000000000000000000.log";
        disk.remove(oldest.as_ref()).await.unwrap();
        assert_eq!(retain(&log, Some(0), None, 100).await, 5);
        assert_eq!((segments(&disk).await, log.size_bytes()), (vec![], 0));
        // A segment that began earlier would be taken for a removed one.
        assert_eq!(log.lowest_base_offset(), Offset(5));
    });
}

#[test]
fn flush_messages_makes_an_append_durable() {
    on_shard(async {
        let (_store, log) = boot_log(&SimDisk::new(6), 1 << 30).await;
        log.configure(LogConfig {
            flush_messages: 2,
            ..log.config()
        });
        for is_durable in [false, true, false, true] {
            fill(&log, &[10]).await;
            assert_eq!(log.is_durable(), is_durable);
        }
    });
}
