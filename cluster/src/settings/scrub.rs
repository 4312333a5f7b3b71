//! A node's settings for the scrub.

use std::time::Duration;

use super::declaration::Kind::{Boolean, Long};
use super::declaration::{LONG_MAX, Setting};
use super::values::Values;

#[derive(Clone, Debug)]
pub struct ScrubSettings {
    pub is_enabled: bool,
    /// From the start of one round to that of the next.
    pub interval: Duration,
    /// For all shards together.
    pub bytes_per_sec: u64,
}

impl ScrubSettings {
    pub(super) fn read(values: &Values) -> Self {
        Self {
            is_enabled: values.get("log.scrub.enable"),
            interval: Duration::from_millis(values.get("log.scrub.interval.ms")),
            bytes_per_sec: values.get("log.scrub.max.bytes.per.second"),
        }
    }
}

#[rustfmt::skip]
pub(super) fn declarations() -> Vec<Setting> {
    vec![
        Setting::new("log.scrub.enable", Boolean, true,
            "Whether the logs are read again in the background, and damage is repaired from a replica or \
             a mirror's source."),
        Setting::new("log.scrub.interval.ms", Long(1, LONG_MAX), 604_800_000,
            "How often a round of the scrub begins. One that takes longer is followed by the next at once."),
        Setting::new("log.scrub.max.bytes.per.second", Long(1 << 20, LONG_MAX), 16 << 20,
            "The most that the scrub reads, split between the shards."),
    ]
}
