//! When a topic's batches come into being, for a topic that does not hold them all from the start.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// Batch `serial` appears `serial` intervals after the release. The partitions take turns.
pub struct Schedule {
    interval: Duration,
    released_at: OnceLock<Instant>,
}

impl Schedule {
    /// With no interval, all appear at once.
    pub fn every(interval: Duration) -> Self {
        Self {
            interval,
            released_at: OnceLock::new(),
        }
    }

    /// Starts the schedule, unless it has started, and says when that was.
    pub fn release(&self) -> Instant {
        *self.released_at.get_or_init(Instant::now)
    }

    /// When a batch appears, if the schedule has started.
    pub fn due(&self, serial: u64) -> Option<Instant> {
        let nanos = self.interval.as_nanos() as u64 * serial;
        Some(*self.released_at.get()? + Duration::from_nanos(nanos))
    }

    /// How many batches have appeared, if the topic is long enough.
    pub fn count_at(&self, now: Instant) -> u64 {
        let released_at = self.released_at.get();
        let Some(age) = released_at.and_then(|&at| now.checked_duration_since(at)) else {
            return 0;
        };
        let intervals = age.as_nanos().checked_div(self.interval.as_nanos());
        intervals.map_or(u64::MAX, |intervals| intervals as u64 + 1)
    }
}
