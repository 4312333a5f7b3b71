//! Share groups. The messages of [`crate::share`] bring their own shapes.

use crate::guard::Guarded;
use crate::guard::shape::*;

api! {
    flexible since 0;
    ShareGroupHeartbeatRequest {
        group_id: TEXT, member_id: TEXT, member_epoch: I32, rack_id: TEXT,
        subscribed_topic_names: TEXTS,
    }
    ShareGroupDescribeRequest { group_ids: TEXTS, include_authorized_operations: BOOL }
    ShareGroupDescribeResponse {
        throttle_time_ms: I32,
        groups: many! {
            error_code: I16, error_message: TEXT, group_id: TEXT, group_state: TEXT,
            group_epoch: I32, assignment_epoch: I32, assignor_name: TEXT,
            members: many! {
                member_id: TEXT, rack_id: TEXT, member_epoch: I32, client_id: TEXT,
                client_host: TEXT, subscribed_topic_names: TEXTS,
                assignment: one! {
                    topic_partitions: many! { topic_id: UUID, topic_name: TEXT, partitions: I32S },
                },
            },
            authorized_operations: I32,
        },
    }
    AlterShareGroupOffsetsRequest {
        group_id: TEXT,
        topics: many! {
            topic_name: TEXT, partitions: many! { partition_index: I32, start_offset: I64 },
        },
    }
    AlterShareGroupOffsetsResponse {
        throttle_time_ms: I32, error_code: I16, error_message: TEXT,
        responses: many! {
            topic_name: TEXT, topic_id: UUID,
            partitions: many! { partition_index: I32, error_code: I16, error_message: TEXT },
        },
    }
    DeleteShareGroupOffsetsRequest { group_id: TEXT, topics: many! { topic_name: TEXT } }
    DeleteShareGroupOffsetsResponse {
        throttle_time_ms: I32, error_code: I16, error_message: TEXT,
        responses: many! { topic_name: TEXT, topic_id: UUID, error_code: I16, error_message: TEXT },
    }
}
