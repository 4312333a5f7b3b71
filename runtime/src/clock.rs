//! The system's clock, which may be set at any time, and how to notice that.

use std::cell::Cell;
use std::time::{Instant, SystemTime};

/// A smaller difference may only mean that the thread lost its CPU between reading the two clocks.
const LEAST_STEP_MS: i64 = 500;

/// Milliseconds since 1970, as Kafka counts time.
pub fn now_ms() -> i64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_millis() as i64
}

/// Compares the system's clock with the time that has really passed. It is for whoever keeps deadlines
/// in the same unit as the times that it stores.
pub struct ClockWatch {
    began: Instant,
    /// What the system's clock, as it is set now, would have shown then.
    began_ms: Cell<i64>,
}

impl Default for ClockWatch {
    fn default() -> Self {
        Self {
            began: Instant::now(),
            began_ms: Cell::new(now_ms()),
        }
    }
}

impl ClockWatch {
    /// How far the clock has been set forward since the last [`Self::take_step`], if it has been set.
    pub fn step_ms(&self) -> Option<i64> {
        let step_ms = now_ms() - self.began.elapsed().as_millis() as i64 - self.began_ms.get();
        (step_ms.abs() >= LEAST_STEP_MS).then_some(step_ms)
    }

    pub fn take_step(&self) -> Option<i64> {
        self.step_ms()
            .inspect(|step_ms| self.began_ms.update(|it| it + step_ms))
    }
}

#[test]
fn a_step_in_either_direction_is_told_once() {
    for hours in [1, -1] {
        let watch = ClockWatch::default();
        watch.began_ms.update(|it| it - hours * 3_600_000);
        let told = watch.take_step().unwrap() + watch.take_step().unwrap_or(0);
        assert_eq!((told as f64 / 3_600_000.0).round() as i64, hours);
        assert!(watch.step_ms().is_none_or(|it| it.abs() < 60_000));
    }
}
