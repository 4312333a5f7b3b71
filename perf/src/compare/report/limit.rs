//! What kept a system from being faster.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{LinkFigures, Round, spread};

/// Something that is busy for this share of a turn is taken to be full.
const FULL: f64 = 0.85;
/// A system that gets less than this share of its busy CPUs is not alone there.
const CROWDED: f64 = 0.65;
/// A turn that waits this share of its time for the last flush was held up by the disk too.
const LONG_FLUSH: f64 = 0.15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    #[serde(rename = "destination CPU")]
    DestinationCpu,
    #[serde(rename = "destination CPU, then flush")]
    DestinationCpuThenFlush,
    /// It was full, but much of that was the kernel's threads or other programs.
    #[serde(rename = "destination CPU, shared")]
    SharedCpu,
    #[serde(rename = "source CPU")]
    SourceCpu,
    #[serde(rename = "disk")]
    Disk,
    #[serde(rename = "link")]
    Link,
    /// TCP's window, or the most that one Fetch brings in a round trip.
    #[serde(rename = "window")]
    Window,
    #[serde(rename = "offered rate")]
    OfferedRate,
    /// The source, the destination and the disk waited for one another.
    #[serde(rename = "nothing full")]
    NothingFull,
}

impl Limit {
    pub fn of(rounds: &[Round], link: Option<&LinkFigures>) -> Self {
        let median = |of: fn(&Round) -> Option<f64>| {
            spread(rounds.iter().filter_map(of)).map_or(0.0, |range| range.median)
        };
        let destination = median(|it| Some(it.destination_busy));
        let source = median(|it| Some(it.source_busy));
        let flush =
            median(|it| Some(1.0 - it.figures.mb_per_sec? / it.figures.unflushed_mb_per_sec?));
        let own = median(|it| Some(it.destination_share));
        // The source rests during the flush. If that is nearly the whole turn, its load says nothing.
        let source_was_full = source >= FULL * if flush < FULL { 1.0 - flush } else { 1.0 };
        if destination >= FULL && own < destination * CROWDED {
            Self::SharedCpu
        } else if destination >= FULL * (1.0 - flush) && (LONG_FLUSH..FULL).contains(&flush) {
            Self::DestinationCpuThenFlush
        } else if destination >= FULL {
            Self::DestinationCpu
        } else if source_was_full && median(|it| Some(it.source_share)) >= source / 2.0 {
            Self::SourceCpu
        } else if rounds.iter().any(|it| it.figures.lag_p99_ms.is_some()) {
            Self::OfferedRate
        } else if let Some(link) = link {
            let line_is_full =
                source >= FULL && median(|it| Some(it.delay_line_share)) >= source / 2.0;
            match line_is_full || median(|it| it.figures.mb_per_sec) >= FULL * link.mb_per_sec {
                true => Self::Link,
                false => Self::Window,
            }
        } else if median(|it| it.disk_busy) >= FULL || flush >= LONG_FLUSH {
            Self::Disk
        } else {
            Self::NothingFull
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[test]
fn the_limit_is_what_was_full() {
    let limit = |link_mb_per_sec: Option<f64>, change: fn(&mut Round)| {
        let mut round = Round::default();
        round.figures.mb_per_sec = Some(100.0);
        change(&mut round);
        let link = link_mb_per_sec.map(|mb_per_sec| LinkFigures {
            round_trip_ms: 100.0,
            mb_per_sec,
            congestion_control: String::new(),
        });
        Limit::of(&[round], link.as_ref()).to_string()
    };
    let alone = |it: &mut Round| (it.destination_busy, it.destination_share) = (0.9, 0.8);
    assert_eq!(limit(None, alone), "destination CPU");
    assert_eq!(
        limit(None, |it| it.destination_busy = 0.9),
        "destination CPU, shared"
    );
    assert_eq!(
        limit(None, |it| (it.source_busy, it.source_share) = (0.9, 0.8)),
        "source CPU"
    );
    // A loop device's thread can fill the source's CPU.
    assert_eq!(
        limit(None, |it| (it.source_busy, it.disk_busy) = (0.9, Some(0.9))),
        "disk"
    );
    let flushed = |it: &mut Round| {
        (it.destination_busy, it.figures.unflushed_mb_per_sec) = (0.5, Some(200.0))
    };
    assert_eq!(limit(None, flushed), "destination CPU, then flush");
    let starved = |it: &mut Round| {
        (it.source_busy, it.source_share) = (0.5, 0.45);
        it.figures.unflushed_mb_per_sec = Some(200.0);
    };
    assert_eq!(limit(None, starved), "source CPU");
    assert_eq!(limit(None, |_| ()), "nothing full");
    assert_eq!(limit(Some(105.0), |_| ()), "link");
    assert_eq!(limit(Some(300.0), |_| ()), "window");
}
