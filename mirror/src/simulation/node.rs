//! One node: its disk, and what its process does with time and messages.

use std::sync::Arc;
use std::time::Instant;

use doppel_cluster::{
    Duties, Heartbeat, MemberState, NodeEpoch, NodeSettings, Partition, Phase, Record,
    Registration, Verdict, awaited_by_leaver,
};
use doppel_runtime::NodeId;
use fastrand::Rng;

use super::Sabotage;
use super::driver::Driver;
use super::invariants::{Broken, History};
use super::log::Log;
use super::network::Message;
use super::replica::{Job, Leading, Place, Replica};
use super::source::Source;
use super::topics::{Known, MIRRORED, PARTITIONS, STATES, View};

pub(super) struct Node {
    pub(super) registration: Registration,
    pub(super) logs: [Log; PARTITIONS],
    /// The version of the last image in its metadata log.
    pub(super) received: usize,
    pub(super) process: Option<Process>,
    pub(super) frozen_until_ms: u64,
    pub(super) cut_off_until_ms: u64,
    pub(super) unsynced_until_ms: u64,
    /// How many steps a sync takes, on average.
    pub(super) sync_steps: u32,
}

pub(super) struct Process {
    pub(super) number: u64,
    pub(super) stage: Stage,
    pub(super) duties: Duties,
    /// The version that its shards have.
    applied: Option<usize>,
    replicas: [Replica; PARTITIONS],
    /// The time at which it ends, whether or not it has left by then.
    pub(super) leaves_by_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Restarting,
    Registering,
    Registered(NodeEpoch),
}

/// What a node sees of the world during one step.
pub(super) struct Scene<'a> {
    pub(super) now: Instant,
    pub(super) now_ms: i64,
    pub(super) views: &'a [View],
    pub(super) source: &'a Source,
    pub(super) settings: &'a Arc<NodeSettings>,
    pub(super) controller: NodeId,
    /// The term, if this node takes itself for the controller.
    pub(super) term: Option<u64>,
    pub(super) takes_writes: bool,
    pub(super) sabotage: Option<Sabotage>,
    pub(super) is_traced: bool,
    pub(super) rng: &'a mut Rng,
    pub(super) history: &'a mut History,
    pub(super) outbox: Vec<(NodeId, Message)>,
}

impl Scene<'_> {
    pub(super) fn send(&mut self, to: NodeId, message: Message) {
        self.outbox.push((to, message));
    }

    pub(super) fn propose(&mut self, record: Record) {
        self.send(self.controller, Message::Proposal(record));
    }

    pub(super) fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    pub(super) fn breaks(&self, rule: Sabotage) -> bool {
        matches!(self.sabotage, Some(it) if it == rule)
    }

    pub(super) fn trace(&self, event: std::fmt::Arguments<'_>) {
        if self.is_traced {
            println!("{} ms: {event}", self.now_ms);
        }
    }
}

impl Process {
    pub(super) fn new(number: u64, settings: &Arc<NodeSettings>) -> Self {
        Self {
            number,
            stage: Stage::Restarting,
            duties: Duties::new(settings.clone()),
            applied: None,
            replicas: Default::default(),
            leaves_by_ms: None,
        }
    }
}

impl Node {
    pub(super) fn id(&self) -> NodeId {
        self.registration.id
    }

    /// Whether it is in the ISR. A disk that was lost is excused until its node registers with it.
    pub(super) fn is_trusted(&self, view: &View, known: &Known) -> bool {
        let has_disk = |it: &Registration| it.storage_id == self.registration.storage_id;
        known.metadata.is_in_sync(self.id())
            && view
                .image
                .member(self.id())
                .is_some_and(|it| has_disk(&it.registration))
    }

    /// `None` unless it leads the mirrored partition under the election that `metadata` has.
    pub(super) fn driver(&self, metadata: &Partition) -> Option<&Driver> {
        let leading = self.process.as_ref()?.replicas[MIRRORED].leading.as_ref()?;
        match &leading.job {
            Job::Mirror(driver) if leading.leadership.elected_in() == metadata.elected_in => {
                Some(driver)
            }
            _ => None,
        }
    }

    pub(super) fn step(&mut self, scene: &mut Scene<'_>, syncs: bool) -> Result<(), Broken> {
        let Some(mut process) = self.process.take() else {
            return Ok(());
        };
        let image = &scene.views[self.received].image;
        for record in process.duties.tick(image, scene.term, scene.now) {
            scene.propose(record);
        }
        if scene.one_in(2) {
            self.beat(&mut process, scene);
        }
        let (stage, is_behind) = (process.stage, process.applied != Some(self.received));
        let applies = is_behind && matches!(stage, Stage::Registered(_)) && scene.one_in(2);
        if applies {
            process.applied = Some(self.received);
        }
        self.process = Some(process);
        let Stage::Registered(epoch) = stage else {
            return Ok(());
        };
        for index in 0..PARTITIONS {
            if applies && let Some((replica, at)) = self.replica(index, scene.views) {
                replica.take_role(at, scene);
            }
            let log = &mut self.logs[index];
            if syncs && log.durable < log.entries.len() && scene.one_in(self.sync_steps) {
                log.durable = log.entries.len();
            }
            if let Some((replica, at)) = self.replica(index, scene.views) {
                replica.work(at, epoch, scene)?;
            }
        }
        Ok(())
    }

    /// `None` until the process's shards have heard of the partition.
    fn replica<'a>(
        &'a mut self,
        index: usize,
        views: &'a [View],
    ) -> Option<(&'a mut Replica, Place<'a>)> {
        let process = self.process.as_mut()?;
        let view = &views[process.applied?];
        let at = Place {
            node: self.registration.id,
            process: process.number,
            index,
            view,
            known: view.partitions.get(index)?,
            log: &mut self.logs[index],
        };
        Some((&mut process.replicas[index], at))
    }

    fn beat(&self, process: &mut Process, scene: &mut Scene<'_>) {
        let image = &scene.views[self.received].image;
        let old = image.member(self.id()).filter(|it| !it.is_fenced());
        let old = old.filter(|it| self.registration.is_restart_of(&it.registration));
        let (epoch, phase) = match (process.stage, old) {
            (Stage::Restarting, Some(old)) => (old.epoch, Phase::Restarting),
            (Stage::Restarting | Stage::Registering, _) => {
                process.stage = Stage::Registering;
                return scene.propose(Record::register(image, self.registration.clone()));
            }
            (Stage::Registered(epoch), _) if process.leaves_by_ms.is_some() => {
                self.leave(epoch, scene);
                (epoch, Phase::Leaving)
            }
            (Stage::Registered(epoch), _) => {
                (epoch, Phase::Running(process.applied.unwrap_or(0) as u64))
            }
        };
        let beat = Heartbeat {
            node: self.id(),
            epoch,
            received: self.received as u64,
            phase,
        };
        let message = Message::Heartbeat(process.number, beat);
        scene.send(scene.controller, message);
    }

    fn leave(&self, epoch: NodeEpoch, scene: &mut Scene<'_>) {
        let (image, node) = (&scene.views[self.received].image, self.id());
        let state = match image.is_active(node) {
            true if awaited_by_leaver(image, scene.settings, node).is_some() => return,
            true => MemberState::Leaving,
            false => MemberState::Fenced,
        };
        scene.propose(Record::SetNodeState { node, epoch, state });
    }

    pub(super) fn receive(
        &mut self,
        from: NodeId,
        message: Message,
        scene: &mut Scene<'_>,
    ) -> Result<(), Broken> {
        let (Some(process), views) = (&mut self.process, scene.views) else {
            return Ok(());
        };
        match message {
            Message::Metadata(version) => self.received = self.received.max(version),
            Message::Heartbeat(number, beat) => {
                let verdict = (process.duties).hear(&views[self.received].image, scene.term, &beat);
                if beat.phase == Phase::Restarting {
                    scene.send(from, Message::Verdict(number, verdict));
                }
            }
            Message::Verdict(number, Verdict::Heard | Verdict::Dismissed(_))
                if number == process.number && process.stage == Stage::Restarting =>
            {
                process.stage = Stage::Registering;
            }
            Message::Fetch(number, fetch) => {
                if let Some((replica, at)) = self.replica(fetch.index, views)
                    && let Some(answer) = replica.serve(at, (from, fetch), scene)
                {
                    scene.send(from, Message::Answer(number, answer));
                }
            }
            Message::Answer(number, answer) if number == process.number => {
                if let Some((replica, at)) = self.replica(answer.to.index, views) {
                    return replica.take(at, answer, scene);
                }
            }
            Message::State(call) => {
                if let Some(Leading {
                    job: Job::States(keeper),
                    ..
                }) = &mut process.replicas[STATES].leading
                {
                    keeper.calls.push((from, call));
                }
            }
            Message::StateAnswer(number, answer) => {
                if let Some(Leading {
                    job: Job::Mirror(driver),
                    ..
                }) = &mut process.replicas[MIRRORED].leading
                {
                    driver.hear(number, answer);
                }
            }
            Message::Batches(batches) => {
                if let Some((replica, at)) = self.replica(MIRRORED, views)
                    && let Some(Leading {
                        job: Job::Mirror(driver),
                        leadership,
                    }) = &mut replica.leading
                {
                    return driver.take_batches(batches, at, leadership, scene);
                }
            }
            Message::Verdict(..) | Message::Answer(..) | Message::Proposal(_) => {}
        }
        Ok(())
    }
}
