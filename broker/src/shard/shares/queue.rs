//! One share partition, and who waits for it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_cluster::ShareTerms;
use doppel_coordinator::share_partition::SharePartition;
use doppel_replica::{Partition, Refused, Term, Watchers};
use doppel_runtime::{Signal, across_threads};
use futures::channel::oneshot;
use kafka_protocol::ResponseError::NotLeaderOrFollower;
use tokio::sync::Mutex;

use super::{Key, Sharer};

/// Without a store for this long a leader asks whether its claim still holds. A new session asks at once.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_secs(5);

pub(super) type Waiter = oneshot::Sender<Result<(), Refused>>;

pub(super) struct Queue {
    pub(super) group: Arc<str>,
    pub(super) partition: Rc<Partition>,
    /// An election or a cut ends it.
    term: Term,
    pub(super) stage: RefCell<Stage>,
    /// Those of the last request, and its time.
    pub(super) terms: Cell<ShareTerms>,
    pub(super) used_at: Cell<Instant>,
    /// The coordinator had this leader's claim on record at some time after this. `None` while calls fail.
    pub(super) confirmed_at: Cell<Option<Instant>>,
    /// Whether a session waits for a later time there.
    pub(super) is_doubted: Cell<bool>,
    /// Whether the coordinator should hear from it now.
    pub(super) must_store: Cell<bool>,
    /// Those that wait for the next store. A connection has at most one here.
    pub(super) waiters: RefCell<Vec<Waiter>>,
    /// The sessions that have found no records, or may not have any yet.
    pub(super) watchers: Watchers,
    /// Held during a read, so that two members do not read the same records.
    pub(super) turn: Mutex<()>,
    /// In the last read, to size the next.
    pub(super) bytes_an_offset: Cell<usize>,
    /// Wakes its task.
    pub(super) changed: Signal,
}

pub(super) enum Stage {
    Claiming,
    Open(SharePartition),
    /// With what a fetch is told, until another queue takes its place.
    Ended(Option<Refused>),
}

/// Says when acknowledgements are durable. It can go to any shard.
#[derive(Default)]
pub(crate) struct Receipt(Option<oneshot::Receiver<Result<(), Refused>>>);

impl Receipt {
    pub(crate) async fn stored(self) -> Result<(), Refused> {
        let Some(verdict) = self.0 else {
            return Ok(());
        };
        across_threads(verdict).await.unwrap_or_else(|_| {
            let cause = "the partition has moved, and the records may be delivered again";
            Err(Refused::new(NotLeaderOrFollower, cause))
        })
    }
}

impl Queue {
    pub(super) fn new(partition: Rc<Partition>, sharer: &Sharer) -> Self {
        Self {
            group: sharer.group.clone(),
            term: partition.term(),
            partition,
            stage: RefCell::new(Stage::Claiming),
            terms: Cell::new(sharer.terms),
            used_at: Cell::new(Instant::now()),
            confirmed_at: Cell::new(None),
            is_doubted: Cell::new(false),
            must_store: Cell::new(false),
            waiters: RefCell::default(),
            watchers: Watchers::default(),
            turn: Mutex::default(),
            bytes_an_offset: Cell::new(0),
            changed: Signal::default(),
        }
    }

    pub(super) fn key(&self) -> Key {
        (self.partition.id, self.group.clone())
    }

    pub(super) fn is_current(&self) -> bool {
        self.partition.check_term(self.term).is_ok()
    }

    /// A leader that has not heard from the coordinator may have a successor, and could store no acknowledgement.
    pub(super) fn is_confirmed(&self, since: Instant) -> bool {
        (self.confirmed_at.get()).is_some_and(|at| at >= since && at.elapsed() < 2 * CHECK_INTERVAL)
    }

    pub(super) fn touch(&self, terms: ShareTerms) {
        self.terms.set(terms);
        self.used_at.set(Instant::now());
    }

    /// Every change goes through here, after the locks that have run out. `None` unless it is open.
    pub(super) fn change<R>(&self, change: impl FnOnce(&mut SharePartition) -> R) -> Option<R> {
        let mut stage = self.stage.borrow_mut();
        let (Stage::Open(records), true) = (&mut *stage, self.is_current()) else {
            return None;
        };
        records.expire(Instant::now(), &self.terms.get());
        let result = change(records);
        let news = records.take_news();
        if news.has_freed {
            self.wake_watchers();
        }
        if news.has_progressed {
            self.store_soon();
        }
        Some(result)
    }

    pub(super) fn store_soon(&self) {
        if !self.must_store.replace(true) {
            self.changed.raise();
        }
    }

    /// Also for what has changed nothing, since it may repeat what is not stored yet.
    pub(super) fn receipt(&self) -> Receipt {
        let (waiter, verdict) = oneshot::channel();
        let mut waiters = self.waiters.borrow_mut();
        waiters.retain(|it| !it.is_canceled());
        waiters.push(waiter);
        self.store_soon();
        Receipt(Some(verdict))
    }

    pub(super) fn wake_watchers(&self) {
        self.watchers.report(self.partition.id);
    }

    /// Its locks are gone, and what is not stored is lost.
    pub(super) fn end(&self, refusal: Option<Refused>) {
        self.stage.replace(Stage::Ended(refusal));
        self.waiters.take();
        self.wake_watchers();
        self.changed.raise();
    }
}
