//! AlterPartitionReassignments, v0 and v1, and ListPartitionReassignments, v0. With one node, a
//! valid assignment changes nothing, so none is ever in progress.

use doppel_replica::Refused;
use doppel_runtime::limits::ASKED_PARTITIONS;
use kafka_protocol::ResponseError::{NoReassignmentInProgress, PolicyViolation};
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use super::proposal::on_the_wire;
use super::topic_change::check_replicas;
use crate::api::lookup::partition_named;
use crate::api::{Caller, message};

pub(super) async fn alter(
    Caller { shard, .. }: Caller<'_>,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let (image, node) = (shard.image(), shard.node.settings.node_id);
    let response = AlterPartitionReassignmentsResponse::default();
    if request.topics.is_empty() {
        return response;
    }
    if request
        .topics
        .iter()
        .map(|topic| topic.partitions.len())
        .sum::<usize>()
        > ASKED_PARTITIONS
    {
        let cause = format!("one request takes at most {ASKED_PARTITIONS} partitions");
        return response
            .with_error_code(PolicyViolation.code())
            .with_error_message(message(cause));
    }
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let known = partition_named(&image, &topic.name, asked.partition_index);
            let (code, message) = on_the_wire(&known.and_then(|_| match &asked.replicas {
                Some(replicas) => check_replicas(replicas, node),
                None => Err(Refused::new(
                    NoReassignmentInProgress,
                    "there is nothing to cancel",
                )),
            }));
            ReassignablePartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReassignableTopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    response
        .with_allow_replication_factor_change(request.allow_replication_factor_change)
        .with_error_message(None)
        .with_responses(topics.collect())
}

pub(super) async fn list(
    _: Caller<'_>,
    _: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse::default().with_error_message(None)
}
