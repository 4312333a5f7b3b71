//! What some fetchers of one shard have done, for the metrics.

use std::cell::Cell;
use std::ops::AddAssign;
use std::time::Duration;

use doppel_runtime::{Distribution, Latencies};

#[derive(Default)]
pub struct FetchTally {
    pub(super) latencies: Latencies,
    pub(super) received_bytes: Cell<u64>,
    pub(super) failures: Cell<u64>,
    pub(super) throttled_here: Cell<Duration>,
    pub(super) throttled_by_source: Cell<Duration>,
}

impl FetchTally {
    pub fn figures(&self) -> FetchFigures {
        FetchFigures {
            latencies: self.latencies.distribution(),
            received_bytes: self.received_bytes.get(),
            failures: self.failures.get(),
            throttled_here: self.throttled_here.get(),
            throttled_by_source: self.throttled_by_source.get(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct FetchFigures {
    /// From a request to the end of its response, if that had records.
    pub latencies: Distribution,
    /// Of records, also those that were not stored.
    pub received_bytes: u64,
    /// The attempts that did not reach the broker, or made no sense of it.
    pub failures: u64,
    /// The waits for this node's own rates, and those that the other side's quota asked for.
    pub throttled_here: Duration,
    pub throttled_by_source: Duration,
}

impl AddAssign for FetchFigures {
    fn add_assign(&mut self, other: Self) {
        self.latencies += other.latencies;
        self.received_bytes += other.received_bytes;
        self.failures += other.failures;
        self.throttled_here += other.throttled_here;
        self.throttled_by_source += other.throttled_by_source;
    }
}
