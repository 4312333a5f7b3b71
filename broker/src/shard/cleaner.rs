//! Retention and compaction of a shard's logs.

use std::rc::Rc;
use std::time::Duration;

use doppel_replica::Partition;
use doppel_runtime::limits::LOGS_AT_ONCE;
use doppel_runtime::{Network, ShardNetwork, now_ms, yield_if_needed};
use doppel_storage::{Log, StorageError};
use futures::{StreamExt, stream};

use super::Shard;

/// A timer cannot be set as far ahead as a setting can.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Default)]
pub(crate) struct Cleaner {}

impl Shard {
    /// Runs for as long as the shard does.
    pub(super) async fn clean(self: Rc<Self>) {
        self.check_retention().await;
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
