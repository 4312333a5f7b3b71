//! The shape of every message that is decoded, in wire order.
//!
//! To add an API, list its fields here and name it in `for_every_message` in `tests.rs`. Every
//! tag that `kafka-protocol` knows must be listed. A field of a nested struct needs no version of
//! its own unless it differs from the struct's.

use super::Guarded;
use super::shape::*;

const CURRENT_LEADER: Field = one! { leader_id: I32, leader_epoch: I32 };
const NODE_ENDPOINTS: Field = many! { node_id: I32, host: TEXT, port: I32, rack: TEXT };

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
    flexible since 5;
    CreateTopicsRequest {
        topics: many! {
            name: TEXT, num_partitions: I32, replication_factor: I16,
            assignments: many! { partition_index: I32, broker_ids: I32S },
            configs: many! { name: TEXT, value: TEXT },
        },
        timeout_ms: I32,
        validate_only: BOOL,
    }
    CreateTopicsResponse {
        throttle_time_ms: I32,
        topics: many! {
            name: TEXT, topic_id: UUID.since(7), error_code: I16, error_message: TEXT,
            num_partitions: I32.since(5), replication_factor: I16.since(5),
            configs: many! {
                name: TEXT, value: TEXT, read_only: BOOL, config_source: I8, is_sensitive: BOOL,
            }.since(5),
            topic_config_error_code: I16.tag(0),
        },
    }
}

api! {
    flexible since 4;
    DescribeConfigsRequest {
        resources: many! { resource_type: I8, resource_name: TEXT, configuration_keys: TEXTS },
        include_synonyms: BOOL,
        include_documentation: BOOL.since(3),
    }
    DescribeConfigsResponse {
        throttle_time_ms: I32,
        results: many! {
            error_code: I16, error_message: TEXT, resource_type: I8, resource_name: TEXT,
            configs: many! {
                name: TEXT, value: TEXT, read_only: BOOL, config_source: I8, is_sensitive: BOOL,
                synonyms: many! { name: TEXT, value: TEXT, source: I8 },
                config_type: I8.since(3), documentation: TEXT.since(3),
            },
        },
    }
}

const ALTERED: Field =
    many! { error_code: I16, error_message: TEXT, resource_type: I8, resource_name: TEXT };

api! {
    flexible since 2;
    AlterConfigsRequest {
        resources: many! {
            resource_type: I8, resource_name: TEXT, configs: many! { name: TEXT, value: TEXT },
        },
        validate_only: BOOL,
    }
    AlterConfigsResponse { throttle_time_ms: I32, responses: ALTERED }
}

api! {
    flexible since 1;
    IncrementalAlterConfigsRequest {
        resources: many! {
            resource_type: I8, resource_name: TEXT,
            configs: many! { name: TEXT, config_operation: I8, value: TEXT },
        },
        validate_only: BOOL,
    }
    IncrementalAlterConfigsResponse { throttle_time_ms: I32, responses: ALTERED }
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
