//! A topic is deleted and created again under one name, while the power fails.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use doppel_runtime::{Disk, Offset, SimDisk};
use doppel_storage::{DeletedLogs, Log, Past, StorageError, Store, SyncedPoints, replay_journals};
use fastrand::Rng;
use futures::future::join;

use crate::bench::{
    Written, boot_log, fill, on_shard, open, open_after, read_from, seeds, store_on,
};

const SEGMENT_BYTES: u64 = 100_000;

impl Written {
    async fn check(&self, log: &Log, seed: u64) -> Result<(), StorageError> {
        let found = read_from(log, Offset(0)).await?;
        assert!(self.batches.borrow().starts_with(&found), "seed {seed}");
        self.keep(found.len(), seed);
        Ok(())
    }
}

fn first_partition() -> DeletedLogs {
    DeletedLogs([("t".into(), [0].into())].into())
}

async fn remove(
    disk: &SimDisk,
    stores: &[Rc<Store>],
    points: &SyncedPoints,
) -> Result<(), StorageError> {
    for store in stores {
        store.forget_deleted(&first_partition()).await?;
    }
    stores[0].remove_folders(&first_partition()).await?;
    points.forget(disk, &["/".into()], &first_partition()).await
}

/// `t-0` comes and goes, and `t-1` stands for every other log. `is_deleted` stands for the metadata.
async fn run_boot(
    disk: &SimDisk,
    [doomed, other]: &[Written; 2],
    is_deleted: &Cell<bool>,
    (seed, rng): (u64, &mut Rng),
) -> Result<(), StorageError> {
    let points = Arc::new(replay_journals(disk, "/".as_ref()).await?);
    let stores = [0, 1].map(|shard| store_on(disk, shard, points.clone()));
    let bystander = open(&stores[0], 1, SEGMENT_BYTES).await?;
    other.check(&bystander, seed).await?;
    for _ in 0..3 {
        if is_deleted.get() {
            let removal = remove(disk, &stores, &points);
            let (removed, written) = join(removal, other.write(&bystander, 7, rng)).await;
            removed.and(written)?;
            is_deleted.set(false);
            doomed.batches.take();
            doomed.acknowledged.take();
        }
        let mut log = open(&stores[0], 0, SEGMENT_BYTES).await?;
        doomed.check(&log, seed).await?;
        doomed.write(&log, 7, rng).await?;
        if rng.bool() {
            let past = Past::Released(stores[0].release(&[log]).await?[0]);
            log = open_after(past, &stores[1], 0, SEGMENT_BYTES).await?;
            doomed.write(&log, 7, rng).await?;
        }
        if rng.u8(..4) == 0 {
            break;
        }
        is_deleted.set(true);
        log.close_deleted();
    }
    Ok(())
}

#[test]
fn a_new_log_of_a_deleted_ones_name_never_meets_its_data() {
    let run = async |seed| {
        let (mut rng, mut disk) = (Rng::with_seed(seed), SimDisk::new(seed));
        let (models, is_deleted) = (Default::default(), Cell::new(false));
        for _ in 0..5 {
            disk.halt_after(rng.u64(..900));
            if let Err(error) = run_boot(&disk, &models, &is_deleted, (seed, &mut rng)).await {
                let error = error.to_string();
                assert!(error.contains("has halted"), "seed {seed}: {error}");
            }
            disk = match rng.u8(..4) {
                0 => disk.kill(),
                _ => disk.lose_power(),
            };
        }
    };
    (0..seeds(150)).for_each(|seed| on_shard(run(seed)));
}

#[test]
fn deletion_wakes_a_waiter_and_frees_a_full_disk() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (store, log) = boot_log(&disk, 1 << 30).await;
        fill(&log, &[100_000]).await;
        log.sync().await.unwrap();
        disk.set_full(true);
        fill(&log, &[100_000]).await;
        let (waited, ()) = join(log.written(), async { log.close_deleted() }).await;
        assert_eq!(waited, Err(StorageError::Deleted));

        store.remove_folders(&first_partition()).await.unwrap();
        assert_eq!(disk.list("/".as_ref()).await.unwrap(), ["journal"]);
        disk.set_full(false);
        let ticks = async {
            while store.check().is_err() {
                store.tick();
                disk.list("/".as_ref()).await.unwrap();
            }
        };
        let (points, stores) = (SyncedPoints::default(), [store.clone()]);
        join(remove(&disk, &stores, &points), ticks)
            .await
            .0
            .unwrap();
        assert_eq!(disk.list("/".as_ref()).await.unwrap(), ["journal"]);
    });
}

#[test]
fn a_log_that_could_not_be_opened_leaves_no_open_file_to_its_successor() {
    on_shard(async {
        let disk = SimDisk::new(1);
        let (store, log) = boot_log(&disk, SEGMENT_BYTES).await;
        fill(&log, &[100]).await;
        store.close().await.unwrap();
        let disk = disk.lose_power();
        disk.damage("/t-0/00000000000000000000.log".as_ref(), |it| it[16] = 9);
        let points = Arc::new(replay_journals(&disk, "/".as_ref()).await.unwrap());
        let stores = [0, 1].map(|shard| store_on(&disk, shard, points.clone()));
        assert!(open(&stores[1], 0, SEGMENT_BYTES).await.is_err());

        remove(&disk, &stores, &points).await.unwrap();
        let log = open_after(Past::Fileless, &stores[1], 0, SEGMENT_BYTES).await;
        let batches = fill(&log.unwrap(), &[70_000]).await;
        stores[1].close().await.unwrap();
        let (_, log) = boot_log(&disk.lose_power(), SEGMENT_BYTES).await;
        assert!(read_from(&log, Offset(0)).await.unwrap() == batches);
    });
}
