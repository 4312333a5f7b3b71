//! What a shard keeps for each coordinator, and the task that runs its timers.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use doppel_replica::{Partition, Refused};
use doppel_runtime::{
    ClockWatch, Network, PartitionId, ShardNetwork, Signal, now_ms, spawn, yield_if_needed,
};
use futures::future::{Either, select};
use kafka_protocol::ResponseError::{CoordinatorNotAvailable, NotCoordinator};
use tokio::sync::{Mutex, MutexGuard};

use super::Shard;
use super::hosting::{Hosted, Intent};

/// The wait before a coordinator that failed is loaded again.
const RETRY: Duration = Duration::from_secs(1);
const LOOK_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Hosts<C>(RefCell<HashMap<PartitionId, Rc<Host<C>>>>);

pub(super) struct Host<C> {
    /// Locked from a step to the append of its writes. Empty until it is loaded.
    pub(super) coordinator: Mutex<Option<C>>,
    /// How often a load has begun.
    pub(super) loads: Cell<u64>,
    /// When it needs a step that no request may bring.
    due_ms: Cell<i64>,
    /// The coordinator is told of each step of the system's clock.
    pub(super) clock: ClockWatch,
    /// It needs one now, whatever a step that is under way will say.
    is_woken: Cell<bool>,
    /// The shard no longer leads the partition. If it does again, that is with another host.
    has_left: Cell<bool>,
    on_left: Signal,
    hastened: Signal,
    /// Why it could not be loaded, and when that was.
    failure: RefCell<Option<(Refused, Instant)>>,
}

impl<C> Default for Hosts<C> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<C> Hosts<C> {
    pub(super) fn forget(&self, partition: PartitionId) -> Option<Rc<Host<C>>> {
        let host = self.0.borrow_mut().remove(&partition)?;
        host.has_left.set(true);
        host.on_left.raise();
        host.hastened.raise();
        // The requests that are parked in it fail as it goes. Whoever has the lock does the same.
        if let Ok(mut slot) = host.coordinator.try_lock() {
            *slot = None;
        }
        Some(host)
    }

    /// Shows `look` each coordinator that is loaded, between two of its steps. One that stays busy is left out.
    pub(super) async fn look_at_each(&self, mut look: impl FnMut(&C)) {
        let (hosts, deadline) = (
            Vec::from_iter(self.0.borrow().values().cloned()),
            Instant::now() + LOOK_PATIENCE,
        );
        for host in hosts {
            let slot = match host.coordinator.try_lock() {
                Ok(slot) => Some(slot),
                Err(_) => {
                    let left = deadline.saturating_duration_since(Instant::now());
                    (ShardNetwork::timeout(left, host.turn()).await).and_then(Result::ok)
                }
            };
            slot.iter().flat_map(|it| it.as_ref()).for_each(&mut look);
            drop(slot);
            yield_if_needed().await;
        }
    }

    /// Gives each a step.
    pub(super) fn wake_all(&self) {
        self.0.borrow().values().for_each(|host| host.wake());
    }
}

impl Shard {
    /// Every 100 ms. Loads the coordinators that have come to this shard.
    pub(super) fn poll_coordinators<C: Hosted>(self: &Rc<Self>) {
        let Some(topic) = self.image.borrow().topic(C::TOPIC).map(|topic| topic.id) else {
            return;
        };
        let partitions = self.partitions_of(topic).into_iter();
        let ids = partitions.filter_map(|it| it.check_leads().ok().map(|()| it.id));
        for id in ids.filter(|&id| self.node.place(id).shard == self.id) {
            let host = self.host::<C>(id);
            if host.clock.step_ms().is_some() {
                host.wake();
            }
        }
    }

    /// For a partition that this shard leads.
    pub(super) fn host<C: Hosted>(self: &Rc<Self>, id: PartitionId) -> Rc<Host<C>> {
        let start = || {
            let host = Rc::new(Host {
                coordinator: Mutex::new(None),
                loads: Cell::new(0),
                due_ms: Cell::new(0),
                clock: ClockWatch::default(),
                is_woken: Cell::new(false),
                has_left: Cell::new(false),
                on_left: Signal::default(),
                hastened: Signal::default(),
                failure: RefCell::default(),
            });
            spawn(self.clone().run_timers(id, host.clone()));
            host
        };
        let mut hosts = C::hosts(self).0.borrow_mut();
        hosts.entry(id).or_insert_with(start).clone()
    }

    async fn run_timers<C: Hosted>(self: Rc<Self>, id: PartitionId, host: Rc<Host<C>>) {
        while !host.has_left.get() {
            let wait_ms = host.due_ms.get().saturating_sub(now_ms());
            if !host.is_woken.take() && wait_ms > 0 {
                let wait = Duration::from_millis(wait_ms as u64);
                ShardNetwork::timeout(wait, host.hastened.next()).await;
            } else if (self.coordinate(id, Intent::Write, C::on_time))
                .await
                .is_err()
            {
                host.retry_later();
            }
        }
    }
}

pub(super) fn not_coordinator() -> Refused {
    let cause = "the coordinator has moved; ask FindCoordinator again";
    Refused::new(NotCoordinator, cause)
}

impl<C> Host<C> {
    pub(super) fn has_left(&self) -> bool {
        self.has_left.get()
    }

    fn wake(&self) {
        self.is_woken.set(true);
        self.hastened.raise();
    }

    /// Waits for the steps before this one, but not past the loss of the lead.
    pub(super) async fn turn(&self) -> Result<MutexGuard<'_, Option<C>>, Refused> {
        let left = self.on_left.until(|| self.has_left());
        match select(pin!(self.coordinator.lock()), pin!(left)).await {
            Either::Left((slot, _)) if !self.has_left() => return Ok(slot),
            Either::Left((mut slot, _)) => *slot = None,
            Either::Right(_) => {}
        }
        Err(not_coordinator())
    }

    pub(super) fn set_due(&self, due_ms: Option<i64>) {
        let due_ms = due_ms.unwrap_or(i64::MAX);
        if due_ms < self.due_ms.replace(due_ms) {
            self.hastened.raise();
        }
    }

    /// The two clocks round differently, and the load must not be early.
    fn retry_later(&self) {
        self.set_due(Some(now_ms() + RETRY.as_millis() as i64 + 2));
    }

    /// Fails while it is too soon after a failure.
    pub(super) fn begin_load(&self) -> Result<(), Refused> {
        match &*self.failure.borrow() {
            Some((refused, at)) if at.elapsed() < RETRY => Err(refused.clone()),
            _ => {
                self.loads.update(|loads| loads + 1);
                Ok(())
            }
        }
    }

    pub(super) fn fail(&self, partition: &Partition, cause: impl ToString) -> Refused {
        if self.has_left() {
            return not_coordinator();
        }
        let refused = Refused::new(CoordinatorNotAvailable, cause);
        self.retry_later();
        let before = self
            .failure
            .replace(Some((refused.clone(), Instant::now())));
        if before.is_none_or(|(before, _)| before != refused) && partition.is_writable() {
            let (topic, index) = (&partition.topic, partition.id.index);
            tracing::error!("the coordinator of {topic}-{index} is not available: {refused}");
        }
        refused
    }
}
