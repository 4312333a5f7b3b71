//! Writing, reading and deleting records.

use crate::guard::Guarded;
use crate::guard::shape::*;

const CURRENT_LEADER: Field = one! { leader_id: I32, leader_epoch: I32 };
const NODE_ENDPOINTS: Field = many! { node_id: I32, host: TEXT, port: I32, rack: TEXT };

api! {
    flexible since 9;
    ProduceRequest {
        transactional_id: TEXT, acks: I16, timeout_ms: I32,
        topic_data: many! {
            name: TOPIC.until(12), topic_id: UUID.since(13),
            partition_data: many! { index: I32, records: BLOB },
        },
    }
    ProduceResponse {
        responses: many! {
            name: TOPIC.until(12), topic_id: UUID.since(13),
            partition_responses: many! {
                index: I32, error_code: I16, base_offset: I64, log_append_time_ms: I64,
                log_start_offset: I64.since(5),
                record_errors: many! { batch_index: I32, message: TEXT }.since(8),
                error_message: TEXT.since(8),
                current_leader: CURRENT_LEADER.since(10).tag(0),
            },
        },
        throttle_time_ms: I32,
        node_endpoints: NODE_ENDPOINTS.since(10).tag(0),
    }
}

api! {
    flexible since 12;
    FetchRequest {
        replica_id: I32.until(14), max_wait_ms: I32, min_bytes: I32, max_bytes: I32,
        isolation_level: I8, session_id: I32.since(7), session_epoch: I32.since(7),
        topics: many! {
            topic: TOPIC.until(12), topic_id: UUID.since(13),
            partitions: many! {
                partition: I32, current_leader_epoch: I32.since(9), fetch_offset: I64,
                last_fetched_epoch: I32.since(12), log_start_offset: I64.since(5),
                partition_max_bytes: I32,
                replica_directory_id: UUID.since(17).tag(0),
                high_watermark: I64.since(18).tag(1),
            },
        },
        forgotten_topics_data: many! {
            topic: TOPIC.until(12), topic_id: UUID.since(13), partitions: I32S,
        }.since(7),
        rack_id: TEXT.since(11),
        cluster_id: TEXT.tag(0),
        replica_state: one! { replica_id: I32, replica_epoch: I64 }.since(15).tag(1),
    }
    FetchResponse {
        throttle_time_ms: I32, error_code: I16.since(7), session_id: I32.since(7),
        responses: many! {
            topic: TOPIC.until(12), topic_id: UUID.since(13),
            partitions: many! {
                partition_index: I32, error_code: I16, high_watermark: I64,
                last_stable_offset: I64, log_start_offset: I64.since(5),
                aborted_transactions: many! { producer_id: I64, first_offset: I64 },
                preferred_read_replica: I32.since(11),
                records: BLOB,
                diverging_epoch: one! { epoch: I32, end_offset: I64 }.tag(0),
                current_leader: CURRENT_LEADER.tag(1),
                snapshot_id: one! { end_offset: I64, epoch: I32 }.tag(2),
            },
        },
        node_endpoints: NODE_ENDPOINTS.since(16).tag(0),
    }
}

api! {
    flexible since 6;
    ListOffsetsRequest {
        replica_id: I32, isolation_level: I8.since(2),
        topics: many! {
            name: TOPIC,
            partitions: many! { partition_index: I32, current_leader_epoch: I32.since(4), timestamp: I64 },
        },
        timeout_ms: I32.since(10),
    }
    ListOffsetsResponse {
        throttle_time_ms: I32.since(2),
        topics: many! {
            name: TOPIC,
            partitions: many! {
                partition_index: I32, error_code: I16, timestamp: I64, offset: I64,
                leader_epoch: I32.since(4),
            },
        },
    }
}

api! {
    flexible since 4;
    OffsetForLeaderEpochRequest {
        replica_id: I32.since(3),
        topics: many! {
            topic: TOPIC,
            partitions: many! { partition: I32, current_leader_epoch: I32, leader_epoch: I32 },
        },
    }
    OffsetForLeaderEpochResponse {
        throttle_time_ms: I32,
        topics: many! {
            topic: TOPIC,
            partitions: many! { error_code: I16, partition: I32, leader_epoch: I32, end_offset: I64 },
        },
    }
}

api! {
    flexible since 2;
    DeleteRecordsRequest {
        topics: many! { name: TOPIC, partitions: many! { partition_index: I32, offset: I64 } },
        timeout_ms: I32,
    }
    DeleteRecordsResponse {
        throttle_time_ms: I32,
        topics: many! {
            name: TOPIC,
            partitions: many! { partition_index: I32, low_watermark: I64, error_code: I16 },
        },
    }
}
