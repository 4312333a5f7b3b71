//! An idempotent producer with `acks=all` and one request in flight.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Context, Result};
use bytes::Bytes;
use doppel_runtime::{ProducerId, now_ms};
use doppel_storage::batch::{Builder, Codec};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::retry::{Refused, Retries};
use super::route::Route;
use crate::client::Client;

/// Before compression. Half of Kafka's default `max.message.bytes`.
const BATCH_BYTES: usize = 512 * 1024;
/// More than a record's length, deltas and counts take.
const RECORD_OVERHEAD_BYTES: usize = 20;
/// Later versions name a topic by its ID, which not every cluster has.
const NEWEST_PRODUCE: i16 = 12;

pub struct Producer {
    route: Route,
    id: ProducerId,
    epoch: i16,
    codec: Codec,
    /// Halved whenever the topic refuses a batch of several records for its size.
    batch_bytes: usize,
    queues: BTreeMap<i32, Queue>,
    /// The records that the cluster has acknowledged.
    pub acknowledged: u64,
}

#[derive(Default)]
struct Queue {
    records: VecDeque<(Option<Bytes>, Bytes)>,
    sequence: i32,
    /// The first records as they were sent, and how many they are. A retry must send the same
    /// ones, or the broker would not know it for a duplicate.
    in_flight: Option<(Bytes, usize)>,
}

impl Producer {
    pub async fn start(client: &mut Client, route: Route, codec: Codec) -> Result<Self> {
        let mut retries = Retries::default();
        let (id, epoch) = loop {
            match new_identity(client)
                .await
                .context("cannot get a producer ID")
            {
                Ok(identity) => break identity,
                Err(error) => retries.pause_after(error).await?,
            }
        };
        let queues = BTreeMap::new();
        Ok(Self {
            route,
            id,
            epoch,
            codec,
            batch_bytes: BATCH_BYTES,
            queues,
            acknowledged: 0,
        })
    }

    /// Queues a record. The caller bounds the queues by how often it flushes.
    pub fn push(&mut self, partition: i32, key: Option<Bytes>, value: Bytes) {
        self.queues
            .entry(partition)
            .or_default()
            .records
            .push_back((key, value));
    }

    /// Returns once every queued record is acknowledged.
    pub async fn flush(&mut self, client: &mut Client) -> Result<()> {
        let mut retries = Retries::default();
        while let Some((&first, _)) = self.queues.iter().find(|(_, it)| !it.records.is_empty()) {
            match self.send_to_leader_of(client, first).await {
                Ok(()) => retries = Retries::default(),
                Err(error) => self.route.recover(client, &mut retries, error).await?,
            }
        }
        Ok(())
    }

    /// Sends one batch for each waiting partition that has the same leader as this one.
    async fn send_to_leader_of(&mut self, client: &mut Client, partition: i32) -> Result<()> {
        let leader = self.route.leader(partition)?;
        let mut batches = Vec::new();
        for (&index, queue) in &mut self.queues {
            if !queue.records.is_empty() && self.route.leader(index).ok() == Some(leader) {
                let empty = Builder::new(self.codec).producer(self.id, self.epoch, queue.sequence);
                let batch = queue.batch(empty, self.batch_bytes);
                batches.push(
                    PartitionProduceData::default()
                        .with_index(index)
                        .with_records(Some(batch)),
                );
            }
        }
        let sent: Vec<_> = batches.iter().map(|batch| batch.index).collect();
        let topic = TopicProduceData::default()
            .with_name(TopicName(StrBytes::from_string(
                self.route.topic.name.clone(),
            )))
            .with_partition_data(batches);
        let request = ProduceRequest::default()
            .with_transactional_id(None)
            .with_acks(-1)
            .with_timeout_ms(client.broker_timeout_ms())
            .with_topic_data(vec![topic]);
        let connection = client.cluster().await?.broker(leader).await?;
        let version = connection.version_within::<ProduceRequest>(0..=NEWEST_PRODUCE)?;
        let response = connection.call_at(&request, version).await?;

        let answers = response
            .responses
            .iter()
            .flat_map(|topic| &topic.partition_responses);
        let answers: BTreeMap<_, _> = answers.map(|answer| (answer.index, answer)).collect();
        let mut outcome = Ok(());
        for index in sent {
            let answer = answers
                .get(&index)
                .context("the broker's answer leaves out a partition")?;
            let of_record = answer
                .record_errors
                .iter()
                .find_map(|it| it.batch_index_error_message.as_deref());
            let message = of_record.or(answer.error_message.as_deref());
            let settled = self.settle(index, answer.error_code, message);
            outcome = outcome.and(
                settled.with_context(|| format!("cannot write to {}", self.route.label(index))),
            );
        }
        outcome
    }

    fn settle(&mut self, partition: i32, code: i16, message: Option<&str>) -> Result<(), Refused> {
        use ResponseError::{DuplicateSequenceNumber, MessageTooLarge, RecordListTooLarge};
        let queue = self
            .queues
            .get_mut(&partition)
            .expect("a batch was sent from it");
        let records = queue.in_flight.as_ref().map_or(0, |(_, records)| *records);
        match ResponseError::try_from_code(code) {
            None | Some(DuplicateSequenceNumber) => {
                queue.advance();
                self.acknowledged += records as u64;
            }
            Some(MessageTooLarge | RecordListTooLarge) if records > 1 => {
                let bytes: usize = queue.records.iter().take(records).map(payload_bytes).sum();
                self.batch_bytes = self.batch_bytes.min(bytes / 2);
                queue.in_flight = None;
            }
            Some(MessageTooLarge) if message.is_none() => {
                let bytes = queue.records.front().map_or(0, payload_bytes);
                let advice =
                    format!("a record of {bytes} bytes is over the topic's max.message.bytes");
                return Refused::check(code, Some(&advice));
            }
            Some(_) => return Refused::check(code, message),
        }
        Ok(())
    }
}

impl Queue {
    /// The batch in flight, or else the next one, which has at least one record.
    fn batch(&mut self, mut builder: Builder, limit_bytes: usize) -> Bytes {
        let (batch, _) = self.in_flight.get_or_insert_with(|| {
            let now = now_ms();
            for record @ (key, value) in &self.records {
                let grown = builder.size() + payload_bytes(record) + RECORD_OVERHEAD_BYTES;
                if builder.record_count() > 0 && grown > limit_bytes {
                    break;
                }
                builder.push(now, key.as_deref(), Some(value));
            }
            let records = builder.record_count();
            (builder.finish(), records)
        });
        batch.clone()
    }

    fn advance(&mut self) {
        if let Some((_, records)) = self.in_flight.take() {
            self.records.drain(..records);
            // Sequence numbers wrap from the largest to zero.
            self.sequence = self.sequence.wrapping_add(records as i32) & i32::MAX;
        }
    }
}

fn payload_bytes((key, value): &(Option<Bytes>, Bytes)) -> usize {
    key.as_ref().map_or(0, Bytes::len) + value.len()
}

async fn new_identity(client: &mut Client) -> Result<(ProducerId, i16)> {
    let request = InitProducerIdRequest::default()
        .with_transactional_id(None)
        .with_transaction_timeout_ms(i32::MAX);
    let response = client.cluster().await?.any().await?.call(&request).await?;
    Refused::check(response.error_code, None)?;
    Ok((ProducerId(response.producer_id.0), response.producer_epoch))
}

#[cfg(test)]
mod tests {
    use doppel_net::TopicMetadata;
    use doppel_storage::batch::Header;

    use super::*;

    fn producer_with(records: usize) -> Producer {
        let mut producer = Producer {
            route: Route {
                topic: TopicMetadata::default(),
            },
            id: ProducerId(7),
            epoch: 0,
            codec: Codec::None,
            batch_bytes: BATCH_BYTES,
            queues: BTreeMap::new(),
            acknowledged: 0,
        };
        (0..records).for_each(|_| producer.push(0, None, vec![b'x'; 1000].into()));
        producer
    }

    /// The base sequence and record count of the batch that would be sent now.
    fn next_batch(producer: &mut Producer) -> (i32, i32) {
        let queue = producer.queues.get_mut(&0).unwrap();
        let builder = Builder::new(Codec::None).producer(producer.id, 0, queue.sequence);
        let header = Header::parse(&queue.batch(builder, producer.batch_bytes)).unwrap();
        (header.base_sequence, header.record_count)
    }

    #[test]
    fn a_retry_sends_the_same_batch_and_a_duplicate_counts_as_written() {
        let mut producer = producer_with(3);
        assert_eq!(next_batch(&mut producer), (0, 3));
        assert!(
            producer
                .settle(0, ResponseError::RequestTimedOut.code(), None)
                .is_err()
        );
        producer.push(0, None, Bytes::new());
        assert_eq!(next_batch(&mut producer), (0, 3));
        producer
            .settle(0, ResponseError::DuplicateSequenceNumber.code(), None)
            .unwrap();
        assert_eq!(
            (next_batch(&mut producer), producer.acknowledged),
            ((3, 1), 3)
        );
    }

    #[test]
    fn a_batch_that_is_too_large_is_split_until_one_record_is() {
        let too_large = ResponseError::MessageTooLarge.code();
        let mut producer = producer_with(5);
        for records in [5, 2] {
            assert_eq!(next_batch(&mut producer), (0, records));
            producer.settle(0, too_large, None).unwrap();
        }
        assert_eq!(next_batch(&mut producer), (0, 1));
        let error = producer.settle(0, too_large, None).unwrap_err();
        assert!(error.to_string().contains("1000 bytes is over"), "{error}");
    }
}
