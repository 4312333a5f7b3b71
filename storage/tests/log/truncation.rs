//! What followers do to their logs, and cuts that a log counts.

use std::rc::Rc;

use bytes::Bytes;
use doppel_runtime::{Disk, Offset, SimDisk};
use doppel_storage::batch::Header;
use doppel_storage::{Log, Past, StorageError};
use fastrand::Rng;

use crate::bench::{boot, boot_log, fill, on_shard, open, open_after, read_from, seeds};
use crate::cuts::{SEGMENT_BYTES, assert_holds, diverged, history, write};

/// Crashes `change` and the recoveries after it at random steps, until it has run to its end. `look` sees
/// the log after each recovery.
async fn through_crashes(
    (disk, log, rng): (&mut SimDisk, &mut Rc<Log>, &mut Rng),
    change: impl AsyncFn(&Rc<Log>) -> Result<(), StorageError>,
    look: impl Fn(&Log, Vec<Bytes>),
) -> bool {
    disk.halt_after(rng.u64(..120));
    let mut outcome = change(log).await;
    let is_interrupted = outcome.is_err();
    while outcome.is_err() || disk.is_halted() {
        *disk = match rng.bool() {
            true => disk.lose_power(),
            false => disk.kill(),
        };
        if rng.bool() {
            disk.halt_after(rng.u64(..150));
        }
        let again = async {
            *log = open(&boot(disk, 0).await?, 0, SEGMENT_BYTES).await?;
            look(log, read_from(log, log.start_offset()).await?);
            change(log).await
        };
        outcome = again.await;
        assert!(outcome.is_ok() || disk.is_halted(), "{outcome:?}");
    }
    disk.halt_after(u64::MAX);
    is_interrupted
}

#[test]
fn a_crash_in_a_truncation_leaves_all_or_just_what_stays_and_nothing_is_kept() {
    let mut interrupted = 0;
    for seed in 0..seeds(40) {
        on_shard(async {
            let (mut disk, rng) = (SimDisk::new(seed), &mut Rng::with_seed(seed));
            let (mut log, mut batches) = (boot_log(&disk, SEGMENT_BYTES).await.1, Vec::new());
            // The second may start from the snapshot that the first has left.
            for count in [rng.usize(1..40), rng.usize(1..4)] {
                let before = log.end_offset();
                let more = history(before, count, rng);
                write(&log, &more).await;
                batches.extend(more);
                let offset = Offset(rng.i64(before.0..log.end_offset().0));
                let stays = |it: &Bytes| Header::parse(it).unwrap().next_offset() <= offset;
                let kept = batches.partition_point(stays);
                let truncate = async |log: &Rc<Log>| log.truncate(offset, None).await.map(drop);
                let look = |_: &Log, found| {
                    assert!(found == batches || found == batches[..kept], "seed {seed}");
                };
                let scene = (&mut disk, &mut log, &mut *rng);
                interrupted += u32::from(through_crashes(scene, truncate, look).await);
                batches.truncate(kept);
                assert_holds(&log, &batches).await;
            }
            let disk = disk.lose_power();
            assert_holds(&boot_log(&disk, SEGMENT_BYTES).await.1, &batches).await;
            assert!(disk.list("/diverged".as_ref()).await.unwrap().is_empty());
        });
    }
    assert!(interrupted > 10, "{interrupted}");
}

#[test]
fn a_cut_is_counted_if_and_only_if_it_has_been_made_and_is_never_made_again() {
    let mut interrupted = 0;
    for seed in 0..seeds(40) {
        on_shard(async {
            let (mut disk, rng) = (SimDisk::new(seed), &mut Rng::with_seed(seed));
            let mut log = boot_log(&disk, SEGMENT_BYTES).await.1;
            let batches = fill(&log, &[6000; 8]).await;
            log.sync().await.unwrap();
            // The last takes nothing.
            let offset = Offset(rng.i64(0..=8));
            let cut = async |log: &Rc<Log>| log.cut_once(3, Some(offset), "x").await.map(drop);
            let look = |log: &Log, found: Vec<Bytes>| {
                let seen = (log.cuts_made(), found.len() as i64);
                assert!([(0, 8), (3, offset.0)].contains(&seen), "seed {seed}");
            };
            interrupted += u32::from(through_crashes((&mut disk, &mut log, rng), cut, look).await);
            assert!(diverged(&disk, "x").await == batches[offset.0 as usize..]);

            fill(&log, &[100; 2]).await;
            log.truncate(offset + 1, None).await.unwrap();
            let log = boot_log(&disk.lose_power(), SEGMENT_BYTES).await.1;
            assert!(log.cut_once(3, None, "y").await.unwrap().is_empty());
            assert_eq!((log.cuts_made(), log.end_offset()), (3, offset + 1));
            // It may be from before cuts were counted.
            assert!(!log.cut_once(2, None, "z").await.unwrap().is_empty());
            assert_eq!(log.cuts_made(), 3);
        });
    }
    assert!(interrupted > 10, "{interrupted}");
}

#[test]
fn a_log_of_which_nothing_stays_never_hands_out_an_offset_before_its_start_again() {
    for seed in 0..seeds(20) {
        on_shard(async {
            let (mut disk, rng) = (SimDisk::new(seed), &mut Rng::with_seed(seed));
            let mut log = boot_log(&disk, SEGMENT_BYTES).await.1;
            fill(&log, &[6000; 8]).await;
            log.sync().await.unwrap();
            log.raise_start(Offset(5));
            log.sync().await.unwrap();
            let to = Offset(if seed % 2 == 0 { 5 } else { 70 });
            let change = async |log: &Rc<Log>| match to.0 {
                5 => log.truncate(to, None).await.map(drop),
                _ => log.restart_at(to, None).await,
            };
            let look = |log: &Log, _| {
                let seen = log.start_offset()..log.end_offset();
                assert!(
                    [Offset(5)..Offset(8), to..to].contains(&seen),
                    "seed {seed}"
                );
            };
            through_crashes((&mut disk, &mut log, rng), change, look).await;
            assert_eq!((log.durable_offsets(), log.size_bytes()), (to..to, 0));
            let batches = fill(&log, &[100]).await;
            log.sync().await.unwrap();
            let log = boot_log(&disk.lose_power(), SEGMENT_BYTES).await.1;
            assert_eq!(log.start_offset(), to);
            assert!(read_from(&log, to).await.unwrap() == batches);
        });
    }
}

#[test]
fn a_truncation_keeps_a_hole_before_it_and_keeps_its_batches_if_asked() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let log = boot_log(&disk, SEGMENT_BYTES).await.1;
        fill(&log, &[100; 2]).await;
        log.advance_to(Offset(9)).await.unwrap();
        let late = fill(&log, &[100]).await;
        let gone = log.truncate(Offset(9), Some("x")).await;
        assert_eq!(gone, Ok(Offset(9)..Offset(10)));
        assert!(diverged(&disk, "x").await == late);
        assert_eq!(
            log.truncate(Offset(5), None).await,
            Ok(Offset(2)..Offset(9))
        );
    });
}

#[test]
fn a_truncation_reads_only_what_follows_the_snapshot() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (store, log) = boot_log(&disk, 1 << 30).await;
        fill(&log, &[600_000; 3]).await;
        store.close().await.unwrap();
        let first = "/t-0/00000000000000000000.log";
        disk.damage(first.as_ref(), |bytes| bytes[..100].fill(1));
        let log = boot_log(&disk.lose_power(), 1 << 30).await.1;
        fill(&log, &[600_000; 2]).await;
        assert_eq!(
            log.truncate(Offset(4), None).await,
            Ok(Offset(4)..Offset(5))
        );
    });
}

#[test]
fn a_damaged_log_is_set_aside_and_begins_anew() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (store, log) = boot_log(&disk, 1).await;
        let batches = fill(&log, &[100; 3]).await;
        store.close().await.unwrap();
        let lost = "/t-0/00000000000000000002.log";
        disk.remove(lost.as_ref()).await.unwrap();

        let disk = disk.kill();
        let store = boot(&disk, 0).await.unwrap();
        let refusal = open(&store, 0, 1).await.map(drop);
        assert!(matches!(refusal, Err(StorageError::Damaged { .. })));
        let log = open_after(Past::Damaged { at_ms: 7 }, &store, 0, 1).await;
        assert!(diverged(&disk, "0-damaged-7").await == batches[..2]);
        let log = log.unwrap();
        let again = fill(&log, &[200]).await;
        log.sync().await.unwrap();
        let log = boot_log(&disk.lose_power(), 1).await.1;
        assert!(read_from(&log, Offset(0)).await.unwrap() == again);
    });
}
