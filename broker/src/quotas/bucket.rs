//! One quota's account, which the connections of all shards share without a lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// It holds only the moment by which all that was spent will have been earned. Times count from
/// any one moment.
pub(crate) struct Bucket {
    per_sec: f64,
    /// How far ahead of its rate a client may be.
    burst: Duration,
    earned_at_ns: AtomicU64,
}

impl Bucket {
    pub(crate) fn new(per_sec: f64, burst: Duration) -> Self {
        Self {
            per_sec,
            burst,
            earned_at_ns: AtomicU64::new(0),
        }
    }

    /// What may be spent at once without a debt.
    pub(super) fn capacity(&self) -> f64 {
        self.per_sec * self.burst.as_secs_f64()
    }

    pub(crate) fn spend(&self, amount: f64, now: Duration) {
        let (cost_ns, now_ns) = ((amount / self.per_sec * 1e9) as u64, now.as_nanos() as u64);
        let add = |earned_at_ns: u64| earned_at_ns.max(now_ns).saturating_add(cost_ns);
        self.earned_at_ns.update(Relaxed, Relaxed, add);
    }

    /// The wait until the client is within its quota again.
    pub(crate) fn debt(&self, now: Duration) -> Duration {
        self.earned_at().saturating_sub(now + self.burst)
    }

    /// Whether a new bucket would do as well.
    pub(super) fn is_full(&self, now: Duration) -> bool {
        self.earned_at() <= now
    }

    fn earned_at(&self) -> Duration {
        Duration::from_nanos(self.earned_at_ns.load(Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_client_that_waits_out_each_debt_gets_one_burst_and_then_the_rate() {
        for step in [10.0, 700.0, 25_000.0] {
            let bucket = Bucket::new(1000.0, 10 * SECOND);
            let (mut now, mut spent) = (Duration::ZERO, 0.0);
            while now < 100 * SECOND {
                bucket.spend(step, now);
                spent += step;
                now += bucket.debt(now);
            }
            let allowed = 1000.0 * now.as_secs_f64() + bucket.capacity();
            assert!((spent - allowed).abs() < 1.0, "{spent} of {allowed}");
        }
    }

    #[test]
    fn a_long_silence_saves_up_no_more_than_the_burst() {
        let (bucket, now) = (Bucket::new(1000.0, 10 * SECOND), 3600 * SECOND);
        bucket.spend(12_000.0, now);
        assert_eq!(bucket.debt(now), 2 * SECOND);
        assert!(!bucket.is_full(now + 11 * SECOND) && bucket.is_full(now + 12 * SECOND));
    }

    #[test]
    fn a_rate_of_next_to_nothing_does_not_overflow() {
        for per_sec in [0.0, f64::MIN_POSITIVE] {
            let bucket = Bucket::new(per_sec, SECOND);
            (0..2).for_each(|_| bucket.spend(1e8, SECOND));
            assert!(bucket.debt(SECOND) > 86_400 * SECOND);
        }
    }
}
