//! Retention and compaction of a shard's logs.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use doppel_replica::Partition;
use doppel_runtime::limits::LOGS_AT_ONCE;
use doppel_runtime::{Network, PartitionId, ShardNetwork, now_ms, yield_if_needed};
use doppel_storage::{Log, StorageError};
use futures::future::join;
use futures::{StreamExt, stream};

use super::Shard;

/// A timer cannot be set as far ahead as a setting can.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);
const SHORTEST_BACKOFF: Duration = Duration::from_millis(10);
/// A compaction that fails may have read a whole log to get there.
const RETRY_AFTER_BACKOFFS: u32 = 40;
/// The most of its rate that compaction saves up.
const BURST: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Cleaner {
    /// When the bytes that compaction has moved so far are paid for.
    paid_at: Cell<Option<Instant>>,
    failed_at: RefCell<HashMap<PartitionId, Instant>>,
}

impl Cleaner {
    async fn pace(&self, bytes: usize, bytes_per_sec: f64) {
        let now = Instant::now();
        let earliest = now.checked_sub(BURST).unwrap_or(now);
        let from = self.paid_at.get().map_or(now, |at| at.max(earliest));
        let cost = (bytes as f64 / bytes_per_sec).min(LONGEST_WAIT.as_secs_f64());
        let paid_at = from + Duration::from_secs_f64(cost);
        self.paid_at.set(Some(paid_at));
        if paid_at > now {
            ShardNetwork::sleep((paid_at - now).min(LONGEST_WAIT)).await;
        }
    }
}

impl Shard {
    /// Runs for as long as the shard does.
    pub(super) async fn clean(self: Rc<Self>) {
        join(self.check_retention(), self.compact_logs()).await;
    }

    async fn compact_logs(&self) {
        let settings = &self.node.settings.cleaner;
        let backoff = settings.backoff.clamp(SHORTEST_BACKOFF, LONGEST_WAIT);
        if !settings.compacts {
            return;
        }
        loop {
            ShardNetwork::sleep(backoff).await;
            let waits = |at: &mut Instant| at.elapsed() < backoff * RETRY_AFTER_BACKOFFS;
            self.cleaner
                .failed_at
                .borrow_mut()
                .retain(|_, at| waits(at));
            self.compact_round().await;
        }
    }

    /// Gives each log that is due one pass, the dirtiest first.
    async fn compact_round(&self) {
        let is_compacted = |partition: &&Rc<Partition>| {
            let has_failed = self.cleaner.failed_at.borrow().contains_key(&partition.id);
            !has_failed
                && partition
                    .log()
                    .is_ok_and(|log| log.config().compaction.is_some())
        };
        let compacted = Vec::from_iter(
            self.partitions
                .borrow()
                .values()
                .filter(is_compacted)
                .cloned(),
        );
        // A log that is always being compacted would never be free for its retention.
        self.expire(&compacted).await;
        let mut due = Vec::new();
        for partition in &compacted {
            if let Some(log) = self.log_to_clean(partition) {
                let ratio = self.unless_failed(partition, log.compaction_due(now_ms()).await);
                due.extend(ratio.flatten().map(|ratio| (ratio, partition)));
            }
            yield_if_needed().await;
        }
        due.sort_by(|a, b| b.0.total_cmp(&a.0));

        let (settings, shards) = (&self.node.settings.cleaner, self.node.shards.len());
        let rate = settings.io_max_bytes_per_sec / shards as f64;
        for (_, partition) in due {
            if let Some(log) = self.log_to_clean(partition) {
                let pace = async |bytes| self.cleaner.pace(bytes, rate).await;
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
        let settings = &self.node.settings.cleaner;
        let interval = settings.retention_check_interval;
        ShardNetwork::sleep(settings.first_retention_check.min(LONGEST_WAIT)).await;
        loop {
            let all = Vec::from_iter(self.partitions.borrow().values().cloned());
            self.expire(&all).await;
            drop(all);
            ShardNetwork::sleep(interval.min(LONGEST_WAIT)).await;
        }
    }

    async fn expire(&self, partitions: &[Rc<Partition>]) {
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
        for seals in [true, false] {
            let step = async |partition: &&Rc<Partition>| {
                let limit = partition.removal_limit();
                let outcome = match self.log_to_clean(partition) {
                    Some(log) if seals => log.seal_expired(limit).await,
                    Some(log) => log.remove_expired(limit).await,
                    None => Ok(()),
                };
                report(partition, "remove the expired segments of", outcome);
            };
            let all = stream::iter(&expired);
            all.for_each_concurrent(LOGS_AT_ONCE, step).await;
        }
    }

    /// The log, if it is online, is this shard's and is not leaving. A cleaning must begin without a
    /// wait after this, so that a move finds and ends it.
    fn log_to_clean<'a>(&self, partition: &'a Rc<Partition>) -> Option<&'a Rc<Log>> {
        let id = partition.id;
        let is_open =
            (self.partitions.borrow().get(&id)).is_some_and(|it| Rc::ptr_eq(it, partition));
        let is_here = is_open && !self.door.is_leaving(id) && self.node.place(id).shard == self.id;
        partition.log().ok().filter(|_| is_here)
    }
}

fn report(partition: &Partition, action: &str, outcome: Result<(), StorageError>) {
    // A log that has gone offline has said so itself.
    if let (Err(error), Ok(_)) = (outcome, partition.log()) {
        let (topic, index) = (&partition.topic, partition.id.index);
        tracing::warn!("cannot {action} {topic}-{index}, and will try again: {error}");
    }
}
