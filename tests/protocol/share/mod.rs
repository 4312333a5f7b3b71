//! Share groups. The broker allows brief and long locks and sessions.

mod acknowledging;
mod admin;
mod fetching;
mod heartbeats;
mod log_shapes;
pub mod newer;
mod offsets;
mod other_kinds;
pub mod queue;
mod sessions;

use kafka_protocol::messages::ApiKey;

/// The APIs that these scenarios try at every version.
pub const COVERED: &[ApiKey] = &[
    ApiKey::ShareGroupHeartbeat,
    ApiKey::ShareGroupDescribe,
    ApiKey::ShareFetch,
    ApiKey::ShareAcknowledge,
    ApiKey::DescribeShareGroupOffsets,
    ApiKey::AlterShareGroupOffsets,
    ApiKey::DeleteShareGroupOffsets,
];
