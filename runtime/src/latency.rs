//! How long things have taken. One thread records, and hands out summaries that can be added up.

use std::cell::{Cell, RefCell};
use std::ops::AddAssign;
use std::time::Duration;

use hdrhistogram::Histogram;

/// Anything longer counts as this long, though not in the sum.
const LONGEST_MICROS: u64 = 1 << 28;
/// A recorded time is within 1% of the real one.
const SIGNIFICANT_DIGITS: u8 = 2;

pub struct Latencies {
    micros: RefCell<Histogram<u64>>,
    sum: Cell<Duration>,
}

impl Default for Latencies {
    fn default() -> Self {
        let micros = Histogram::new_with_max(LONGEST_MICROS, SIGNIFICANT_DIGITS);
        Self {
            micros: RefCell::new(micros.expect("the bounds are valid")),
            sum: Cell::default(),
        }
    }
}

impl Latencies {
    pub fn record(&self, time: Duration) {
        let micros = u64::try_from(time.as_micros()).unwrap_or(u64::MAX);
        self.micros.borrow_mut().saturating_record(micros);
        self.sum.update(|sum| sum.saturating_add(time));
    }

    pub fn distribution(&self) -> Distribution {
        let micros = self.micros.borrow();
        let mut below = 0;
        let mut from = 0;
        let within = Distribution::BOUNDS_MICROS.map(|bound| {
            below += micros.count_between(from, bound);
            from = micros.next_non_equivalent(bound);
            below
        });
        Distribution {
            within,
            count: micros.len(),
            sum: self.sum.get(),
        }
    }

    /// `None` before the first record.
    pub fn quantile(&self, quantile: f64) -> Option<Duration> {
        let micros = self.micros.borrow();
        (!micros.is_empty()).then(|| Duration::from_micros(micros.value_at_quantile(quantile)))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Distribution {
    /// How many took at most each of [`Self::BOUNDS_MICROS`].
    pub within: [u64; Self::BOUNDS_MICROS.len()],
    pub count: u64,
    pub sum: Duration,
}

impl Distribution {
    #[rustfmt::skip]
    pub const BOUNDS_MICROS: [u64; 17] = [
        100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
        1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000,
    ];
}

impl AddAssign for Distribution {
    fn add_assign(&mut self, other: Self) {
        for (own, theirs) in self.within.iter_mut().zip(other.within) {
            *own += theirs;
        }
        self.count += other.count;
        self.sum += other.sum;
    }
}

#[test]
fn each_time_counts_within_every_bound_that_it_does_not_pass() {
    let latencies = Latencies::default();
    assert_eq!(latencies.quantile(0.5), None);
    for micros in [0, 100, 101, 900, 20_000_000, 3_600_000_000] {
        latencies.record(Duration::from_micros(micros));
    }
    let mut twice = latencies.distribution();
    assert_eq!(twice.within[..4], [2, 3, 3, 4]);
    assert_eq!(twice.within[15..], [4, 5]);
    twice += latencies.distribution();
    assert_eq!((twice.within[0], twice.count), (4, 12));
    assert_eq!(twice.sum.as_micros(), 2 * 3_620_001_101);
    assert_eq!(latencies.quantile(0.5), Some(Duration::from_micros(101)));
}
