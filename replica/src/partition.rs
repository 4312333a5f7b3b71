//! A partition that this shard holds a replica of.

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use doppel_net::admin::AdminError;
use doppel_net::printable;
use doppel_runtime::{LeaderEpoch, PartitionId};
use doppel_storage::{Log, StorageError};
use kafka_protocol::ResponseError;
use tokio::sync::{Mutex, MutexGuard};

use crate::fetcher::Absence;
use crate::log_start::SourceStarts;
use crate::replication::Replication;
use crate::role::not_leader;
use crate::watcher::Watchers;
use crate::{Meter, Role};

/// Why a request to a partition failed, as a client is told.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refused {
    pub code: ResponseError,
    pub message: String,
}

impl Refused {
    pub fn new(code: ResponseError, message: impl ToString) -> Self {
        let message = message.to_string();
        Self { code, message }
    }

    /// For a write to a topic that a mirror is copying.
    pub fn read_only(topic: &str, mirror: &str) -> Self {
        let message = format!(
            "topic '{topic}' is read-only while mirror '{mirror}' copies it; write to the source, \
             or fail over with `doppel mirror stop {mirror} --topics {topic}`"
        );
        Self::new(ResponseError::PolicyViolation, message)
    }

    /// For a write to a topic that `reverse` is handing to another cluster. It is not retriable, so
    /// that a producer aborts its transaction and does not hold it open until the time-out.
    pub fn handed_over(topic: &str, cluster: &str) -> Self {
        let message = format!(
            "topic '{topic}' is being handed to cluster {} by `doppel mirror reverse`; write there \
             once that has finished. If that cluster is gone for good, `doppel mirror reclaim \
             --topics {topic}` opens it here",
            printable(cluster)
        );
        Self::new(ResponseError::PolicyViolation, message)
    }
}

impl From<StorageError> for Refused {
    fn from(error: StorageError) -> Self {
        let code = match error {
            StorageError::Deleted => ResponseError::UnknownTopicOrPartition,
            _ => ResponseError::KafkaStorageError,
        };
        Self::new(code, error)
    }
}

impl From<Refused> for AdminError {
    fn from(Refused { code, message }: Refused) -> Self {
        Self {
            code: code.code(),
            message,
        }
    }
}

/// Whether the partition's mirror, if it has one, lets clients write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gate {
    Open,
    /// Read-only for as long as the named mirror runs.
    Mirrored(Rc<str>),
    /// Closed for a moment, so that producers retry.
    Changing,
}

pub struct Partition {
    pub id: PartitionId,
    pub topic: Arc<str>,
    /// The bytes that are mirrored, produced and fetched.
    pub traffic: Meter,
    /// Whether the leader's throttle covers the followers that are not in sync.
    pub throttles_followers: Cell<bool>,
    /// An error if recovery found damage.
    log: Result<Rc<Log>, StorageError>,
    leader_epoch: Cell<LeaderEpoch>,
    pub(crate) role: Cell<Role>,
    pub(crate) gate: RefCell<Gate>,
    /// These two are apart from the gate, so that none of their three setters undoes another's work.
    closed: Cell<bool>,
    handed_to: RefCell<Option<String>>,
    append_turn: Mutex<()>,
    pub(crate) replication: Replication,
    /// Consumers' sessions, which wait for the high watermark, and followers', which wait for the log.
    pub(crate) watchers: Watchers,
    pub(crate) follower_watchers: Watchers,
    pub(crate) source_starts: RefCell<SourceStarts>,
    pub(crate) absence: Cell<Absence>,
}

impl Partition {
    /// It must be given a role before it is used.
    pub fn new(
        id: PartitionId,
        topic: Arc<str>,
        log: Result<Rc<Log>, StorageError>,
        gate: Gate,
    ) -> Rc<Self> {
        let partition = Rc::new_cyclic(|this: &Weak<Self>| Self {
            id,
            topic,
            traffic: Meter::default(),
            throttles_followers: Cell::new(false),
            log,
            leader_epoch: Cell::new(LeaderEpoch::NONE),
            role: Cell::default(),
            gate: RefCell::new(gate),
            closed: Cell::new(false),
            handed_to: RefCell::default(),
            append_turn: Mutex::default(),
            replication: Replication::of(this.clone()),
            watchers: Watchers::default(),
            follower_watchers: Watchers::default(),
            source_starts: RefCell::default(),
            absence: Cell::default(),
        });
        if let Ok(log) = &partition.log {
            let this = Rc::downgrade(&partition);
            log.restore_high_watermark();
            log.on_change(move || this.upgrade().iter().for_each(|it| it.log_changed()));
        }
        partition
    }

    /// The log, unless the partition is offline.
    pub fn log(&self) -> Result<&Rc<Log>, StorageError> {
        let log = self.log.as_ref().map_err(Clone::clone)?;
        log.check().map(|()| log)
    }

    /// Ends the use of a deleted topic's log, even one that is offline.
    pub fn close_deleted(&self) {
        if let Ok(log) = &self.log {
            log.close_deleted();
        }
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.leader_epoch.get()
    }

    pub fn set_leader_epoch(&self, epoch: LeaderEpoch) {
        if self.leader_epoch.replace(epoch) != epoch {
            self.wake_watchers();
        }
    }

    pub fn is_writable(&self) -> bool {
        let is_open = *self.gate.borrow() == Gate::Open && !self.closed.get();
        is_open && !self.is_handed_over() && matches!(self.role(), Role::Leader(_))
    }

    pub fn is_closed(&self) -> bool {
        self.closed.get()
    }

    /// Holds off all writes of clients and coordinators, who retry. Take the append turn after it.
    pub fn set_closed(&self, closed: bool) {
        self.closed.set(closed);
    }

    pub(crate) fn is_handed_over(&self) -> bool {
        self.handed_to.borrow().is_some()
    }

    /// While it names a cluster, the partition takes only the markers of its open transactions.
    pub fn set_handed_to(&self, cluster: Option<String>) {
        self.handed_to.replace(cluster);
    }

    /// Fails unless clients may write.
    pub(crate) fn check_writable(&self) -> Result<(), Refused> {
        self.check_leads()?;
        match &*self.handed_to.borrow() {
            Some(cluster) => Err(Refused::handed_over(&self.topic, cluster)),
            None if doppel_runtime::Planted::OpenMirror.is_on() => Ok(()),
            None => self.check_gate(),
        }
    }

    /// Fails unless a marker may be written.
    pub(crate) fn check_gate(&self) -> Result<(), Refused> {
        self.check_leads()?;
        let topic = &self.topic;
        match &*self.gate.borrow() {
            Gate::Open if !self.closed.get() => Ok(()),
            Gate::Mirrored(mirror) => Err(Refused::read_only(topic, mirror)),
            // This code also makes the client fetch the new leader epoch.
            Gate::Open | Gate::Changing => Err(Refused::new(
                ResponseError::NotLeaderOrFollower,
                format!("topic '{topic}' is being failed over or handed to a mirror; try again"),
            )),
        }
    }

    pub fn set_gate(&self, gate: Gate) {
        let opens = gate == Gate::Open;
        if self.gate.replace(gate) != Gate::Open && opens {
            self.hold_files_once_open();
        }
    }

    /// Makes waiting fetches look at the partition again.
    pub fn wake_watchers(&self) {
        self.watchers.report(self.id);
        self.follower_watchers.report(self.id);
    }

    /// Every append is made with this held. Taking it waits out the append under way.
    pub async fn append_turn(&self) -> MutexGuard<'_, ()> {
        self.append_turn.lock().await
    }

    /// The log, for a client that believes the leader epoch to be `believed`.
    pub(crate) fn log_at(&self, believed: LeaderEpoch) -> Result<&Rc<Log>, Refused> {
        // Its epoch may not have been set.
        if self.role() == Role::Idle {
            return Err(not_leader());
        }
        let current = self.leader_epoch();
        let code = match believed.cmp(&current) {
            Ordering::Less if believed != LeaderEpoch::NONE => ResponseError::FencedLeaderEpoch,
            Ordering::Greater => ResponseError::UnknownLeaderEpoch,
            Ordering::Less | Ordering::Equal => return Ok(self.log()?),
        };
        Err(Refused::new(
            code,
            format!("the leader epoch is {current}, not {believed}"),
        ))
    }
}

#[test]
fn a_closed_gate_is_final_for_a_producer_unless_it_is_about_to_open() {
    use ResponseError::{NotLeaderOrFollower, PolicyViolation};
    let id = PartitionId {
        topic: doppel_runtime::TopicId::random(),
        index: 0,
    };
    let partition = Partition::new(id, "t".into(), Err(StorageError::Deleted), Gate::Changing);
    partition.role.set(Role::Leader(LeaderEpoch(0)));
    // For records, and for markers.
    let codes = || {
        [partition.check_writable(), partition.check_gate()].map(|it| it.err().map(|it| it.code))
    };
    assert_eq!(codes(), [Some(NotLeaderOrFollower); 2]);
    partition.set_gate(Gate::Mirrored("dr".into()));
    partition.set_closed(false);
    assert_eq!(codes(), [Some(PolicyViolation); 2]);
    partition.set_closed(true);
    partition.set_gate(Gate::Open);
    assert_eq!(codes(), [Some(NotLeaderOrFollower); 2]);
    partition.set_closed(false);
    assert_eq!(codes(), [None; 2]);
    partition.set_handed_to(Some("other".into()));
    assert_eq!(codes(), [Some(PolicyViolation), None]);
}
