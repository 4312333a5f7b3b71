//! The task of one share partition. It makes one call to the coordinator at a time, with the whole progress, so
//! all acknowledgements that come meanwhile share the next.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use doppel_cluster::OffsetReset;
use doppel_coordinator::group::{Claim, ShareFault};
use doppel_coordinator::share_partition::{Progress, SharePartition};
use doppel_net::{Isolation, printable};
use doppel_replica::fetcher::backoff;
use doppel_replica::{Asker, OffsetQuery, Refused, Role};
use doppel_runtime::{LeaderEpoch, Network, Offset, ShardNetwork, TopicId, now_ms};
use kafka_protocol::ResponseError::{NotLeaderOrFollower, UnknownServerError};

use super::queue::{CHECK_INTERVAL, Queue, Stage, Waiter};
use super::state_calls::Errand;
use crate::shard::Shard;

/// After this long without a request, the sessions that wait are made to look. If none has after as long
/// again, it ends.
const IDLE_LIMIT: Duration = Duration::from_secs(60);
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
/// Also the pause after a claim has failed.
const LONGEST_BACKOFF: Duration = Duration::from_millis(250);

impl Shard {
    pub(super) async fn keep_queue(self: Rc<Self>, queue: Rc<Queue>) {
        // Two leaders must never draw the same.
        let (high, low) = TopicId::random().0.as_u64_pair();
        let token = (high ^ low).max(1);
        match self.claim(&queue, token).await {
            Ok(()) => {
                self.keep_storing(&queue, token).await;
                queue.end(None);
            }
            Err(refusal) => {
                queue.end(refusal);
                ShardNetwork::sleep(LONGEST_BACKOFF).await;
            }
        }
        if self.shares.has(&queue) {
            self.shares.queues.borrow_mut().remove(&queue.key());
        }
        queue.wake_watchers();
    }

    /// A fault that passes is not told, since a Java consumer would give up on its code.
    async fn claim(self: &Rc<Self>, queue: &Queue, token: u64) -> Result<(), Option<Refused>> {
        let (asked_at, Role::Leader(elected_in)) = (Instant::now(), queue.partition.role()) else {
            return Err(None);
        };
        let claim = |reset_to| Claim {
            token,
            elected_in,
            reset_to,
        };
        let mut answer = Ok(None);
        // A search by time reads the disk, and only a group's first claim needs it.
        if matches!(queue.terms.get().offset_reset, OffsetReset::Back { .. }) {
            let resume = Errand::Resume(claim(Offset(0)));
            answer = self.call_coordinator(queue, || resume).await;
        }
        if matches!(answer, Ok(None) | Err(ShareFault::Unavailable(_))) {
            let first = Errand::Claim(claim(reset_offset(queue).await.ok_or(None)?));
            answer = self.call_coordinator(queue, || first).await;
        }
        let progress = match answer {
            Ok(progress) => progress.ok_or(None)?,
            Err(ShareFault::Fenced | ShareFault::Unavailable(_)) => return Err(None),
            Err(fault) => return Err(Some(Refused::new(UnknownServerError, fault))),
        };
        let mut stage = queue.stage.borrow_mut();
        if matches!(*stage, Stage::Claiming) {
            *stage = Stage::Open(SharePartition::restore(&progress));
            queue.confirmed_at.set(Some(asked_at));
            queue.wake_watchers();
        }
        Ok(())
    }

    /// Returns once the queue is idle, has ended, or has lost its claim.
    async fn keep_storing(self: &Rc<Self>, queue: &Rc<Queue>, token: u64) -> Option<()> {
        let (mut failures, waiters) = (0, Rc::<RefCell<Vec<_>>>::default());
        for serial in 1.. {
            let has_locks = until_due(queue).await?;
            match queue.used_at.get().elapsed() {
                idle if idle > 2 * IDLE_LIMIT && !has_locks && !queue.must_store.get() => {
                    return None;
                }
                idle if idle > IDLE_LIMIT => queue.wake_watchers(),
                _ => {}
            }
            let (asked_at, progress) = (Instant::now(), queue.change(|it| it.progress())?);
            queue.must_store.set(false);
            waiters.borrow_mut().extend(queue.waiters.take());
            // A sole replica serves what it has not synced. After a power loss, new records would take offsets
            // that are done.
            let log = queue.partition.log().ok()?;
            if log.durable_offsets().end < progress.end() {
                log.sync().await.ok()?;
            }
            let (later, covered) = (queue.clone(), waiters.clone());
            let store = move || Errand::Store {
                token,
                serial,
                progress: newer_progress(&later, &covered).unwrap_or(progress),
            };
            let verdict = match self.call_coordinator(queue, store).await {
                Ok(_) => Ok(()),
                Err(ShareFault::Unavailable(cause)) => {
                    let (group, partition) = (printable(&queue.group), &queue.partition);
                    tracing::debug!(
                        "cannot store the progress of share group '{group}' in {}-{}: {cause}",
                        partition.topic,
                        partition.id.index
                    );
                    failures += 1;
                    queue.confirmed_at.set(None);
                    waiters.borrow_mut().retain(|it| !it.is_canceled());
                    queue.must_store.set(true);
                    ShardNetwork::sleep(backoff(FIRST_BACKOFF, LONGEST_BACKOFF, failures)).await;
                    continue;
                }
                Err(fault @ ShareFault::Fenced) => Err(Refused::new(NotLeaderOrFollower, fault)),
                Err(fault) => Err(Refused::new(UnknownServerError, fault)),
            };
            (waiters.take().into_iter()).for_each(|it| drop(it.send(verdict.clone())));
            verdict.ok()?;
            failures = 0;
            queue.confirmed_at.set(Some(asked_at));
            if queue.is_doubted.take() {
                queue.wake_watchers();
            }
        }
        None
    }
}

/// Takes along what has been acknowledged while a store waited for another partition's, unless its records
/// have yet to be synced.
fn newer_progress(queue: &Queue, waiters: &RefCell<Vec<Waiter>>) -> Option<Progress> {
    queue.must_store.get().then_some(())?;
    let durable_end = queue.partition.log().ok()?.durable_offsets().end;
    let progress = queue.change(|it| it.progress())?;
    (progress.end() <= durable_end).then(|| {
        queue.must_store.set(false);
        waiters.borrow_mut().extend(queue.waiters.take());
        progress
    })
}

/// Ends locks on time until a store or a check is due, and says whether any is left. `None` once the queue is
/// not open.
async fn until_due(queue: &Queue) -> Option<bool> {
    let check_at = Instant::now() + CHECK_INTERVAL;
    loop {
        let (expiry, now) = (queue.change(|it| it.next_expiry())?, Instant::now());
        if queue.must_store.get() || now >= check_at {
            return Some(expiry.is_some());
        }
        let until = expiry.map_or(check_at, |it| it.min(check_at));
        ShardNetwork::timeout(until.saturating_duration_since(now), queue.changed.next()).await;
    }
}

/// By `share.auto.offset.reset`. `None` while the log's end is not known.
async fn reset_offset(queue: &Queue) -> Option<Offset> {
    let find = async |query| {
        let asker = Asker::Client(Isolation::ReadUncommitted);
        let found = queue.partition.list_offset(query, asker, LeaderEpoch::NONE);
        found.await.ok().map(|found| found.map(|it| it.offset))
    };
    match queue.terms.get().offset_reset {
        OffsetReset::Earliest => find(OffsetQuery::Earliest).await?,
        OffsetReset::Latest => find(OffsetQuery::Latest).await?,
        OffsetReset::Back { ms } => {
            // The end first, so that a record which comes during the search is not passed over.
            let end = find(OffsetQuery::Latest).await?;
            find(OffsetQuery::Time(now_ms().saturating_sub(ms).max(0)))
                .await?
                .or(end)
        }
    }
}
