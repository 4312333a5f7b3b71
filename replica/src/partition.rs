//! A partition that this shard leads.

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::rc::Rc;
use std::sync::Arc;

use doppel_net::admin::AdminError;
use doppel_runtime::{LeaderEpoch, PartitionId};
use doppel_storage::{Log, StorageError};
use kafka_protocol::ResponseError;
use tokio::sync::{Mutex, MutexGuard};

use crate::Meter;
use crate::fetcher::Absence;
use crate::log_start::SourceStarts;
use crate::watcher::Watchers;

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
             or fail over with `doppel mirror stop {mirror}`"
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

/// Whether clients may write.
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
    /// An error if recovery found damage.
    log: Result<Rc<Log>, StorageError>,
    leader_epoch: Cell<LeaderEpoch>,
    pub(crate) gate: RefCell<Gate>,
    append_turn: Mutex<()>,
    pub(crate) watchers: Rc<Watchers>,
    pub(crate) source_starts: RefCell<SourceStarts>,
    pub(crate) absence: Cell<Absence>,
}

impl Partition {
    /// Its leader epoch must be set before it is used.
    pub fn new(
        id: PartitionId,
        topic: Arc<str>,
        log: Result<Rc<Log>, StorageError>,
        gate: Gate,
    ) -> Rc<Self> {
        let watchers = Rc::new(Watchers::default());
        if let Ok(log) = &log {
            let watchers = watchers.clone();
            log.on_change(move || watchers.report(id));
        }
        Rc::new(Self {
            id,
            topic,
            traffic: Meter::default(),
            log,
            leader_epoch: Cell::new(LeaderEpoch::NONE),
            gate: RefCell::new(gate),
            append_turn: Mutex::default(),
            watchers,
            source_starts: RefCell::default(),
            absence: Cell::default(),
        })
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
        *self.gate.borrow() == Gate::Open
    }

    pub fn set_gate(&self, gate: Gate) {
        self.gate.replace(gate);
    }

    /// Makes waiting fetches look at the partition again.
    pub fn wake_watchers(&self) {
        self.watchers.report(self.id);
    }

    /// Every append is made with this held. Taking it waits out the append under way.
    pub async fn append_turn(&self) -> MutexGuard<'_, ()> {
        self.append_turn.lock().await
    }

    /// The log, for a client that believes the leader epoch to be `believed`.
    pub(crate) fn log_at(&self, believed: LeaderEpoch) -> Result<&Rc<Log>, Refused> {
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
