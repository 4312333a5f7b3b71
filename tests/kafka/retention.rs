//! Retention and compaction beside a real Kafka.

use crate::peer::shared::LoneBroker;

impl LoneBroker {
    /// Its timers are always short.
    pub fn start_cleaning() -> Self {
        Self::start()
    }
}
