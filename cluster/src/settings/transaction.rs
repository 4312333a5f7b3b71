//! A node's settings for producers and transactions.

use super::SettingsError;
use super::declaration::Kind::{Boolean, Int, Long};
use super::declaration::{INT_MAX, LONG_MAX, Setting};
use super::values::Values;

const TIMEOUT_CHECK_INTERVAL: &str = "transaction.abort.timed.out.transaction.cleanup.interval.ms";
const EXPIRATION_CHECK_INTERVAL: &str =
    "transaction.remove.expired.transaction.cleanup.interval.ms";

#[derive(Clone, Debug)]
pub struct TransactionSettings {
    pub topic_partitions: usize,
    pub topic_segment_bytes: u64,
    pub memory_bytes: usize,
    pub max_timeout_ms: i32,
    pub timeout_check_interval_ms: i64,
    pub id_expiration_ms: i64,
    pub id_expiration_check_interval_ms: i64,
    pub verifies_partitions: bool,
    pub producer_expiration_ms: i64,
    pub producer_expiration_check_interval_ms: i64,
}

impl TransactionSettings {
    pub(super) fn read(values: &Values) -> Result<Self, SettingsError> {
        Ok(Self {
            topic_partitions: values.get("transaction.state.log.num.partitions"),
            topic_segment_bytes: values.get("transaction.state.log.segment.bytes"),
            memory_bytes: values.get("transaction.coordinator.memory.bytes"),
            max_timeout_ms: values.get("transaction.max.timeout.ms"),
            timeout_check_interval_ms: values.get(TIMEOUT_CHECK_INTERVAL),
            id_expiration_ms: values.get("transactional.id.expiration.ms"),
            id_expiration_check_interval_ms: values.get(EXPIRATION_CHECK_INTERVAL),
            verifies_partitions: values.get("transaction.partition.verification.enable"),
            producer_expiration_ms: values.get("producer.id.expiration.ms"),
            producer_expiration_check_interval_ms: values
                .get("producer.id.expiration.check.interval.ms"),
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
        Setting::new("transaction.coordinator.memory.bytes", Long(1 << 20, LONG_MAX), 256 << 20,
            "The memory for all the node's transactional IDs. New ones are refused once seven eighths are taken."),
        Setting::new("transaction.max.timeout.ms", Int(1, INT_MAX), 900_000,
            "The longest `transaction.timeout.ms` that a producer may ask for."),
        Setting::new(TIMEOUT_CHECK_INTERVAL, Int(1, INT_MAX), 10_000,
            "How often transactions that have timed out are aborted."),
        Setting::new("transactional.id.expiration.ms", Int(1, INT_MAX), 604_800_000,
            "How long a transactional ID is kept after its last use."),
        Setting::new(EXPIRATION_CHECK_INTERVAL, Int(1, INT_MAX), 3_600_000,
            "How often expired transactional IDs are removed."),
        Setting::new("transaction.partition.verification.enable", Boolean, true,
            "Whether an older client's write is refused unless it has added the partition to its transaction."),
        Setting::new("producer.id.expiration.ms", Int(1, INT_MAX), 86_400_000,
            "How long a partition remembers a producer, counted from its last record's timestamp."),
        Setting::new("producer.id.expiration.check.interval.ms", Int(1, INT_MAX), 600_000,
            "How often expired producers are forgotten."),
    ]
}
