//! Topics, settings and quotas.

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
