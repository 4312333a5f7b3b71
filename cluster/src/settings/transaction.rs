//! A node's settings for producers and transactions.

use super::SettingsError;
use super::declaration::Kind::Int;
use super::declaration::{INT_MAX, Setting};
use super::values::Values;

#[derive(Clone, Debug)]
pub struct TransactionSettings {
    pub topic_partitions: usize,
    pub topic_segment_bytes: u64,
}

impl TransactionSettings {
    pub(super) fn read(values: &Values) -> Result<Self, SettingsError> {
        Ok(Self {
            topic_partitions: values.get("transaction.state.log.num.partitions"),
            topic_segment_bytes: values.get("transaction.state.log.segment.bytes"),
        })
    }
}

#[rustfmt::skip]
pub(super) fn declarations() -> Vec<Setting> {
    vec![
        Setting::new("transaction.state.log.num.partitions", Int(1, 1000), 50,
            "The partitions of `__transaction_state`. It applies when that topic is created."),
        Setting::new("transaction.state.log.segment.bytes", Int(1024, INT_MAX), 100 << 20,
            "The `segment.bytes` that `__transaction_state` is created with."),
    ]
}
