//! The ratios that doppel aims for.

use std::fmt;

use super::{Figure, Round, Row, find, spread};
use crate::compare::scenario::Scenario::{self, Bulk, Replay, Small, Tail, Tls, Wan};
use crate::compare::systems::System::{self, Ceiling, Doppel, KafkaFollower, MirrorMaker2};
use crate::spread::Spread;

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Below(f64),
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(bound) => write!(f, "at least {bound}"),
            Self::AtMost(bound) => write!(f, "at most {bound}"),
            Self::Below(bound) => write!(f, "below {bound}"),
        }
    }
}

/// A bound on doppel's figure over a peer's.
#[derive(Clone, Copy)]
pub struct Target {
    pub scenario: Scenario,
    pub peer: System,
    pub name: &'static str,
    figure: Figure,
    pub bound: Bound,
}

const THROUGHPUT: (&str, Figure) = ("throughput", |it| it.mb_per_sec);
const UNFLUSHED: (&str, Figure) = ("throughput before the flush", |it| it.unflushed_mb_per_sec);
const CPU: (&str, Figure) = ("CPU for each GB", |it| it.cpu_sec_per_gb);
const MEMORY: (&str, Figure) = ("memory", |it| it.peak_rss_mb);
const LAG: (&str, Figure) = ("p99 lag", |it| it.lag_p99_ms);

pub fn all() -> Vec<Target> {
    use Bound::{AtLeast, AtMost, Below};
    let both = &[Bulk, Small][..];
    let table = [
        (MirrorMaker2, both, THROUGHPUT, AtLeast(5.0)),
        (MirrorMaker2, both, CPU, AtMost(0.1)),
        (MirrorMaker2, both, MEMORY, AtMost(0.1)),
        (MirrorMaker2, &[Tail], LAG, AtMost(0.5)),
        (MirrorMaker2, &[Wan], THROUGHPUT, AtLeast(2.0)),
        (MirrorMaker2, &[Tls], CPU, AtMost(0.2)),
        (KafkaFollower, both, THROUGHPUT, AtLeast(1.2)),
        // Kafka is not meant to be flushed, so the same bound is also tried without that.
        (KafkaFollower, both, UNFLUSHED, AtLeast(1.2)),
        (KafkaFollower, both, CPU, AtMost(0.5)),
        (KafkaFollower, &[Tls], CPU, Below(1.0)),
        (Ceiling, &[Replay], THROUGHPUT, AtLeast(0.8)),
        (Ceiling, &[Replay], CPU, AtMost(1.5)),
    ];
    let mut targets = Vec::new();
    for (peer, scenarios, (name, figure), bound) in table {
        targets.extend(scenarios.iter().map(|&scenario| Target {
            scenario,
            peer,
            name,
            figure,
            bound,
        }));
    }
    targets
}

impl Target {
    /// Taken round by round, so that a slow minute of the host weighs on both sides.
    pub(super) fn ratio(&self, rows: &[Row]) -> Option<Spread> {
        let [ours, theirs] = [Doppel, self.peer].map(|system| find(rows, self.scenario, system));
        self.ratio_of(&ours?.rounds, &theirs?.rounds)
    }

    pub fn verdict(&self, ratio: Option<Spread>) -> &'static str {
        match ratio {
            Some(ratio) if self.holds_at(ratio.median) => "held",
            Some(_) => "MISSED",
            None => "not measured",
        }
    }

    fn holds_at(&self, ratio: f64) -> bool {
        match self.bound {
            Bound::AtLeast(bound) => ratio >= bound,
            Bound::AtMost(bound) => ratio <= bound,
            Bound::Below(bound) => ratio < bound,
        }
    }

    fn ratio_of(&self, ours: &[Round], theirs: &[Round]) -> Option<Spread> {
        let figure = |round: &Round| (self.figure)(&round.figures);
        let pairs = ours.iter().zip(theirs);
        spread(pairs.filter_map(|(ours, theirs)| Some(figure(ours)? / figure(theirs)?)))
    }
}

#[test]
fn a_ratio_pairs_the_turns_of_one_round() {
    let rounds = |rates: [f64; 3]| {
        rates.map(|rate| {
            let mut round = Round::default();
            round.figures.mb_per_sec = Some(rate);
            round
        })
    };
    let (ours, theirs) = (rounds([400.0, 600.0, 900.0]), rounds([100.0, 200.0, 50.0]));
    let [throughput, _, cpu, ..] = all()[..] else {
        panic!("there are more targets than that");
    };
    // The ratio of the medians would be 6, and would hold.
    let ratio = throughput.ratio_of(&ours, &theirs).unwrap();
    assert_eq!((ratio.min, ratio.median, ratio.max), (3.0, 4.0, 18.0));
    assert!(!throughput.holds_at(ratio.median) && throughput.holds_at(5.0));
    assert!(cpu.ratio_of(&ours, &theirs).is_none() && cpu.holds_at(0.1) && !cpu.holds_at(0.11));
}
