//! What a seed stands for: the operator's steps, and an endless series of storms.
//!
//! The processes' timing is not seeded, so a seed repeats what is done and not always what comes of it.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use fastrand::Rng;

use crate::history::Side;
use crate::machine::Blow;
use crate::switchboard::{Cut, Mending, Party, Told};

pub(crate) const NODES_PER_SIDE: usize = 3;
pub(crate) const FURTHEST_JUMP_SECONDS: i64 = 7200;
const NODES: usize = 2 * NODES_PER_SIDE;

/// As runtime/src/planted.rs names them.
const BUGS: [&str; 8] = [
    "no-sync",
    "early-answer",
    "dirty-read",
    "no-deduplication",
    "no-abort-list",
    "no-epoch-bump",
    "no-pull-back",
    "open-mirror",
];

#[derive(Clone, Debug, Args)]
pub struct Options {
    /// The doppel program; a power cut and a planted bug need one with debug assertions
    #[arg(long, value_name = "FILE", default_value = "target/faults/doppel")]
    pub doppel: PathBuf,
    /// Where the nodes keep their data, and a failed run its history and logs
    #[arg(long, value_name = "FOLDER", default_value = "target/fault-runs")]
    pub folder: PathBuf,
    /// What the first source is; with Kafka the run ends in a failover
    #[arg(long, value_enum, default_value = "doppel")]
    pub source: Source,
    /// How often the operator takes each step
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub rounds: usize,
    /// Only these steps [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    pub steps: Vec<Step>,
    /// Only these faults [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    pub faults: Vec<FaultKind>,
    /// How long a step, or the end, may take before that counts as a hang
    #[arg(long, value_name = "SECONDS", default_value_t = 180)]
    pub patience: u64,
    /// Gives the nodes a bug, which the run should then find
    #[arg(long, value_name = "BUG", value_parser = BUGS)]
    pub plant: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Source {
    Doppel,
    Kafka,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Step {
    /// Pause and resume
    Pause,
    Resync,
    /// Half of them after one that is cancelled
    Reverse,
    /// Stop, with the source alive, paused, cut off or without power, and fail back
    Failover,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum FaultKind {
    Kill,
    /// Of one node, or of a whole cluster
    PowerCut,
    /// SIGTERM
    Restart,
    /// SIGSTOP
    Freeze,
    /// Of a node from its peers or all others, between two nodes, or between the clusters
    Cut,
    /// Between a node and the clients
    ClientCut,
    HalfOpen,
    ClockJump,
    /// Of partitions between shards
    Move,
    /// Of partitions' leaders
    Election,
}

/// Nodes count from 0 over both sides.
#[derive(Clone, Debug)]
pub(crate) enum Fault {
    Down(Vec<usize>, Blow),
    Freeze(usize),
    Cut(Cut, Mending),
    HalfOpen(usize, Told),
    ClockJump { node: usize, seconds: i64 },
    Move(usize),
    Election(Side),
}

#[derive(Clone, Debug)]
pub(crate) struct Strike {
    pub fault: Fault,
    /// From the start of its storm.
    pub after: Duration,
    pub lasts: Duration,
    pub seed: u64,
}

pub(crate) fn nodes_of(side: Side) -> Vec<usize> {
    let first = side as usize * NODES_PER_SIDE;
    Vec::from_iter(first..first + NODES_PER_SIDE)
}

pub(crate) fn side_of(node: usize) -> Side {
    Side::BOTH[node / NODES_PER_SIDE]
}

pub(crate) fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

pub(crate) fn millis(rng: &mut Rng, range: std::ops::Range<u64>) -> Duration {
    Duration::from_millis(rng.u64(range))
}

fn chosen_or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    if chosen.is_empty() {
        T::value_variants()
    } else {
        chosen
    }
}

impl Options {
    /// Everything, on doppel alone, for one round.
    pub fn new(doppel: impl Into<PathBuf>, folder: impl Into<PathBuf>) -> Self {
        Self {
            doppel: doppel.into(),
            folder: folder.into(),
            source: Source::Doppel,
            rounds: 1,
            steps: Vec::new(),
            faults: Vec::new(),
            patience: 180,
            plant: None,
        }
    }

    pub(crate) fn steps(&self, rng: &mut Rng) -> Vec<Step> {
        let mut steps = chosen_or_all(&self.steps).repeat(self.rounds);
        rng.shuffle(&mut steps);
        if self.source == Source::Kafka {
            steps.retain(|it| matches!(it, Step::Pause | Step::Resync));
            steps.push(Step::Failover);
        }
        steps
    }

    /// Faults that overlap. Most last about as long as it takes to notice them, where the races are.
    pub(crate) fn storm(&self, rng: &mut Rng) -> Vec<Strike> {
        (0..rng.usize(2..=4))
            .map(|_| self.strike(rng, 2000))
            .collect()
    }

    /// A fault that begins within that time.
    pub(crate) fn strike(&self, rng: &mut Rng, within_ms: u64) -> Strike {
        let lasts = pick(rng, &[0..300, 300..2500, 2500..5000]);
        Strike {
            fault: Fault::draw(pick(rng, chosen_or_all(&self.faults)), rng),
            after: millis(rng, 0..within_ms),
            lasts: millis(rng, lasts),
            seed: rng.u64(..),
        }
    }
}

impl Fault {
    fn draw(kind: FaultKind, rng: &mut Rng) -> Self {
        let node = rng.usize(..NODES);
        let side = side_of(node);
        match kind {
            FaultKind::Kill => Self::Down(vec![node], Blow::Kill),
            FaultKind::PowerCut => {
                Self::Down(pick(rng, &[vec![node], nodes_of(side)]), Blow::PowerCut)
            }
            FaultKind::Restart => Self::Down(vec![node], Blow::ShutDown),
            FaultKind::Freeze => Self::Freeze(node),
            FaultKind::Cut => {
                let without =
                    |all: Vec<usize>| Vec::from_iter(all.into_iter().filter(|&it| it != node));
                let peers = without(nodes_of(side));
                let shapes = [
                    (vec![node], vec![pick(rng, &peers)]),
                    (vec![node], peers),
                    (vec![node], without((0..NODES).collect())),
                    (nodes_of(side), nodes_of(side.other())),
                ];
                let (these, those) = pick(rng, &shapes);
                Self::cut(&parties(&these), &parties(&those), rng)
            }
            FaultKind::ClientCut => Self::cut(&[Party::Node(node)], &[Party::Clients], rng),
            FaultKind::HalfOpen => Self::HalfOpen(
                node,
                pick(rng, &[Told::Caller, Told::Callee, Told::Neither]),
            ),
            FaultKind::ClockJump => {
                let most = pick(rng, &[10, 600, FURTHEST_JUMP_SECONDS]);
                let seconds = rng.i64(-most..=most);
                Self::ClockJump { node, seconds }
            }
            FaultKind::Move => Self::Move(node),
            FaultKind::Election => Self::Election(side),
        }
    }

    fn cut(these: &[Party], those: &[Party], rng: &mut Rng) -> Self {
        let (out, back) = (one_way(these, those), one_way(those, these));
        let both = [out.clone(), back.clone()].concat();
        let cut = pick(rng, &[out, back, both.clone(), both]);
        Self::Cut(cut, pick(rng, &[Mending::Deliver, Mending::Reset]))
    }

    pub fn between_the_sides() -> Self {
        let [a, b] = Side::BOTH.map(|side| parties(&nodes_of(side)));
        Self::Cut(
            [one_way(&a, &b), one_way(&b, &a)].concat(),
            Mending::Deliver,
        )
    }
}

fn parties(nodes: &[usize]) -> Vec<Party> {
    nodes.iter().copied().map(Party::Node).collect()
}

fn one_way(senders: &[Party], receivers: &[Party]) -> Cut {
    let from = |&sender| receivers.iter().map(move |&receiver| (sender, receiver));
    senders.iter().flat_map(from).collect()
}
