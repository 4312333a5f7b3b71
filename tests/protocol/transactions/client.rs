//! A transactional producer that takes one step at a time, at any version.

// Each program uses a different part of it.
#![allow(dead_code)]

use std::collections::BTreeSet;

use anyhow::ensure;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::describe_producers_response::PartitionResponse;
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, DescribeProducersRequest,
    DescribeTransactionsRequest, EndTxnRequest, FindCoordinatorRequest, InitProducerIdRequest,
    OffsetFetchRequest, TransactionalId, TxnOffsetCommitRequest,
};

use crate::rig::batch::{self, Stamp, Stored};
use crate::rig::calls::{FETCH_VERSION, batches, fetch_request, name, produce_request, text};
use crate::rig::{Wire, eventually};

pub type Answer = Result<(), ResponseError>;

pub fn answer(code: i16) -> Answer {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

/// Fails unless a write outside its transaction gets `expected`. Kafka verifies several clients' writes
/// together, and gives them all the code that suits the first. So the other code is asked again.
#[track_caller]
pub fn assert_unverified(expected: Answer, mut write: impl FnMut() -> Answer) {
    let codes = [
        ResponseError::InvalidTxnState,
        ResponseError::TransactionAbortable,
    ]
    .map(Err);
    let found = eventually("the code suits the version", || {
        let found = write();
        ensure!(found == expected || !codes.contains(&found), "{found:?}");
        Ok(found)
    });
    assert_eq!(found, expected);
}

pub struct Client {
    pub wire: Wire,
    pub id: TransactionalId,
    pub producer_id: i64,
    pub epoch: i16,
    pub timeout_ms: i32,
}

impl Wire {
    /// A producer that has taken over `id`.
    pub fn transactional(self, id: &str) -> Client {
        let mut client = Client {
            wire: self,
            id: text(id).into(),
            producer_id: -1,
            epoch: -1,
            timeout_ms: 600_000,
        };
        let find = FindCoordinatorRequest::default()
            .with_key(text(id))
            .with_key_type(1);
        eventually("the producer has its ID", || {
            answer(client.wire.call(3, &find).error_code)?;
            Ok(client.init(4)?)
        });
        client
    }

    /// The markers of a partition: each one's epoch, and whether it commits.
    pub fn markers(&mut self, topic: &str, partition: i32) -> Vec<(i16, bool)> {
        self.log(topic, partition)
            .iter()
            .filter_map(Stored::marker)
            .collect()
    }

    /// The last stable offset, and where the aborted transactions before it begin.
    pub fn stable(&mut self, topic: &str, partition: i32) -> (i64, Vec<i64>) {
        let (mut offset, mut aborted) = (0, BTreeSet::new());
        loop {
            let request = fetch_request(topic, [(partition, offset)]).with_isolation_level(1);
            let mut response = self.call(FETCH_VERSION, &request);
            let answer = response.responses.remove(0).partitions.remove(0);
            let listed = answer.aborted_transactions.iter().flatten();
            aborted.extend(listed.map(|it| it.first_offset));
            match batches(&answer).last() {
                Some(last) => offset = last.next_offset(),
                None => return (answer.last_stable_offset, Vec::from_iter(aborted)),
            }
        }
    }

    pub fn producers(&mut self, topic: &str, partition: i32) -> PartitionResponse {
        let topic = TopicRequest::default()
            .with_name(name(topic))
            .with_partition_indexes(vec![partition]);
        let request = DescribeProducersRequest::default().with_topics(vec![topic]);
        self.call(0, &request).topics.remove(0).partitions.remove(0)
    }
}

impl Client {
    /// From v3 on it says who it has been.
    pub fn init(&mut self, version: i16) -> Answer {
        let mut request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.id.clone()))
            .with_transaction_timeout_ms(self.timeout_ms);
        if version >= 3 {
            (request.producer_id, request.producer_epoch) = (self.producer_id.into(), self.epoch);
        }
        let response = self.wire.call(version, &request);
        answer(response.error_code)?;
        (self.producer_id, self.epoch) = (response.producer_id.0, response.producer_epoch);
        Ok(())
    }

    pub fn add(&mut self, version: i16, topic: &str, partitions: &[i32]) -> Vec<Answer> {
        self.add_or_verify(version, topic, partitions, false)
    }

    /// The answers ascend by partition.
    pub fn add_or_verify(
        &mut self,
        version: i16,
        topic: &str,
        partitions: &[i32],
        verify_only: bool,
    ) -> Vec<Answer> {
        let topics = vec![
            AddPartitionsToTxnTopic::default()
                .with_name(name(topic))
                .with_partitions(partitions.to_vec()),
        ];
        let request = AddPartitionsToTxnRequest::default();
        let mut topics = if version < 4 {
            let request = request
                .with_v3_and_below_transactional_id(self.id.clone())
                .with_v3_and_below_producer_id(self.producer_id.into())
                .with_v3_and_below_producer_epoch(self.epoch)
                .with_v3_and_below_topics(topics);
            self.wire
                .call(version, &request)
                .results_by_topic_v3_and_below
        } else {
            let transaction = AddPartitionsToTxnTransaction::default()
                .with_transactional_id(self.id.clone())
                .with_producer_id(self.producer_id.into())
                .with_producer_epoch(self.epoch)
                .with_verify_only(verify_only)
                .with_topics(topics);
            let mut response = self
                .wire
                .call(version, &request.with_transactions(vec![transaction]));
            response.results_by_transaction.remove(0).topic_results
        };
        let mut results = topics.remove(0).results_by_partition;
        results.sort_by_key(|it| it.partition_index);
        results
            .iter()
            .map(|it| answer(it.partition_error_code))
            .collect()
    }

    pub fn add_offsets(&mut self, version: i16, group: &str) -> Answer {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer_id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(text(group).into());
        answer(self.wire.call(version, &request).error_code)
    }

    /// Commits `offset` for partitions of a topic. The answers ascend by partition.
    pub fn commit(
        &mut self,
        version: i16,
        group: &str,
        topic: &str,
        partitions: &[i32],
        offset: i64,
    ) -> Vec<Answer> {
        let partitions = partitions.iter().map(|&index| {
            TxnOffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(offset)
        });
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(name(topic))
            .with_partitions(partitions.collect());
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone())
            .with_group_id(text(group).into())
            .with_producer_id(self.producer_id.into())
            .with_producer_epoch(self.epoch)
            .with_topics(vec![topic]);
        let mut results = self
            .wire
            .call(version, &request)
            .topics
            .remove(0)
            .partitions;
        results.sort_by_key(|it| it.partition_index);
        results.iter().map(|it| answer(it.error_code)).collect()
    }

    /// The group's offset for partition 0, unless a transaction may still change it.
    pub fn committed(&mut self, group: &str, topic: &str) -> Result<i64, ResponseError> {
        let find = FindCoordinatorRequest::default().with_key(text(group));
        let topic = OffsetFetchRequestTopic::default()
            .with_name(name(topic))
            .with_partition_indexes(vec![0]);
        let request = OffsetFetchRequest::default()
            .with_group_id(text(group).into())
            .with_topics(Some(vec![topic]))
            .with_require_stable(true);
        let found = eventually("the group has a coordinator", || {
            answer(self.wire.call(3, &find).error_code)?;
            let mut response = self.wire.call(7, &request);
            answer(response.error_code)?;
            Ok(response.topics.remove(0).partitions.remove(0))
        });
        answer(found.error_code).map(|()| found.committed_offset)
    }

    pub fn stamp(&self, sequence: i32) -> Stamp {
        Stamp {
            producer_id: self.producer_id,
            epoch: self.epoch,
            sequence,
        }
    }

    /// Writes one record.
    pub fn write(&mut self, version: i16, topic: &str, partition: i32, sequence: i32) -> Answer {
        let batch = batch::transactional(self.stamp(sequence), &["value"]);
        let mut request = produce_request(topic, [(partition, batch)])
            .with_transactional_id(Some(self.id.clone()));
        if version >= 13 {
            request.topic_data[0].topic_id = self.wire.topic(topic).topic_id;
        }
        answer(self.wire.call(version, &request).responses[0].partition_responses[0].error_code)
    }

    pub fn end_request(&self, commit: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer_id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commit)
    }

    /// Ends the transaction, and waits until it is complete.
    pub fn end(&mut self, version: i16, commit: bool) -> Answer {
        let request = self.end_request(commit);
        let response = self.wire.call(version, &request);
        answer(response.error_code)?;
        if version >= 5 {
            (self.producer_id, self.epoch) = (response.producer_id.0, response.producer_epoch);
        }
        self.wait_for(if commit {
            "CompleteCommit"
        } else {
            "CompleteAbort"
        });
        Ok(())
    }

    pub fn describe(&mut self) -> TransactionState {
        let request =
            DescribeTransactionsRequest::default().with_transactional_ids(vec![self.id.clone()]);
        self.wire.call(0, &request).transaction_states.remove(0)
    }

    #[track_caller]
    pub fn wait_for(&mut self, state: &str) {
        eventually(&format!("the transaction is in {state}"), || {
            let described = self.describe();
            ensure!(
                described.transaction_state.as_str() == state,
                "{described:?}"
            );
            Ok(())
        });
    }
}
