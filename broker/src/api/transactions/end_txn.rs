//! EndTxn, v0 to v5. v2 adds `PRODUCER_FENCED`, and v5 gives the next transaction a new epoch.

use doppel_coordinator::transaction::Version;
use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse, ProducerId};

use super::{error_code, producer};
use crate::api::Caller;

pub(super) async fn answer(
    Caller { shard, version, .. }: Caller<'_>,
    request: EndTxnRequest,
) -> EndTxnResponse {
    let (producer, commit) = (
        producer(request.producer_id, request.producer_epoch),
        request.committed,
    );
    let protocol = match version {
        5.. => Version::EpochBump,
        _ => Version::Classic,
    };
    let ended = shard.transact_with_ids(
        &request.transactional_id,
        move |coordinator, id, unused, now_ms| {
            coordinator.end(id, producer, commit, protocol, unused, now_ms)
        },
    );
    let next = ended.await;
    let response = EndTxnResponse::default().with_error_code(error_code(next, version >= 2));
    match next {
        Ok(next) if version >= 5 => response
            .with_producer_id(ProducerId(next.id.0))
            .with_producer_epoch(next.epoch),
        _ => response,
    }
}
