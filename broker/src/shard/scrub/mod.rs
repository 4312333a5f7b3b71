//! The scrub of a shard's logs: one task reads them in rounds, and another has what it finds repaired. So a
//! source that does not answer holds up no round.

mod copies;
mod own_files;
mod progress;
mod repair;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::Rc;
use std::time::{Duration, Instant};

use doppel_replica::Partition;
use doppel_runtime::{Network, Offset, PartitionId, ShardNetwork, Signal, now_ms, yield_if_needed};
use doppel_storage::{Log, Scrubbed, StorageError};
use futures::future::join;

pub(crate) use self::copies::ReadCopy;
use self::progress::{Position, Progress, ProgressFile};
use self::repair::Retry;
use super::Shard;
use crate::quotas::Bucket;

/// How often the logs are searched for places that a read has found odd, if there are any.
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
const BUSY_PAUSE: Duration = Duration::from_millis(10);
/// The most of its rate that the scrub saves up.
const BURST: Duration = Duration::from_millis(100);
/// What a step counts as at least, so that many small logs do not add up to a flood of operations.
const LEAST_STEP_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Default)]
pub(crate) struct ScrubFigures {
    pub(crate) read_bytes: u64,
    pub(crate) rounds: u64,
    pub(crate) repairs: u64,
    pub(crate) damaged_replicas: u64,
}

#[derive(Default)]
pub(super) struct Scrubber {
    figures: Cell<ScrubFigures>,
    /// The logs that have been found damaged, online or not. It may still have some that have left the shard.
    troubled: RefCell<BTreeMap<PartitionId, Retry>>,
    on_trouble: Signal,
}

impl Scrubber {
    pub(super) fn repair_now(&self, partition: PartitionId) {
        let mut troubled = self.troubled.borrow_mut();
        troubled.entry(partition).or_default().hasten();
        self.on_trouble.raise();
    }

    fn count(&self, change: impl FnOnce(&mut ScrubFigures)) {
        let mut figures = self.figures.get();
        change(&mut figures);
        self.figures.set(figures);
    }
}

/// The logs that have offsets to be checked ahead of their turn.
#[derive(Default)]
struct Suspects {
    logs: BTreeSet<PartitionId>,
    /// The stores' count of suspicions at the last sweep, and its time.
    swept: Option<(u64, Instant)>,
}

impl Shard {
    /// Runs for as long as the shard does.
    pub(super) async fn scrub(self: Rc<Self>) {
        if self.node.settings.scrub.is_enabled {
            self.on_opened.until(|| self.opened.get()).await;
            join(self.read_logs_again(), self.repair_logs()).await;
        }
    }

    pub(super) fn scrub_figures(&self) -> ScrubFigures {
        let damaged = self.troubled_logs().into_iter();
        ScrubFigures {
            damaged_replicas: damaged.filter(|it| !it.1.damage().is_empty()).count() as u64,
            ..self.scrubber.figures.get()
        }
    }

    /// Those that are online.
    fn troubled_logs(&self) -> Vec<(PartitionId, Rc<Log>)> {
        let log = |&id: &PartitionId| Some((id, self.replica(id).ok()?.log().ok()?.clone()));
        (self.scrubber.troubled.borrow().keys().filter_map(log)).collect()
    }

    async fn read_logs_again(&self) {
        let (settings, shards) = (&self.node.settings, self.node.shards.len());
        let (mut file, mut progress) = ProgressFile::load(&self.node.folders.main, self.id).await;
        for (id, offset) in std::mem::take(&mut progress.damaged) {
            let partition = self.replica(id).ok();
            (partition.iter().filter_map(|it| it.log().ok())).for_each(|log| log.suspect(offset));
        }
        ShardNetwork::sleep(settings.cleaner.first_retention_check).await;

        let rate = settings.scrub.bytes_per_sec as f64 / shards as f64;
        let (bucket, started) = (Bucket::new(rate, BURST), Instant::now());
        let mut suspects = Suspects::default();
        loop {
            let suspected = self.check_suspect(&mut suspects).await;
            if progress.begin_if_due(now_ms(), settings.scrub.interval) {
                Box::pin(self.scrub_own_files()).await;
            }
            let in_turn = self.check_next(&mut progress).await;
            // What the last run knew of stays in the file until it has been looked at again.
            if suspects.logs.is_empty() && file.is_due() {
                progress.note_damage(&self.troubled_logs());
                file.save(&progress).await;
            }
            for bytes in [suspected, in_turn].into_iter().flatten() {
                self.scrubber.count(|it| it.read_bytes += bytes as u64);
                bucket.spend(bytes.max(LEAST_STEP_BYTES) as f64, started.elapsed());
            }
            match suspected
                .or(in_turn)
                .map(|_| bucket.debt(started.elapsed()))
            {
                None => ShardNetwork::sleep(SWEEP_INTERVAL).await,
                Some(Duration::ZERO) => yield_if_needed().await,
                Some(debt) => ShardNetwork::sleep(debt).await,
            }
        }
    }

    /// Gives the bytes that it has read, unless there was nothing to do.
    async fn check_suspect(&self, suspects: &mut Suspects) -> Option<usize> {
        let suspicions = self.stores.iter().map(|store| store.suspicions()).sum();
        let is_stale =
            |(seen, at): (u64, Instant)| seen != suspicions && at.elapsed() >= SWEEP_INTERVAL;
        if suspects.logs.is_empty() && suspects.swept.is_none_or(is_stale) {
            suspects.swept = Some((suspicions, Instant::now()));
            for partition in self.all_partitions() {
                if partition.log().is_ok_and(|log| log.has_suspects()) {
                    suspects.logs.insert(partition.id);
                }
                yield_if_needed().await;
            }
        }
        let id = suspects.logs.pop_first()?;
        let Ok(partition) = self.replica(id) else {
            return Some(0);
        };
        let Some((log, offset)) =
            (self.log_to_clean(&partition)).and_then(|it| Some((it, it.take_suspect()?)))
        else {
            return Some(0);
        };
        suspects.logs.insert(id);
        let step = self.end_step(&partition, log.scrub(offset).await).await;
        if step.is_none() {
            log.suspect(offset);
        }
        Some(step.map_or(0, |step| step.read_bytes))
    }

    /// The same for the round.
    async fn check_next(&self, progress: &mut Progress) -> Option<usize> {
        let position = progress.round.as_mut()?;
        let current = (position.partition).and_then(|id| self.replica(id).ok());
        let Some(partition) = current.filter(|_| !position.offsets.is_empty()) else {
            return self.turn_to_next_log(progress).await;
        };
        let Some(log) = self.log_to_clean(&partition) else {
            return self.turn_to_next_log(progress).await;
        };
        let step = log.scrub(position.offsets.start).await;
        let Some(step) = self.end_step(&partition, step).await else {
            return Some(0);
        };
        position.offsets.start = step.next.unwrap_or(position.offsets.end);
        Some(step.read_bytes)
    }

    async fn turn_to_next_log(&self, progress: &mut Progress) -> Option<usize> {
        let after = progress.round.take()?.partition.map_or(Unbounded, Excluded);
        let next =
            (self.partitions.borrow().range((after, Unbounded)).next()).map(|it| it.1.clone());
        let Some(partition) = next else {
            self.scrubber.count(|it| it.rounds += 1);
            return None;
        };
        let log = self.log_to_clean(&partition);
        // What is appended from now on waits for the next round, so a fast log cannot keep this one.
        let end = log.map_or(Offset(0), |log| log.readable_offset());
        progress.round = Some(Position {
            partition: Some(partition.id),
            offsets: Offset(0)..end,
        });
        let Some(log) = log else { return Some(0) };
        let step = log.scrub_files().await.map(Some);
        (self.end_step(&partition, step).await).map(|step| step.read_bytes)
    }

    /// `None` if the step must be repeated. One that has failed leaves the rest of its log to the next round.
    async fn end_step(
        &self,
        partition: &Partition,
        outcome: Result<Option<Scrubbed>, StorageError>,
    ) -> Option<Scrubbed> {
        match outcome {
            Ok(Some(step)) => {
                self.scrubber
                    .count(|it| it.repairs += step.rewritten_files as u64);
                if step.has_found {
                    self.scrubber.repair_now(partition.id);
                }
                Some(step)
            }
            Ok(None) => {
                ShardNetwork::sleep(BUSY_PAUSE).await;
                None
            }
            Err(error) => {
                // A log that has gone offline has said so itself.
                if partition.log().is_ok() {
                    let (topic, index) = (&partition.topic, partition.id.index);
                    tracing::warn!("cannot scrub {topic}-{index} in this round: {error}");
                }
                Some(Scrubbed::default())
            }
        }
    }
}
