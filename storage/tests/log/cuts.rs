//! Cuts, and holes at a log's end.

use std::rc::Rc;

use bytes::Bytes;
use doppel_runtime::{Disk, LeaderEpoch, Offset, ProducerId, SimDisk};
use doppel_storage::batch::{self, Builder, Codec, Control, HEADER_BYTES, Header};
use doppel_storage::{Compaction, Log, LogConfig, Past, StorageError, read_file};
use fastrand::Rng;

use crate::bench::{append, boot, boot_log, fill, on_shard, open, read_from, seeds};

pub const SEGMENT_BYTES: u64 = 20_000;

pub async fn diverged(disk: &SimDisk, label: &str) -> Vec<Bytes> {
    let (folder, mut batches) = (format!("/diverged/t-0/{label}"), Vec::new());
    for name in disk.list(folder.as_ref()).await.unwrap() {
        let file = read_file(disk, format!("{folder}/{name}").as_ref()).await;
        let of_file = batch::split(file.unwrap().unwrap().into()).map(Result::unwrap);
        let of_file = Vec::from_iter(of_file.map(|it| it.1));
        let first = Header::parse(&of_file[0]).unwrap().base_offset;
        assert_eq!(name, format!("{:020}.log", first.0));
        batches.extend(of_file);
    }
    batches
}

/// Batches of two records by three producers, with their markers, in rising epochs.
pub fn history(from: Offset, count: usize, rng: &mut Rng) -> Vec<Bytes> {
    let mut offset = from;
    let next = |_| {
        let producer = ProducerId(rng.i64(0..3));
        let batch = match rng.u8(..8) {
            0 => Control::Commit.batch(producer, 0, 0),
            1 => Control::Abort.batch(producer, 0, 0),
            _ => {
                let builder = Builder::new(Codec::None).producer(producer, 0, 0);
                let mut builder = builder.transactional();
                builder.push(0, None, Some(&vec![rng.u8(..); rng.usize(..6000)]));
                builder.push(0, None, None);
                builder.finish()
            }
        };
        let mut header = Header::parse(&batch).unwrap();
        (header.base_offset, header.leader_epoch) = (offset, LeaderEpoch(offset.0 as i32 / 9));
        offset = header.next_offset();
        Bytes::from([&header.encode(), &batch[HEADER_BYTES..]].concat())
    };
    (0..count).map(next).collect()
}

pub async fn write(log: &Rc<Log>, batches: &[Bytes]) {
    for batch in batches {
        append(log, std::slice::from_ref(batch)).await.unwrap();
    }
    log.sync().await.unwrap();
}

/// It must be like a log that has only ever had these batches.
pub async fn assert_holds(log: &Log, batches: &[Bytes]) {
    let (_, plain) = boot_log(&SimDisk::new(0), SEGMENT_BYTES).await;
    write(&plain, batches).await;
    assert!(read_from(log, Offset(0)).await.unwrap() == batches);
    let facts = async |log: &Log| {
        let aborted = log.aborted(Offset(0)..log.end_offset()).await.unwrap();
        let open = Vec::from_iter(log.producers().open_transactions());
        let ends = (log.end_offset(), log.last_stable_offset(), log.last_batch());
        (ends, aborted, open, log.epochs().clone())
    };
    assert_eq!(facts(log).await, facts(&plain).await);
}

#[test]
fn a_crash_at_any_step_of_a_cut_loses_no_batch_and_the_cut_can_be_repeated() {
    let mut interrupted = 0;
    for seed in 0..seeds(150) {
        on_shard(async {
            let (mut disk, rng) = (SimDisk::new(seed), &mut Rng::with_seed(seed));
            let mut batches = Vec::new();
            let mut log = boot_log(&disk, SEGMENT_BYTES).await.1;
            for label in ["first", "second"] {
                let more = history(log.end_offset(), rng.usize(1..40), rng);
                write(&log, &more).await;
                batches.extend(more);
                let offset = (rng.u8(..8) > 0).then(|| Offset(rng.i64(0..log.end_offset().0)));
                let stays = |it: &Bytes| Some(Header::parse(it).unwrap().next_offset()) <= offset;
                let kept = batches.partition_point(stays);

                disk.halt_after(rng.u64(..200));
                let mut outcome = log.cut(offset, label).await.map(drop);
                while outcome.is_err() || disk.is_halted() {
                    interrupted += u32::from(outcome.is_err());
                    disk = if rng.bool() {
                        disk.lose_power()
                    } else {
                        disk.kill()
                    };
                    if rng.bool() {
                        disk.halt_after(rng.u64(..150));
                    }
                    let again = async {
                        log = open(&boot(&disk, 0).await?, 0, SEGMENT_BYTES).await?;
                        let found = read_from(&log, Offset(0)).await?;
                        assert!(found == batches || found == batches[..kept], "seed {seed}");
                        log.cut(offset, label).await.map(drop)
                    };
                    let again: Result<(), StorageError> = again.await;
                    assert!(again.is_ok() || disk.is_halted(), "seed {seed}: {again:?}");
                    outcome = again;
                }
                disk.halt_after(u64::MAX);
                let gone = batches.split_off(kept);
                assert_holds(&log, &batches).await;

                let more = history(log.end_offset(), rng.usize(..3), rng);
                write(&log, &more).await;
                batches.extend(more);
                disk = disk.lose_power();
                log = boot_log(&disk, SEGMENT_BYTES).await.1;
                assert_holds(&log, &batches).await;
                assert!(diverged(&disk, label).await == gone, "seed {seed}");
            }
        });
    }
    assert!(interrupted > 50, "{interrupted}");
}

#[test]
fn a_cut_never_takes_the_folder_of_an_earlier_one() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (_, log) = boot_log(&disk, SEGMENT_BYTES).await;
        let mut cuts = Vec::new();
        for (size, offset) in [(100, 0), (200, 0), (300, 1), (400, 1)] {
            let mut batches = fill(&log, &[size; 2]).await;
            let gone = log.cut(Some(Offset(offset)), "x").await.unwrap();
            cuts.push(batches.split_off(2 - (gone.end - gone.start) as usize));
        }
        for (label, batches) in ["x", "x.2", "x.3", "x.4"].into_iter().zip(cuts) {
            assert!(diverged(&disk, label).await == batches, "{label}");
        }
    });
}

#[test]
fn a_copy_that_fails_takes_no_room_and_changes_nothing() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (_, log) = boot_log(&disk, SEGMENT_BYTES).await;
        let batches = fill(&log, &[100; 3]).await;
        disk.fail_next_write("/diverged/t-0/x/rest.tmp".as_ref());
        log.cut(Some(Offset(1)), "x").await.unwrap_err();
        assert!(diverged(&disk, "x").await.is_empty());
        assert!(read_from(&log, Offset(0)).await.unwrap() == batches);
        log.cut(Some(Offset(1)), "x").await.unwrap();
        assert!(diverged(&disk, "x").await == batches[1..]);
    });
}

#[test]
fn a_read_that_a_cut_overtakes_gives_nothing_of_a_transaction_that_is_open_again() {
    on_shard(async {
        let (_, log) = boot_log(&SimDisk::new(1), SEGMENT_BYTES).await;
        let builder = Builder::new(Codec::None).at(Offset(0), LeaderEpoch(0));
        let mut builder = builder.producer(ProducerId(1), 0, 0).transactional();
        builder.push(0, None, Some(b"aborted"));
        let marker = Control::Abort.batch(ProducerId(1), 0, 0);
        let mut header = Header::parse(&marker).unwrap();
        (header.base_offset, header.leader_epoch) = (Offset(1), LeaderEpoch(0));
        let marker = [&header.encode(), &marker[HEADER_BYTES..]].concat();
        write(&log, &[builder.finish(), marker.into()]).await;

        let stable = Offset(0)..log.last_stable_offset();
        assert_eq!(stable.end, Offset(2));
        log.cut(Some(Offset(1)), "x").await.unwrap();
        let (pieces, ..) = log.read_with_aborted(stable, 1000, true).await.unwrap();
        assert!(pieces.is_empty());
    });
}

#[test]
fn a_cut_reads_no_segment_before_its_open_transactions() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (store, log) = boot_log(&disk, 1).await;
        let batches = fill(&log, &[100; 6]).await;
        store.checkpoint().await.unwrap();
        let first = "/t-0/00000000000000000000.log";
        disk.damage(first.as_ref(), |bytes| bytes.fill(1));
        let (_, log) = boot_log(&disk.lose_power(), 1).await;
        assert_eq!(
            log.cut(Some(Offset(4)), "x").await,
            Ok(Offset(4)..Offset(6))
        );
        assert!(read_from(&log, Offset(1)).await.unwrap() == batches[1..4]);
    });
}

#[test]
fn a_cut_below_what_was_compacted_takes_the_whole_log() {
    on_shard(async {
        for (offset, end) in [(3, 3), (2, 0)] {
            let store = boot(&SimDisk::new(1), 0).await.unwrap();
            let config = LogConfig {
                segment_bytes: 1,
                compaction: Some(Compaction {
                    delete_retention_ms: 0,
                    min_lag_ms: 0,
                    max_lag_ms: i64::MAX,
                    min_dirty_ratio: 0.0,
                }),
                ..LogConfig::default()
            };
            let log = Log::open(&store, "t", 0, config, Past::Stored)
                .await
                .unwrap();
            for key in [b"a", b"b", b"a", b"c"] {
                let mut builder = Builder::new(Codec::None).at(log.end_offset(), LeaderEpoch(0));
                builder.push(0, Some(key), Some(b"value"));
                write(&log, &[builder.finish()]).await;
            }
            assert_eq!(log.compact(1, 1 << 20, async |_| {}).await, Ok(true));
            log.cut(Some(Offset(offset)), "x").await.unwrap();
            assert_eq!(log.end_offset(), Offset(end));
        }
    });
}

#[test]
fn a_log_that_has_only_skipped_begins_again_at_0() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (_, log) = boot_log(&disk, 1).await;
        log.skip_to(Offset(50)).await.unwrap();
        log.cut(None, "x").await.unwrap();
        let (_, log) = boot_log(&disk.lose_power(), 1).await;
        assert_eq!(
            (log.start_offset(), log.end_offset()),
            (Offset(0), Offset(0))
        );
    });
}

#[test]
fn a_hole_at_the_end_outlives_a_power_loss_and_the_summary() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (_, log) = boot_log(&disk, 1 << 20).await;
        let mut batches = fill(&log, &[100; 3]).await;
        log.advance_to(Offset(9)).await.unwrap();
        let disk = disk.lose_power();
        disk.remove("/t-0/summary".as_ref()).await.unwrap();
        let (_, log) = boot_log(&disk, 1 << 20).await;
        assert_eq!(
            (log.start_offset(), log.readable_offset()),
            (Offset(0), Offset(9))
        );
        batches.extend(fill(&log, &[100]).await);
        log.sync().await.unwrap();
        let (_, log) = boot_log(&disk.lose_power(), 1 << 20).await;
        assert!(read_from(&log, Offset(0)).await.unwrap() == batches);
    });
}
