//! The rules of the APIs about the cluster as a whole.

use doppel_cluster::Operation::{ClusterAction, Describe};
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::*;

use super::{on_cluster, rule, withhold};
use crate::api::access::Resource::{Cluster, Group, TransactionalId};
use crate::api::find_coordinator::{GROUP, TRANSACTION, not_found, of_one_key};
use crate::api::message;

const SHARE: i8 = 2;

rule!(ApiVersionsRequest, |_, request, answer| answer(request)
    .await);

rule!(DescribeClusterRequest, |access, request, answer| {
    let mut response = answer(request).await;
    access.narrow_cluster(&mut response.cluster_authorized_operations);
    response
});

rule!(FindCoordinatorRequest, |access, mut request, answer| {
    let kind = request.key_type;
    let check = |key: &str| match kind {
        GROUP => access.check(Describe, Group(key)),
        TRANSACTION => access.check(Describe, TransactionalId(key)),
        SHARE if access.version >= 6 => access.check(ClusterAction, Cluster),
        _ => Ok(()),
    };
    if access.version < 4 {
        return match check(&request.key) {
            Ok(()) => answer(request).await,
            Err(refused) => of_one_key(not_found(refused)),
        };
    }
    let withheld = withhold(&mut request.coordinator_keys, |key| check(key)).await;
    // Even with no key, the handler would create the coordinators' topic.
    let mut response = match request.coordinator_keys.is_empty() {
        true => FindCoordinatorResponse::default(),
        false => answer(request).await,
    };
    let refusals = (withheld.into_iter()).map(|(key, refused)| not_found(refused).with_key(key));
    response.coordinators.extend(refusals);
    response
});

on_cluster!(DescribeQuorumRequest, Describe, |_, _, refused| {
    DescribeQuorumResponse::default()
        .with_error_code(refused.code.code())
        .with_error_message(message(refused))
});

on_cluster!(DescribeLogDirsRequest, Describe, |_, version, refused| {
    let code = if version >= 3 { refused.code.code() } else { 0 };
    DescribeLogDirsResponse::default().with_error_code(code)
});

on_cluster!(UpdateFeaturesRequest, Alter, |_, _, refused| {
    UpdateFeaturesResponse::default()
        .with_error_code(refused.code.code())
        .with_error_message(message(refused))
});

on_cluster!(UnregisterBrokerRequest, Alter, |_, _, refused| {
    UnregisterBrokerResponse::default()
        .with_error_code(refused.code.code())
        .with_error_message(message(refused))
});

on_cluster!(ElectLeadersRequest, Alter, |request, version, refused| {
    let code = refused.code.code();
    let topics = request.topic_partitions.into_iter().flatten().map(|topic| {
        let partitions = topic.partitions.iter().map(|&index| {
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(code)
                .with_error_message(None)
        });
        ReplicaElectionResult::default()
            .with_partition_result(partitions.collect())
            .with_topic(topic.topic)
    });
    ElectLeadersResponse::default()
        .with_error_code(if version >= 1 { code } else { 0 })
        .with_replica_election_results(topics.collect())
});

on_cluster!(
    AlterPartitionReassignmentsRequest,
    Alter,
    |request, _, refused| {
        let code = refused.code.code();
        let topics = request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|it| {
                ReassignablePartitionResponse::default()
                    .with_partition_index(it.partition_index)
                    .with_error_code(code)
                    .with_error_message(None)
            });
            ReassignableTopicResponse::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        AlterPartitionReassignmentsResponse::default()
            .with_error_code(code)
            .with_error_message(message(refused))
            .with_responses(topics.collect())
    }
);

on_cluster!(
    ListPartitionReassignmentsRequest,
    Describe,
    |request, _, refused| {
        let topics = request.topics.into_iter().flatten().map(|topic| {
            let blank =
                |&index| OngoingPartitionReassignment::default().with_partition_index(index);
            OngoingTopicReassignment::default()
                .with_partitions(topic.partition_indexes.iter().map(blank).collect())
                .with_name(topic.name)
        });
        ListPartitionReassignmentsResponse::default()
            .with_error_code(refused.code.code())
            .with_error_message(message(refused))
            .with_topics(topics.collect())
    }
);
