//! A writer, a reader and a cleaner race on a log that moves between two shards, until the machine
//! halts, over and over on one disk.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use doppel_runtime::{Disk, ProducerId, SimDisk, set_endless_turns};
use doppel_storage::batch::{Control, check};
use doppel_storage::{Log, Past, StorageError, Store, replay_journals};
use fastrand::Rng;
use futures::future::join3;

use super::model::{DELETE_RETENTION_MS, Model, consume, placed};
use super::{config, unpaced};
use crate::bench::{append, expire, is_simulated, on_shard, seeds, store_on, with_faults};

const BOOTS: usize = 4;
/// It holds 37 keys, so most passes end early.
const KEY_MAP_BYTES: usize = 0;

struct World<'a> {
    seed: u64,
    disk: &'a SimDisk,
    model: &'a RefCell<Model>,
    /// `None` during a move.
    log: RefCell<Option<Rc<Log>>>,
    is_over: Cell<bool>,
}

impl World<'_> {
    fn expect(&self, outcome: Result<(), String>) {
        outcome.unwrap_or_else(|what| panic!("seed {}: {what}", self.seed));
    }

    async fn open(&self, store: &Rc<Store>, past: Past) -> Result<Rc<Log>, StorageError> {
        let log = Log::open(store, "t", 0, config(700), past).await?;
        let end = log.end_offset();
        {
            let model = &mut *self.model.borrow_mut();
            assert!(end >= model.acknowledged_end, "seed {}", self.seed);
            model.batches.retain(|it| it.0.header.base_offset < end);
            model.acknowledged_end = end;
        }
        let found = consume(&log, 2000).await?;
        self.expect(self.model.borrow().check_whole(&log, &found));
        self.log.replace(Some(log.clone()));
        Ok(log)
    }

    async fn write(&self, stores: &[Rc<Store>; 2], mut rng: Rng) -> Result<(), StorageError> {
        let [mut store, mut other] = stores.each_ref();
        for _ in 0..40 {
            let log = self.log.borrow().clone().unwrap();
            match rng.u8(..60) {
                0 => {
                    self.log.take();
                    let past = Past::Released(store.release(&[log]).await?[0]);
                    (store, other) = (other, store);
                    self.open(store, past).await?;
                }
                1 => log.raise_start(log.start_offset() + rng.i64(0..30)),
                2 => store.checkpoint().await?,
                3..10 => {
                    log.sync().await?;
                    self.model.borrow_mut().acknowledged_end = log.end_offset();
                }
                _ => {
                    let batch = self
                        .model
                        .borrow_mut()
                        .next_batch(log.end_offset(), &mut rng);
                    append(&log, &[batch]).await?;
                }
            }
        }
        Ok(())
    }

    /// Repeats a step until the writer has ended.
    async fn beside(
        &self,
        step: impl AsyncFn(Rc<Log>) -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        while !self.is_over.get() {
            self.disk.list("/".as_ref()).await.ok();
            let log = self.log.borrow().clone();
            if let Some(log) = log {
                step(log).await?;
            }
        }
        Ok(())
    }

    fn is_current(&self, log: &Rc<Log>) -> bool {
        self.log
            .borrow()
            .as_ref()
            .is_some_and(|it| Rc::ptr_eq(it, log))
    }

    async fn race(&self, stores: &[Rc<Store>; 2], rng: Rng) -> Result<(), StorageError> {
        let write = async {
            let written = self.write(stores, rng).await;
            self.is_over.set(true);
            written
        };
        let clean = self.beside(async |log| {
            log.seal_expired(log.start_offset()).await?;
            if self.is_current(&log) {
                log.remove_expired(log.start_offset()).await?;
            }
            let now_ms = self.model.borrow().now_ms;
            if self.is_current(&log) {
                log.compact(now_ms, KEY_MAP_BYTES, unpaced).await?;
            }
            Ok(())
        });
        let read = self.beside(async |log| {
            let found = consume(&log, 500).await;
            // A node lets its reads end before a move.
            if self.is_current(&log) {
                self.expect(self.model.borrow().check_genuine(&found?));
            }
            Ok(())
        });
        let (written, cleaned, read) = join3(write, clean, read).await;
        written.and(cleaned).and(read)
    }

    /// With its transactions ended and time to spare, a log comes down to one value for each live key.
    async fn converge(&self, log: &Rc<Log>) -> Result<(), StorageError> {
        for producer in [1, 2, 1, 1, 1, 1].map(ProducerId) {
            let now_ms = self.model.borrow().now_ms + 1000 * DELETE_RETENTION_MS;
            let marker = placed(log.end_offset(), &Control::Abort.batch(producer, 0, now_ms));
            append(log, std::slice::from_ref(&marker)).await?;
            log.written().await?;
            {
                let model = &mut *self.model.borrow_mut();
                model.batches.push((check(&marker).unwrap(), marker));
                model.now_ms = now_ms;
            }
            while log.compact(now_ms, KEY_MAP_BYTES, unpaced).await? {}
            expire(log).await?;
        }
        let found = consume(log, 2000).await?;
        self.expect(self.model.borrow().check_whole(log, &found));
        let keys: HashSet<_> = found.iter().map(|record| &record.key).collect();
        assert_eq!(keys.len(), found.len(), "seed {}", self.seed);
        assert!(
            found.iter().all(|it| it.value.is_some()),
            "seed {}",
            self.seed
        );
        Ok(())
    }

    async fn run_boot(&self, rng: &mut Rng, is_last: bool) -> Result<(), StorageError> {
        let points = Arc::new(replay_journals(self.disk, "/".as_ref()).await?);
        for name in self.disk.list("/t-0".as_ref()).await.unwrap_or_default() {
            if (name == "summary" || name.ends_with(".seek")) && rng.u8(..10) == 0 {
                self.disk.remove(format!("/t-0/{name}").as_ref()).await.ok();
            }
        }
        let stores = [0, 1].map(|shard| store_on(self.disk, shard, points.clone()));
        let log = self.open(&stores[0], Past::Stored).await?;
        if is_last {
            return self.converge(&log).await;
        }
        self.disk.halt_after(rng.u64(..1500));
        self.race(&stores, rng.fork()).await
    }
}

/// Gives the log's files after each boot.
async fn run_seed(seed: u64, has_faults: bool) -> Vec<Vec<String>> {
    set_endless_turns();
    let mut files = Vec::new();
    let (mut rng, mut disk, model) = (Rng::with_seed(seed), SimDisk::new(seed), RefCell::default());
    for boot in 0..=BOOTS {
        if boot < BOOTS && rng.u8(..4) == 0 {
            disk.halt_after(rng.u64(..80));
        }
        let world = World {
            seed,
            disk: &disk,
            model: &model,
            log: RefCell::default(),
            is_over: Cell::new(false),
        };
        let has_faults = has_faults && boot < BOOTS;
        let faults = has_faults.then(|| rng.fork());
        let run = world.run_boot(&mut rng, boot == BOOTS);
        let outcome = match faults {
            Some(rng) => with_faults(&disk, rng, run).await,
            None => run.await,
        };
        if let Err(error) = outcome {
            assert!(
                is_simulated(&error, has_faults),
                "seed {seed}, boot {boot}: {error}"
            );
        }
        disk = match rng.u8(..4) {
            0 => disk.kill(),
            _ => disk.lose_power(),
        };
        disk.heal();
        files.push(disk.list("/t-0".as_ref()).await.unwrap());
    }
    files
}

#[test]
fn no_power_loss_costs_a_last_value_or_brings_back_a_deleted_or_aborted_one() {
    (0..seeds(40)).for_each(|seed| drop(on_shard(run_seed(seed, false))));
}

#[test]
fn nor_does_a_failed_sync_or_a_full_disk() {
    (0..seeds(10)).for_each(|seed| drop(on_shard(run_seed(seed, true))));
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..4 {
        let run = || on_shard(run_seed(seed, seed % 2 == 1));
        assert_eq!(run(), run());
    }
}
