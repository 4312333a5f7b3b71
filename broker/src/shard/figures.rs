//! What a shard tells the metrics and the status page. Its other work goes on in between.

use std::hint::black_box;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use doppel_coordinator::group::{Census, GroupCoordinator};
use doppel_mirror::MirrorFigures;
use doppel_replica::Partition;
use doppel_replica::fetcher::FetchFigures;
use doppel_runtime::{DiskTimes, Distribution, Offset, thread_cpu_time, yield_if_needed};

use super::Shard;
use super::hosting::Hosted;
use super::scrub::ScrubFigures;
use crate::api::TrafficFigures;

/// Their state fits a core's own caches, and reading it is a short turn.
const READ_AT_ONCE: usize = 64;

/// The part that the status page needs too.
pub(crate) struct Work {
    /// The CPU that it is pinned to.
    pub(crate) cpu: Option<usize>,
    pub(crate) cpu_time: Duration,
    pub(crate) replicas: usize,
    pub(crate) pool_bytes: usize,
    pub(crate) pool_used_bytes: usize,
    pub(crate) mirrored_bytes: u64,
    pub(crate) copied_bytes: u64,
    pub(crate) write_p99: Option<Duration>,
    pub(crate) sync_p99: Option<Duration>,
    pub(crate) mirrors: Vec<(String, MirrorFigures)>,
}

pub(crate) struct ShardFigures {
    pub(crate) work: Work,
    pub(crate) writes: Distribution,
    pub(crate) syncs: Distribution,
    /// For each data folder.
    pub(crate) takes_writes: Vec<bool>,
    pub(crate) offline_replicas: usize,
    pub(crate) scrub: ScrubFigures,
    pub(crate) isr_additions: usize,
    pub(crate) isr_removals: usize,
    pub(crate) following: FetchFigures,
    pub(crate) traffic: TrafficFigures,
    pub(crate) census: Census,
    /// Those that are online, if they were asked for.
    pub(crate) logs: Vec<LogFigures>,
}

pub(crate) struct LogFigures {
    pub(crate) topic: Arc<str>,
    pub(crate) index: i32,
    pub(crate) end: Offset,
    pub(crate) bytes: u64,
}

impl Shard {
    pub(crate) async fn work(&self) -> Work {
        self.read_partitions(false, |_| {}).await
    }

    /// Goes through the partitions once, for their mirrors and for `look`.
    async fn read_partitions(
        &self,
        lists_partitions: bool,
        mut look: impl FnMut(&Partition),
    ) -> Work {
        let (mut round, mut after) = (self.mirrors.begin_figures(lists_partitions), Unbounded);
        loop {
            {
                let partitions = self.partitions.borrow();
                let some = Vec::from_iter(partitions.range((after, Unbounded)).take(READ_AT_ONCE));
                let Some(((&first, _), (&last, _))) =
                    some.first().copied().zip(some.last().copied())
                else {
                    break;
                };
                // An idle log's state has left the CPU's caches. In a short loop the misses overlap.
                for (_, partition) in &some {
                    black_box(partition.log().ok().map(|log| log.high_watermark()));
                }
                some.iter().for_each(|(_, partition)| look(partition));
                round.read(&(first..=last));
                after = Excluded(last);
            }
            yield_if_needed().await;
        }
        let (write_p99, sync_p99) =
            DiskTimes::of_this_shard(|it| (it.writes.quantile(0.99), it.syncs.quantile(0.99)));
        Work {
            cpu: self.cpu,
            cpu_time: thread_cpu_time().unwrap_or_default(),
            replicas: self.partitions.borrow().len(),
            pool_bytes: self.pool.capacity(),
            pool_used_bytes: self.pool.used(),
            mirrored_bytes: self.mirrors.mirrored_bytes(),
            copied_bytes: self.copied_bytes(),
            write_p99,
            sync_p99,
            mirrors: round.finish(),
        }
    }

    pub(crate) async fn figures(&self, lists_partitions: bool) -> ShardFigures {
        let listed = self.partitions.borrow().len() * usize::from(lists_partitions);
        let (mut logs, mut offline_replicas) = (Vec::with_capacity(listed), 0);
        let look = |partition: &Partition| match partition.log() {
            Err(_) => offline_replicas += 1,
            Ok(log) if lists_partitions => logs.push(LogFigures {
                topic: partition.topic.clone(),
                index: partition.id.index,
                end: log.end_offset(),
                bytes: log.size_bytes(),
            }),
            Ok(_) => {}
        };
        let work = self.read_partitions(lists_partitions, look).await;
        let mut census = Census::default();
        let count = |coordinator: &GroupCoordinator| coordinator.count_into(&mut census);
        GroupCoordinator::hosts(self).look_at_each(count).await;
        let (writes, syncs) =
            DiskTimes::of_this_shard(|it| (it.writes.distribution(), it.syncs.distribution()));
        ShardFigures {
            work,
            writes,
            syncs,
            takes_writes: self.stores.iter().map(|it| it.check().is_ok()).collect(),
            offline_replicas,
            scrub: self.scrub_figures(),
            isr_additions: self.leading.isr_additions.get(),
            isr_removals: self.leading.isr_removals.get(),
            following: self.followers.figures(),
            traffic: self.traffic.figures(),
            census,
            logs,
        }
    }

    pub(super) fn copied_bytes(&self) -> u64 {
        self.stores.iter().map(|store| store.copied_bytes()).sum()
    }
}
