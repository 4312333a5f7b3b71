//! Finding brokers, leaders and coordinators.

use crate::guard::Guarded;
use crate::guard::shape::*;

api! {
    flexible since 3;
    ApiVersionsRequest { client_software_name: TEXT.since(3), client_software_version: TEXT.since(3) }
    ApiVersionsResponse {
        error_code: I16,
        api_keys: many! { api_key: I16, min_version: I16, max_version: I16 },
        throttle_time_ms: I32.since(1),
        supported_features: many! { name: TEXT, min_version: I16, max_version: I16 }.tag(0),
        finalized_features_epoch: I64.tag(1),
        finalized_features: many! { name: TEXT, max_level: I16, min_level: I16 }.tag(2),
        zk_migration_ready: BOOL.tag(3),
    }
}

api! {
    flexible since 9;
    MetadataRequest {
        topics: many! { topic_id: UUID.since(10), name: TEXT },
        allow_auto_topic_creation: BOOL.since(4),
        include_cluster_authorized_operations: BOOL.since(8).until(10),
        include_topic_authorized_operations: BOOL.since(8),
    }
    MetadataResponse {
        throttle_time_ms: I32.since(3),
        brokers: many! { node_id: I32, host: TEXT, port: I32, rack: TEXT.since(1) },
        cluster_id: TEXT.since(2),
        controller_id: I32.since(1),
        topics: many! {
            error_code: I16, name: TEXT, topic_id: UUID.since(10), is_internal: BOOL.since(1),
            partitions: many! {
                error_code: I16, partition_index: I32, leader_id: I32, leader_epoch: I32.since(7),
                replica_nodes: I32S, isr_nodes: I32S, offline_replicas: I32S.since(5),
            },
            topic_authorized_operations: I32.since(8),
        },
        cluster_authorized_operations: I32.since(8).until(10),
        error_code: I16.since(13),
    }
}

api! {
    flexible since 0;
    DescribeClusterRequest {
        include_cluster_authorized_operations: BOOL,
        endpoint_type: I8.since(1),
        include_fenced_brokers: BOOL.since(2),
    }
    DescribeClusterResponse {
        throttle_time_ms: I32, error_code: I16, error_message: TEXT, endpoint_type: I8.since(1),
        cluster_id: TEXT, controller_id: I32,
        brokers: many! { broker_id: I32, host: TEXT, port: I32, rack: TEXT, is_fenced: BOOL.since(2) },
        cluster_authorized_operations: I32,
    }
}

api! {
    flexible since 3;
    FindCoordinatorRequest {
        key: TEXT.until(3), key_type: I8.since(1), coordinator_keys: TEXTS.since(4),
    }
    FindCoordinatorResponse {
        throttle_time_ms: I32.since(1),
        error_code: I16.until(3), error_message: TEXT.since(1).until(3),
        node_id: I32.until(3), host: TEXT.until(3), port: I32.until(3),
        coordinators: many! {
            key: TEXT, node_id: I32, host: TEXT, port: I32, error_code: I16, error_message: TEXT,
        }.since(4),
    }
}

const CURSOR: Field = maybe! { topic_name: TEXT, partition_index: I32 };

api! {
    flexible since 0;
    DescribeTopicPartitionsRequest {
        topics: many! { name: TEXT }, response_partition_limit: I32, cursor: CURSOR,
    }
    DescribeTopicPartitionsResponse {
        throttle_time_ms: I32,
        topics: many! {
            error_code: I16, name: TEXT, topic_id: UUID, is_internal: BOOL,
            partitions: many! {
                error_code: I16, partition_index: I32, leader_id: I32, leader_epoch: I32,
                replica_nodes: I32S, isr_nodes: I32S, eligible_leader_replicas: I32S,
                last_known_elr: I32S, offline_replicas: I32S,
            },
            topic_authorized_operations: I32,
        },
        next_cursor: CURSOR,
    }
}

const QUORUM_REPLICAS: Field = many! {
    replica_id: I32, replica_directory_id: UUID.since(2), log_end_offset: I64,
    last_fetch_timestamp: I64.since(1), last_caught_up_timestamp: I64.since(1),
};

api! {
    flexible since 0;
    DescribeQuorumRequest {
        topics: many! { topic_name: TOPIC, partitions: many! { partition_index: I32 } },
    }
    DescribeQuorumResponse {
        error_code: I16, error_message: TEXT.since(2),
        topics: many! {
            topic_name: TEXT,
            partitions: many! {
                partition_index: I32, error_code: I16, error_message: TEXT.since(2),
                leader_id: I32, leader_epoch: I32, high_watermark: I64,
                current_voters: QUORUM_REPLICAS, observers: QUORUM_REPLICAS,
            },
        },
        nodes: many! { node_id: I32, listeners: many! { name: TEXT, host: TEXT, port: I16 } }.since(2),
    }
}
