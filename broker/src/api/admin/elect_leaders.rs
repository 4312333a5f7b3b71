//! ElectLeaders, v0 to v2. v1 adds unclean elections. A partition's one replica always leads it.

use doppel_runtime::limits::ASKED_PARTITIONS;
use kafka_protocol::ResponseError::{
    ElectionNotNeeded, InvalidRequest, PolicyViolation, UnknownTopicOrPartition,
};
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};
use kafka_protocol::protocol::StrBytes;

use crate::api::{Caller, text};

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

pub(super) async fn answer(
    Caller { shard, version, .. }: Caller<'_>,
    request: ElectLeadersRequest,
) -> ElectLeadersResponse {
    let (image, mut response) = (shard.image(), ElectLeadersResponse::default());
    let is_known_type = [PREFERRED, UNCLEAN].contains(&request.election_type);
    let Some(asked) = request.topic_partitions else {
        if !is_known_type {
            return response.with_error_code(InvalidRequest.code());
        }
        // Without a list, the partitions that need no election are left out.
        let topics = image.topics().map(|topic| TopicName(text(&topic.name)));
        let results = topics.map(|name| ReplicaElectionResult::default().with_topic(name));
        return response.with_replica_election_results(results.collect());
    };
    if asked
        .iter()
        .map(|topic| topic.partitions.len())
        .sum::<usize>()
        > ASKED_PARTITIONS
    {
        return response.with_error_code(if version >= 1 {
            PolicyViolation.code()
        } else {
            0
        });
    }
    if !is_known_type && !asked.is_empty() {
        response.error_code = InvalidRequest.code();
    }
    let results = asked.into_iter().map(|asked| {
        let topic = image.topic(&asked.topic);
        let partitions = asked.partitions.iter().map(|&index| {
            let (error, cause) = match topic.and_then(|topic| topic.partition(index)) {
                _ if !is_known_type => (InvalidRequest, "the election type is unknown"),
                Some(_) => (ElectionNotNeeded, "its only replica leads it"),
                None => (UnknownTopicOrPartition, "there is no such partition"),
            };
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(error.code())
                .with_error_message(Some(StrBytes::from_static_str(cause)))
        });
        ReplicaElectionResult::default()
            .with_partition_result(partitions.collect())
            .with_topic(asked.topic)
    });
    response.with_replica_election_results(results.collect())
}
