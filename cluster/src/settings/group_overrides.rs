//! The settings that one consumer group can have of its own.

use std::time::Duration;

use crate::Image;

const SESSION_TIMEOUT: &str = "consumer.session.timeout.ms";
const HEARTBEAT_INTERVAL: &str = "consumer.heartbeat.interval.ms";

/// Where one is `None`, the node's setting holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupOverrides {
    pub consumer_session_timeout: Option<Duration>,
    pub consumer_heartbeat_interval: Option<Duration>,
}

impl Image {
    pub fn group_overrides(&self, group_id: &str) -> GroupOverrides {
        let set = self.group_settings(group_id);
        let millis = |key| set.get(key)?.parse().ok().map(Duration::from_millis);
        GroupOverrides {
            consumer_session_timeout: millis(SESSION_TIMEOUT),
            consumer_heartbeat_interval: millis(HEARTBEAT_INTERVAL),
        }
    }
}
