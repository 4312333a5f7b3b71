//! What the source says to each request, as the only broker of a cluster with one topic.

use std::net::SocketAddr;

use doppel_net::{EARLIEST, FetchReply, LATEST, PartitionReply, TopicReply};
use doppel_runtime::{Offset, TopicId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult,
};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};

use super::{Replay, TOPIC};

const BROKER: BrokerId = BrokerId(1);
/// Kafka's default for a broker's `fetch.max.bytes`.
const RESPONSE_BYTES: usize = 55 * 1024 * 1024;
/// The config source of a topic's own setting.
const SET_ON_TOPIC: i8 = 1;

pub fn api_versions() -> ApiVersionsResponse {
    fn since<R: Request>(min: i16) -> ApiVersion {
        ApiVersion::default()
            .with_api_key(R::KEY)
            .with_min_version(min)
            .with_max_version(R::VERSIONS.max)
    }
    ApiVersionsResponse::default().with_api_keys(vec![
        since::<ApiVersionsRequest>(0),
        since::<MetadataRequest>(10),
        since::<DescribeConfigsRequest>(1),
        since::<ListOffsetsRequest>(4),
        since::<OffsetForLeaderEpochRequest>(2),
        since::<FetchRequest>(12),
    ])
}

impl Replay {
    pub(super) fn metadata(
        &self,
        request: MetadataRequest,
        address: SocketAddr,
    ) -> MetadataResponse {
        let partition = |index| {
            MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(BROKER)
                .with_leader_epoch(0)
                .with_replica_nodes(vec![BROKER])
                .with_isr_nodes(vec![BROKER])
        };
        let ours = || {
            MetadataResponseTopic::default()
                .with_name(Some(TopicName(TOPIC.into())))
                .with_topic_id(self.topic_id.0)
                .with_partitions((0..self.partitions).map(partition).collect())
        };
        let topics = match request.topics {
            None => vec![ours()],
            Some(asked) => Vec::from_iter(asked.into_iter().map(|topic| {
                let name = topic.name.as_ref().map_or("", |name| name);
                match self.error_code(name, TopicId(topic.topic_id), 0) {
                    0 => ours(),
                    code => MetadataResponseTopic::default()
                        .with_name(topic.name)
                        .with_error_code(code),
                }
            })),
        };
        let broker = MetadataResponseBroker::default()
            .with_node_id(BROKER)
            .with_host(address.ip().to_string().into())
            .with_port(address.port().into());
        MetadataResponse::default()
            .with_cluster_id(Some(self.cluster_id.clone().into()))
            .with_controller_id(BROKER)
            .with_brokers(vec![broker])
            .with_topics(topics)
    }

    pub(super) fn configs(&self, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
        let setting = |(name, value)| {
            DescribeConfigsResourceResult::default()
                .with_name(StrBytes::from_static_str(name))
                .with_value(Some(StrBytes::from_static_str(value)))
                .with_config_source(SET_ON_TOPIC)
        };
        let results = request.resources.into_iter().map(|resource| {
            let error_code = self.error_code(&resource.resource_name, TopicId::default(), 0);
            let settings = [("cleanup.policy", "delete"), ("retention.ms", "-1")];
            DescribeConfigsResult::default()
                .with_error_code(error_code)
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
                .with_configs(
                    settings
                        .into_iter()
                        .filter(|_| error_code == 0)
                        .map(setting)
                        .collect(),
                )
        });
        DescribeConfigsResponse::default().with_results(results.collect())
    }

    pub(super) fn offsets(&self, request: ListOffsetsRequest) -> ListOffsetsResponse {
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|asked| {
                let (offset, timestamp) = match asked.timestamp {
                    EARLIEST => (0, -1),
                    LATEST => (self.end_offset().0, -1),
                    time if time <= self.timestamp => (0, self.timestamp),
                    _ => (-1, -1),
                };
                ListOffsetsPartitionResponse::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(self.error_code(
                        &topic.name,
                        TopicId::default(),
                        asked.partition_index,
                    ))
                    .with_offset(offset)
                    .with_timestamp(timestamp)
                    .with_leader_epoch(0)
            });
            ListOffsetsTopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        ListOffsetsResponse::default().with_topics(topics.collect())
    }

    pub(super) fn epoch_ends(
        &self,
        request: OffsetForLeaderEpochRequest,
    ) -> OffsetForLeaderEpochResponse {
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|asked| {
                let end = EpochEndOffset::default()
                    .with_partition(asked.partition)
                    .with_error_code(self.error_code(
                        &topic.topic,
                        TopicId::default(),
                        asked.partition,
                    ));
                match asked.leader_epoch {
                    0 => end
                        .with_leader_epoch(0)
                        .with_end_offset(self.end_offset().0),
                    _ => end,
                }
            });
            OffsetForLeaderTopicResult::default()
                .with_topic(topic.topic.clone())
                .with_partitions(partitions.collect())
        });
        OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
    }

    /// Whole batches within the request's limits, and their size. Session ID 0 declines a session.
    pub(super) fn fetch(&self, request: &FetchRequest) -> (FetchReply, usize) {
        let budget = (request.max_bytes.max(0) as usize).min(RESPONSE_BYTES);
        let (end, mut bytes) = (self.end_offset(), 0);
        let mut reply = FetchReply::default();
        for topic in &request.topics {
            let (name, id) = (topic.topic.to_string(), TopicId(topic.topic_id));
            let mut partitions = Vec::with_capacity(topic.partitions.len());
            for asked in &topic.partitions {
                let mut partition = PartitionReply {
                    index: asked.partition,
                    error_code: self.error_code(&name, id, asked.partition),
                    high_watermark: end,
                    last_stable_offset: end,
                    log_start_offset: Offset(0),
                    ..PartitionReply::default()
                };
                if partition.error_code == 0 && !(0..=end.0).contains(&asked.fetch_offset) {
                    partition.error_code = ResponseError::OffsetOutOfRange.code();
                }
                if partition.error_code == 0 {
                    let room = budget
                        .saturating_sub(bytes)
                        .min(asked.partition_max_bytes.max(0) as usize);
                    // The response's first batch goes whatever the limits say.
                    let fitting = (room / self.batch_bytes).max(usize::from(bytes == 0));
                    let first = asked.fetch_offset / self.records_per_batch;
                    for number in (first..self.batches_per_partition).take(fitting) {
                        partition
                            .records
                            .extend(self.batch(asked.partition, number));
                        bytes += self.batch_bytes;
                    }
                }
                partitions.push(partition);
            }
            reply.topics.push(TopicReply {
                name,
                id,
                partitions,
            });
        }
        (reply, bytes)
    }

    fn error_code(&self, name: &str, id: TopicId, partition: i32) -> i16 {
        match (name == TOPIC || id == self.topic_id) && (0..self.partitions).contains(&partition) {
            true => 0,
            false => ResponseError::UnknownTopicOrPartition.code(),
        }
    }
}
