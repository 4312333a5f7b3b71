//! A node's settings for the partitions that it follows.

use std::time::Duration;

use super::declaration::Kind::Int;
use super::declaration::{INT_MAX, RATE, Setting, rate_limit};
use super::values::Values;
use super::{NodeSettings, SettingsError};

pub(super) const FOLLOWER_RATE: &str = "follower.replication.throttled.rate";

#[derive(Clone, Debug)]
pub struct FollowerSettings {
    pub fetchers: usize,
    pub longest_backoff: Duration,
    pub max_wait_ms: i32,
    pub min_bytes: i32,
    pub partition_max_bytes: i32,
    pub response_max_bytes: i32,
    pub socket_timeout: Duration,
    pub receive_buffer_bytes: Option<usize>,
}

impl FollowerSettings {
    pub(super) fn read(values: &Values) -> Result<Self, SettingsError> {
        let millis = |name| Duration::from_millis(values.get(name));
        let buffer_bytes: i32 = values.get("replica.socket.receive.buffer.bytes");
        let (max_wait_ms, lag_key) = (
            values.get("replica.fetch.wait.max.ms"),
            "replica.lag.time.max.ms",
        );
        if let Some(lag_ms) = values.given(lag_key).and_then(|it| it.parse::<i64>().ok())
            && i64::from(max_wait_ms) > lag_ms
        {
            let problem = format!(
                "it is {max_wait_ms}, so followers would drop out of sync; keep it at most {lag_key}, {lag_ms}"
            );
            return Err(SettingsError::unusable(
                "replica.fetch.wait.max.ms",
                problem,
            ));
        }
        Ok(Self {
            fetchers: values.get("num.replica.fetchers"),
            longest_backoff: millis("replica.fetch.backoff.ms"),
            max_wait_ms,
            min_bytes: values.get("replica.fetch.min.bytes"),
            partition_max_bytes: values.get("replica.fetch.max.bytes"),
            response_max_bytes: values.get("replica.fetch.response.max.bytes"),
            socket_timeout: millis("replica.socket.timeout.ms"),
            receive_buffer_bytes: (buffer_bytes > 0).then_some(buffer_bytes as usize),
        })
    }
}

impl NodeSettings {
    /// In bytes a second.
    pub fn follower_throttled_rate(&self) -> Option<u64> {
        let given = self.given(&[FOLLOWER_RATE]).next();
        rate_limit(given.map(|(_, value, _)| value))
    }
}

#[rustfmt::skip]
pub(super) fn declarations() -> Vec<Setting> {
    vec![
        Setting::new("num.replica.fetchers", Int(1, 64), 1,
            "The fetchers, each with a connection, for each shard, data folder and leading node. \
             Replicas that are catching up have as many again."),
        Setting::new("replica.fetch.backoff.ms", Int(0, INT_MAX), 1000,
            "The longest wait before a follower tries again after an error. The first is 10 ms."),
        Setting::new("replica.fetch.wait.max.ms", Int(0, INT_MAX), 500,
            "How long the leader may hold a follower's fetch that has too little data."),
        Setting::new("replica.fetch.min.bytes", Int(0, INT_MAX), 1,
            "The data that the leader waits for before it answers a follower."),
        Setting::new("replica.fetch.max.bytes", Int(1, INT_MAX), 1 << 20,
            "The data that a follower asks of one partition in a fetch. A larger batch still comes whole."),
        Setting::new("replica.fetch.response.max.bytes", Int(1, INT_MAX), 10 << 20,
            "The data that a follower asks of all partitions in a fetch."),
        Setting::new("replica.socket.timeout.ms", Int(1, INT_MAX), 30_000,
            "How long a follower waits for an overdue answer before it connects again."),
        Setting::new("replica.socket.receive.buffer.bytes", Int(-1, INT_MAX), -1,
            "The receive buffer of a follower's socket. With -1 or 0 the kernel tunes it."),
        Setting::optional(FOLLOWER_RATE, RATE,
            "The most bytes a second that the node fetches for the replicas that are out of sync and in \
             their topic's `follower.replication.throttled.replicas`. It can be changed at run time."),
    ]
}
