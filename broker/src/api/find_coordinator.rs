//! FindCoordinator, v0 to v6. v1 adds transactional IDs, and v4 asks for many keys at once.
//!
//! The first question about a kind of key creates its internal topic.

use doppel_cluster::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use doppel_replica::Refused;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use super::{Caller, message, text};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub(super) async fn answer(
    Caller { shard, version, .. }: Caller<'_>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let exists = match request.key_type {
        GROUP => shard.ensure_internal_topic(OFFSETS_TOPIC).await,
        TRANSACTION => shard.ensure_internal_topic(TRANSACTIONS_TOPIC).await,
        other => Err(Refused::new(
            ResponseError::InvalidRequest,
            format!("keys of type {other} have no coordinator; ask for a group or a transaction"),
        )),
    };
    let node = &shard.node;
    let found = match exists {
        Ok(()) => Coordinator::default()
            .with_error_message(None)
            .with_node_id(BrokerId(node.settings.node_id.0))
            .with_host(text(&node.advertised.host))
            .with_port(node.advertised.port.into()),
        Err(refused) => Coordinator::default()
            .with_error_code(refused.code.code())
            .with_error_message(message(refused))
            .with_node_id(BrokerId(-1))
            .with_port(-1),
    };
    let response = FindCoordinatorResponse::default();
    if version < 4 {
        return response
            .with_error_code(found.error_code)
            .with_error_message(found.error_message)
            .with_node_id(found.node_id)
            .with_host(found.host)
            .with_port(found.port);
    }
    let keys = request.coordinator_keys.into_iter();
    response.with_coordinators(keys.map(|key| found.clone().with_key(key)).collect())
}
