//! What reads give, before and after a restart.

use bytes::Bytes;
use doppel_runtime::{LeaderEpoch, Offset, ProducerId, SimDisk};
use doppel_storage::batch::{Builder, Codec, Control, check};
use fastrand::Rng;

use crate::bench::{append, batch_at, boot_log, fill, on_shard, read_from};

#[test]
fn a_read_gives_whole_batches_within_its_limits() {
    on_shard(async {
        let (_store, log) = boot_log(&SimDisk::new(1), 1 << 30).await;
        let batches = fill(&log, &[1000; 4]).await;
        log.written().await.unwrap();
        let read = async |from, to, max_bytes, at_least_one| {
            let offsets = Offset(from)..Offset(to);
            let (pieces, next) = log.read(offsets, max_bytes, at_least_one).await.unwrap();
            (pieces.concat(), next.0)
        };
        assert_eq!(read(1, 4, 2500, false).await, (batches[1..3].concat(), 3));
        assert_eq!(read(1, 2, 9000, false).await, (batches[1].to_vec(), 2));
        assert_eq!(read(1, 4, 10, true).await, (batches[1].to_vec(), 2));
        assert_eq!(read(1, 4, 10, false).await, (Vec::new(), 1));
        assert_eq!(read(4, 9, 9000, true).await, (Vec::new(), 4));
    });
}

#[test]
fn a_batch_larger_than_the_pool_goes_through() {
    on_shard(async {
        let (store, log) = boot_log(&SimDisk::new(1), 1 << 30).await;
        let batches = fill(&log, &[10, 3 << 20, 10, 3 << 20]).await;
        log.written().await.unwrap();
        assert!(read_from(&log, Offset(0)).await.unwrap() == batches);
        assert!(
            store.pool().peak() < 5 << 20,
            "the overdraft is one batch, in whole buffers"
        );
    });
}

#[test]
fn a_busy_logs_small_appends_are_copied_twice() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (store, log) = boot_log(&disk, 1 << 30).await;
        let batches = fill(&log, &[16_000; 500]).await;
        log.sync().await.unwrap();
        let copies = store.copied_bytes() as f64 / log.size_bytes() as f64;
        assert!((2.0..2.1).contains(&copies), "{copies}");
        assert!(read_from(&log, Offset(0)).await.unwrap() == batches);
        let (_, log) = boot_log(&disk.lose_power(), 1 << 30).await;
        assert!(read_from(&log, Offset(0)).await.unwrap() == batches);
    });
}

/// The file is wiped after two reads, so the third can only come from memory.
#[test]
fn a_reader_that_goes_on_is_read_ahead_for_until_it_stays_away() {
    on_shard(async {
        for ticks_away in [0, 10] {
            let disk = SimDisk::new(1);
            let (_, log) = boot_log(&disk, 1 << 30).await;
            let batches = fill(&log, &[20_000; 50]).await;
            log.sync().await.unwrap();
            let disk = disk.lose_power();
            let (store, log) = boot_log(&disk, 1 << 30).await;
            let read = async |from| log.read(Offset(from)..Offset(50), 205_000, true).await;
            assert_eq!(read(0).await.unwrap().1, Offset(10));
            assert_eq!(read(10).await.unwrap().1, Offset(20));
            // Other work for the disk, during which it ends the reads.
            for _ in 0..20 {
                store.checkpoint().await.unwrap();
            }
            (0..ticks_away).for_each(|_| store.tick());
            let segment = "/t-0/00000000000000000000.log";
            disk.damage(segment.as_ref(), |bytes| bytes.fill(0));
            let third = read(20).await.ok().map(|(pieces, _)| pieces.concat());
            assert!(third == (ticks_away == 0).then(|| batches[20..30].concat()));
        }
    });
}

#[test]
fn a_dropped_run_leaves_no_trace() {
    on_shard(async {
        let (_store, log) = boot_log(&SimDisk::new(1), 1 << 30).await;
        let mut batches = fill(&log, &[5000]).await;
        let abandoned = batch_at(Offset(1), 100_000, &mut Rng::with_seed(1));
        let first = check(&abandoned).unwrap().header;
        let mut run = log.begin_run(&first).await.unwrap();
        run.space(50_000).await[..50_000].copy_from_slice(&abandoned[..50_000]);
        run.filled(50_000);
        drop(run);
        batches.extend(fill(&log, &[70_000]).await);
        log.written().await.unwrap();
        assert!(read_from(&log, Offset(0)).await.unwrap() == batches);
    });
}

#[test]
fn a_log_may_start_inside_its_first_batch() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (_store, log) = boot_log(&disk, 1 << 30).await;
        log.skip_to(Offset(102)).await.unwrap();
        let disk = disk.lose_power();
        let (_store, log) = boot_log(&disk, 1 << 30).await;
        assert_eq!(
            (log.start_offset(), log.end_offset()),
            (Offset(102), Offset(102))
        );

        let mut builder = Builder::new(Codec::Lz4).at(Offset(100), LeaderEpoch(3));
        (0..5).for_each(|record| builder.push(record, None, None));
        let batches = [builder.finish()];
        append(&log, &batches).await.unwrap();
        log.sync().await.unwrap();
        let (_store, log) = boot_log(&disk.lose_power(), 1 << 30).await;
        assert_eq!(
            (log.start_offset(), log.end_offset()),
            (Offset(102), Offset(105))
        );
        assert_eq!(read_from(&log, Offset(102)).await.unwrap(), batches);
        assert_eq!(log.find_time(0).await.unwrap().unwrap().offset, Offset(102));
    });
}

#[test]
fn a_look_up_by_time_finds_the_first_late_enough_record_in_any_segment() {
    on_shard(async {
        let (_store, log) = boot_log(&SimDisk::new(1), 200_000).await;
        let mut rng = Rng::with_seed(2);
        let times = Vec::from_iter((0..300).map(|record| record * 10 + rng.i64(0..200)));
        for of_batch in times.chunks(3) {
            let mut builder = Builder::new(Codec::None).at(log.end_offset(), LeaderEpoch(0));
            for &time in of_batch {
                builder.push(time, None, Some(&[0; 2000]));
            }
            append(&log, &[builder.finish()]).await.unwrap();
        }
        log.written().await.unwrap();
        for wanted in (0..3300).step_by(37) {
            let found = log.find_time(wanted).await.unwrap();
            let expected = times.iter().position(|&time| time >= wanted);
            assert_eq!(found.map(|found| found.offset.0 as usize), expected);
        }
        let latest = log.find_latest_time().await.unwrap().unwrap();
        assert_eq!(Some(&latest.timestamp), times.iter().max());
    });
}

#[test]
fn transactions_that_span_segments_are_known_after_a_restart() {
    let data = |producer, offset| {
        let builder = Builder::new(Codec::None).at(Offset(offset), LeaderEpoch(0));
        let mut builder = builder.producer(ProducerId(producer), 0, 0).transactional();
        builder.push(0, None, Some(&[0; 900]));
        builder.finish()
    };
    let marker = |control: Control, producer, offset: i64| {
        let mut batch = control.batch(ProducerId(producer), 0, 0).to_vec();
        batch[..8].copy_from_slice(&offset.to_be_bytes());
        Bytes::from(batch)
    };
    let batches = [
        data(1, 0),
        data(2, 1),
        data(3, 2),
        marker(Control::Commit, 2, 3),
        marker(Control::Abort, 1, 4),
        data(4, 5),
        marker(Control::Abort, 4, 6),
    ];
    on_shard(async {
        let disk = SimDisk::new(1);
        let (_store, log) = boot_log(&disk, 1100).await;
        for batch in batches {
            append(&log, &[batch]).await.unwrap();
        }
        log.sync().await.unwrap();
        let (_store, log) = boot_log(&disk.lose_power(), 1100).await;
        let aborted = async |from, to| {
            let found = log.aborted(Offset(from)..Offset(to)).await.unwrap();
            Vec::from_iter(
                found
                    .iter()
                    .map(|txn| (txn.producer_id.0, txn.first_offset.0)),
            )
        };
        assert_eq!(aborted(0, 1).await, [(1, 0)]);
        assert_eq!(aborted(0, 7).await, [(1, 0), (4, 5)]);
        assert_eq!(aborted(5, 7).await, [(4, 5)]);
        assert_eq!(log.last_stable_offset(), Offset(2));
    });
}

#[test]
fn a_read_that_finds_only_a_hole_gets_to_its_end() {
    on_shard(async {
        let (_store, log) = boot_log(&SimDisk::new(1), 1 << 30).await;
        let batches = [0, 10].map(|offset| batch_at(Offset(offset), 10, &mut Rng::with_seed(1)));
        append(&log, &batches).await.unwrap();
        log.written().await.unwrap();
        let read = log.read(Offset(3)..Offset(10), 1000, true).await;
        assert_eq!(read, Ok((Vec::new(), Offset(10))));
    });
}
