//! InitProducerId, v0 to v5, for idempotent producers. As in Kafka, one that asks again gets a new
//! ID. There is no transaction coordinator.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use crate::api::Caller;

pub(super) async fn answer(
    Caller { shard, .. }: Caller<'_>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    let allocate = shard
        .node
        .control
        .call(async |control| control.controller.next_producer_id().await);
    let error = match request.transactional_id {
        Some(id) if id.is_empty() => ResponseError::InvalidRequest,
        Some(_) => ResponseError::CoordinatorNotAvailable,
        None if (request.producer_id.0 == -1) != (request.producer_epoch == -1) => {
            ResponseError::InvalidRequest
        }
        None => match allocate.await {
            Ok(Ok(id)) => {
                return response
                    .with_producer_id(ProducerId(id.0))
                    .with_producer_epoch(0);
            }
            Ok(Err(_)) | Err(_) => ResponseError::CoordinatorLoadInProgress,
        },
    };
    response
        .with_error_code(error.code())
        .with_producer_id(ProducerId(-1))
        .with_producer_epoch(-1)
}
