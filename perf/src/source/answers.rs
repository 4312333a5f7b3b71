//! What the source says to each request, as the only broker of a cluster. Fetch has its own file.

use doppel_net::{EARLIEST, LATEST};
use doppel_runtime::TopicId;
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

use super::{Replay, Shared};

const BROKER: BrokerId = BrokerId(1);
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

impl Shared {
    pub(super) fn metadata(&self, request: MetadataRequest) -> MetadataResponse {
        let partition = |index| {
            MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(BROKER)
                .with_leader_epoch(0)
                .with_replica_nodes(vec![BROKER])
                .with_isr_nodes(vec![BROKER])
        };
        let ours = |topic: &Replay| {
            MetadataResponseTopic::default()
                .with_name(Some(TopicName(topic.name.into())))
                .with_topic_id(topic.topic_id.0)
                .with_partitions((0..topic.partitions).map(partition).collect())
        };
        let topics = match request.topics {
            None => self.topics.iter().map(|topic| ours(topic)).collect(),
            Some(asked) => Vec::from_iter(asked.into_iter().map(|topic| {
                let name = topic.name.as_ref().map_or("", |name| name);
                match self.place_of(name, TopicId(topic.topic_id), 0) {
                    Some(place) => ours(&self.topics[place]),
                    None => MetadataResponseTopic::default()
                        .with_name(topic.name)
                        .with_error_code(ResponseError::UnknownTopicOrPartition.code()),
                }
            })),
        };
        let broker = MetadataResponseBroker::default()
            .with_node_id(BROKER)
            .with_host(self.address.ip().to_string().into())
            .with_port(self.address.port().into());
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
            let error_code = error_code(self.end_of(&resource.resource_name, 0));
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
                let found = self.end_of(&topic.name, asked.partition_index);
                let (offset, timestamp) = match (asked.timestamp, found) {
                    (EARLIEST, _) => (0, -1),
                    (LATEST, Some((_, end))) => (end, -1),
                    (time, Some((topic, 1..))) if time <= topic.timestamp => (0, topic.timestamp),
                    _ => (-1, -1),
                };
                ListOffsetsPartitionResponse::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(error_code(found))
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
                let found = self.end_of(&topic.topic, asked.partition);
                let answer = EpochEndOffset::default()
                    .with_partition(asked.partition)
                    .with_error_code(error_code(found));
                match (asked.leader_epoch, found) {
                    (0, Some((_, end))) => answer.with_leader_epoch(0).with_end_offset(end),
                    _ => answer,
                }
            });
            OffsetForLeaderTopicResult::default()
                .with_topic(topic.topic.clone())
                .with_partitions(partitions.collect())
        });
        OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
    }

    /// A partition's topic and its high watermark.
    fn end_of(&self, name: &str, partition: i32) -> Option<(&Replay, i64)> {
        let topic = &self.topics[self.place_of(name, TopicId::default(), partition)?];
        let batches = topic.batches_in(partition, topic.batch_count());
        Some((topic, batches * topic.records_per_batch))
    }
}

fn error_code<T>(found: Option<T>) -> i16 {
    found.map_or(ResponseError::UnknownTopicOrPartition.code(), |_| 0)
}
