//! DescribeCluster, v0 to v2. v1 adds the endpoint type, and v2 fenced brokers.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, DescribeClusterResponse};

use super::{message, text};
use crate::api::Caller;

/// One bit for each ACL operation. Without an authorizer, all that apply to a cluster are allowed:
/// Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs and IdempotentWrite.
pub(super) const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;
const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub(super) async fn answer(
    Caller { shard, .. }: Caller<'_>,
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
    let broker = DescribeClusterBroker::default()
        .with_broker_id(BrokerId(node.settings.node_id.0))
        .with_host(text(&node.advertised.host))
        .with_port(node.advertised.port.into())
        .with_rack(node.settings.rack.as_ref().map(text));
    response
        .with_cluster_id(text(&node.folders.cluster_id))
        .with_controller_id(broker.broker_id)
        .with_brokers(vec![broker])
}
