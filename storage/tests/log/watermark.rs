//! The high watermark of a replicated log, and the last stable offset as of it.

use std::rc::Rc;

use doppel_runtime::limits::UNREPLICATED_MARKERS;
use doppel_runtime::{LeaderEpoch, Offset, ProducerId, SimDisk};
use doppel_storage::batch::{Builder, Codec, Control, HEADER_BYTES, Header};
use doppel_storage::{Compaction, Log, LogConfig, Past, Store};

use crate::bench::{append, boot_log, fill, on_shard, open_after, store_on};

async fn replicated(disk: &SimDisk, segment_bytes: u64) -> (Rc<Store>, Rc<Log>) {
    let (store, log) = boot_log(disk, segment_bytes).await;
    log.restore_high_watermark();
    (store, log)
}

/// A lower-case letter is a record of that producer's transaction, a capital its marker, and a dot a
/// record outside any.
async fn write(log: &Rc<Log>, script: &str) {
    for step in script.bytes() {
        let (id, base_offset) = (
            ProducerId(step.to_ascii_lowercase().into()),
            log.end_offset(),
        );
        let mut builder = Builder::new(Codec::None);
        if step != b'.' {
            builder = builder.producer(id, 0, 0).transactional();
        }
        builder.push(0, Some(b"key"), None);
        let batch = match step.is_ascii_uppercase() {
            true => Control::Commit.batch(id, 0, 0),
            false => builder.finish(),
        };
        let header = Header {
            base_offset,
            leader_epoch: LeaderEpoch(1),
            ..Header::parse(&batch).unwrap()
        };
        let placed = [&header.encode()[..], &batch[HEADER_BYTES..]].concat();
        append(log, &[placed.into()]).await.unwrap();
    }
    log.sync().await.unwrap();
}

fn ends(log: &Log) -> (i64, i64) {
    (log.high_watermark().0, log.last_stable_offset().0)
}

fn raised(log: &Log, offset: i64) -> (i64, i64) {
    log.raise_high_watermark(Offset(offset));
    ends(log)
}

#[test]
fn a_transaction_is_unstable_until_its_marker_is_committed() {
    on_shard(async {
        let (_store, log) = replicated(&SimDisk::new(1), 1 << 30).await;
        write(&log, ".abBcAC.d").await;
        let stable = Vec::from_iter((0..=9).map(|offset| raised(&log, offset).1));
        assert_eq!(stable, [0, 1, 1, 1, 1, 1, 4, 7, 8, 8]);
    });
}

#[test]
fn markers_past_the_limit_become_stable_late_and_never_early() {
    on_shard(async {
        let (_store, log) = replicated(&SimDisk::new(1), 1 << 30).await;
        write(&log, &"aA".repeat(UNREPLICATED_MARKERS + 2)).await;
        let last = 2 * UNREPLICATED_MARKERS as i64 - 2;
        assert_eq!(raised(&log, last - 1).1, last - 2);
        assert_eq!(raised(&log, last + 5).1, last);
        assert_eq!(raised(&log, last + 6).1, last + 6);
    });
}

#[test]
fn a_checkpoint_outlasts_a_power_loss_a_shutdown_and_a_move() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (store, log) = replicated(&disk, 1 << 30).await;
        write(&log, "..a.A.").await;
        assert_eq!(raised(&log, 4), (4, 2));
        log.expect_checkpoint();
        store.tick();
        write(&log, ".").await;

        let disk = disk.lose_power();
        let (store, log) = replicated(&disk, 1 << 30).await;
        assert_eq!((ends(&log), log.end_offset()), ((4, 2), Offset(7)));
        assert_eq!(raised(&log, 7), (7, 7));
        log.expect_checkpoint();
        store.close().await.unwrap();

        let disk = disk.lose_power();
        let (store, log) = replicated(&disk, 1 << 30).await;
        assert_eq!(ends(&log), (7, 7));
        write(&log, "b.B").await;
        assert_eq!(raised(&log, 9), (9, 7));
        let released = store.release(&[log]).await.unwrap()[0];
        let other = store_on(&disk, 1, Default::default());
        let log = open_after(Past::Released(released), &other, 0, 1 << 30);
        let log = log.await.unwrap();
        log.restore_high_watermark();
        assert_eq!((ends(&log), raised(&log, 10)), ((9, 7), (10, 10)));
    });
}

#[test]
fn records_that_take_the_offsets_of_cut_or_unsynced_ones_are_not_committed() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (store, log) = replicated(&disk, 1 << 30).await;
        write(&log, ".a.A..").await;
        assert_eq!(raised(&log, 100), (6, 6));
        log.expect_checkpoint();
        store.tick();
        log.cut(Some(Offset(3)), "1").await.unwrap();
        write(&log, "A...").await;
        assert_eq!(ends(&log), (3, 1));

        fill(&log, &[10, 10]).await;
        log.written().await.unwrap();
        assert_eq!(raised(&log, 9), (9, 9));
        log.checkpoint_high_watermark();
        store.checkpoint().await.unwrap();
        let (_store, log) = replicated(&disk.lose_power(), 1 << 30).await;
        assert_eq!(ends(&log), (7, 7));
    });
}

#[test]
fn retention_and_compaction_stay_below_the_high_watermark() {
    on_shard(async {
        let (_store, log) = replicated(&SimDisk::new(1), 1).await;
        write(&log, "......").await;
        log.raise_high_watermark(Offset(3));
        log.configure(LogConfig {
            retention_bytes: Some(0),
            compaction: Some(Compaction {
                delete_retention_ms: i64::MAX / 2,
                min_lag_ms: 0,
                max_lag_ms: i64::MAX,
                min_dirty_ratio: 0.0,
            }),
            ..log.config()
        });
        assert!(log.compact(1, 1 << 20, async |_| ()).await.unwrap());
        let (_, next) = log.read(Offset(0)..Offset(6), 0, true).await.unwrap();
        assert_eq!(next, Offset(3), "the last committed value of the key stays");
        log.apply_retention(1);
        log.raise_start(Offset(5));
        assert_eq!(log.start_offset(), Offset(3));
    });
}
