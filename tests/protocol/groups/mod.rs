//! Consumer groups and their offsets. The broker has no initial delay, and allows short sessions.

mod admin;
mod classic;
mod consumer;
mod migration;
mod offsets;
mod static_members;

use kafka_protocol::messages::ApiKey;

/// The APIs that these scenarios try at every version.
pub const COVERED: &[ApiKey] = &[
    ApiKey::OffsetCommit,
    ApiKey::OffsetFetch,
    ApiKey::JoinGroup,
    ApiKey::Heartbeat,
    ApiKey::LeaveGroup,
    ApiKey::SyncGroup,
    ApiKey::DescribeGroups,
    ApiKey::ListGroups,
    ApiKey::DeleteGroups,
    ApiKey::OffsetDelete,
    ApiKey::ConsumerGroupHeartbeat,
    ApiKey::ConsumerGroupDescribe,
];
