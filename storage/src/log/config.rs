//! What a topic's settings ask of its logs.

#[derive(Clone, Copy, Debug)]
pub struct LogConfig {
    pub segment_bytes: u64,
    /// Measured between record timestamps, as Kafka does.
    pub segment_ms: i64,
    /// The most that a segment takes off `segment_ms`.
    pub segment_jitter_ms: i64,
    /// [`super::Log::append`] syncs once this many offsets are not durable.
    pub flush_messages: i64,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub compaction: Option<Compaction>,
    /// How long a mirror holds back a move of the source's log start.
    pub delete_delay_ms: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct Compaction {
    pub delete_retention_ms: i64,
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    pub min_dirty_ratio: f64,
}

/// A log that keeps everything.
impl Default for LogConfig {
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            segment_ms: i64::MAX,
            segment_jitter_ms: 0,
            flush_messages: i64::MAX,
            retention_ms: None,
            retention_bytes: None,
            compaction: None,
            delete_delay_ms: 0,
        }
    }
}

impl LogConfig {
    /// The age at which a segment rolls. `opened_at` and the log's name stand in for chance, so that
    /// it is the same after a restart.
    pub(super) fn roll_ms(&self, log: &str, opened_at: i64) -> i64 {
        let max_lag_ms = self.compaction.map_or(i64::MAX, |it| it.max_lag_ms);
        let longest = self.segment_ms.min(max_lag_ms);
        match self.segment_jitter_ms.min(longest) {
            ..=0 => longest,
            jitter => {
                let chance = crc32c::crc32c_append(opened_at as u32, log.as_bytes());
                longest - ((i128::from(jitter) * i128::from(chance)) >> 32) as i64
            }
        }
    }
}

#[test]
fn jitter_spreads_the_rolls_of_logs_within_its_bound() {
    let config = LogConfig {
        segment_ms: 1000,
        segment_jitter_ms: 100,
        ..LogConfig::default()
    };
    let ages = (0..50).map(|partition| config.roll_ms(&format!("t-{partition}"), 7));
    let ages = std::collections::BTreeSet::from_iter(ages);
    assert!(ages.len() > 20 && ages.iter().all(|age| (901..=1000).contains(age)));
}
