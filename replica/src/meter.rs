//! A partition's recent traffic, which is its load on its shard.

use std::cell::Cell;
use std::time::Instant;

/// A byte's weight in the rate falls to a third in about this long.
const MEMORY_SECS: f64 = 5.0;

#[derive(Clone, Debug, Default)]
pub struct Meter(Cell<Option<(f64, Instant)>>);

impl Meter {
    pub fn count(&self, bytes: usize, now: Instant) {
        self.0.set(Some((self.bytes(now) + bytes as f64, now)));
    }

    pub fn bytes_per_sec(&self, now: Instant) -> u64 {
        (self.bytes(now) / MEMORY_SECS) as u64
    }

    /// Goes on from where `other` is.
    pub fn continue_from(&self, other: &Self) {
        self.0.set(other.0.get());
    }

    fn bytes(&self, now: Instant) -> f64 {
        let faded =
            |(bytes, at): (f64, Instant)| bytes * (-(now - at).as_secs_f64() / MEMORY_SECS).exp();
        self.0.get().map_or(0.0, faded)
    }
}

#[test]
fn a_steady_rate_is_shown_and_then_fades() {
    let (meter, start) = (Meter::default(), Instant::now());
    let at = |ms| start + std::time::Duration::from_millis(ms);
    (0..3000).for_each(|step| meter.count(10_000, at(10 * step)));
    assert!(meter.bytes_per_sec(at(30_000)).abs_diff(1_000_000) < 10_000);
    assert!(meter.bytes_per_sec(at(60_000)) < 3000);
}
