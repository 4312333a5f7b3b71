//! The transaction coordinator of one partition of `__transaction_state`.
//!
//! A transaction is decided by its Prepare record. Only once that is committed does its [`Ending`] go
//! out, and only once the markers are committed is it completed. A coordinator that finds a Prepare
//! record last sends the markers again.

mod add;
mod end;
mod init;
mod list;
mod record;
mod state;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use doppel_cluster::TransactionSettings;
use doppel_runtime::limits::{TRANSACTION_STATE_BYTES, TRANSACTIONS_AT_ONCE};
use kafka_protocol::ResponseError;

pub use self::list::{Filter, Listed};
pub use self::state::{Partitions, State, Transaction, Version};
use crate::memory::Share;
use crate::{Coordinator, Memory, Producer, Stored, Unreadable, Write};

/// Markers to write. [`TransactionCoordinator::complete`] follows once they are committed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub id: Arc<str>,
    pub producer: Producer,
    pub committed: bool,
    pub partitions: Partitions,
}

/// Why a step changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declined {
    Refused(ResponseError),
    /// Take the step again, with an unused one.
    NeedsProducerId,
}

impl From<ResponseError> for Declined {
    fn from(code: ResponseError) -> Self {
        Self::Refused(code)
    }
}

pub struct TransactionCoordinator {
    settings: TransactionSettings,
    transactions: HashMap<Arc<str>, Transaction>,
    /// When each ID times out or expires. It is empty until the start.
    deadlines: BTreeSet<(i64, Arc<str>)>,
    started_ms: Option<i64>,
    memory: Share,
    /// Whether the log has said that the limit is reached.
    has_warned: bool,
    writes: Vec<Write>,
    /// The longest time-out of the transactions that those are about.
    patience_ms: i32,
    endings: Vec<Ending>,
}

impl TransactionCoordinator {
    pub fn new(settings: TransactionSettings, memory: Memory) -> Self {
        Self {
            memory: Share::new(memory, settings.memory_bytes, TRANSACTION_STATE_BYTES),
            settings,
            transactions: HashMap::new(),
            deadlines: BTreeSet::new(),
            started_ms: None,
            has_warned: false,
            writes: Vec::new(),
            patience_ms: 0,
            endings: Vec::new(),
        }
    }

    pub fn describe(&self, id: &str) -> Result<&Transaction, ResponseError> {
        match id {
            "" => Err(ResponseError::InvalidRequest),
            _ => self
                .transactions
                .get(id)
                .ok_or(ResponseError::TransactionalIdNotFound),
        }
    }

    pub fn is_ending(&self, id: &str) -> bool {
        self.describe(id).is_ok_and(|it| it.state.is_prepared())
    }

    /// How long the last step's writes may take. As in Kafka, it is their transaction's time-out.
    pub fn take_patience_ms(&mut self) -> i32 {
        std::mem::take(&mut self.patience_ms)
    }

    /// For a request that names its producer.
    fn find(&self, id: &str) -> Result<&Transaction, ResponseError> {
        match self.describe(id) {
            Err(ResponseError::TransactionalIdNotFound) => {
                Err(ResponseError::InvalidProducerIdMapping)
            }
            found => found,
        }
    }

    fn store(&mut self, id: &str, mut new: Transaction, now_ms: i64) {
        self.patience_ms = self.patience_ms.max(new.timeout_ms);
        new.updated_ms = now_ms;
        new.previous_id = self
            .transactions
            .get(id)
            .map(|old| old.producer.id)
            .filter(|&old| old != new.producer.id);
        self.write(id, Some(new));
    }

    fn write(&mut self, id: &str, new: Option<Transaction>) {
        self.writes.push(Write {
            entries: vec![record::encode(id, new.as_ref())],
            transaction: None,
        });
        self.set(id, new);
    }

    fn set(&mut self, id: &str, new: Option<Transaction>) {
        let weigh = |it: Option<&Transaction>| it.map_or(0, |it| it.weight(id));
        let old_bytes = weigh(self.transactions.get(id));
        self.memory.replace(old_bytes, weigh(new.as_ref()));
        let id = match self.transactions.remove_entry(id) {
            Some((id, old)) => {
                if let Some(due_ms) = self.due_ms(&old) {
                    self.deadlines.remove(&(due_ms, id.clone()));
                }
                id
            }
            None => id.into(),
        };
        if let Some(new) = new {
            self.keep(id, new);
        }
    }

    fn keep(&mut self, id: Arc<str>, new: Transaction) {
        self.deadlines
            .extend(self.due_ms(&new).map(|due_ms| (due_ms, id.clone())));
        if self.started_ms.is_some() && new.state.is_prepared() {
            self.endings.push(Ending {
                id: id.clone(),
                producer: new.producer,
                committed: new.state == State::PrepareCommit,
                partitions: new.partitions.clone(),
            });
        }
        self.transactions.insert(id, new);
    }

    fn check_room(&mut self, bytes: usize, room: fn(&Share) -> usize) -> Result<(), ResponseError> {
        if bytes <= room(&self.memory) {
            return Ok(());
        }
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "a transaction coordinator with {} transactional IDs has no room for more; lower \
                 transactional.id.expiration.ms, or raise transaction.coordinator.memory.bytes",
                self.transactions.len()
            );
        }
        Err(ResponseError::PolicyViolation)
    }

    /// Like Kafka, it looks at intervals from its start. So a producer has one to come back in.
    fn due_ms(&self, transaction: &Transaction) -> Option<i64> {
        let (settings, started_ms) = (&self.settings, self.started_ms?);
        let (since_ms, allowed_ms, interval_ms) = match transaction.state {
            State::PrepareCommit | State::PrepareAbort => return None,
            State::Ongoing => (
                transaction.started_ms,
                i64::from(transaction.timeout_ms) + 1,
                settings.timeout_check_interval_ms,
            ),
            State::Empty | State::CompleteCommit | State::CompleteAbort => (
                transaction.updated_ms,
                settings.id_expiration_ms,
                settings.id_expiration_check_interval_ms,
            ),
        };
        let wait_ms = since_ms
            .saturating_add(allowed_ms)
            .saturating_sub(started_ms)
            .max(1);
        let checks = (wait_ms - 1) / interval_ms + 1;
        Some(started_ms.saturating_add(checks.saturating_mul(interval_ms)))
    }
}

impl Coordinator for TransactionCoordinator {
    type Effect = Ending;

    fn replay(&mut self, stored: Stored) -> Result<(), Unreadable> {
        if let Stored::Entry { entry, .. } = stored
            && let Some((id, transaction)) = record::decode(&entry)?
        {
            self.set(&id, transaction);
        }
        Ok(())
    }

    fn start(&mut self, now_ms: i64) {
        self.started_ms = Some(now_ms);
        for (id, transaction) in std::mem::take(&mut self.transactions) {
            self.keep(id, transaction);
        }
    }

    fn deadline_ms(&self) -> Option<i64> {
        self.deadlines.first().map(|(due_ms, _)| *due_ms)
    }

    fn on_time(&mut self, now_ms: i64) {
        let due = self
            .deadlines
            .iter()
            .take_while(|(due_ms, _)| *due_ms <= now_ms);
        for id in Vec::from_iter(due.take(TRANSACTIONS_AT_ONCE).map(|(_, id)| id.clone())) {
            if self.transactions[&id].state == State::Ongoing {
                tracing::info!("aborting the transaction of {id:?}, which has timed out");
                self.fence(&id, now_ms);
            } else {
                self.write(&id, None);
            }
        }
    }

    fn take_writes(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.writes)
    }

    fn take_effects(&mut self) -> Vec<Ending> {
        std::mem::take(&mut self.endings)
    }
}

#[cfg(test)]
mod tests;
