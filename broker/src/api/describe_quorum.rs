//! DescribeQuorum, v0 to v2. v1 adds times, and v2 messages, directory IDs and the voters' addresses.

use doppel_cluster::{KAFKA_METADATA_TOPIC, QuorumDescription, QuorumMember};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{
    BrokerId, DescribeQuorumRequest, DescribeQuorumResponse, TopicName,
};

use super::{Caller, message, text};

pub(super) async fn answer(
    Caller { shard, version, .. }: Caller<'_>,
    request: DescribeQuorumRequest,
) -> DescribeQuorumResponse {
    let refuse = |error: ResponseError, cause: &str| {
        DescribeQuorumResponse::default()
            .with_error_code(error.code())
            .with_error_message(message(cause))
    };
    let is_the_log = matches!(&request.topics[..], [topic]
        if topic.topic_name.as_str() == KAFKA_METADATA_TOPIC
            && topic.partitions.iter().map(|it| it.partition_index).eq([0]));
    if !is_the_log {
        let cause = format!("ask for partition 0 of {KAFKA_METADATA_TOPIC}, and nothing else");
        let cause = message(cause);
        let topics = request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|it| {
                PartitionData::default()
                    .with_partition_index(it.partition_index)
                    .with_error_code(ResponseError::UnknownTopicOrPartition.code())
                    .with_error_message(cause.clone())
            });
            TopicData::default()
                .with_partitions(partitions.collect())
                .with_topic_name(topic.topic_name)
        });
        return DescribeQuorumResponse::default().with_topics(topics.collect());
    }
    let described = (shard.node.control).call(async |it| it.controller.describe_quorum().await);
    match described.await {
        Ok(quorum) => response(&quorum, version),
        Err(gone) => refuse(ResponseError::NotLeaderOrFollower, &gone.to_string()),
    }
}

fn response(quorum: &QuorumDescription, version: i16) -> DescribeQuorumResponse {
    let state = |member: &QuorumMember| {
        let mut state = ReplicaState::default()
            .with_replica_id(BrokerId(member.node.0))
            .with_log_end_offset(member.log_end.map_or(-1, |end| end as i64));
        if version >= 1 {
            state.last_fetch_timestamp = member.last_heard_ms.unwrap_or(-1);
            state.last_caught_up_timestamp = member.last_caught_up_ms.unwrap_or(-1);
        }
        if version >= 2 {
            state.replica_directory_id = member.directory;
        }
        state
    };
    let those = |voters| {
        quorum
            .members
            .iter()
            .filter(move |it| it.is_voter == voters)
    };
    let mut log = PartitionData::default()
        .with_leader_id(BrokerId(quorum.leader.map_or(-1, |node| node.0)))
        .with_leader_epoch(quorum.epoch.try_into().unwrap_or(i32::MAX))
        .with_high_watermark(quorum.high_watermark as i64)
        .with_current_voters(those(true).map(state).collect())
        .with_observers(those(false).map(state).collect())
        .with_error_message(None);
    if quorum.leader.is_none() {
        log.error_code = ResponseError::LeaderNotAvailable.code();
        log.error_message = message(
            "the metadata log has no leader that this node can reach; a majority of the voters must run \
             and reach each other",
        );
    }
    let node = |member: &QuorumMember| {
        let listeners = member.address.iter().map(|address| {
            Listener::default()
                .with_name(text("CONTROLLER"))
                .with_host(text(&address.host))
                .with_port(address.port)
        });
        Node::default()
            .with_node_id(BrokerId(member.node.0))
            .with_listeners(listeners.collect())
    };
    let mut nodes = Vec::from_iter(those(true).filter(|_| version >= 2).map(node));
    nodes.dedup_by_key(|node| node.node_id);
    let topic = TopicData::default()
        .with_topic_name(TopicName(text(KAFKA_METADATA_TOPIC)))
        .with_partitions(vec![log]);
    DescribeQuorumResponse::default()
        .with_error_message(None)
        .with_topics(vec![topic])
        .with_nodes(nodes)
}
