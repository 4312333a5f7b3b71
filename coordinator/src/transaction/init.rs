//! A producer takes over its transactional ID, and fences whoever had it.

use doppel_runtime::ProducerId;
use kafka_protocol::ResponseError::{
    ConcurrentTransactions, InvalidRequest, InvalidTransactionTimeout, ProducerFenced,
};

use super::state::{LAST_EPOCH, NO_EPOCH};
use super::{Declined, State, Transaction, TransactionCoordinator};
use crate::Producer;
use crate::memory::Share;

impl TransactionCoordinator {
    /// A producer that goes on after an error says who it `was`.
    pub fn init_producer(
        &mut self,
        id: &str,
        timeout_ms: i32,
        was: Option<Producer>,
        unused: Option<ProducerId>,
        now_ms: i64,
    ) -> Result<Producer, Declined> {
        if id.is_empty() {
            return Err(InvalidRequest.into());
        }
        if !(1..=self.settings.max_timeout_ms).contains(&timeout_ms) {
            return Err(InvalidTransactionTimeout.into());
        }
        let fresh = unused
            .map(|id| Producer { id, epoch: 0 })
            .ok_or(Declined::NeedsProducerId);
        let Some(old) = self.transactions.get(id) else {
            let new = Transaction::new(fresh?, timeout_ms);
            self.check_room(new.weight(id), Share::room_for_newcomer)?;
            self.store(id, new, now_ms);
            return fresh;
        };
        let current = old.producer;
        let is_known = |was: Producer| {
            was.id == current.id || (Some(was.id) == old.previous_id && was.epoch >= LAST_EPOCH)
        };
        if old.state.is_prepared() {
            return Err(ConcurrentTransactions.into());
        }
        if !was.is_none_or(is_known) {
            return Err(ProducerFenced.into());
        }
        if old.state == State::Ongoing {
            self.fence(id, now_ms);
            return Err(ConcurrentTransactions.into());
        }
        let was_epoch = was.map(|was| was.epoch);
        let is_retry = was_epoch.is_some_and(|epoch| epoch != current.epoch);
        if is_retry && was_epoch != Some(old.last_epoch) {
            return Err(ProducerFenced.into());
        }
        let producer = match current.epoch {
            epoch if is_retry && epoch <= LAST_EPOCH => current,
            LAST_EPOCH.. => fresh?,
            epoch => Producer {
                epoch: epoch + 1,
                ..current
            },
        };
        let new = Transaction {
            last_epoch: was_epoch.unwrap_or(NO_EPOCH),
            version: old.version,
            ..Transaction::new(producer, timeout_ms)
        };
        self.store(id, new, now_ms);
        Ok(producer)
    }
}
