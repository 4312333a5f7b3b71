//! A node's settings for retention and compaction.

use std::time::Duration;

use super::declaration::Kind::{self, Boolean, Form, Long};
use super::declaration::{LONG_MAX, Setting};
use super::values::Values;
use super::{SettingsError, ValueType};

#[derive(Clone, Debug)]
pub struct CleanerSettings {
    pub first_retention_check: Duration,
    pub retention_check_interval: Duration,
    pub compacts: bool,
    pub backoff: Duration,
    /// For all shards together.
    pub dedupe_buffer_bytes: usize,
    /// For all shards together.
    pub io_max_bytes_per_sec: f64,
}

impl CleanerSettings {
    pub(super) fn read(values: &Values) -> Result<Self, SettingsError> {
        let millis = |name| Duration::from_millis(values.get(name));
        let interval = millis("log.retention.check.interval.ms");
        let first = values
            .optional("log.initial.task.delay.ms")
            .map(Duration::from_millis);
        Ok(Self {
            first_retention_check: first.unwrap_or(interval.min(Duration::from_secs(30))),
            retention_check_interval: interval,
            compacts: values.get("log.cleaner.enable"),
            backoff: millis("log.cleaner.backoff.ms"),
            dedupe_buffer_bytes: values.get("log.cleaner.dedupe.buffer.size"),
            io_max_bytes_per_sec: values.get("log.cleaner.io.max.bytes.per.second"),
        })
    }
}

const BYTES_PER_SEC: Kind = Form(ValueType::Double, "a number from 1 up", |text| {
    text.parse().is_ok_and(|rate: f64| rate >= 1.0)
});

#[rustfmt::skip]
pub(super) fn declarations() -> Vec<Setting> {
    vec![
        Setting::new("log.retention.check.interval.ms", Long(1, LONG_MAX), 300_000,
            "How often each shard looks for segments that retention removes."),
        Setting::optional("log.initial.task.delay.ms", Long(0, LONG_MAX),
            "The wait before the first such check, and before the scrub begins. Left out, it is the interval, up to 30 s."),
        Setting::new("log.cleaner.enable", Boolean, true,
            "Whether logs are compacted. Without it the internal topics grow for ever."),
        Setting::new("log.cleaner.backoff.ms", Long(0, LONG_MAX), 15_000,
            "How long a shard waits between its rounds of compaction. At least 10 ms are waited."),
        Setting::new("log.cleaner.dedupe.buffer.size", Long(0, LONG_MAX), 128 << 20,
            "The most memory for the keys of the logs that are being compacted, split between the \
             shards. A key takes 27 bytes, and a log with more keys takes several passes."),
        Setting::new("log.cleaner.io.max.bytes.per.second", BYTES_PER_SEC, "1.7976931348623157E308",
            "The most that compaction reads and writes, split between the shards."),
    ]
}
