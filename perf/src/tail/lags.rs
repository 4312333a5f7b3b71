//! A probe's samples, and their percentiles.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use serde::Serialize;

/// One record's way.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// When the schedule had it sent, whenever it really was.
    pub due: Instant,
    pub acknowledged: Instant,
    pub arrived: Instant,
}

#[derive(Clone, Debug, Default)]
pub struct Lags(pub Vec<Sample>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Percentiles {
    pub samples: u64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub p999_ms: f64,
    pub max_ms: f64,
}

impl Lags {
    /// From the source's acknowledgement to the consumer. A record that came before it counts as 0.
    pub fn lag(&self) -> Result<Percentiles> {
        Percentiles::of(self.0.iter().map(|it| it.arrived - it.acknowledged))
    }

    /// From the schedule to the consumer, so with the source's part and the producer's lateness.
    pub fn end_to_end(&self) -> Result<Percentiles> {
        Percentiles::of(self.0.iter().map(|it| it.arrived - it.due))
    }

    /// The samples that were due within one of `spans`.
    pub fn due_within(&self, spans: &[Range<Instant>]) -> Self {
        let within = |it: &&Sample| spans.iter().any(|span| span.contains(&it.due));
        Self(self.0.iter().filter(within).copied().collect())
    }
}

impl Percentiles {
    /// To a microsecond, or to three digits if that is coarser. Fails without a sample.
    pub fn of(times: impl IntoIterator<Item = Duration>) -> Result<Self> {
        let mut micros = Histogram::<u64>::new(3)?;
        for time in times {
            micros.record(time.as_micros() as u64)?;
        }
        ensure!(!micros.is_empty(), "the run was too short to take a sample");
        let at = |quantile| micros.value_at_quantile(quantile) as f64 / 1e3;
        Ok(Self {
            samples: micros.len(),
            p50_ms: at(0.5),
            p99_ms: at(0.99),
            p999_ms: at(0.999),
            max_ms: at(1.0),
        })
    }
}

#[test]
fn a_stall_weighs_as_much_as_the_records_that_were_due_during_it() {
    let (start, micros) = (Instant::now(), Duration::from_micros);
    // Each record beats its acknowledgement, except the last twenty, which all come at once.
    let lags = Lags(Vec::from_iter((0..1000).map(|n| Sample {
        due: start + micros(n * 10),
        acknowledged: start + micros(n * 10 + 5),
        arrived: start + micros(if n < 980 { n * 10 + 2 } else { 11_005 }),
    })));
    let lag = lags.lag().unwrap();
    assert_eq!((lag.p50_ms, lag.p99_ms, lag.max_ms), (0.0, 1.1, 1.2));
    assert_eq!(lags.end_to_end().unwrap().p50_ms, 0.002);
    assert_eq!(lags.due_within(&[start..start + micros(100)]).0.len(), 10);
    assert!(lags.due_within(&[]).lag().is_err());
}
