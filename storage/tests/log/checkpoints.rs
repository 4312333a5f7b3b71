//! When a checkpoint spares the next recovery its reading.

use std::path::Path;

use doppel_runtime::SimDisk;
use doppel_runtime::limits::CHECKPOINT_LEAST_BYTES;

use crate::bench::{boot_log, fill, on_shard};

#[test]
fn a_log_that_grows_fast_gets_a_snapshot_within_seconds_and_not_only_after_gigabytes() {
    const BATCH_BYTES: usize = 1 << 20;
    on_shard(async {
        let disk = SimDisk::new(1);
        let (store, log) = boot_log(&disk, 1 << 30).await;
        let has_snapshot = || disk.files().contains_key(Path::new("/t-0/summary"));
        fill(&log, &[BATCH_BYTES; CHECKPOINT_LEAST_BYTES / BATCH_BYTES]).await;
        assert!(!has_snapshot(), "no time has passed");
        // It stays busy, so that no checkpoint comes because it has slowed down.
        for _ in 0..4 {
            fill(&log, &[BATCH_BYTES; 2]).await;
            store.tick();
        }
        fill(&log, &[BATCH_BYTES; 4]).await;
        assert!(has_snapshot());
    });
}
