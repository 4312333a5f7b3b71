//! DescribeCluster, v0 to v2. v1 adds the endpoint type, and v2 fenced brokers.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, DescribeClusterResponse};

use super::nodes::Nodes;
use super::{message, text};
use crate::api::Caller;

/// One bit for each ACL operation. The rule narrows down these, which are all that apply to a cluster:
/// Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs and IdempotentWrite.
pub(super) const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;
const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub(super) async fn answer(
    Caller { shard, access, .. }: Caller<'_>,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let node = &shard.node;
    let mut response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        let error = match request.endpoint_type {
            CONTROLLERS => ResponseError::MismatchedEndpointType,
            _ => ResponseError::UnsupportedEndpointType,
        };
        let cause = "this is a broker's endpoint; ask for brokers, with --bootstrap-server";
        return response
            .with_error_code(error.code())
            .with_error_message(message(cause));
    }
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    let image = shard.image();
    let nodes = Nodes::of(&image, access);
    let listed = (nodes.all().iter()).filter(|it| request.include_fenced_brokers || !it.is_fenced);
    let brokers = listed.map(|it| {
        DescribeClusterBroker::default()
            .with_broker_id(BrokerId(it.id.0))
            .with_host(text(&it.address.host))
            .with_port(it.address.port.into())
            .with_rack(it.rack.map(text))
            .with_is_fenced(it.is_fenced)
    });
    response
        .with_cluster_id(text(&node.folders.cluster_id))
        .with_controller_id(nodes.controller())
        .with_brokers(brokers.collect())
}
