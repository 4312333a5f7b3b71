//! Does what a partition's machine says. It has a task only while there is something to do.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use doppel_cluster::{Desired, Topic};
use doppel_net::admin::PartitionState;
use doppel_replica::fetcher::backoff;
use doppel_replica::{Gate, Partition};
use doppel_runtime::{
    Network, Offset, ShardNetwork, Signal, TopicId, now_ms, spawn, yield_if_needed,
};
use futures::future::{Either, select};

use super::crash_point::CrashPoint;
use super::fetch::Fetch;
use super::source::{Class, Source};
use crate::machine::{Action, IDLE, Machine, Wanted};
use crate::state::SourceEnd;

/// The waits after an action has failed in this cluster, as in an election or for a full disk.
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

pub(super) struct Mirrored {
    /// This and the next change with a run, if another mirror takes the topic.
    source: RefCell<Rc<Source>>,
    pub(super) source_topic_id: Cell<Option<TopicId>>,
    pub(super) partition: Rc<Partition>,
    pub(super) wanted: RefCell<Wanted>,
    pub(super) machine: RefCell<Machine>,
    /// Whether the stored state could not be read, for a cause that does not pass by itself.
    pub(super) is_unreadable: Cell<bool>,
    pub(super) fetch: RefCell<Option<Fetch>>,
    /// What the fetches before this one last heard.
    pub(super) heard_before: Cell<Option<SourceEnd>>,
    pub(super) behind_since_ms: Cell<Option<i64>>,
    /// An end of the log that the high watermark had not reached, and when that was.
    pub(super) uncommitted: Cell<Option<(Offset, i64)>>,
    /// Why the last action failed.
    pub(super) local_error: RefCell<Option<String>>,
    /// Set while the partition changes shards. It then only lets go of its fetcher.
    pub(super) held: Cell<bool>,
    /// Set for good once the partition is no longer this driver's. It is held too.
    pub(super) is_retired: Cell<bool>,
    pub(super) class: Cell<Class>,
    pub(super) storing: Cell<bool>,
    pub(super) changed: Signal,
    /// Raised after each action.
    tried: Signal,
    driving: Cell<bool>,
    crash_point: CrashPoint,
}

impl Mirrored {
    /// It does nothing before [`Self::want`].
    pub(super) fn new(
        source: Rc<Source>,
        partition: Rc<Partition>,
        topic: &Topic,
        machine: Machine,
    ) -> Rc<Self> {
        Rc::new(Self {
            source: RefCell::new(source),
            source_topic_id: Cell::new(None),
            wanted: RefCell::new(Wanted::of(topic, partition.id.index)),
            partition,
            machine: RefCell::new(machine),
            is_unreadable: Cell::new(false),
            uncommitted: Cell::new(None),
            is_retired: Cell::new(false),
            tried: Signal::default(),
            fetch: RefCell::default(),
            heard_before: Cell::new(None),
            behind_since_ms: Cell::new(None),
            local_error: RefCell::default(),
            held: Cell::new(false),
            class: Cell::default(),
            storing: Cell::new(false),
            changed: Signal::default(),
            driving: Cell::new(false),
            crash_point: CrashPoint::default(),
        })
    }

    pub(super) fn source(&self) -> Rc<Source> {
        self.source.borrow().clone()
    }

    pub(super) fn desired(&self) -> Desired {
        self.wanted.borrow().desired
    }

    /// Takes in the topic's metadata. `source` is its mirror.
    pub(super) fn want(self: &Rc<Self>, source: &Rc<Source>, topic: &Topic) {
        let (id, context) = (self.partition.id, &source.context);
        self.source.replace(source.clone()).release(id);
        source.partitions.borrow_mut().insert(id, self.clone());
        let is_listed = context.throttle.covers(id, context.settings.node_id);
        self.class.update(|class| Class { is_listed, ..class });
        self.source_topic_id
            .set(topic.mirror.as_ref().and_then(|tie| tie.source_topic_id));
        if self.wanted.replace(Wanted::of(topic, id.index)).order() != self.wanted.borrow().order()
        {
            self.crash_point.arm();
        }
        self.set_gate();
        self.wake();
    }

    /// Takes it from its mirror. It begins no more actions.
    pub(super) fn retire(self: &Rc<Self>) {
        self.source().release(self.partition.id);
        self.held.set(true);
        self.is_retired.set(true);
        self.wake();
    }

    pub(super) fn recover(self: &Rc<Self>) {
        if self.desired() == Desired::Mirroring && self.machine.borrow_mut().recover() {
            self.wake();
        }
    }

    /// A partition that is paused, has failed or is about to be cut keeps all that it has.
    pub(super) fn may_follow_start(&self) -> bool {
        self.state() == PartitionState::Mirroring && !self.held.get()
    }

    fn state(&self) -> PartitionState {
        (self.machine.borrow()).shown_state(&self.wanted.borrow(), None)
    }

    /// Has the machine look at the facts again.
    pub(super) fn wake(self: &Rc<Self>) {
        self.changed.raise();
        if !self.driving.get() && self.next_action() != IDLE {
            self.driving.set(true);
            spawn(self.clone().drive());
        }
    }

    pub(super) async fn come_to_rest(self: &Rc<Self>) {
        self.wake();
        self.changed.until(|| !self.driving.get()).await;
    }

    /// Waits for the first attempt to read the stored state.
    pub(super) async fn first_reading(&self) {
        let is_over = || !self.machine.borrow().is_unread() || self.local_error.borrow().is_some();
        self.tried.until(|| is_over() || !self.driving.get()).await;
    }

    /// Unlike [`Self::come_to_rest`], this does not depend on the metadata log.
    pub(super) async fn end_of_store(&self) {
        self.changed.until(|| !self.storing.get()).await;
    }

    pub(super) fn next_action(&self) -> Action {
        let in_other_lane = |fetch: &Fetch| fetch.class != self.class.get();
        let must_move = self.fetch.borrow().as_ref().is_some_and(in_other_lane);
        if !self.held.get() && !must_move {
            self.machine.borrow().next(&self.facts())
        } else if self.fetch.borrow().is_some() {
            Action::StopFetching
        } else {
            IDLE
        }
    }

    async fn drive(self: Rc<Self>) {
        let mut failures = 0;
        loop {
            let pause = match self.next_action() {
                Action::Wait { until_ms } => {
                    self.forget_error();
                    let Some(until_ms) = until_ms else { break };
                    Duration::from_millis((until_ms - now_ms()).max(1) as u64)
                }
                Action::AwaitCommit(_) | Action::AwaitReplicas(_) if self.is_closing() => break,
                action @ (Action::AwaitCommit(_) | Action::AwaitReplicas(_)) => {
                    self.forget_error();
                    Box::pin(self.await_others(action)).await
                }
                action => {
                    // The store that a reading follows has yet to succeed.
                    let is_reload = action == Action::Load && !self.machine.borrow().is_unread();
                    if action != Action::Load {
                        self.crash_point.before(&action, || self.state());
                    }
                    let failed = self.perform(action).await.err();
                    self.tried.raise();
                    if failed.is_some() {
                        self.local_error.replace(failed);
                        failures = u32::saturating_add(failures, 1);
                        backoff(FIRST_RETRY, LONGEST_RETRY, failures)
                    } else {
                        if !is_reload {
                            self.local_error.take();
                            failures = 0;
                        }
                        Duration::ZERO
                    }
                }
            };
            if pause.is_zero() || self.held.get() {
                yield_if_needed().await;
            } else if self.is_closing() {
                break;
            } else {
                ShardNetwork::timeout(pause, self.changed.next()).await;
            }
        }
        self.driving.set(false);
        self.changed.raise();
        self.tried.raise();
    }

    /// Ends at any change, so that no command waits behind it. Gives the pause before the next look.
    async fn await_others(&self, action: Action) -> Duration {
        let partition = &self.partition;
        let awaited = pin!(async {
            match action {
                Action::AwaitCommit(end) => return partition.committed(end).await,
                _ => partition.replicas_changed().await,
            }
            Ok(())
        });
        match select(pin!(self.changed.next()), awaited).await {
            Either::Right((Err(_), _)) => LONGEST_RETRY,
            Either::Left(_) | Either::Right(_) => Duration::ZERO,
        }
    }

    fn forget_error(&self) {
        if !self.held.get() {
            self.local_error.take();
        }
    }

    pub(super) fn is_closing(&self) -> bool {
        self.source().context.closing.get()
    }

    pub(super) fn set_gate(&self) {
        let is_writable = self.machine.borrow().is_writable(&self.wanted.borrow());
        self.partition.set_gate(match self.desired() {
            Desired::Mirroring | Desired::Paused => Gate::Mirrored(self.source().name.clone()),
            Desired::Stopped if is_writable => Gate::Open,
            Desired::Stopped => Gate::Changing,
        });
    }
}
