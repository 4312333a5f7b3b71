//! Adds partitions to a transaction, or verifies them, wherever its coordinator is.

use doppel_cluster::{Image, TRANSACTIONS_TOPIC};
use doppel_coordinator::Producer;
use doppel_coordinator::transaction::{Partitions, TransactionCoordinator, Version};
use doppel_runtime::TopicId;
use kafka_protocol::ResponseError::{
    self, CoordinatorNotAvailable, InvalidRequest, NetworkException, RequestTimedOut,
    TransactionAbortable,
};
use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::add_partitions_to_txn_response::AddPartitionsToTxnResult;
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use kafka_protocol::protocol::StrBytes;

use super::courier::{Pace, Parcel, TAG, Tags, Undelivered, tagged};
use super::leaders::Led;
use crate::shard::Shard;

#[derive(Clone)]
pub(crate) struct Enlistment {
    pub(crate) id: String,
    pub(crate) producer: Producer,
    pub(crate) partitions: Partitions,
    /// Otherwise they are only looked for.
    pub(crate) adds: bool,
}

/// The partitions that the transaction lacks.
type Missing = Result<Partitions, ResponseError>;

impl Shard {
    /// For a partition's leader, before a transaction's first write.
    pub(crate) async fn enlist(&self, enlistment: Enlistment) -> Missing {
        if enlistment.id.is_empty() {
            return Err(InvalidRequest);
        }
        let coordinator = self.coordinator_of::<TransactionCoordinator>(&enlistment.id);
        let coordinator = coordinator.map_err(|refused| refused.code)?;
        let mut failure = CoordinatorNotAvailable;
        for pace in [Pace::Brisk, Pace::Patient] {
            let led = self.with_image(|image| Led::in_image(image, coordinator));
            let led = led.ok_or(CoordinatorNotAvailable)?;
            if led.node == self.node.id() {
                return self.enlist_here(enlistment, Version::EpochBump).await;
            }
            let parcel = enlistment.on_the_wire(coordinator.topic);
            let courier = &self.transactions.enlistments;
            failure = match self.send_to_leader(courier, &[led], pace, parcel).await {
                Ok(Err(RequestTimedOut)) => CoordinatorNotAvailable,
                Ok(missing) => return missing,
                Err(Undelivered::Unsent(_)) => return Err(NetworkException),
                // The connection may only have been closed while it was idle.
                Err(Undelivered::Unanswered(_)) => NetworkException,
            };
        }
        Err(failure)
    }

    /// For a coordinator of this node.
    pub(crate) async fn enlist_here(&self, enlistment: Enlistment, protocol: Version) -> Missing {
        let Enlistment {
            id,
            producer,
            mut partitions,
            adds,
        } = enlistment;
        let missing = self.transact(&id, move |coordinator, id, now_ms| {
            if adds {
                coordinator.add_partitions(id, producer, &partitions, protocol, now_ms)?;
            }
            let transaction = coordinator.verify(id, producer)?;
            for (topic, indexes) in &mut partitions {
                indexes.retain(|&index| !transaction.has(topic, index));
            }
            Ok(partitions)
        });
        missing.await.flatten()
    }
}

impl Enlistment {
    /// Its tag holds the ID of `__transaction_state`, since another cluster may have taken a node's address.
    fn on_the_wire(&self, log: TopicId) -> AddPartitionsToTxnTransaction {
        let topics = self.partitions.iter().map(|(topic, indexes)| {
            AddPartitionsToTxnTopic::default()
                .with_name(StrBytes::from_string(topic.clone()).into())
                .with_partitions(indexes.iter().copied().collect())
        });
        AddPartitionsToTxnTransaction::default()
            .with_transactional_id(StrBytes::from_string(self.id.clone()).into())
            .with_producer_id(self.producer.id.0.into())
            .with_producer_epoch(self.producer.epoch)
            .with_verify_only(!self.adds)
            .with_topics(topics.collect())
            .with_unknown_tagged_fields(tagged(log.0.as_bytes().to_vec()))
    }

    pub(crate) fn is_for_cluster(asked: &AddPartitionsToTxnTransaction, image: &Image) -> bool {
        let both = (asked.unknown_tagged_fields.get(&TAG)).zip(image.topic(TRANSACTIONS_TOPIC));
        both.is_some_and(|(tag, log)| tag[..] == log.id.0.as_bytes()[..])
    }
}

impl Parcel for AddPartitionsToTxnTransaction {
    type Request = AddPartitionsToTxnRequest;
    type Answer = Missing;
    const VERSION: i16 = 5;

    fn partitions(&self) -> usize {
        self.topics.iter().map(|it| it.partitions.len()).sum()
    }

    fn pack(parcels: Vec<Self>, tags: Tags) -> AddPartitionsToTxnRequest {
        AddPartitionsToTxnRequest::default()
            .with_transactions(parcels)
            .with_unknown_tagged_fields(tags)
    }

    fn unpack(response: AddPartitionsToTxnResponse) -> Vec<Missing> {
        Vec::from_iter(response.results_by_transaction.iter().map(missing_in))
    }
}

fn missing_in(result: &AddPartitionsToTxnResult) -> Missing {
    let mut missing = Partitions::new();
    for topic in &result.topic_results {
        for partition in &topic.results_by_partition {
            match ResponseError::try_from_code(partition.partition_error_code) {
                None => {}
                Some(TransactionAbortable) => {
                    let indexes = missing.entry(topic.name.to_string()).or_default();
                    indexes.insert(partition.partition_index);
                }
                Some(code) => return Err(code),
            }
        }
    }
    Ok(missing)
}
