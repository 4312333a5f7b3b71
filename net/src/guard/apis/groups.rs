//! Consumer groups and their offsets.

use crate::guard::Guarded;
use crate::guard::shape::*;

const PARTITION_ERRORS: Field = many! { partition_index: I32, error_code: I16 };
const FETCHED_OFFSETS: Field = many! {
    partition_index: I32, committed_offset: I64, committed_leader_epoch: I32.since(5),
    metadata: TEXT, error_code: I16,
};
const DESCRIBED_ASSIGNMENT: Field = one! {
    topic_partitions: many! { topic_id: UUID, topic_name: TEXT, partitions: I32S },
};

api! {
    flexible since 6;
    JoinGroupRequest {
        group_id: TEXT, session_timeout_ms: I32, rebalance_timeout_ms: I32.since(1),
        member_id: TEXT, group_instance_id: TEXT.since(5), protocol_type: TEXT,
        protocols: many! { name: TEXT, metadata: BLOB },
        reason: TEXT.since(8),
    }
}

api! {
    flexible since 4;
    SyncGroupRequest {
        group_id: TEXT, generation_id: I32, member_id: TEXT, group_instance_id: TEXT.since(3),
        protocol_type: TEXT.since(5), protocol_name: TEXT.since(5),
        assignments: many! { member_id: TEXT, assignment: BLOB },
    }
    HeartbeatRequest {
        group_id: TEXT, generation_id: I32, member_id: TEXT, group_instance_id: TEXT.since(3),
    }
    LeaveGroupRequest {
        group_id: TEXT, member_id: TEXT.until(2),
        members: many! { member_id: TEXT, group_instance_id: TEXT, reason: TEXT.since(5) }.since(3),
    }
    LeaveGroupResponse {
        throttle_time_ms: I32.since(1), error_code: I16,
        members: many! { member_id: TEXT, group_instance_id: TEXT, error_code: I16 }.since(3),
    }
}

api! {
    flexible since 8;
    OffsetCommitRequest {
        group_id: TEXT, generation_id_or_member_epoch: I32, member_id: TEXT,
        group_instance_id: TEXT.since(7), retention_time_ms: I64.until(4),
        topics: many! {
            name: TEXT.until(9), topic_id: UUID.since(10),
            partitions: many! {
                partition_index: I32, committed_offset: I64, committed_leader_epoch: I32.since(6),
                committed_metadata: TEXT,
            },
        },
    }
    OffsetCommitResponse {
        throttle_time_ms: I32.since(3),
        topics: many! { name: TEXT.until(9), topic_id: UUID.since(10), partitions: PARTITION_ERRORS },
    }
}

api! {
    flexible since 6;
    OffsetFetchRequest {
        group_id: TEXT.until(7),
        topics: many! { name: TEXT, partition_indexes: I32S }.until(7),
        groups: many! {
            group_id: TEXT, member_id: TEXT.since(9), member_epoch: I32.since(9),
            topics: many! { name: TEXT.until(9), topic_id: UUID.since(10), partition_indexes: I32S },
        }.since(8),
        require_stable: BOOL.since(7),
    }
    OffsetFetchResponse {
        throttle_time_ms: I32.since(3),
        topics: many! { name: TEXT, partitions: FETCHED_OFFSETS }.until(7),
        error_code: I16.since(2).until(7),
        groups: many! {
            group_id: TEXT,
            topics: many! { name: TEXT.until(9), topic_id: UUID.since(10), partitions: FETCHED_OFFSETS },
            error_code: I16,
        }.since(8),
    }
}

// No version of it is flexible.
api! {
    flexible since 32767;
    OffsetDeleteRequest {
        group_id: TEXT,
        topics: many! { name: TEXT, partitions: many! { partition_index: I32 } },
    }
    OffsetDeleteResponse {
        error_code: I16, throttle_time_ms: I32,
        topics: many! { name: TEXT, partitions: PARTITION_ERRORS },
    }
}

api! {
    flexible since 3;
    ListGroupsRequest { states_filter: TEXTS.since(4), types_filter: TEXTS.since(5) }
    ListGroupsResponse {
        throttle_time_ms: I32.since(1), error_code: I16,
        groups: many! {
            group_id: TEXT, protocol_type: TEXT, group_state: TEXT.since(4), group_type: TEXT.since(5),
        },
    }
}

api! {
    flexible since 5;
    DescribeGroupsRequest { groups: TEXTS, include_authorized_operations: BOOL.since(3) }
    DescribeGroupsResponse {
        throttle_time_ms: I32.since(1),
        groups: many! {
            error_code: I16, error_message: TEXT.since(6), group_id: TEXT, group_state: TEXT,
            protocol_type: TEXT, protocol_data: TEXT,
            members: many! {
                member_id: TEXT, group_instance_id: TEXT.since(4), client_id: TEXT, client_host: TEXT,
                member_metadata: BLOB, member_assignment: BLOB,
            },
            authorized_operations: I32.since(3),
        },
    }
}

api! {
    flexible since 2;
    DeleteGroupsRequest { groups_names: TEXTS }
    DeleteGroupsResponse { throttle_time_ms: I32, results: many! { group_id: TEXT, error_code: I16 } }
}

api! {
    flexible since 0;
    ConsumerGroupHeartbeatRequest {
        group_id: TEXT, member_id: TEXT, member_epoch: I32, instance_id: TEXT, rack_id: TEXT,
        rebalance_timeout_ms: I32, subscribed_topic_names: TEXTS,
        subscribed_topic_regex: TEXT.since(1), server_assignor: TEXT,
        topic_partitions: many! { topic_id: UUID, partitions: I32S },
    }
    ConsumerGroupDescribeRequest { group_ids: TEXTS, include_authorized_operations: BOOL }
    ConsumerGroupDescribeResponse {
        throttle_time_ms: I32,
        groups: many! {
            error_code: I16, error_message: TEXT, group_id: TEXT, group_state: TEXT,
            group_epoch: I32, assignment_epoch: I32, assignor_name: TEXT,
            members: many! {
                member_id: TEXT, instance_id: TEXT, rack_id: TEXT, member_epoch: I32,
                client_id: TEXT, client_host: TEXT,
                subscribed_topic_names: TEXTS, subscribed_topic_regex: TEXT,
                assignment: DESCRIBED_ASSIGNMENT, target_assignment: DESCRIBED_ASSIGNMENT,
                member_type: I8.since(1),
            },
            authorized_operations: I32,
        },
    }
}
