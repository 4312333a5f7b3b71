//! A node's settings for consumer groups and their offsets.

use super::SettingsError;
use super::declaration::Kind::Int;
use super::declaration::{INT_MAX, Setting};
use super::values::Values;

#[derive(Clone, Debug)]
pub struct GroupSettings {
    pub topic_partitions: usize,
    pub topic_segment_bytes: u64,
}

impl GroupSettings {
    pub(super) fn read(values: &Values) -> Result<Self, SettingsError> {
        Ok(Self {
            topic_partitions: values.get("offsets.topic.num.partitions"),
            topic_segment_bytes: values.get("offsets.topic.segment.bytes"),
        })
    }
}

#[rustfmt::skip]
pub(super) fn declarations() -> Vec<Setting> {
    vec![
        Setting::new("offsets.topic.num.partitions", Int(1, 1000), 50,
            "The partitions of `__consumer_offsets`. It applies when that topic is created."),
        Setting::new("offsets.topic.segment.bytes", Int(1024, INT_MAX), 100 << 20,
            "The `segment.bytes` that `__consumer_offsets` is created with."),
    ]
}
