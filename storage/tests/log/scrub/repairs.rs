//! What a repair takes, and what it must refuse.

use std::path::Path;
use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;
use doppel_runtime::{LeaderEpoch, Offset, SimDisk};
use doppel_storage::batch::{Builder, Codec};
use doppel_storage::{Log, Mended, Past, StorageError, Store};
use futures::future::{Either, select};

use super::{copy_of, open_mending, repair, scrub, segments, stored_bytes};
use crate::bench::{
    append, boot, boot_log, fill, next_turn, on_shard, open, open_after, read_from,
};

const FIRST_SEGMENT: &str = "/t-0/00000000000000000000.log";
const SEGMENT_BYTES: u64 = 100_000;
/// A value of 1,000 bytes makes a batch of this size.
const BATCH_BYTES: usize = 1070;

/// Batches of one size. Those of another `history` differ only in their content.
fn batches(count: i64, history: u8) -> Vec<Bytes> {
    let batch = |offset| {
        let mut builder = Builder::new(Codec::None).at(Offset(offset), LeaderEpoch(1));
        builder.push(offset, None, Some(&[history; 1000]));
        builder.finish()
    };
    Vec::from_iter((0..count).map(batch))
}

/// A log that has been opened again, so that its reads go to the disk.
async fn log_of(batches: &[Bytes]) -> (SimDisk, Rc<Store>, Rc<Log>) {
    let disk = SimDisk::new(1);
    let (store, log) = boot_log(&disk, SEGMENT_BYTES).await;
    for batch in batches {
        append(&log, std::slice::from_ref(batch)).await.unwrap();
    }
    store.close().await.unwrap();
    let disk = disk.lose_power();
    let (store, log) = boot_log(&disk, SEGMENT_BYTES).await;
    (disk, store, log)
}

fn flip(disk: &SimDisk, batch: usize, byte: usize) {
    disk.damage(FIRST_SEGMENT.as_ref(), |it| {
        it[batch * BATCH_BYTES + byte] ^= 4
    });
}

fn wipe(disk: &SimDisk, bytes: std::ops::Range<usize>) {
    disk.damage(FIRST_SEGMENT.as_ref(), |it| it[bytes.clone()].fill(0));
}

fn damaged_offsets(log: &Log) -> Vec<(i64, i64)> {
    Vec::from_iter(
        log.damage()
            .iter()
            .map(|it| (it.offsets.start.0, it.offsets.end.0)),
    )
}

fn replica(log: &Log) -> impl AsyncFn(Offset) -> Result<Bytes, String> {
    async move |offset| {
        let read = log.read(offset..log.readable_offset(), 5000, true).await;
        match read {
            Ok((pieces, _)) => Ok(pieces.concat().into()),
            Err(_) => Ok(log.salvage(offset).await.unwrap()),
        }
    }
}

#[test]
fn only_the_damaged_batches_are_withheld_and_written() {
    on_shard(async {
        let batches = batches(200, 1);
        let (disk, _store, log) = log_of(&batches).await;
        assert_eq!(
            (batches[0].len(), scrub(&log).await, log.damage()),
            (BATCH_BYTES, Ok(0), vec![])
        );
        flip(&disk, 5, 500);
        wipe(&disk, 40 * BATCH_BYTES + 300..43 * BATCH_BYTES + 20);
        disk.spoil_block(FIRST_SEGMENT.as_ref(), 20 * 4096);
        scrub(&log).await.unwrap();
        assert_eq!(damaged_offsets(&log), [(5, 6), (40, 44), (76, 81)]);

        let (served, next) = log
            .read(Offset(0)..Offset(200), 1 << 20, true)
            .await
            .unwrap();
        assert_eq!((served.concat(), next), (batches[..5].concat(), Offset(5)));
        let error = log
            .read(Offset(41)..Offset(200), 1, true)
            .await
            .unwrap_err();
        assert!(
            matches!(
                error,
                StorageError::Damaged {
                    offset: Offset(40),
                    ..
                }
            ),
            "{error}"
        );
        assert!(read_from(&log, Offset(81)).await.unwrap() == batches[81..]);

        assert_eq!(repair(&log, copy_of(&batches)).await, Ok(vec![]));
        assert!(read_from(&log, Offset(0)).await.unwrap() == batches);
        assert!(
            batches
                .concat()
                .starts_with(&stored_bytes(&disk.lose_power()))
        );
    });
}

#[test]
fn the_lost_end_of_a_file_comes_back() {
    on_shard(async {
        let batches = batches(100, 1);
        let (disk, _store, log) = log_of(&batches).await;
        let sound = segments(&disk);
        disk.damage(FIRST_SEGMENT.as_ref(), |it| it.truncate(10_000));
        assert_eq!(repair(&log, copy_of(&batches)).await, Ok(vec![]));
        assert!(segments(&disk) == sound);
    });
}

#[test]
fn a_copy_that_is_not_this_logs_overwrites_nothing() {
    let (ours, other) = (batches(20, 1), batches(20, 2));
    let only = |at: usize| [&ours[..at], &other[at..=at], &ours[at + 1..]].concat();
    let without = |at: usize| [&ours[..at], &ours[at + 1..]].concat();
    let edited = |at: usize, byte: usize| {
        let (mut all, mut batch) = (ours.clone(), ours[at].to_vec());
        batch[byte] ^= 2;
        all[at] = batch.into();
        all
    };
    let forked = [&ours[..7], &other[7..]].concat();
    let lose_all: fn(&SimDisk) = |disk| wipe(disk, 7 * BATCH_BYTES..8 * BATCH_BYTES);
    let lose_last: fn(&SimDisk) = |disk| wipe(disk, 19 * BATCH_BYTES..20 * BATCH_BYTES);
    let lose_a_bit: fn(&SimDisk) = |disk| flip(disk, 7, 500);
    let cases = [
        ("another history", lose_a_bit, other.clone()),
        ("another batch between the same", lose_a_bit, only(7)),
        ("a history that forks there", lose_all, forked),
        ("another last batch", lose_last, only(19)),
        ("compacted", lose_a_bit, without(7)),
        ("compacted, with nothing left here", lose_all, without(7)),
        ("deleted", lose_a_bit, ours[10..].to_vec()),
        ("behind", lose_a_bit, ours[..7].to_vec()),
        ("damaged in its records", lose_a_bit, edited(7, 600)),
        ("damaged in its epoch", lose_all, edited(7, 15)),
    ];
    for (name, harm, copy) in cases {
        on_shard(async {
            let (disk, _store, log) = log_of(&ours).await;
            harm(&disk);
            let before = segments(&disk);
            let refusals = repair(&log, copy_of(&copy)).await.unwrap();
            assert_eq!((refusals.len(), log.damage().len()), (1, 1), "{name}");
            assert!(segments(&disk) == before, "{name}");
            assert_eq!(repair(&log, copy_of(&ours)).await, Ok(vec![]), "{name}");
            assert!(read_from(&log, Offset(0)).await.unwrap() == ours, "{name}");
        });
    }
}

#[test]
fn a_compacted_log_takes_only_its_own_batches_from_a_copy_that_has_more() {
    on_shard(async {
        let all = batches(30, 1);
        let kept = Vec::from_iter(all.iter().step_by(5).cloned());
        let (disk, _store, log) = log_of(&kept).await;
        flip(&disk, 2, 500);
        flip(&disk, 3, 18);
        assert_eq!(repair(&log, copy_of(&all)).await, Ok(vec![]));
        assert!(read_from(&log, Offset(0)).await.unwrap() == kept);
    });
}

#[test]
fn two_replicas_that_are_damaged_side_by_side_mend_each_other() {
    on_shard(async {
        let batches = batches(20, 1);
        let ((one_disk, _, one), (other_disk, _, other)) =
            (log_of(&batches).await, log_of(&batches).await);
        wipe(&one_disk, 7 * BATCH_BYTES..8 * BATCH_BYTES);
        flip(&one_disk, 12, 7);
        flip(&other_disk, 8, 500);
        flip(&other_disk, 13, 16);
        for (log, copy) in [
            (&one, &other),
            (&other, &one),
            (&one, &other),
            (&other, &one),
        ] {
            repair(log, replica(copy)).await.unwrap();
        }
        for log in [one, other] {
            assert!(
                log.damage().is_empty() && read_from(&log, Offset(0)).await.unwrap() == batches
            );
        }
    });
}

#[test]
fn a_log_that_is_offline_or_set_aside_still_gives_its_sound_batches() {
    for is_set_aside in [false, true] {
        on_shard(async {
            let batches = batches(20, 1);
            let (one, other) = (
                log_of(&batches).await.0.kill(),
                log_of(&batches).await.0.kill(),
            );
            flip(&one, 9, 16);
            flip(&other, 3, 4);
            wipe(&other, 6 * BATCH_BYTES..7 * BATCH_BYTES);
            let (store, donor) = (boot(&one, 0).await.unwrap(), boot(&other, 0).await.unwrap());
            assert!(open(&donor, 0, SEGMENT_BYTES).await.is_err());
            if is_set_aside {
                open_after(Past::Damaged { at_ms: 1 }, &donor, 0, SEGMENT_BYTES)
                    .await
                    .unwrap();
            }
            let salvage = async |offset| match is_set_aside {
                true => Ok(donor.salvage_set_aside("t", 0, offset).await.unwrap()),
                false => Ok(donor.salvage("t", 0, offset).await.unwrap()),
            };
            let log = open_mending(&store, SEGMENT_BYTES, salvage).await.unwrap();
            assert!(read_from(&log, Offset(0)).await.unwrap() == batches);
        });
    }
}

#[test]
fn a_block_that_recovery_cannot_read_is_mended() {
    on_shard(async {
        let batches = batches(20, 1);
        let disk = log_of(&batches).await.0.kill();
        disk.spoil_block(FIRST_SEGMENT.as_ref(), 10_000);
        let store = boot(&disk, 0).await.unwrap();
        let log = open_mending(&store, SEGMENT_BYTES, copy_of(&batches))
            .await
            .unwrap();
        assert!(read_from(&log, Offset(0)).await.unwrap() == batches);
    });
}

#[test]
fn a_segment_and_its_index_that_are_both_damaged_come_back() {
    on_shard(async {
        let batches = batches(200, 1);
        let (disk, _store, log) = log_of(&batches).await;
        let (index, sound) = (
            Path::new(FIRST_SEGMENT).with_extension("seek"),
            disk.files(),
        );
        disk.spoil_block(&index, 0);
        flip(&disk, 50, 16);
        assert_eq!(repair(&log, copy_of(&batches)).await, Ok(vec![]));
        assert!(disk.files()[&index] == sound[&index]);
        assert!(read_from(&log, Offset(0)).await.unwrap() == batches);
    });
}

#[test]
fn epochs_that_fall_are_served_and_the_copy_confirms_them() {
    on_shard(async {
        let batch = |(offset, epoch)| {
            let mut builder = Builder::new(Codec::None).at(Offset(offset), LeaderEpoch(epoch));
            builder.push(0, None, Some(b"value"));
            builder.finish()
        };
        let batches = Vec::from_iter((0..).zip([-1, 5, 5, -1, 3, 3, 3, 6]).map(batch));
        let (_disk, _store, log) = log_of(&batches).await;
        scrub(&log).await.unwrap();
        assert_eq!(damaged_offsets(&log), [(4, 5)]);
        assert!(read_from(&log, Offset(0)).await.unwrap() == batches);
        assert_eq!(
            (repair(&log, copy_of(&batches)).await, log.damage()),
            (Ok(vec![]), vec![])
        );
    });
}

#[test]
fn a_reader_that_comes_back_for_a_bad_batch_has_it_looked_at() {
    on_shard(async {
        let (disk, store, log) = log_of(&batches(20, 1)).await;
        flip(&disk, 7, 500);
        let before = store.suspicions();
        assert_eq!(
            log.read(Offset(0)..Offset(20), 1 << 20, true)
                .await
                .unwrap()
                .1,
            Offset(20)
        );
        assert!(
            log.read(Offset(7)..Offset(20), 1 << 20, true)
                .await
                .is_err()
        );
        assert_eq!(
            (store.suspicions() - before, log.take_suspect()),
            (1, Some(Offset(7)))
        );
    });
}

#[test]
fn a_repair_is_dropped_if_the_log_has_been_truncated_meanwhile() {
    on_shard(async {
        let batches = batches(20, 1);
        let (disk, _store, log) = log_of(&batches).await;
        flip(&disk, 7, 500);
        scrub(&log).await.unwrap();
        let repair = log.plan_repair(&log.damage()[0]).await.unwrap().unwrap();
        let replacement = repair.fetch(copy_of(&batches)).await.unwrap();
        log.truncate(Offset(5), None).await.unwrap();
        let new = fill(&log, &[1000; 10]).await;
        log.sync().await.unwrap();
        assert_eq!(log.mend(&replacement).await, Ok(Mended::NotNow));
        assert!(read_from(&log, Offset(5)).await.unwrap() == new);
    });
}

#[test]
fn on_a_full_disk_the_log_stays_online_and_is_repaired_later() {
    on_shard(async {
        let batches = batches(20, 1);
        let (disk, _store, log) = log_of(&batches).await;
        flip(&disk, 7, 500);
        disk.set_full(true);
        assert!(repair(&log, copy_of(&batches)).await.is_err());
        assert!(read_from(&log, Offset(8)).await.unwrap() == batches[8..]);
        disk.set_full(false);
        assert_eq!(repair(&log, copy_of(&batches)).await, Ok(vec![]));
        assert!(read_from(&log, Offset(0)).await.unwrap() == batches);
    });
}

#[test]
fn a_repair_that_the_disk_does_not_keep_fails_and_the_damage_stays_known() {
    on_shard(async {
        let batches = batches(20, 1);
        let (disk, _store, log) = log_of(&batches).await;
        let lose = || wipe(&disk, 7 * BATCH_BYTES + 500..7 * BATCH_BYTES + 510);
        lose();
        let losing = async {
            loop {
                next_turn().await;
                lose();
            }
        };
        let (repairing, losing) = (pin!(repair(&log, copy_of(&batches))), pin!(losing));
        let Either::Left((outcome, _)) = select(repairing, losing).await;
        let refusal = outcome.unwrap_err().to_string();
        assert!(refusal.contains("has not kept"), "{refusal}");
        assert_eq!(damaged_offsets(&log), [(7, 8)]);
    });
}

#[test]
fn a_log_whose_repair_cannot_be_written_counts_as_damaged_and_can_be_set_aside() {
    on_shard(async {
        let batches = batches(20, 1);
        let disk = log_of(&batches).await.0.kill();
        flip(&disk, 9, 16);
        let store = boot(&disk, 0).await.unwrap();
        disk.fail_next_write(FIRST_SEGMENT.as_ref());
        let mended = open_mending(&store, SEGMENT_BYTES, copy_of(&batches)).await;
        assert!(mended.is_err() && disk.files().contains_key(Path::new("/t-0/patch")));

        disk.fail_next_write(FIRST_SEGMENT.as_ref());
        let error = open(&store, 0, SEGMENT_BYTES).await.err().unwrap();
        assert!(matches!(error, StorageError::Damaged { .. }), "{error}");
        assert!(store.plan_repair(&error).await.unwrap().is_none());
        disk.fail_next_write(FIRST_SEGMENT.as_ref());
        let empty = open_after(Past::Damaged { at_ms: 1 }, &store, 0, SEGMENT_BYTES).await;
        assert_eq!(empty.unwrap().end_offset(), Offset(0));
    });
}
