//! A transactional producer that writes one number to both partitions of `t`, and commits it as its
//! group's offset.

use std::rc::Rc;

use doppel_cluster::OFFSETS_TOPIC;
use doppel_coordinator::Producer;
use doppel_coordinator::transaction::{Declined, Partitions, Version};
use doppel_runtime::limits::LARGE_APPEND_BYTES;
use doppel_runtime::{ProducerId, now_ms};
use doppel_storage::batch::{self, Builder, Codec, Control};
use kafka_protocol::ResponseError::{self, ConcurrentTransactions, KafkaStorageError};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    EndTxnRequest, OffsetFetchRequest, ProduceRequest, TopicName, TxnOffsetCommitRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::bench::call;
use crate::api::lookup::partition_named;
use crate::shard::Shard;
use crate::shard::replay::for_each_batch;

pub type Answer<T = ()> = Result<T, ResponseError>;

fn answer(code: i16) -> Answer {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

fn topic() -> TopicName {
    TopicName("t".into())
}

pub struct Writer {
    /// Its transactional ID and its group.
    name: StrBytes,
    protocol: Version,
    producer: Producer,
    sequence: i32,
}

/// What a partition has of one producer.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Found {
    pub committed: Vec<i64>,
    pub open: Vec<i64>,
    pub markers: usize,
}

impl Writer {
    pub fn new(id: i64, protocol: Version) -> Self {
        Self {
            name: id.to_string().into(),
            protocol,
            producer: Producer {
                id: ProducerId(id),
                epoch: -1,
            },
            sequence: 0,
        }
    }

    /// On return no transaction of its predecessor is open.
    pub async fn init(&mut self, shard: &Shard) -> Answer {
        let unused = Some(self.producer.id);
        let producer = loop {
            let granted = shard.transact(&self.name, move |coordinator, id, now_ms| {
                coordinator.init_producer(id, 600_000, None, unused, now_ms)
            });
            match granted.await? {
                Err(Declined::Refused(ConcurrentTransactions)) => {}
                granted => break granted.unwrap(),
            }
        };
        assert!(
            producer.epoch > self.producer.epoch,
            "an epoch is given twice"
        );
        (self.producer, self.sequence) = (producer, 0);
        Ok(())
    }

    pub async fn write(&mut self, shard: &Rc<Shard>, number: i64) -> Answer {
        let producer @ Producer { id, epoch } = self.producer;
        let (mut produce_version, mut commit_version) = (12, 5);
        if self.protocol == Version::Classic {
            let all = [("t", vec![0, 1]), (OFFSETS_TOPIC, vec![0])];
            let all = all.map(|(name, indexes)| (name.to_owned(), indexes.into_iter().collect()));
            let added = shard.transact(&self.name, move |coordinator, id, now_ms| {
                let all = Partitions::from(all);
                coordinator.add_partitions(id, producer, &all, Version::Classic, now_ms)
            });
            added.await??;
            (produce_version, commit_version) = (9, 3);
        }
        // Some bypass the journal.
        let value = vec![
            0;
            if number % 4 == 0 {
                LARGE_APPEND_BYTES
            } else {
                1
            }
        ];
        let batch = Builder::new(Codec::None).producer(id, epoch, self.sequence);
        let mut batch = batch.transactional();
        batch.push(now_ms(), Some(&number.to_be_bytes()), Some(&value));
        let data = PartitionProduceData::default().with_records(Some(batch.finish()));
        let data = TopicProduceData::default()
            .with_name(topic())
            .with_partition_data(vec![data.clone(), data.with_index(1)]);
        let request = ProduceRequest::default()
            .with_transactional_id(Some(self.name.clone().into()))
            .with_acks(1)
            .with_topic_data(vec![data]);
        let produced = call(shard, produce_version, request).await;
        let mut partitions = produced.responses[0].partition_responses.iter();
        partitions.try_for_each(|it| answer(it.error_code))?;
        self.sequence += 1;

        let offset = TxnOffsetCommitRequestPartition::default().with_committed_offset(number);
        let offsets = TxnOffsetCommitRequestTopic::default()
            .with_name(topic())
            .with_partitions(vec![offset]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.name.clone().into())
            .with_group_id(self.name.clone().into())
            .with_producer_id(id.0.into())
            .with_producer_epoch(epoch)
            .with_topics(vec![offsets]);
        answer(call(shard, commit_version, request).await.topics[0].partitions[0].error_code)
    }

    pub async fn end(&mut self, shard: &Rc<Shard>, commit: bool) -> Answer {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.name.clone().into())
            .with_producer_id(self.producer.id.0.into())
            .with_producer_epoch(self.producer.epoch)
            .with_committed(commit);
        if self.protocol == Version::Classic {
            return answer(call(shard, 3, request).await.error_code);
        }
        let response = call(shard, 5, request).await;
        answer(response.error_code)?;
        (self.producer.epoch, self.sequence) = (response.producer_epoch, 0);
        Ok(())
    }

    /// It is refused while a transaction may still change it.
    pub async fn offset(&self, shard: &Rc<Shard>) -> Answer<i64> {
        let asked = OffsetFetchRequestTopic::default()
            .with_name(topic())
            .with_partition_indexes(vec![0]);
        let request = OffsetFetchRequest::default()
            .with_group_id(self.name.clone().into())
            .with_topics(Some(vec![asked]))
            .with_require_stable(true);
        let response = call(shard, 7, request).await;
        answer(response.error_code)?;
        let found = &response.topics[0].partitions[0];
        answer(found.error_code).map(|()| found.committed_offset)
    }

    pub async fn read(&self, shard: &Shard, index: i32) -> Answer<Found> {
        let id = partition_named(&shard.image(), "t", index).unwrap();
        let (partition, mut found) = (shard.partition(id).unwrap(), Found::default());
        let read = for_each_batch(&partition, |checked, bytes| {
            match checked.control {
                _ if checked.header.producer_id != self.producer.id => return Ok(()),
                Some(Control::Commit) => found.committed.append(&mut found.open),
                Some(_) => found.open.clear(),
                None => {
                    for record in batch::records(bytes)? {
                        let key = record?.key.unwrap()[..].try_into().unwrap();
                        found.open.push(i64::from_be_bytes(key));
                    }
                }
            }
            found.markers += usize::from(checked.control.is_some());
            Ok(())
        });
        read.await.map_err(|_| KafkaStorageError)?;
        Ok(found)
    }
}
