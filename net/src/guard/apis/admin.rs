//! Topics, settings, quotas, data folders and access.

use crate::guard::Guarded;
use crate::guard::shape::*;

const ALTERED: Field =
    many! { error_code: I16, error_message: TEXT, resource_type: I8, resource_name: TEXT };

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
    flexible since 0;
    ListConfigResourcesRequest { resource_types: Field::of(Kind::Numbers(1)).since(1) }
    ListConfigResourcesResponse {
        throttle_time_ms: I32, error_code: I16,
        config_resources: many! { resource_name: TEXT, resource_type: I8.since(1) },
    }
}

api! {
    flexible since 4;
    DeleteTopicsRequest {
        topics: many! { name: TEXT, topic_id: UUID }.since(6),
        topic_names: TEXTS.until(5),
        timeout_ms: I32,
    }
    DeleteTopicsResponse {
        throttle_time_ms: I32,
        responses: many! {
            name: TEXT, topic_id: UUID.since(6), error_code: I16, error_message: TEXT.since(5),
        },
    }
}

api! {
    flexible since 2;
    CreatePartitionsRequest {
        topics: many! { name: TEXT, count: I32, assignments: many! { broker_ids: I32S } },
        timeout_ms: I32,
        validate_only: BOOL,
    }
    CreatePartitionsResponse {
        throttle_time_ms: I32,
        results: many! { name: TEXT, error_code: I16, error_message: TEXT },
    }
}

const QUOTA_ENTITY: Field = many! { entity_type: TEXT, entity_name: TEXT };
const F64: Field = I64;

api! {
    flexible since 1;
    DescribeClientQuotasRequest {
        components: many! { entity_type: TEXT, match_type: I8, name: TEXT },
        strict: BOOL,
    }
    DescribeClientQuotasResponse {
        throttle_time_ms: I32, error_code: I16, error_message: TEXT,
        entries: many! { entity: QUOTA_ENTITY, values: many! { key: TEXT, value: F64 } },
    }
    AlterClientQuotasRequest {
        entries: many! { entity: QUOTA_ENTITY, ops: many! { key: TEXT, value: F64, remove: BOOL } },
        validate_only: BOOL,
    }
    AlterClientQuotasResponse {
        throttle_time_ms: I32,
        entries: many! { error_code: I16, error_message: TEXT, entity: QUOTA_ENTITY },
    }
}

api! {
    flexible since 2;
    DescribeLogDirsRequest { topics: many! { topic: TEXT, partitions: I32S } }
    DescribeLogDirsResponse {
        throttle_time_ms: I32,
        error_code: I16.since(3),
        results: many! {
            error_code: I16, log_dir: TEXT,
            topics: many! {
                name: TEXT,
                partitions: many! {
                    partition_index: I32, partition_size: I64, offset_lag: I64, is_future_key: BOOL,
                },
            },
            total_bytes: I64.since(4), usable_bytes: I64.since(4),
        },
    }
}

const PARTITION_OUTCOMES: Field = many! {
    name: TEXT, partitions: many! { partition_index: I32, error_code: I16, error_message: TEXT },
};

api! {
    flexible since 0;
    ListPartitionReassignmentsRequest {
        timeout_ms: I32,
        topics: many! { name: TEXT, partition_indexes: I32S },
    }
    ListPartitionReassignmentsResponse {
        throttle_time_ms: I32, error_code: I16, error_message: TEXT,
        topics: many! {
            name: TEXT,
            partitions: many! {
                partition_index: I32, replicas: I32S, adding_replicas: I32S, removing_replicas: I32S,
            },
        },
    }
    AlterPartitionReassignmentsRequest {
        timeout_ms: I32,
        allow_replication_factor_change: BOOL.since(1),
        topics: many! { name: TEXT, partitions: many! { partition_index: I32, replicas: I32S } },
    }
    AlterPartitionReassignmentsResponse {
        throttle_time_ms: I32, allow_replication_factor_change: BOOL.since(1),
        error_code: I16, error_message: TEXT, responses: PARTITION_OUTCOMES,
    }
}

api! {
    flexible since 2;
    ElectLeadersRequest {
        election_type: I8.since(1),
        topic_partitions: many! { topic: TEXT, partitions: I32S },
        timeout_ms: I32,
    }
    ElectLeadersResponse {
        throttle_time_ms: I32, error_code: I16.since(1), replica_election_results: PARTITION_OUTCOMES,
    }
}

/// A binding, or a filter for bindings.
const ACL: &[Field] = fields! {
    resource_type: I8, resource_name: TEXT, pattern_type: I8, principal: TEXT, host: TEXT,
    operation: I8, permission_type: I8,
};

api! {
    flexible since 2;
    DescribeAclsRequest {
        resource_type: I8, resource_name: TEXT, pattern_type: I8, principal: TEXT, host: TEXT,
        operation: I8, permission_type: I8,
    }
    DescribeAclsResponse {
        throttle_time_ms: I32, error_code: I16, error_message: TEXT,
        resources: many! {
            resource_type: I8, resource_name: TEXT, pattern_type: I8,
            acls: many! { principal: TEXT, host: TEXT, operation: I8, permission_type: I8 },
        },
    }
    CreateAclsRequest { creations: Field::of(Kind::Structs(ACL)) }
    CreateAclsResponse {
        throttle_time_ms: I32,
        results: many! { error_code: I16, error_message: TEXT },
    }
    DeleteAclsRequest { filters: Field::of(Kind::Structs(ACL)) }
    DeleteAclsResponse {
        throttle_time_ms: I32,
        filter_results: many! {
            error_code: I16, error_message: TEXT,
            matching_acls: many! {
                error_code: I16, error_message: TEXT, resource_type: I8, resource_name: TEXT,
                pattern_type: I8, principal: TEXT, host: TEXT, operation: I8, permission_type: I8,
            },
        },
    }
}

api! {
    flexible since 0;
    DescribeUserScramCredentialsRequest { users: many! { name: TEXT } }
    DescribeUserScramCredentialsResponse {
        throttle_time_ms: I32, error_code: I16, error_message: TEXT,
        results: many! {
            user: TEXT, error_code: I16, error_message: TEXT,
            credential_infos: many! { mechanism: I8, iterations: I32 },
        },
    }
    AlterUserScramCredentialsRequest {
        deletions: many! { name: TEXT, mechanism: I8 },
        upsertions: many! {
            name: TEXT, mechanism: I8, iterations: I32, salt: BLOB, salted_password: BLOB,
        },
    }
    AlterUserScramCredentialsResponse {
        throttle_time_ms: I32,
        results: many! { user: TEXT, error_code: I16, error_message: TEXT },
    }
}
