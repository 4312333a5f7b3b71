//! A fetcher: one task with one connection to one broker, which fills the logs of the partitions
//! that it is given. It runs on their shard, so their bytes never cross cores.
//!
//! It reconnects by itself. Anything that goes wrong with one partition makes it let go of that
//! partition and report a [`Halt`]; what happens next is for its owner to decide.

mod absence;
mod answers;
mod compare;
mod exchange;
mod following;
mod holes;
mod leases;
mod mix;
mod plan;
mod quota;
mod receive;
mod response;
#[cfg(test)]
mod response_tests;
mod slot;
mod tally;
mod throttled;
mod wire;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_net::ClientOptions;
use doppel_net::throttle::Allowance;
use doppel_runtime::{Network, PartitionId, ShardNetwork, Signal, TopicId, spawn};

pub(crate) use self::absence::Absence;
pub use self::compare::{Likeness, compare_batches, same_identity};
use self::following::Acknowledgements;
pub use self::following::AsFollower;
use self::holes::Holes;
pub use self::leases::{Leases, Lessee};
use self::mix::Mix;
pub use self::mix::Pace;
pub use self::plan::DURABLE_OFFSET_TAG;
use self::plan::Plan;
pub use self::response::{Expected, PartitionHead, Response, ResponseHead, TopicKey};
pub use self::slot::{Assignment, Halt, Heard, Report, Slot};
pub use self::tally::{FetchFigures, FetchTally};
pub use self::wire::{ReadBuffer, ResponseError};

const FIRST_RECONNECT: Duration = Duration::from_millis(50);
const LONGEST_RECONNECT: Duration = Duration::from_secs(5);

/// The wait after `failures` in a row, which doubles from `first` up to `longest`.
pub fn backoff(first: Duration, longest: Duration, failures: u32) -> Duration {
    let doubled = first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
    doubled.min(longest)
}

/// How long to wait after `failures` in a row to reach a source.
pub fn reconnect_backoff(failures: u32) -> Duration {
    backoff(FIRST_RECONNECT, LONGEST_RECONNECT, failures)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FetcherOptions {
    pub client: ClientOptions,
    /// Checked on each new connection.
    pub cluster_id: String,
    pub max_wait_ms: i32,
    pub min_bytes: i32,
    pub partition_max_bytes: i32,
    pub response_max_bytes: i32,
    /// `None` for a mirror, which fetches as a consumer.
    pub follower: Option<AsFollower>,
}

/// Why the broker cannot be fetched from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    pub failures: u32,
    pub cause: String,
}

#[derive(Default)]
struct Slots {
    by_id: HashMap<PartitionId, Rc<Slot>>,
    /// For responses that name their topics, with the count of each topic's slots.
    topics: HashMap<Arc<str>, (TopicId, usize)>,
    /// The slots whose topic the source does not know by our ID.
    without_id: usize,
    plan: Plan,
    holes: Holes,
}

pub struct Fetcher {
    this: Weak<Self>,
    options: RefCell<Rc<FetcherOptions>>,
    address: RefCell<String>,
    slots: RefCell<Slots>,
    outage: RefCell<Option<Outage>>,
    /// A session is silent about partitions that have not changed, so each answer speaks for all.
    answered_at_ms: Cell<i64>,
    added_at: Cell<Instant>,
    running: Cell<bool>,
    /// Cuts a wait short.
    nudged: Signal,
    on_outage: Box<dyn Fn()>,
    allowance: RefCell<Allowance>,
    mix: RefCell<Mix>,
    on_claim: Rc<Signal>,
    acknowledgements: Acknowledgements,
    tally: Rc<FetchTally>,
}

impl Fetcher {
    /// `on_outage` is called after each failure to reach the broker, or to make sense of it.
    /// `on_claim` is raised when a throttled fetcher has something to claim.
    pub fn new(
        options: FetcherOptions,
        address: String,
        tally: Rc<FetchTally>,
        on_claim: Rc<Signal>,
        on_outage: impl Fn() + 'static,
    ) -> Rc<Self> {
        Rc::new_cyclic(|this| Self {
            this: this.clone(),
            options: RefCell::new(Rc::new(options)),
            address: RefCell::new(address),
            slots: RefCell::default(),
            outage: RefCell::default(),
            answered_at_ms: Cell::new(0),
            added_at: Cell::new(Instant::now()),
            running: Cell::new(false),
            nudged: Signal::default(),
            on_outage: Box::new(on_outage),
            allowance: RefCell::default(),
            mix: RefCell::default(),
            on_claim,
            acknowledgements: Acknowledgements::default(),
            tally,
        })
    }

    /// The next request goes by these options, on a new connection if they need one.
    pub fn set_options(&self, options: FetcherOptions) {
        if *self.options() != options {
            self.options.replace(Rc::new(options));
            // A session remembers each partition's size limit.
            self.slots.borrow_mut().plan.restart();
            self.nudged.raise();
        }
    }

    fn options(&self) -> Rc<FetcherOptions> {
        self.options.borrow().clone()
    }

    fn connects_as(&self, client: &ClientOptions) -> bool {
        self.options.borrow().client == *client
    }

    /// Where the next connection goes.
    pub fn set_address(&self, address: &str) {
        if *self.address.borrow() != address {
            self.address.replace(address.to_owned());
            self.nudged.raise();
        }
    }

    pub fn add(self: &Rc<Self>, assignment: Assignment) -> Rc<Slot> {
        let partition = assignment.partition.clone();
        let slot = Rc::new(Slot::new(assignment, self.options().follower.is_some()));
        let mut slots = self.slots.borrow_mut();
        let earlier = slots.by_id.insert(partition.id, slot.clone());
        assert!(earlier.is_none(), "a partition has one slot at a time");
        let topic = slots.topics.entry(partition.topic.clone()).or_default();
        *topic = (partition.id.topic, topic.1 + 1);
        slots.without_id += usize::from(!slot.assignment.by_id);
        drop(slots);
        self.keep_up(&slot);
        self.added_at.set(Instant::now());
        // A partition is given to a broker that has just been seen alive.
        self.nudged.raise();
        if !self.running.replace(true) {
            spawn(self.clone().run());
        }
        slot
    }

    /// Lets go of a partition. Once the partition's append turn has been taken after this, the
    /// fetcher appends nothing more.
    pub fn remove(&self, slot: &Slot) {
        slot.heard.set(self.heard(slot).map(|heard| Heard {
            is_current: false,
            ..heard
        }));
        if !slot.active.replace(false) {
            return;
        }
        let partition = &slot.assignment.partition;
        let slots = &mut *self.slots.borrow_mut();
        slots.by_id.remove(&partition.id);
        slots.plan.remove(partition.id);
        slots.holes.forget(partition.id);
        self.allowance.borrow_mut().forget(partition.id);
        slots.without_id -= usize::from(!slot.assignment.by_id);
        match slots.topics.get_mut(&partition.topic) {
            Some((_, count)) if *count > 1 => *count -= 1,
            _ => drop(slots.topics.remove(&partition.topic)),
        }
    }

    /// What was last heard of a slot's partition.
    pub fn heard(&self, slot: &Slot) -> Option<Heard> {
        let mut heard = slot.heard.get()?;
        if heard.is_current && !slot.parked.get() {
            heard.at_ms = heard.at_ms.max(self.answered_at_ms.get());
        }
        heard.is_current &= self.outage.borrow().is_none();
        Some(heard)
    }

    pub fn outage(&self) -> Option<Outage> {
        self.outage.borrow().clone()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.slots.borrow().by_id.is_empty()
    }

    /// Ends when no partition is left.
    async fn run(self: Rc<Self>) {
        while !self.is_idle() {
            let outcome = self.connect_and_fetch().await;
            self.forget_connection();
            let Err(cause) = outcome else { continue };
            let failures = self.note_outage(cause);
            (self.on_outage)();
            let longest = self.options().follower.map(|it| it.longest_backoff);
            let longest = longest.unwrap_or(LONGEST_RECONNECT).max(FIRST_RECONNECT);
            let pause = backoff(FIRST_RECONNECT, longest, failures);
            ShardNetwork::timeout(pause, self.nudged.next()).await;
        }
        self.outage.take();
        self.running.set(false);
    }

    /// Gives the count of failures in a row.
    fn note_outage(&self, cause: String) -> u32 {
        let failures = self
            .outage()
            .map_or(0, |outage| outage.failures)
            .saturating_add(1);
        if failures == 1 {
            let client = &self.options().client.client_id;
            tracing::warn!("{client} cannot fetch, and keeps trying: {cause}");
        }
        self.tally.failures.update(|all| all + 1);
        self.outage.replace(Some(Outage { failures, cause }));
        failures
    }

    fn forget_connection(&self) {
        self.with_allowance(Allowance::disconnected);
        let slots = &mut *self.slots.borrow_mut();
        slots.plan.restart();
        slots.holes = Holes::default();
        for (&id, slot) in &slots.by_id {
            slot.disconnect(self.heard(slot));
            slot.parked.set(false);
            slots.plan.resume(id);
            slots.plan.set(id, slot.position());
        }
    }

    fn halt(&self, slot: &Slot, halt: Halt) {
        if slot.active.get() {
            if let Halt::Compacted { to } = halt {
                slot.assignment
                    .partition
                    .absence
                    .update(|it| it.reported(to));
            }
            self.remove(slot);
            slot.report(Report::Halted(halt));
        }
    }
}
