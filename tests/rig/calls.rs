//! The everyday requests, at one recent version each, for a cluster of one broker.

use anyhow::ensure;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{
    CreateTopicsRequest, FetchRequest, InitProducerIdRequest, ListOffsetsRequest, MetadataRequest,
    ProduceRequest, TopicName,
};
use kafka_protocol::protocol::StrBytes;

use super::batch::{Stamp, Stored};
use super::{Wire, eventually};

/// The last versions that name a topic by its name.
pub const PRODUCE_VERSION: i16 = 12;
pub const FETCH_VERSION: i16 = 12;

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn name(topic: &str) -> TopicName {
    TopicName(text(topic))
}

pub fn describe_quorum_request() -> kafka_protocol::messages::DescribeQuorumRequest {
    use kafka_protocol::messages::describe_quorum_request::*;

    let log = TopicData::default()
        .with_topic_name(name("__cluster_metadata"))
        .with_partitions(vec![PartitionData::default()]);
    DescribeQuorumRequest::default().with_topics(vec![log])
}

pub fn create_request(
    topic: &str,
    partitions: i32,
    config: &[(&str, &str)],
) -> CreateTopicsRequest {
    let configs = config.iter().map(|(key, value)| {
        CreatableTopicConfig::default()
            .with_name(text(key))
            .with_value(Some(text(value)))
    });
    let topic = CreatableTopic::default()
        .with_name(name(topic))
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(configs.collect());
    CreateTopicsRequest::default()
        .with_timeout_ms(120_000)
        .with_topics(vec![topic])
}

pub fn metadata_request(topic: &str) -> MetadataRequest {
    let topic = MetadataRequestTopic::default().with_name(Some(name(topic)));
    MetadataRequest::default().with_topics(Some(vec![topic]))
}

/// One batch for each of some partitions, with `acks=all`.
pub fn produce_request(
    topic: &str,
    batches: impl IntoIterator<Item = (i32, Vec<u8>)>,
) -> ProduceRequest {
    let partitions = batches.into_iter().map(|(partition, batch)| {
        PartitionProduceData::default()
            .with_index(partition)
            .with_records(Some(batch.into()))
    });
    let topic = TopicProduceData::default()
        .with_name(name(topic))
        .with_partition_data(partitions.collect());
    ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(120_000)
        .with_topic_data(vec![topic])
}

/// A fetch from (partition, offset) pairs that does not wait and opens no session.
pub fn fetch_request(topic: &str, from: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    let partitions = from.into_iter().map(|(partition, offset)| {
        FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    });
    let topic = FetchTopic::default()
        .with_topic(name(topic))
        .with_partitions(partitions.collect());
    FetchRequest::default().with_topics(vec![topic])
}

pub fn list_offsets_request(topic: &str, partitions: &[i32], timestamp: i64) -> ListOffsetsRequest {
    let partitions = partitions.iter().map(|&partition| {
        ListOffsetsPartition::default()
            .with_partition_index(partition)
            .with_timestamp(timestamp)
    });
    let topic = ListOffsetsTopic::default()
        .with_name(name(topic))
        .with_partitions(partitions.collect());
    ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_topics(vec![topic])
}

pub fn batches(answer: &PartitionData) -> Vec<Stored> {
    Stored::split(answer.records.clone().unwrap_or_default())
}

impl Wire {
    /// Creates a topic that keeps its records for ever, and waits until it serves.
    #[track_caller]
    pub fn create_topic(&mut self, topic: &str, partitions: i32) {
        self.create_configured(topic, partitions, &[("retention.ms", "-1")]);
    }

    #[track_caller]
    pub fn create_configured(&mut self, topic: &str, partitions: i32, config: &[(&str, &str)]) {
        let response = self.call(7, &create_request(topic, partitions, config));
        assert_eq!(response.topics[0].error_code, 0, "{response:?}");
        let request = list_offsets_request(topic, &Vec::from_iter(0..partitions), -1);
        eventually("the new topic serves", || {
            let answers = self.call(6, &request).topics.remove(0).partitions;
            let refusal = answers.iter().find(|answer| answer.error_code != 0);
            ensure!(refusal.is_none(), "{refusal:?}");
            Ok(())
        });
    }

    #[track_caller]
    pub fn topic(&mut self, topic: &str) -> MetadataResponseTopic {
        self.call(12, &metadata_request(topic)).topics.remove(0)
    }

    /// The names of all topics but the internal ones, sorted.
    #[track_caller]
    pub fn topic_names(&mut self) -> Vec<String> {
        let topics = self
            .call(12, &MetadataRequest::default().with_topics(None))
            .topics;
        let public = topics.into_iter().filter(|topic| !topic.is_internal);
        let mut names: Vec<_> = public
            .map(|topic| topic.name.unwrap().to_string())
            .collect();
        names.sort();
        names
    }

    /// The stamp of a new idempotent producer's first batch.
    #[track_caller]
    pub fn new_producer(&mut self) -> Stamp {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        // Kafka refuses until it has got a block of IDs.
        eventually("a producer ID is granted", || {
            let response = self.call(4, &request);
            ensure!(response.error_code == 0, "{response:?}");
            Ok(Stamp {
                producer_id: response.producer_id.0,
                epoch: response.producer_epoch,
                sequence: 0,
            })
        })
    }

    #[track_caller]
    pub fn offer(&mut self, topic: &str, partition: i32, batch: &[u8]) -> PartitionProduceResponse {
        let request = produce_request(topic, [(partition, batch.to_vec())]);
        self.call(PRODUCE_VERSION, &request)
            .responses
            .remove(0)
            .partition_responses
            .remove(0)
    }

    /// Produces a batch that must be accepted, and returns its offset.
    #[track_caller]
    pub fn append(&mut self, topic: &str, partition: i32, batch: &[u8]) -> i64 {
        let answer = self.offer(topic, partition, batch);
        assert_eq!(answer.error_code, 0, "{answer:?}");
        answer.base_offset
    }

    /// Appends the same batch to partitions `0..partitions`, in one request.
    #[track_caller]
    pub fn append_to_all(&mut self, topic: &str, partitions: i32, batch: &[u8]) {
        let request = produce_request(topic, (0..partitions).map(|p| (p, batch.to_vec())));
        let answers = self
            .call(PRODUCE_VERSION, &request)
            .responses
            .remove(0)
            .partition_responses;
        assert_eq!(answers.len(), partitions as usize);
        assert_eq!(answers.iter().find(|answer| answer.error_code != 0), None);
    }

    #[track_caller]
    pub fn fetch(&mut self, topic: &str, partition: i32, offset: i64) -> PartitionData {
        let request = fetch_request(topic, [(partition, offset)]);
        self.call(FETCH_VERSION, &request)
            .responses
            .remove(0)
            .partitions
            .remove(0)
    }

    /// Every batch of a partition that starts at offset 0 and has no holes.
    #[track_caller]
    pub fn log(&mut self, topic: &str, partition: i32) -> Vec<Stored> {
        let mut log = Vec::new();
        let mut next = 0;
        loop {
            let answer = self.fetch(topic, partition, next);
            assert_eq!(answer.error_code, 0, "{topic}-{partition} at {next}");
            let asked = next;
            for batch in batches(&answer) {
                assert_eq!(batch.base_offset(), next, "{topic}-{partition}");
                next = batch.next_offset();
                log.push(batch);
            }
            if next >= answer.high_watermark {
                return log;
            }
            assert!(next > asked, "{topic}-{partition} gives nothing at {next}");
        }
    }
}
