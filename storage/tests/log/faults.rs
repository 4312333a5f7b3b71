//! A full disk, a failed sync, and damage to each kind of file.

use std::path::Path;
use std::pin::pin;
use std::rc::Rc;

use doppel_runtime::{Disk, Offset, SimDisk};
use doppel_storage::batch::check;
use doppel_storage::{StorageError, Store};
use fastrand::Rng;
use futures::future::{Either, select};

use crate::bench::{append, batch_at, boot, boot_log, fill, on_shard, open, read_from};

const FIRST_SEGMENT: &str = "/t-0/00000000000000000000.log";

/// A disk with a cleanly closed log of `sizes`.
async fn closed_log(sizes: &[usize], segment_bytes: u64) -> (SimDisk, Vec<bytes::Bytes>) {
    let disk = SimDisk::new(1);
    let (store, log) = boot_log(&disk, segment_bytes).await;
    let batches = fill(&log, sizes).await;
    store.close().await.unwrap();
    (disk.lose_power(), batches)
}

async fn open_error(disk: &SimDisk) -> StorageError {
    let store = boot(disk, 0).await.unwrap();
    open(&store, 0, 1 << 30).await.err().unwrap()
}

#[test]
fn an_append_becomes_durable_while_a_later_one_waits_for_room() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (store, log) = boot_log(&disk, 1 << 30).await;
        let batches = fill(&log, &[200_000]).await;
        log.sync().await.unwrap();
        disk.set_full(true);
        fill(&log, &[200_000]).await;
        while store.check().is_ok() {
            disk.list(Path::new("/")).await.unwrap();
        }

        log.sync_to(Offset(1)).await.unwrap();
        let disk = disk.lose_power();
        disk.set_full(false);
        let (_store, log) = boot_log(&disk, 1 << 30).await;
        assert_eq!(read_from(&log, Offset(0)).await.unwrap(), batches);
    });
}

#[test]
fn a_sync_of_a_segment_serves_every_append_that_it_covered() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (_store, log) = boot_log(&disk, 1 << 30).await;
        fill(&log, &[100_000, 100_000]).await;
        log.written().await.unwrap();
        log.sync_to(Offset(1)).await.unwrap();
        fill(&log, &[100_000]).await;
        log.written().await.unwrap();

        let segment = Path::new(FIRST_SEGMENT);
        assert_eq!(disk.syncs_of(segment), 1);
        log.sync_to(Offset(2)).await.unwrap();
        assert_eq!(disk.syncs_of(segment), 1);
        log.sync_to(Offset(3)).await.unwrap();
        assert_eq!(disk.syncs_of(segment), 2);
    });
}

#[test]
fn a_full_disk_stops_writes_and_they_resume_when_space_returns() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (store, log) = boot_log(&disk, 1 << 30).await;
        let mut batches = fill(&log, &[100]).await;
        log.sync().await.unwrap();

        disk.set_full(true);
        batches.extend(fill(&log, &[200_000]).await);
        while store.check().is_ok() {
            disk.list(Path::new("/")).await.unwrap();
        }
        let refused = batch_at(log.end_offset(), 10, &mut Rng::with_seed(1));
        let error = append(&log, &[refused]).await.unwrap_err();
        assert!(matches!(error, StorageError::Full { .. }), "{error}");
        assert_eq!(read_from(&log, Offset(0)).await.unwrap(), batches[..1]);

        disk.set_full(false);
        let ticking = async {
            loop {
                store.tick();
                disk.list(Path::new("/")).await.unwrap();
            }
        };
        let Either::Left((synced, _)) = select(pin!(log.sync()), pin!(ticking)).await;
        synced.unwrap();
        batches.extend(fill(&log, &[300]).await);
        log.sync().await.unwrap();

        let (_, log) = boot_log(&disk.lose_power(), 1 << 30).await;
        assert_eq!(read_from(&log, Offset(0)).await.unwrap(), batches);
    });
}

#[test]
fn a_failed_sync_is_never_tried_again() {
    // A small append is synced in the journal, and a large one in its segment.
    for bytes in [100, 200_000] {
        on_shard(async {
            let disk = SimDisk::new(1);
            let (_store, log) = boot_log(&disk, 1 << 30).await;
            let kept = fill(&log, &[100]).await;
            log.sync().await.unwrap();
            fill(&log, &[bytes]).await;
            disk.fail_next_sync();
            assert!(log.sync().await.is_err());
            assert!(log.sync().await.is_err());
            let later = batch_at(log.end_offset(), 10, &mut Rng::with_seed(1));
            assert!(append(&log, &[later]).await.is_err());

            let (_, log) = boot_log(&disk.lose_power(), 1 << 30).await;
            assert_eq!(read_from(&log, Offset(0)).await.unwrap(), kept);
        });
    }
}

#[test]
fn damage_before_the_synced_point_takes_the_log_offline_and_cuts_nothing() {
    on_shard(async {
        let (disk, batches) = closed_log(&[100, 5000, 100], 1 << 30).await;
        let magic = batches[0].len() + 16;
        disk.damage(FIRST_SEGMENT.as_ref(), |bytes| bytes[magic] ^= 0x40);
        let StorageError::Damaged {
            position, offset, ..
        } = open_error(&disk).await
        else {
            panic!("it is not called damage");
        };
        assert_eq!((position as usize, offset), (batches[0].len(), Offset(1)));

        disk.damage(FIRST_SEGMENT.as_ref(), |bytes| bytes[magic] ^= 0x40);
        let (_, log) = boot_log(&disk.kill(), 1 << 30).await;
        assert_eq!(read_from(&log, Offset(0)).await.unwrap(), batches);
    });
}

/// A disk with a closed log of three batches and a hole up to 9, whose snapshot is lost.
async fn log_with_a_hole() -> (SimDisk, Vec<bytes::Bytes>) {
    let disk = SimDisk::new(1);
    let (store, log) = boot_log(&disk, 1 << 30).await;
    let batches = fill(&log, &[100; 3]).await;
    log.advance_to(Offset(9)).await.unwrap();
    store.close().await.unwrap();
    disk.damage("/t-0/summary".as_ref(), |bytes| bytes.fill(0));
    (disk.kill(), batches)
}

#[test]
fn damage_before_a_hole_does_not_pass_for_a_torn_write() {
    on_shard(async {
        for number in 0..3 {
            let (disk, batches) = log_with_a_hole().await;
            let magic = batches[..number].concat().len() + 16;
            disk.damage(FIRST_SEGMENT.as_ref(), |bytes| bytes[magic] ^= 0x40);
            let error = open_error(&disk).await;
            assert!(matches!(error, StorageError::Damaged { .. }), "{error}");

            disk.damage(FIRST_SEGMENT.as_ref(), |bytes| bytes[magic] ^= 0x40);
            let (_, log) = boot_log(&disk.kill(), 1 << 30).await;
            assert_eq!(
                log.read(Offset(0)..Offset(9), 1000, true).await.unwrap().1,
                Offset(3)
            );
        }
    });
}

#[test]
fn what_follows_a_hole_has_its_own_segment_also_without_the_snapshot() {
    on_shard(async {
        let (disk, batches) = log_with_a_hole().await;
        let (store, log) = boot_log(&disk, 1 << 30).await;
        let late = fill(&log, &[100]).await;
        store.close().await.unwrap();
        assert_eq!(read_from(&log, Offset(9)).await.unwrap(), late);
        let first = disk.map(FIRST_SEGMENT.as_ref()).await.unwrap();
        assert_eq!((*first).as_ref(), batches.concat());
    });
}

#[test]
fn a_missing_segment_takes_the_log_offline() {
    for segment_bytes in [1000, 1 << 30] {
        on_shard(async {
            let (disk, _) = closed_log(&[900, 900, 900], segment_bytes).await;
            disk.remove(FIRST_SEGMENT.as_ref()).await.unwrap();
            let error = open_error(&disk).await;
            assert!(error.to_string().contains(FIRST_SEGMENT), "{error}");
        });
    }
}

#[test]
fn a_damaged_index_or_snapshot_is_rebuilt_from_the_log() {
    for file in ["/t-0/00000000000000000000.seek", "/t-0/summary"] {
        on_shard(async {
            let (disk, batches) = closed_log(&[40_000; 12], 200_000).await;
            let sound = disk.map(file.as_ref()).await.unwrap();
            disk.damage(file.as_ref(), |bytes| bytes[30] ^= 1);
            let (_, log) = boot_log(&disk, 200_000).await;
            assert_eq!(read_from(&log, Offset(2)).await.unwrap(), batches[2..]);
            if file.ends_with(".seek") {
                let rebuilt = disk.map(file.as_ref()).await.unwrap();
                assert_eq!((*rebuilt).as_ref(), (*sound).as_ref());
            }
        });
    }
}

#[test]
fn a_closed_log_leaves_segments_that_hold_its_batches_and_nothing_else() {
    on_shard(async {
        let (disk, batches) = closed_log(&[70_000, 10, 70_000, 70_000, 10], 150_000).await;
        let mut segments = Vec::new();
        for name in disk.list("/t-0".as_ref()).await.unwrap() {
            if name.ends_with(".log") {
                let file = disk.map(&Path::new("/t-0").join(&name)).await.unwrap();
                segments.push((name, (*file).as_ref().to_vec()));
            }
        }
        let expected = [
            ("00000000000000000000.log".to_owned(), batches[..3].concat()),
            ("00000000000000000003.log".to_owned(), batches[3..].concat()),
        ];
        assert!(segments == expected);
    });
}

#[test]
fn a_write_that_fails_under_an_open_run_loses_nothing_synced() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (store, log) = boot_log(&disk, 1 << 30).await;
        // The first is large enough for the file to have zeros where the second belongs.
        let batches = fill(&log, &[3 << 20, 1000]).await;
        log.sync().await.unwrap();
        let next = batch_at(log.end_offset(), 70_000, &mut Rng::with_seed(1));
        let checked = check(&next).unwrap();
        let mut run = log.begin_run(&checked.header).await.unwrap();
        run.space(next.len()).await[..next.len()].copy_from_slice(&next);
        run.filled(next.len());

        disk.fail_next_write(FIRST_SEGMENT.as_ref());
        assert!(store.release(std::slice::from_ref(&log)).await.is_err());
        assert!(run.commit(&[checked]).await.is_err());
        let (_, log) = boot_log(&disk.lose_power(), 1 << 30).await;
        assert!(read_from(&log, Offset(0)).await.unwrap() == batches);
    });
}

/// Ticks until `holds` does.
async fn tick_until(store: &Rc<Store>, mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..1000 {
        if holds().await {
            return;
        }
        store.tick();
    }
    panic!("it never came to pass");
}

#[test]
fn damage_to_the_journals_last_synced_frame_is_not_taken_for_a_torn_write() {
    const JOURNAL: &str = "/journal/0-0.journal";
    on_shard(async {
        let disk = SimDisk::new(1);
        let (store, log) = boot_log(&disk, 1 << 30).await;
        fill(&log, &[100]).await;
        log.sync().await.unwrap();
        let size = async || (*disk.map(JOURNAL.as_ref()).await.unwrap()).as_ref().len();
        let synced_size = size().await;
        tick_until(&store, async || size().await > synced_size).await;

        let disk = disk.kill();
        disk.damage(JOURNAL.as_ref(), |bytes| {
            bytes
                .iter_mut()
                .skip(99)
                .take(1)
                .for_each(|byte| *byte ^= 1)
        });
        let error = boot(&disk, 0).await.err().unwrap().to_string();
        assert!(error.contains("damaged at byte 0"), "{error}");
    });
}

#[test]
fn a_log_that_goes_quiet_gives_its_preallocated_space_back() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (store, log) = boot_log(&disk, 1 << 30).await;
        let bytes = fill(&log, &[3 << 20]).await[0].len();
        log.sync().await.unwrap();
        let size = async || {
            (*disk.map(FIRST_SEGMENT.as_ref()).await.unwrap())
                .as_ref()
                .len()
        };
        assert!(size().await > bytes + (1 << 20));
        tick_until(&store, async || size().await == bytes).await;
    });
}

#[test]
fn a_roll_waits_for_the_tail_when_a_run_has_filled_no_block() {
    for seed in 0..300 {
        on_shard(async {
            let disk = SimDisk::new(seed);
            let (store, log) = boot_log(&disk, 3000).await;
            let mut batches = fill(&log, &[1000]).await;
            log.sync().await.unwrap();
            let next = batch_at(log.end_offset(), 1000, &mut Rng::with_seed(1));
            let checked = check(&next).unwrap();
            let mut run = log.begin_run(&checked.header).await.unwrap();
            run.space(next.len()).await[..next.len()].copy_from_slice(&next);
            run.filled(next.len());
            run.commit(&[checked]).await.unwrap();
            batches.push(next);
            batches.extend(fill(&log, &[1000]).await);
            log.sync().await.unwrap();
            store.checkpoint().await.unwrap();

            let (_, log) = boot_log(&disk.lose_power(), 3000).await;
            let found = read_from(&log, Offset(0)).await;
            assert!(found == Ok(batches), "seed {seed}");
        });
    }
}
