//! Writers race checkpoints, remove old segments and move between two shards until the machine halts, over and over on
//! one disk. A failure names its seed, and the seed replays it exactly.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use doppel_runtime::{Offset, SimDisk};
use doppel_storage::batch::Header;
use doppel_storage::{Log, Past, StorageError, Store, replay_journals};
use fastrand::Rng;
use futures::future::join_all;

use crate::bench::{
    append, batch_at, boot_log, expire, fill, is_simulated, on_shard, open, open_after, read_from,
    seeds, store_on, with_faults,
};

const SEEDS: u64 = 500;
const SEEDS_WITH_FAULTS: u64 = 60;
const LOGS: usize = 3;
const SEGMENT_BYTES: [u64; LOGS] = [100_000, 400_000, 1 << 30];
const BOOTS: usize = 5;

/// What one log was given, and what it has promised to keep.
#[derive(Default)]
struct Model {
    batches: Vec<Bytes>,
    asked_start: Offset,
    acknowledged_start: Offset,
    acknowledged_end: Offset,
}

impl Model {
    fn range(&self, from: Offset, to: Offset) -> Vec<Bytes> {
        let base = |batch: &Bytes| Header::parse(batch).unwrap().base_offset;
        let inside = self
            .batches
            .iter()
            .filter(|batch| (from..to).contains(&base(batch)));
        inside.cloned().collect()
    }
}

enum Stop {
    Storage(StorageError),
    Broken(String),
}

impl From<StorageError> for Stop {
    fn from(error: StorageError) -> Self {
        Self::Storage(error)
    }
}

async fn compare(log: &Log, model: &RefCell<Model>, from: Offset) -> Result<(), Stop> {
    let end = log.readable_offset();
    if read_from(log, from).await? == model.borrow().range(from, end) {
        return Ok(());
    }
    Err(Stop::Broken(format!(
        "offsets {from} to {end} are not what was appended"
    )))
}

async fn check_recovered(log: &Log, model: &RefCell<Model>) -> Result<(), Stop> {
    let (start, end) = (log.start_offset(), log.end_offset());
    let promised = {
        let model = model.borrow();
        (model.acknowledged_start, model.acknowledged_end)
    };
    if start < promised.0 || end < promised.1 {
        let lost = format!("the log is {start}..{end}, but {promised:?} was acknowledged");
        return Err(Stop::Broken(lost));
    }
    if start > model.borrow().asked_start {
        return Err(Stop::Broken(format!("nobody moved the start to {start}")));
    }
    compare(log, model, start).await?;
    // What recovery shows to readers, it has promised too.
    let model = &mut *model.borrow_mut();
    model.batches = model.range(start, end);
    (model.acknowledged_start, model.acknowledged_end) = (start, end);
    Ok(())
}

async fn write(
    stores: &[Rc<Store>; 2],
    partition: usize,
    mut log: Rc<Log>,
    model: &RefCell<Model>,
    mut rng: Rng,
) -> Result<(), Stop> {
    let [mut store, mut other] = stores.each_ref();
    let mut ends = Vec::new();
    let ask_start = |start| model.borrow_mut().asked_start = start;
    for _ in 0..25 {
        match rng.u8(..45) {
            42.. => {
                log.raise_start(log.readable_offset() + -rng.i64(0..12));
                ask_start(log.start_offset());
                expire(&log).await?;
                if rng.bool() {
                    log.sync().await?;
                    model.borrow_mut().acknowledged_start = log.start_offset();
                }
            }
            40..42 => {
                let past = Past::Released(store.release(&[log]).await?[0]);
                (store, other) = (other, store);
                log = open_after(past, store, partition as i32, SEGMENT_BYTES[partition]).await?;
                let given = model
                    .borrow()
                    .batches
                    .last()
                    .map(|it| Header::parse(it).unwrap());
                model.borrow_mut().acknowledged_end =
                    given.map_or(Offset(0), |it| it.next_offset());
                check_recovered(&log, model).await?;
            }
            0 => {
                ask_start(log.end_offset() + 1000);
                log.skip_to(log.end_offset() + 1000).await?;
                model.borrow_mut().acknowledged_start = log.start_offset();
            }
            1..4 => store.checkpoint().await?,
            4..6 => {
                store.note_live(rng.usize(..2 << 20));
                store.tick();
            }
            6..10 => {
                let from = log.readable_offset() + -rng.i64(0..4);
                compare(&log, model, from.max(log.start_offset())).await?;
            }
            10..20 => {
                ends.push(log.end_offset());
                let end = ends[ends.len().saturating_sub(rng.usize(1..4))];
                log.sync_to(end).await?;
                let model = &mut *model.borrow_mut();
                model.acknowledged_end = model.acknowledged_end.max(end);
            }
            _ => {
                let largest = rng.choice([300, 300, 6_000, 30_000, 120_000]).unwrap();
                let (mut batches, mut offset) = (Vec::new(), log.end_offset());
                for _ in 0..rng.u8(1..4) {
                    let hole = i64::from(rng.u8(..10) == 0) * rng.i64(1..600);
                    batches.push(batch_at(offset + hole, rng.usize(..largest), &mut rng));
                    offset = offset + hole + 1;
                }
                model.borrow_mut().batches.extend(batches.iter().cloned());
                match append(&log, &batches).await {
                    // A producer is told so, and tries again later.
                    Err(StorageError::Full { .. }) => {
                        let given = &mut model.borrow_mut().batches;
                        given.truncate(given.len() - batches.len());
                        continue;
                    }
                    appended => appended?,
                }
                if rng.bool() {
                    log.expect_sync();
                }
                ends.push(offset);
            }
        }
    }
    Ok(())
}

async fn run_boot(
    disk: &SimDisk,
    models: &[RefCell<Model>],
    rng: &mut Rng,
    writes: bool,
) -> Result<(), Stop> {
    let synced_points = Arc::new(replay_journals(disk, "/".as_ref()).await?);
    let first = rng.usize(..3);
    let stores = [first, (first + 1) % 3].map(|shard| store_on(disk, shard, synced_points.clone()));
    let mut logs = Vec::new();
    for (partition, model) in models.iter().enumerate() {
        let log = open(&stores[0], partition as i32, SEGMENT_BYTES[partition]).await?;
        check_recovered(&log, model).await?;
        logs.push(log);
    }
    if writes {
        if rng.u8(..5) > 0 {
            disk.halt_after(rng.u64(..350));
        }
        let writers = logs.into_iter().enumerate();
        let writers = writers.map(|(n, log)| write(&stores, n, log, &models[n], rng.fork()));
        let mut stops = Vec::from_iter(join_all(writers).await.into_iter().filter_map(Result::err));
        stops.sort_by_key(|stop| matches!(stop, Stop::Broken(_)));
        if let Some(stop) = stops.pop() {
            // A node with a log that is offline is shut down like any other.
            if rng.bool() && !disk.is_halted() {
                join_all(stores.iter().map(|store| store.close())).await;
            }
            return Err(stop);
        }
    }
    stores[0].close().await?;
    Ok(stores[1].close().await?)
}

#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    None,
    /// Syncs fail, and the disk fills up.
    Faults,
    SyncsDoNothing,
}

/// Gives the number of power losses, or what went wrong.
async fn run_seed(seed: u64, trouble: Trouble) -> Result<usize, String> {
    let mut rng = Rng::with_seed(seed);
    let mut disk = SimDisk::new(seed);
    if trouble == Trouble::SyncsDoNothing {
        disk.ignore_syncs();
    }
    let models = [(); LOGS].map(|()| RefCell::default());
    let mut power_losses = 0;
    for boot in 0..=BOOTS {
        let last = boot == BOOTS;
        // Some boots end in the middle of their recovery.
        if !last && rng.u8(..3) == 0 {
            disk.halt_after(rng.u64(..120));
        }
        let has_faults = trouble == Trouble::Faults && !last;
        let faults = has_faults.then(|| rng.fork());
        let run = run_boot(&disk, &models, &mut rng, !last);
        let outcome = match faults {
            Some(rng) => with_faults(&disk, rng, run).await,
            None => run.await,
        };
        match outcome {
            Ok(()) => {}
            Err(Stop::Storage(error)) if is_simulated(&error, has_faults) => {}
            Err(Stop::Storage(error)) => return Err(format!("seed {seed}, boot {boot}: {error}")),
            Err(Stop::Broken(what)) => return Err(format!("seed {seed}, boot {boot}: {what}")),
        }
        disk = if boot + 1 < BOOTS && rng.u8(..4) == 0 {
            disk.kill()
        } else {
            power_losses += usize::from(!last);
            disk.lose_power()
        };
        disk.heal();
    }
    Ok(power_losses)
}

fn run_seeds(seeds: u64, trouble: Trouble) {
    let run = |seed| on_shard(run_seed(seed, trouble)).unwrap_or_else(|error| panic!("{error}"));
    let power_losses: usize = (0..seeds).map(run).sum();
    println!("{power_losses} power losses over {seeds} seeds");
    assert!(power_losses as u64 >= seeds);
}

#[test]
fn power_losses_lose_nothing_acknowledged() {
    run_seeds(seeds(SEEDS), Trouble::None);
}

#[test]
fn nor_do_they_among_failed_syncs_and_a_full_disk() {
    run_seeds(seeds(SEEDS_WITH_FAULTS), Trouble::Faults);
}

#[test]
fn without_the_syncs_they_do() {
    let failed = (0..20).filter(|&seed| on_shard(run_seed(seed, Trouble::SyncsDoNothing)).is_err());
    assert!(failed.count() >= 15);
}

/// Replay has to rewrite a block whose first bytes are in the segment alone.
#[test]
fn a_power_loss_at_any_step_of_a_replay_harms_nothing() {
    on_shard(async {
        for (seed, steps) in (0..40).flat_map(|seed| (0..50).map(move |steps| (seed, steps))) {
            let disk = SimDisk::new(seed * 50 + steps);
            let (store, log) = boot_log(&disk, 1 << 30).await;
            let mut batches = fill(&log, &[3000]).await;
            log.sync().await.unwrap();
            store.checkpoint().await.unwrap();
            batches.extend(fill(&log, &[100]).await);
            log.sync().await.unwrap();

            let disk = disk.lose_power();
            disk.halt_after(steps);
            let _ = replay_journals(&disk, "/".as_ref()).await;
            let (_, log) = boot_log(&disk.lose_power(), 1 << 30).await;
            let found = read_from(&log, Offset(0)).await.unwrap();
            assert!(found == batches, "seed {seed}, step {steps}");
        }
    });
}
