//! A transaction is decided, and then completed.

use doppel_runtime::ProducerId;
use kafka_protocol::ResponseError::{
    ConcurrentTransactions, InvalidProducerIdMapping, InvalidTxnState, ProducerFenced,
};

use super::state::LAST_EPOCH;
use super::{Declined, Partitions, State, Transaction, TransactionCoordinator, Version};
use crate::Producer;

impl TransactionCoordinator {
    /// Gives the producer of the next transaction.
    pub fn end(
        &mut self,
        id: &str,
        producer: Producer,
        commit: bool,
        version: Version,
        unused: Option<ProducerId>,
        now_ms: i64,
    ) -> Result<Producer, Declined> {
        let old = self.find(id)?;
        let (current, bumps) = (old.producer, version == Version::EpochBump);
        if bumps && old.state.is_prepared() {
            return Err(ConcurrentTransactions.into());
        }
        let has_rotated = bumps
            && old.previous_id == Some(producer.id)
            && (producer.epoch, current.epoch) == (LAST_EPOCH, 0);
        if producer.id != current.id && !has_rotated {
            return Err(InvalidProducerIdMapping.into());
        }
        let is_complete = matches!(old.state, State::CompleteCommit | State::CompleteAbort);
        let was_bumped = has_rotated || producer.epoch.checked_add(1) == Some(current.epoch);
        // Where the epoch stays, a retry cannot be told from the end of an empty transaction.
        let is_retry = is_complete
            && if bumps {
                was_bumped
            } else {
                producer == current
            };
        if !is_retry && (producer != current || producer.epoch > LAST_EPOCH) {
            return Err(ProducerFenced.into());
        }
        match (old.state, commit) {
            (State::PrepareCommit | State::PrepareAbort, _) => {
                return Err(ConcurrentTransactions.into());
            }
            (State::CompleteCommit, true) | (State::CompleteAbort, false) if is_retry => {
                return Ok(current);
            }
            (State::Ongoing, _) => {}
            // The producer cannot know whether any of its writes has arrived.
            (_, false) if bumps && !is_retry => {}
            _ => return Err(InvalidTxnState.into()),
        }
        let mut new = prepared(old, commit, version, now_ms);
        if new.producer.epoch > LAST_EPOCH {
            new.next_id = Some(unused.ok_or(Declined::NeedsProducerId)?);
        }
        let successor = new.successor();
        self.store(id, new, now_ms);
        Ok(successor)
    }

    /// The markers of the ID's [`super::Ending`] are committed.
    pub fn complete(&mut self, id: &str, now_ms: i64) {
        let Some(old) = self.transactions.get(id) else {
            return;
        };
        let state = match old.state {
            State::PrepareCommit => State::CompleteCommit,
            State::PrepareAbort => State::CompleteAbort,
            _ => return,
        };
        let new = Transaction {
            state,
            producer: old.successor(),
            next_id: None,
            partitions: Partitions::new(),
            ..*old
        };
        self.store(id, new, now_ms);
    }

    /// Aborts an ongoing transaction under a new epoch, which its producer's writes cannot pass.
    pub(super) fn fence(&mut self, id: &str, now_ms: i64) {
        let new = prepared(&self.transactions[id], false, Version::EpochBump, now_ms);
        self.store(id, new, now_ms);
    }
}

fn prepared(old: &Transaction, commit: bool, version: Version, now_ms: i64) -> Transaction {
    let state = if commit {
        State::PrepareCommit
    } else {
        State::PrepareAbort
    };
    let mut new = Transaction {
        state,
        version,
        ..old.clone()
    };
    if version == Version::EpochBump {
        (new.last_epoch, new.producer.epoch) =
            (old.producer.epoch, old.producer.epoch.saturating_add(1));
    }
    if old.state != State::Ongoing {
        new.started_ms = now_ms;
    }
    new
}
