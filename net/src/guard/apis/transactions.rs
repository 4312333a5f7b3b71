//! Producer IDs and transactions.

use crate::guard::Guarded;
use crate::guard::shape::*;

api! {
    flexible since 2;
    InitProducerIdRequest {
        transactional_id: TEXT, transaction_timeout_ms: I32,
        producer_id: I64.since(3), producer_epoch: I16.since(3),
    }
    InitProducerIdResponse {
        throttle_time_ms: I32, error_code: I16, producer_id: I64, producer_epoch: I16,
        ongoing_txn_producer_id: I64.since(6), ongoing_txn_producer_epoch: I16.since(6),
    }
}
