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

const TOPICS: Field = many! { name: TOPIC, partitions: INDEXES };
const RESULTS: Field = many! { name: TEXT, partitions: many! { index: I32, error_code: I16 } };

api! {
    flexible since 3;
    AddPartitionsToTxnRequest {
        transactions: many! {
            transactional_id: TEXT, producer_id: I64, producer_epoch: I16, verify_only: BOOL,
            topics: TOPICS,
        }.since(4),
        transactional_id: TEXT.until(3), producer_id: I64.until(3), producer_epoch: I16.until(3),
        topics: TOPICS.until(3),
    }
    AddPartitionsToTxnResponse {
        throttle_time_ms: I32, error_code: I16.since(4),
        transactions: many! { transactional_id: TEXT, topics: RESULTS }.since(4),
        topics: RESULTS.until(3),
    }
    AddOffsetsToTxnRequest {
        transactional_id: TEXT, producer_id: I64, producer_epoch: I16, group_id: TEXT,
    }
    EndTxnRequest { transactional_id: TEXT, producer_id: I64, producer_epoch: I16, committed: BOOL }
    TxnOffsetCommitRequest {
        transactional_id: TEXT, group_id: TEXT, producer_id: I64, producer_epoch: I16,
        generation_id: I32.since(3), member_id: TEXT.since(3), group_instance_id: TEXT.since(3),
        topics: many! {
            name: TOPIC,
            partitions: many! { index: I32, offset: I64, leader_epoch: I32.since(2), metadata: TEXT },
        },
    }
}

api! {
    flexible since 1;
    WriteTxnMarkersRequest {
        markers: many! {
            producer_id: I64, producer_epoch: I16, transaction_result: BOOL, topics: TOPICS,
            coordinator_epoch: I32,
        },
    }
    WriteTxnMarkersResponse { markers: many! { producer_id: I64, topics: RESULTS } }
}

api! {
    flexible since 0;
    ListTransactionsRequest {
        state_filters: TEXTS, producer_id_filters: I64S, duration_filter: I64.since(1),
        transactional_id_pattern: TEXT.since(2),
    }
    DescribeTransactionsRequest { transactional_ids: TEXTS }
    DescribeProducersRequest { topics: TOPICS }
}
