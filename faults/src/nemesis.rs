//! Deals the faults, storm after storm, with a calm between them in which work gets done.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;

use crate::check::Kind;
use crate::history::Side;
use crate::machine::{Blow, Machine};
use crate::plan::{Fault, NODES_PER_SIDE, Options, Strike, millis, pick, side_of};
use crate::site::{SHARDS, lock};
use crate::stage::{PARTITIONS, Stage, TOPICS};
use crate::switchboard::Party;

/// All its faults have ended when it returns.
pub(crate) fn rage(stage: &Stage, options: &Options, mut rng: Rng, is_over: &AtomicBool) {
    for storm in 1u64.. {
        if is_over.load(SeqCst) {
            break;
        }
        stage.amid(&options.storm(&mut rng), || ());
        // A slow host needs longer to get a step done, so every fourth calm is longer than the last of them.
        let extra = Duration::from_secs(if storm % 4 == 0 { storm } else { 0 });
        let mut calm = millis(&mut rng, 500..4000) + extra;
        while !calm.is_zero() && !is_over.load(SeqCst) {
            let slice = calm.min(Duration::from_millis(100));
            thread::sleep(slice);
            calm -= slice;
        }
    }
    for mut machine in Side::BOTH.iter().flat_map(|&it| stage.site(it).machines()) {
        stage.blame(machine.set_clock(0).and_then(|()| machine.check_running()));
    }
}

fn strike(stage: &Stage, strike: &Strike) {
    thread::sleep(strike.after);
    let mut rng = Rng::with_seed(strike.seed);
    if let Some(node) = strike.fault.node()
        && let Some(kafka) = &stage.site(side_of(node)).kafka
    {
        // One at a time, since a broker's start waits for a quorum.
        let (Ok(mut kafka), broker) = (kafka.try_lock(), node % NODES_PER_SIDE + 1) else {
            return;
        };
        stage
            .history
            .note(format!("Kafka's broker {broker} is killed or frozen"));
        let is_frozen = rng.bool();
        stage.blame(if is_frozen {
            kafka.freeze(broker)
        } else {
            kafka.kill(broker)
        });
        thread::sleep(strike.lasts);
        stage.blame(if is_frozen {
            kafka.thaw(broker)
        } else {
            kafka.restart(broker)
        });
        stage.faults.fetch_add(1, SeqCst);
        return;
    }
    stage.during(&strike.fault, &mut rng, || thread::sleep(strike.lasts));
}

impl Fault {
    /// The first that it strikes, if it is aimed at a process.
    fn node(&self) -> Option<usize> {
        match *self {
            Self::Down(ref nodes, _) => nodes.first().copied(),
            Self::Freeze(node)
            | Self::HalfOpen(node, _)
            | Self::ClockJump { node, .. }
            | Self::Move(node) => Some(node),
            Self::Cut(..) | Self::Election(_) => None,
        }
    }
}

impl Stage {
    /// Deals some faults beside `action`, and waits for both.
    pub fn amid<T>(&self, strikes: &[Strike], action: impl FnOnce() -> T) -> T {
        thread::scope(|scope| {
            for it in strikes {
                scope.spawn(|| strike(self, it));
            }
            action()
        })
    }

    /// Deals a fault, runs `meanwhile`, and ends the fault. A clock stays where it has jumped to.
    pub fn during<T>(&self, fault: &Fault, rng: &mut Rng, meanwhile: impl FnOnce() -> T) -> T {
        self.history.note(format!("begins: {fault:?}"));
        self.faults.fetch_add(1, SeqCst);
        self.begin(fault, rng);
        let outcome = meanwhile();
        match fault {
            Fault::Down(nodes, _) => nodes
                .iter()
                .for_each(|&it| self.on(it, |it| it.bring_up(&self.board))),
            Fault::Freeze(node) => self.on(*node, Machine::thaw),
            Fault::Cut(cut, mending) => self.board.mend(cut, *mending),
            _ => return outcome,
        }
        self.history.note(format!("ends: {fault:?}"));
        outcome
    }

    fn begin(&self, fault: &Fault, rng: &mut Rng) {
        match *fault {
            Fault::Down(ref nodes, Blow::PowerCut) => {
                // All at once, so that none can make up for what another is about to lose.
                nodes.iter().for_each(|&it| self.on(it, Machine::freeze));
                for &node in nodes {
                    self.on(node, |it| it.take_down(Blow::PowerCut, rng).and(it.thaw()));
                }
            }
            Fault::Down(ref nodes, blow) => nodes
                .iter()
                .for_each(|&it| self.on(it, |it| it.take_down(blow, rng))),
            Fault::Freeze(node) => self.on(node, Machine::freeze),
            Fault::Cut(ref cut, _) => self.board.cut(cut),
            Fault::HalfOpen(node, told) => self.board.leave_half_open(Party::Node(node), told),
            Fault::ClockJump { node, seconds } => self.on(node, |it| it.set_clock(seconds)),
            // The other faults may well make these commands fail.
            Fault::Move(node) => {
                let (id, shard) = (node % NODES_PER_SIDE + 1, rng.usize(..SHARDS));
                let partitions = some_partitions(rng);
                let _ = self.attempt(
                    side_of(node),
                    &format!("placement move {partitions} --node {id} --shard {shard}"),
                );
            }
            Fault::Election(side) => {
                let (partitions, order) = (
                    some_partitions(rng),
                    pick(rng, &["1,2,3", "2,3,1", "3,1,2"]),
                );
                let _ = self.attempt(side, &format!("cluster reassign {partitions} --to {order}"));
                let _ = self.attempt(side, "cluster elect");
            }
        }
    }

    fn on(&self, node: usize, action: impl FnOnce(&mut Machine) -> Result<()>) {
        let machine = &self.site(side_of(node)).machines[node % NODES_PER_SIDE];
        let outcome = action(&mut lock(machine));
        self.blame(outcome);
    }

    fn blame(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.find(Kind::Crash, format!("{error:#}"));
        }
    }
}

fn some_partitions(rng: &mut Rng) -> String {
    let of_topic = |topic: &str| Vec::from_iter((0..PARTITIONS).map(|it| format!("{topic}-{it}")));
    let mut all = TOPICS.map(of_topic).concat();
    for internal in [
        "__consumer_offsets",
        "__transaction_state",
        "__mirror_state",
    ] {
        all.push(format!("{internal}-{}", rng.usize(..2)));
    }
    rng.shuffle(&mut all);
    all[..rng.usize(1..=5)].join(" ")
}
