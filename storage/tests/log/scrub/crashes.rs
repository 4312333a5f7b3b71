//! The power fails during a repair, while the log is being written.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bytes::Bytes;
use doppel_runtime::{Offset, SimDisk};
use doppel_storage::{Log, StorageError};
use fastrand::Rng;
use futures::future::join;

use super::{copy_of, open_mending, repair, scrub, segments};
use crate::bench::{
    Written, boot, boot_log, fill, is_simulated, on_shard, read_from, seeds, with_faults,
};

const SEGMENT_BYTES: u64 = 90_000;
const BOOTS: usize = 4;

struct Model {
    written: Written,
    /// The other copy has these alone. So a repair that harms any other cannot be made good.
    damaged: Vec<Bytes>,
}

impl Model {
    /// Flips a bit in a batch near the log's end, and in two others.
    async fn damaged_log(disk: &SimDisk, rng: &mut Rng) -> Self {
        let (store, log) = boot_log(disk, SEGMENT_BYTES).await;
        let sizes = Vec::from_iter((0..40).map(|_| rng.choice([50, 900, 9000]).unwrap()));
        let batches = fill(&log, &sizes).await;
        store.close().await.unwrap();
        let (mut damaged, sound) = (Vec::new(), segments(disk));
        for number in [rng.usize(..15), rng.usize(17..32), rng.usize(37..40)] {
            // The magic byte, or a record.
            let within = rng.choice([16, 70, 70]).unwrap();
            let mut at = batches[..number].iter().map(Bytes::len).sum::<usize>() + within;
            for (path, file) in &sound {
                if at < file.len() {
                    disk.damage(path, |bytes| bytes[at] ^= 4);
                    break;
                }
                at -= file.len();
            }
            damaged.push(batches[number].clone());
        }
        let written = Written {
            acknowledged: Cell::new(batches.len()),
            batches: RefCell::new(batches),
        };
        Self { written, damaged }
    }

    async fn run_boot(
        &self,
        disk: &SimDisk,
        mut rng: Rng,
        seed: u64,
    ) -> Result<Rc<Log>, StorageError> {
        let store = boot(disk, 0).await?;
        let log = open_mending(&store, SEGMENT_BYTES, copy_of(&self.damaged)).await?;
        self.written.keep(log.end_offset().0 as usize, seed);
        let writing = self.written.write(&log, 10, &mut rng);
        let (repaired, written) = join(repair(&log, copy_of(&self.damaged)), writing).await;
        written.and(repaired).map(|_| log)
    }
}

async fn run_seed(seed: u64) -> usize {
    let (mut disk, mut rng) = (SimDisk::new(seed), Rng::with_seed(seed));
    let model = Model::damaged_log(&disk, &mut rng).await;
    let (mut power_losses, has_faults) = (0, seed % 3 == 2);
    disk = disk.kill();
    for boot in 0..BOOTS {
        disk.halt_after(rng.u64(30..350));
        let run = model.run_boot(&disk, rng.fork(), seed);
        let outcome = match has_faults {
            true => with_faults(&disk, rng.fork(), run).await,
            false => run.await,
        };
        if let Err(error) = outcome {
            assert!(
                is_simulated(&error, has_faults),
                "seed {seed}, boot {boot}: {error}"
            );
        }
        let is_kill = rng.u8(..4) == 0;
        power_losses += usize::from(!is_kill);
        disk = if is_kill {
            disk.kill()
        } else {
            disk.lose_power()
        };
        disk.heal();
    }
    let log = model.run_boot(&disk, rng, seed).await;
    let log = log.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    log.sync().await.unwrap();
    repair(&log, copy_of(&model.damaged)).await.unwrap();

    let (_, log) = boot_log(&disk.lose_power(), SEGMENT_BYTES).await;
    assert_eq!(
        (scrub(&log).await, log.damage()),
        (Ok(0), vec![]),
        "seed {seed}"
    );
    let found = read_from(&log, Offset(0)).await.unwrap();
    assert!(found == *model.written.batches.borrow(), "seed {seed}");
    power_losses + 1
}

#[test]
fn a_power_loss_during_a_repair_harms_no_other_batch() {
    let seeds = seeds(40);
    let power_losses: usize = (0..seeds).map(|seed| on_shard(run_seed(seed))).sum();
    println!("{power_losses} power losses over {seeds} seeds");
}
