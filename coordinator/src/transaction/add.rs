//! Partitions join a transaction, which begins with the first.

use kafka_protocol::ResponseError::{
    self, ConcurrentTransactions, InvalidProducerIdMapping, ProducerFenced,
};

use super::state::LAST_EPOCH;
use super::{Partitions, State, Transaction, TransactionCoordinator, Version};
use crate::Producer;
use crate::memory::Share;

impl TransactionCoordinator {
    /// The transaction that `producer` may write in, to the partitions that it has.
    pub fn verify(&self, id: &str, producer: Producer) -> Result<&Transaction, ResponseError> {
        match self.find(id)? {
            it if it.state.is_prepared() => Err(ConcurrentTransactions),
            it if it.producer.id != producer.id => Err(InvalidProducerIdMapping),
            it if it.producer != producer || producer.epoch > LAST_EPOCH => Err(ProducerFenced),
            it => Ok(it),
        }
    }

    pub fn add_partitions(
        &mut self,
        id: &str,
        producer: Producer,
        partitions: &Partitions,
        version: Version,
        now_ms: i64,
    ) -> Result<(), ResponseError> {
        let old = self.verify(id, producer)?;
        let mut new = old.clone();
        for (topic, indexes) in partitions.iter().filter(|(_, it)| !it.is_empty()) {
            new.partitions
                .entry(topic.clone())
                .or_default()
                .extend(indexes);
        }
        if old.state != State::Ongoing {
            (new.state, new.started_ms) = (State::Ongoing, now_ms);
        }
        if new != *old {
            self.check_room(new.weight(id) - old.weight(id), Share::room)?;
            self.store(id, Transaction { version, ..new }, now_ms);
        }
        Ok(())
    }
}
