//! InitProducerId, v0 to v5. v3 lets a producer raise its own epoch, and v4 adds `PRODUCER_FENCED`.
//!
//! As in Kafka, a producer without a transactional ID gets a new producer ID whenever it asks.

use doppel_coordinator::Producer;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use super::{error_code, producer};
use crate::api::Caller;

pub(super) async fn answer(
    Caller { shard, version, .. }: Caller<'_>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let was = producer(request.producer_id, request.producer_epoch);
    let timeout_ms = request.transaction_timeout_ms;
    let granted = match &request.transactional_id {
        _ if (was.id.0 == -1) != (was.epoch == -1) => Err(ResponseError::InvalidRequest),
        None => shard
            .new_producer_id()
            .await
            .map(|id| Producer { id, epoch: 0 }),
        Some(id) => {
            let was = Some(was).filter(|was| was.epoch != -1);
            let init = shard.transact_with_ids(id, move |coordinator, id, unused, now_ms| {
                coordinator.init_producer(id, timeout_ms, was, unused, now_ms)
            });
            init.await
        }
    };
    InitProducerIdResponse::default()
        .with_error_code(error_code(granted, version >= 4))
        .with_producer_id(ProducerId(granted.map_or(-1, |it| it.id.0)))
        .with_producer_epoch(granted.map_or(-1, |it| it.epoch))
}
