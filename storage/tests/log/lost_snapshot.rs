//! Without its snapshot, a log still notices a sealed segment that is missing or cut short.

use bytes::Bytes;
use doppel_runtime::{Disk, Offset, Open, SimDisk};

use crate::bench::{boot, boot_log, fill, on_shard, open, read_from};

const SEGMENT_BYTES: u64 = 2500;

fn path(base_offset: usize, extension: &str) -> String {
    format!("/t-0/{base_offset:020}.{extension}")
}

/// Segments of two batches at 0, 2 and 4, with a hole after the last if `has_hole`.
async fn closed_log(has_hole: bool, start: i64) -> (SimDisk, Vec<Bytes>) {
    let disk = SimDisk::new(1);
    let (store, log) = boot_log(&disk, SEGMENT_BYTES).await;
    let batches = fill(&log, &[1000; 6]).await;
    log.raise_start(Offset(start));
    if has_hole {
        log.advance_to(Offset(9)).await.unwrap();
    }
    log.sync().await.unwrap();
    store.close().await.unwrap();
    (disk.kill(), batches)
}

async fn refusal(disk: &SimDisk) -> String {
    let store = boot(&disk.kill(), 0).await.unwrap();
    let opened = open(&store, 0, SEGMENT_BYTES).await;
    opened.err().expect("it has opened").to_string()
}

#[test]
fn a_sealed_segment_that_is_missing_or_cut_between_batches_does_not_pass_for_a_gap() {
    for case in 0..12 {
        let (base, is_missing, is_snapshot_missing) = (case / 4 * 2, case & 1 > 0, case & 2 > 0);
        on_shard(async {
            let (disk, batches) = closed_log(base == 4, 0).await;
            let (segment, snapshot) = (path(base, "log"), "/t-0/summary".as_ref());
            match is_snapshot_missing {
                true => disk.remove(snapshot).await.unwrap(),
                false => disk.damage(snapshot, |bytes| bytes[30] ^= 1),
            }
            if is_missing {
                disk.remove(segment.as_ref()).await.unwrap();
            } else {
                let file = disk.open(segment.as_ref(), Open::Existing).await.unwrap();
                file.truncate(batches[base].len() as u64).await.unwrap();
            }

            // A refusal leaves what it went by.
            for _ in 0..2 {
                let error = refusal(&disk).await;
                let cause = if is_missing { "missing" } else { "cut short" };
                assert!(error.contains(&segment) && error.contains(cause), "{error}");
            }

            let disk = disk.kill();
            disk.remove(path(base, "seek").as_ref()).await.unwrap();
            let (_, log) = boot_log(&disk, SEGMENT_BYTES).await;
            let gone = base + usize::from(!is_missing)..base + 2;
            let kept = [&batches[..gone.start], &batches[gone.end..]].concat();
            let mut next = Offset(0);
            for batch in &kept {
                let (pieces, after) = log.read(next..log.end_offset(), 1, true).await.unwrap();
                assert!(pieces.concat() == *batch, "case {case}");
                next = after;
            }
            assert_eq!(log.size_bytes(), kept.concat().len() as u64);
        });
    }
}

#[test]
fn a_segment_may_be_missing_only_if_all_of_it_is_before_the_start() {
    for start in [1, 2] {
        on_shard(async {
            let (disk, batches) = closed_log(false, start).await;
            for file in [&path(0, "log"), "/t-0/summary"] {
                disk.remove(file.as_ref()).await.unwrap();
            }
            if start == 1 {
                assert!(refusal(&disk).await.contains("missing"));
            } else {
                let (_, log) = boot_log(&disk, SEGMENT_BYTES).await;
                assert!(read_from(&log, Offset(2)).await.unwrap() == batches[2..]);
            }
        });
    }
}
