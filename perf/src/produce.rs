//! A Produce request of one batch, and its answer.

use anyhow::{Context, Result};
use bytes::Bytes;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TopicName};

/// The last version whose response header is the correlation ID alone.
pub const VERSION: i16 = 8;
const TIMEOUT_MS: i32 = 30_000;

pub fn request(topic: &str, partition: i32, acks: i16, batch: Bytes) -> ProduceRequest {
    let partition = PartitionProduceData::default()
        .with_index(partition)
        .with_records(Some(batch));
    let topic = TopicProduceData::default()
        .with_name(TopicName(topic.to_owned().into()))
        .with_partition_data(vec![partition]);
    ProduceRequest::default()
        .with_transactional_id(None)
        .with_acks(acks)
        .with_timeout_ms(TIMEOUT_MS)
        .with_topic_data(vec![topic])
}

pub fn answer(response: &ProduceResponse) -> Result<&PartitionProduceResponse> {
    let mut answers = (response.responses.iter()).flat_map(|topic| &topic.partition_responses);
    answers.next().context("an empty answer")
}
