//! Retention and compaction of a shard's logs.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use doppel_replica::Partition;
use doppel_runtime::limits::LOGS_AT_ONCE;
use doppel_runtime::{Network, Offset, PartitionId, ShardNetwork, now_ms, yield_if_needed};
use doppel_storage::{Log, StorageError};
use futures::future::join;
use futures::{StreamExt, stream};

use super::Shard;
use crate::quotas::Bucket;

const SHORTEST_BACKOFF: Duration = Duration::from_millis(10);
/// A compaction that fails may have read a whole log to get there.
const RETRY_AFTER_BACKOFFS: u32 = 40;
/// The most of its rate that compaction saves up.
const BURST: Duration = Duration::from_millis(100);
/// How often retention looks for something to remove while writes wait for room.
const FULL_DISK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Cleaner {
    /// It may still have some that have left the shard.
    compacted: RefCell<HashSet<PartitionId>>,
    failed_at: RefCell<HashMap<PartitionId, Instant>>,
}

impl Cleaner {
    /// For a partition that has come to the shard, or whose settings may have changed.
    pub(super) fn follow(&self, partition: &Partition) {
        let compacted = &mut *self.compacted.borrow_mut();
        match partition.log() {
            Ok(log) if log.config().compaction.is_some() => compacted.insert(partition.id),
            _ => compacted.remove(&partition.id),
        };
    }
}

impl Shard {
    /// Runs for as long as the shard does.
    pub(super) async fn clean(self: Rc<Self>) {
        let settings = &self.node.settings.cleaner;
        let retain = async {
            ShardNetwork::sleep(settings.first_retention_check).await;
            join(self.check_retention(), self.free_full_disks()).await;
        };
        join(retain, self.compact_logs()).await;
    }

    async fn compact_logs(&self) {
        let settings = &self.node.settings.cleaner;
        let backoff = settings.backoff.max(SHORTEST_BACKOFF);
        let rate = settings.io_max_bytes_per_sec / self.node.shards.len() as f64;
        let (bucket, started) = (Bucket::new(rate, BURST), Instant::now());
        let pace = async |bytes: usize| {
            bucket.spend(bytes as f64, started.elapsed());
            ShardNetwork::sleep(bucket.debt(started.elapsed())).await;
        };
        let retry_after = backoff.saturating_mul(RETRY_AFTER_BACKOFFS);
        loop {
            ShardNetwork::sleep(backoff).await;
            (self.cleaner.failed_at.borrow_mut()).retain(|_, at| at.elapsed() < retry_after);
            let compacted = self.compacted_partitions();
            if settings.compacts {
                self.compact_round(&compacted, &pace).await;
            }
        }
    }

    /// Those whose compaction has not failed lately.
    fn compacted_partitions(&self) -> Vec<Rc<Partition>> {
        let (partitions, failed_at) = (self.partitions.borrow(), self.cleaner.failed_at.borrow());
        let ids = &mut *self.cleaner.compacted.borrow_mut();
        ids.retain(|id| partitions.contains_key(id));
        let sound = ids.iter().filter(|id| !failed_at.contains_key(id));
        sound.map(|id| partitions[id].clone()).collect()
    }

    /// Gives each log that is due one pass, the dirtiest first.
    async fn compact_round(&self, compacted: &[Rc<Partition>], pace: &impl AsyncFn(usize)) {
        // A log that is always being compacted would never be free for its retention.
        self.expire(compacted).await;
        let mut due = Vec::new();
        for partition in compacted {
            if let Some(log) = self.log_to_clean(partition) {
                let ratio = self.unless_failed(partition, log.compaction_due(now_ms()).await);
                due.extend(ratio.flatten().map(|ratio| (ratio, partition)));
            }
            yield_if_needed().await;
        }
        due.sort_by(|a, b| b.0.total_cmp(&a.0));

        let (settings, shards) = (&self.node.settings.cleaner, self.node.shards.len());
        for (_, partition) in due {
            if let Some(log) = self.log_to_clean(partition) {
                let pass = log.compact(now_ms(), settings.dedupe_buffer_bytes / shards, pace);
                self.unless_failed(partition, Box::pin(pass).await);
            }
        }
    }

    fn unless_failed<T>(
        &self,
        partition: &Partition,
        outcome: Result<T, StorageError>,
    ) -> Option<T> {
        let failed = |error| {
            self.cleaner
                .failed_at
                .borrow_mut()
                .insert(partition.id, Instant::now());
            report(partition, "compact", Err(error));
        };
        outcome.map_err(failed).ok()
    }

    async fn check_retention(&self) {
        loop {
            self.expire(&self.all_partitions()).await;
            ShardNetwork::sleep(self.node.settings.cleaner.retention_check_interval).await;
        }
    }

    /// A regular check may be minutes away, or be waiting for room itself.
    async fn free_full_disks(&self) {
        loop {
            ShardNetwork::sleep(FULL_DISK_INTERVAL).await;
            if self.check_disk().is_err() {
                self.remove_sealed(&self.all_partitions()).await;
            }
        }
    }

    pub(super) fn all_partitions(&self) -> Vec<Rc<Partition>> {
        self.partitions.borrow().values().cloned().collect()
    }

    async fn expire(&self, partitions: &[Rc<Partition>]) {
        let expired = self.remove_sealed(partitions).await;
        let seal = async |log: &Rc<Log>, limit| log.seal_expired(limit).await;
        self.on_expired(&expired, seal).await;
        self.on_expired(&expired, remove).await;
    }

    /// The part of retention that needs no room on the disk. Gives the partitions that had something
    /// to remove.
    async fn remove_sealed<'a>(&self, partitions: &'a [Rc<Partition>]) -> Vec<&'a Rc<Partition>> {
        let (now_ms, mut expired) = (now_ms(), Vec::new());
        for partition in partitions {
            if let Some(log) = self.log_to_clean(partition) {
                // While it is mirrored, only the source's start moves a log's.
                if partition.is_writable() {
                    log.apply_retention(now_ms);
                }
                if log.has_expired(partition.removal_limit()) {
                    expired.push(partition);
                }
            }
            yield_if_needed().await;
        }
        self.on_expired(&expired, remove).await;
        expired
    }

    async fn on_expired(
        &self,
        partitions: &[&Rc<Partition>],
        step: impl AsyncFn(&Rc<Log>, Offset) -> Result<(), StorageError>,
    ) {
        let step = async |partition: &&Rc<Partition>| {
            if let Some(log) = self.log_to_clean(partition) {
                let outcome = step(log, partition.removal_limit()).await;
                report(partition, "remove the expired segments of", outcome);
            }
        };
        let all = stream::iter(partitions);
        all.for_each_concurrent(LOGS_AT_ONCE, step).await;
    }

    /// The log, if it is online, is this shard's and is not leaving. A cleaning must begin without a
    /// wait after this, so that a move finds and ends it.
    pub(super) fn log_to_clean<'a>(&self, partition: &'a Rc<Partition>) -> Option<&'a Rc<Log>> {
        let id = partition.id;
        let is_open =
            (self.partitions.borrow().get(&id)).is_some_and(|it| Rc::ptr_eq(it, partition));
        let is_here = is_open && !self.door.is_leaving(id) && self.node.place(id).shard == self.id;
        partition.log().ok().filter(|_| is_here)
    }
}

async fn remove(log: &Rc<Log>, limit: Offset) -> Result<(), StorageError> {
    log.remove_expired(limit).await
}

fn report(partition: &Partition, action: &str, outcome: Result<(), StorageError>) {
    // A log that has gone offline has said so itself.
    if let (Err(error), Ok(_)) = (outcome, partition.log()) {
        let (topic, index) = (&partition.topic, partition.id.index);
        tracing::warn!("cannot {action} {topic}-{index}, and will try again: {error}");
    }
}
