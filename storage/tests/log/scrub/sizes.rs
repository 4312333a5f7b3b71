//! How much the scrub reads and repairs at a time.

use std::rc::Rc;

use bytes::Bytes;
use doppel_runtime::limits::{REPAIR_BYTES, SCRUB_STEP_BYTES};
use doppel_runtime::{Offset, SimDisk};
use doppel_storage::Log;

use super::{copy_of, repair, scrub};
use crate::bench::{boot_log, fill, on_shard, read_from};

const SEGMENT: &str = "/t-0/00000000000000000000.log";

/// A log of one segment, whose batches have values of these sizes and are all in its file.
async fn log_of(sizes: &[usize]) -> (SimDisk, Rc<Log>, Vec<Bytes>) {
    let disk = SimDisk::new(1);
    let (store, log) = boot_log(&disk, 1 << 30).await;
    let batches = fill(&log, sizes).await;
    store.close().await.unwrap();
    let disk = disk.kill();
    let (_, log) = boot_log(&disk, 1 << 30).await;
    (disk, log, batches)
}

/// What a batch adds to a value of 8 KiB to 1 MiB.
const OVERHEAD: usize = 72;

#[test]
fn a_step_of_the_scrub_reads_its_share_and_at_most_one_batch_more() {
    for (first, batches_read) in [(SCRUB_STEP_BYTES, 1), (SCRUB_STEP_BYTES - 1, 2)] {
        on_shard(async {
            let (_, log, batches) = log_of(&[first - OVERHEAD, 900_000, 900_000]).await;
            assert_eq!(batches[0].len(), first);
            let step = log.scrub(Offset(0)).await.unwrap().unwrap();
            assert_eq!(
                (step.read_bytes, step.next),
                (
                    batches[..batches_read].concat().len(),
                    Some(Offset(batches_read as i64))
                )
            );
        });
    }
}

#[test]
#[ignore = "takes a gigabyte of memory"]
fn so_much_damage_in_a_row_is_repaired_and_more_is_refused() {
    // Several times as many batches as a log remembers damaged places.
    const BATCH_BYTES: usize = 32 << 10;
    for excess in [0, 1] {
        on_shard(async {
            let mut sizes = vec![BATCH_BYTES - OVERHEAD; REPAIR_BYTES / BATCH_BYTES + 2];
            sizes[1] += excess;
            let (disk, log, batches) = log_of(&sizes).await;
            let lost = BATCH_BYTES..BATCH_BYTES + REPAIR_BYTES + excess;
            disk.damage(SEGMENT.as_ref(), |it| it[lost.clone()].fill(0));
            scrub(&log).await.unwrap();
            let found = Vec::from_iter(log.damage().into_iter().map(|it| it.bytes));
            assert_eq!(found, vec![lost.start as u64..lost.end as u64]);

            let outcome = repair(&log, copy_of(&batches)).await;
            if excess == 0 {
                assert_eq!(outcome, Ok(vec![]));
                assert!(read_from(&log, Offset(0)).await.unwrap() == batches);
            } else {
                let refusal = outcome.unwrap_err().to_string();
                assert!(refusal.contains(&REPAIR_BYTES.to_string()), "{refusal}");
            }
        });
    }
}

#[test]
fn damage_over_several_steps_is_one_place_whichever_step_is_repeated() {
    on_shard(async {
        let (disk, log, batches) = log_of(&[20_000; 80]).await;
        let lost = 3 * batches[0].len()..75 * batches[0].len();
        disk.damage(SEGMENT.as_ref(), |it| it[lost.clone()].fill(0));
        scrub(&log).await.unwrap();
        for offset in [0, 10, 41, 74, 79] {
            let step = log.scrub(Offset(offset)).await.unwrap().unwrap();
            let found = Vec::from_iter(log.damage().into_iter().map(|it| it.offsets));
            assert_eq!(
                (step.has_found, found),
                (false, vec![Offset(3)..Offset(75)])
            );
        }
        assert_eq!(repair(&log, copy_of(&batches)).await, Ok(vec![]));
        assert!(read_from(&log, Offset(0)).await.unwrap() == batches);
    });
}
