//! FindCoordinator, v0 to v6. v4 asks for many keys at once.
//!
//! There is no coordinator, and every answer says so. The API is advertised because librdkafka
//! takes it as the sign that a broker understands lz4.

use std::sync::Once;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use super::message;
use crate::shard::Shard;

const CAUSE: &str = "doppel has no consumer groups or transactions yet; assign partitions to \
                     consumers, and produce without a transactional.id";

pub(super) async fn answer(
    _: &Shard,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    // Clients retry this error in silence.
    static SAID: Once = Once::new();
    SAID.call_once(|| tracing::warn!("a client has asked for a coordinator: {CAUSE}"));
    let (error_code, cause) = (
        ResponseError::CoordinatorNotAvailable.code(),
        message(CAUSE),
    );
    let response = FindCoordinatorResponse::default();
    if version < 4 {
        let response = response
            .with_error_code(error_code)
            .with_error_message(cause);
        return response.with_node_id(BrokerId(-1)).with_port(-1);
    }
    let none = Coordinator::default()
        .with_error_code(error_code)
        .with_error_message(cause)
        .with_node_id(BrokerId(-1))
        .with_port(-1);
    let keys = request.coordinator_keys.into_iter();
    response.with_coordinators(keys.map(|key| none.clone().with_key(key)).collect())
}
