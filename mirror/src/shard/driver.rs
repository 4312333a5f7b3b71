//! Does what a partition's machine says. It has a task only while there is something to do.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use doppel_cluster::{Desired, TopicMirror};
use doppel_net::admin::PartitionState;
use doppel_replica::fetcher::{Assignment, Fetcher, Pace, Report, Slot};
use doppel_replica::{Gate, Partition};
use doppel_runtime::{
    Network, Offset, ProducerId, ShardNetwork, Signal, TopicId, now_ms, spawn, yield_if_needed,
};
use doppel_storage::OpenTransaction;
use doppel_storage::batch::Control;

use super::source::{Class, Source};
use crate::StateRecord;
use crate::machine::{Action, COPY_AFRESH, Machine};
use crate::source_view::Lead;
use crate::state::SourceEnd;

/// The wait after an action has failed on this node, as for a full disk.
const LOCAL_RETRY: Duration = Duration::from_secs(1);

pub(super) struct Fetch {
    pub(super) fetcher: Rc<Fetcher>,
    pub(super) slot: Rc<Slot>,
    pub(super) lead: Lead,
    class: Class,
}

pub(super) struct Mirrored {
    pub(super) source: Rc<Source>,
    pub(super) partition: Rc<Partition>,
    pub(super) source_topic_id: Option<TopicId>,
    pub(super) desired: Cell<Desired>,
    pub(super) machine: RefCell<Machine>,
    /// Why the stored state could not be read. Nothing is done without it.
    pub(super) unloaded: Option<String>,
    pub(super) fetch: RefCell<Option<Fetch>>,
    /// What the fetches before this one last heard.
    pub(super) heard_before: Cell<Option<SourceEnd>>,
    pub(super) behind_since_ms: Cell<Option<i64>>,
    /// Why the last action failed.
    pub(super) local_error: RefCell<Option<String>>,
    /// Set while the partition changes shards. It then only lets go of its fetcher.
    pub(super) held: Cell<bool>,
    class: Cell<Class>,
    driving: Cell<bool>,
    storing: Cell<bool>,
    changed: Signal,
}

impl Mirrored {
    pub(super) async fn load(
        source: Rc<Source>,
        partition: Rc<Partition>,
        wanted: &TopicMirror,
    ) -> Rc<Self> {
        let loaded = source.context.host.load_state(partition.id).await;
        let unloaded = loaded.as_ref().err().map(ToString::to_string);
        let machine = Machine::new(loaded.unwrap_or_default(), source.context.retry_policy());
        Self::new(source, partition, wanted, machine, unloaded)
    }

    pub(super) fn new(
        source: Rc<Source>,
        partition: Rc<Partition>,
        wanted: &TopicMirror,
        machine: Machine,
        unloaded: Option<String>,
    ) -> Rc<Self> {
        Rc::new(Self {
            source,
            partition,
            source_topic_id: wanted.source_topic_id,
            desired: Cell::new(wanted.desired),
            machine: RefCell::new(machine),
            unloaded,
            fetch: RefCell::default(),
            heard_before: Cell::new(None),
            behind_since_ms: Cell::new(None),
            local_error: RefCell::default(),
            held: Cell::new(false),
            class: Cell::default(),
            driving: Cell::new(false),
            storing: Cell::new(false),
            changed: Signal::default(),
        })
    }

    pub(super) fn want(self: &Rc<Self>, desired: Desired) {
        let context = &self.source.context;
        let is_listed = context
            .throttle
            .covers(self.partition.id, context.settings.node_id);
        self.class.update(|class| Class { is_listed, ..class });
        self.desired.set(desired);
        self.set_gate();
        self.wake();
    }

    pub(super) fn recover(self: &Rc<Self>) {
        if self.machine.borrow_mut().recover() {
            self.wake();
        }
    }

    /// Has the machine look at the facts again.
    pub(super) fn wake(self: &Rc<Self>) {
        self.changed.raise();
        if !self.driving.get() && self.next_action() != (Action::Wait { until_ms: None }) {
            self.driving.set(true);
            spawn(self.clone().drive());
        }
    }

    pub(super) async fn come_to_rest(self: &Rc<Self>) {
        self.wake();
        self.changed.until(|| !self.driving.get()).await;
    }

    /// Unlike [`Self::come_to_rest`], this does not depend on the metadata log.
    pub(super) async fn end_of_store(&self) {
        self.changed.until(|| !self.storing.get()).await;
    }

    fn next_action(&self) -> Action {
        let in_other_lane = |fetch: &Fetch| fetch.class != self.class.get();
        let must_move = self.fetch.borrow().as_ref().is_some_and(in_other_lane);
        if self.unloaded.is_none() && !self.held.get() && !must_move {
            self.machine.borrow().next(&self.facts())
        } else if self.fetch.borrow().is_some() {
            Action::StopFetching
        } else {
            Action::Wait { until_ms: None }
        }
    }

    async fn drive(self: Rc<Self>) {
        loop {
            let pause = match self.next_action() {
                Action::Wait { until_ms: None } => break,
                Action::Wait {
                    until_ms: Some(until_ms),
                } => Duration::from_millis((until_ms - now_ms()).max(1) as u64),
                action => {
                    let failed = self.perform(action).await.err();
                    let pause = if failed.is_some() {
                        LOCAL_RETRY
                    } else {
                        Duration::ZERO
                    };
                    self.local_error.replace(failed);
                    pause
                }
            };
            if pause.is_zero() || self.held.get() {
                yield_if_needed().await;
            } else if self.source.context.closing.get() {
                break;
            } else {
                ShardNetwork::timeout(pause, self.changed.next()).await;
            }
        }
        self.driving.set(false);
        self.changed.raise();
    }

    /// The futures that change the log are large and rare, and are boxed to keep every driver small.
    async fn perform(self: &Rc<Self>, action: Action) -> Result<(), String> {
        let (host, partition) = (&self.source.context.host, &self.partition);
        let log = || partition.log().map_err(|error| error.to_string());
        let on_disk = match action {
            Action::Store(record) => return self.store(record).await,
            Action::RaiseLeaderEpoch(epoch) => {
                return host.raise_leader_epoch(partition.id, epoch).await;
            }
            Action::Fetch { from, compare } => return self.begin_fetch(from, compare),
            Action::StopFetching => {
                self.end_fetch();
                drop(partition.append_turn().await);
                Ok(())
            }
            Action::SkipTo(offset) => {
                let _turn = partition.append_turn().await;
                Box::pin(log()?.skip_to(offset)).await
            }
            Action::Sync => Box::pin(log()?.sync()).await,
            Action::EndProducers => {
                let abort = |open: OpenTransaction| {
                    Control::Abort.batch(open.producer_id, open.producer_epoch, now_ms())
                };
                let mut batches = Vec::from_iter(log()?.producers().open_transactions().map(abort));
                batches.push(Control::ProducerReset.batch(ProducerId::NONE, -1, now_ms()));
                Box::pin(partition.append_own(&batches)).await
            }
            Action::Wait { .. } => Ok(()),
        };
        on_disk.map_err(|error| error.to_string())
    }

    async fn store(&self, record: StateRecord) -> Result<(), String> {
        let stored = self
            .source
            .context
            .host
            .store_state(self.partition.id, record.clone());
        self.storing.set(true);
        let stored = stored.await;
        self.storing.set(false);
        self.changed.raise();
        stored.map_err(|error| error.to_string())?;
        self.log_change(&record);
        self.machine.borrow_mut().stored(record);
        self.set_gate();
        Ok(())
    }

    fn log_change(&self, record: &StateRecord) {
        let machine = self.machine.borrow();
        let (mirror, topic, index) = (
            &self.source.name,
            &self.partition.topic,
            self.partition.id.index,
        );
        let missed_before = machine
            .record()
            .and_then(|before| before.missed_ranges.last());
        if let Some(missed) = record
            .missed_ranges
            .last()
            .filter(|&missed| Some(missed) != missed_before)
        {
            let (from, last) = (missed.from, missed.to + -1);
            if machine.has_found_compacted() {
                tracing::warn!(
                    "mirror {mirror} may have missed tombstones and markers in offsets {from} to {last} of \
                     {topic}-{index}: it was absent for longer than delete.retention.ms, and the source has \
                     compacted them. {COPY_AFRESH}"
                );
            } else {
                tracing::warn!(
                    "mirror {mirror} missed offsets {from} to {last} of {topic}-{index}: the source had deleted them"
                );
            }
        }
        match &record.failure {
            _ if record.state == machine.state() => {}
            Some(failure) => tracing::error!(
                "mirror {mirror} has failed for {topic}-{index}: {}",
                failure.message
            ),
            None => tracing::debug!("{topic}-{index} of mirror {mirror} is {}", record.state),
        }
    }

    fn set_gate(&self) {
        self.partition
            .set_gate(match (self.desired.get(), self.machine.borrow().state()) {
                (Desired::Mirroring | Desired::Paused, _) => {
                    Gate::Mirrored(self.source.name.clone())
                }
                (Desired::Stopped, PartitionState::Stopped) => Gate::Open,
                (Desired::Stopped, _) => Gate::Changing,
            });
    }

    fn begin_fetch(self: &Rc<Self>, lead: Lead, compare: bool) -> Result<(), String> {
        let log = self.partition.log().map_err(|error| error.to_string())?;
        let class = self.class.get();
        let fetcher = self.source.fetcher(lead.broker, class)?;
        let (mirrored, reported_log) = (Rc::downgrade(self), log.clone());
        let report = move |report| {
            if let Some(mirrored) = mirrored.upgrade() {
                mirrored.take_report(report, lead, reported_log.end_offset());
            }
        };
        let stored_end = self.machine.borrow().record().and_then(|it| it.source_end);
        self.machine.borrow_mut().fetch_began();
        let slot = fetcher.add(Assignment {
            partition: self.partition.clone(),
            log: log.clone(),
            by_id: self.source_topic_id.is_some(),
            source_epoch: self.source.view.borrow().fencing_epoch(lead),
            compare,
            behind_since_ms: self.behind_since_ms.get(),
            heard_at_ms: self.heard_before.get().or(stored_end).map(|end| end.at_ms),
            report: Box::new(report),
        });
        self.fetch.replace(Some(Fetch {
            fetcher,
            slot,
            lead,
            class,
        }));
        Ok(())
    }

    fn end_fetch(&self) {
        self.heard_before.set(self.source_end());
        if let Some(fetch) = self.fetch.take() {
            self.behind_since_ms.set(fetch.slot.behind_since_ms());
            fetch.fetcher.remove(&fetch.slot);
        }
    }

    fn take_report(self: &Rc<Self>, report: Report, lead: Lead, end: Offset) {
        match report {
            Report::Appended(bytes) => {
                let total = &self.source.context.mirrored_bytes;
                total.update(|total| total + bytes as u64);
                self.partition.traffic.count(bytes, Instant::now());
                return self.machine.borrow_mut().progressed(end);
            }
            Report::Aligned => {
                let machine = &mut *self.machine.borrow_mut();
                machine.aligned();
                machine.progressed(end);
            }
            Report::Mixed(pace) => {
                let is_catching_up = pace == Pace::Backlog;
                self.class.update(|class| Class {
                    is_catching_up,
                    ..class
                });
            }
            Report::Halted(halt) => {
                if self.machine.borrow_mut().halted(halt, lead, end, now_ms()) {
                    self.source.look_up();
                }
            }
        }
        self.wake();
    }
}
