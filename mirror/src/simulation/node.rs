//! One node: its disk, and what its process does with time and messages.

use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_cluster::{
    Assigned, Duties, FollowerFetch, Heartbeat, Image, Leadership, MemberState, NodeEpoch,
    NodeSettings, Phase, Record, Registration, Verdict, awaited_by_leaver,
};
use doppel_runtime::{NodeId, Offset};
use fastrand::Rng;

use super::Sabotage;
use super::invariants::{Broken, History};
use super::network::Message;
use super::replica::{Answer, Body, Entry, Fetch, Log, Replica};
use super::world::{PARTITIONS, metadata};

const MAX_LAG: Duration = Duration::from_millis(800);
const ENTRIES_AN_ANSWER: usize = 16;

pub(super) struct Node {
    pub(super) registration: Registration,
    pub(super) logs: [Log; PARTITIONS],
    /// The version of the last image in its metadata log.
    pub(super) received: usize,
    pub(super) process: Option<Process>,
    pub(super) frozen_until_ms: u64,
    pub(super) cut_off_until_ms: u64,
    pub(super) unsynced_until_ms: u64,
}

pub(super) struct Process {
    pub(super) number: u64,
    pub(super) stage: Stage,
    pub(super) duties: Duties,
    /// The version that its shards have.
    applied: Option<usize>,
    pub(super) replicas: [Replica; PARTITIONS],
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
    pub(super) images: &'a [Image],
    pub(super) settings: &'a Arc<NodeSettings>,
    pub(super) controller: NodeId,
    /// The term, if this node takes itself for the controller.
    pub(super) term: Option<u64>,
    pub(super) takes_writes: bool,
    pub(super) sabotage: Option<Sabotage>,
    pub(super) rng: &'a mut Rng,
    pub(super) history: &'a mut History,
    pub(super) outbox: Vec<(NodeId, Message)>,
}

impl Scene<'_> {
    fn propose(&mut self, record: Record) {
        self.outbox
            .push((self.controller, Message::Proposal(record)));
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    fn durable(&self, log: &Log, unless: Sabotage) -> usize {
        match self.sabotage == Some(unless) {
            true => log.entries.len(),
            false => log.durable,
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

    pub(super) fn step(&mut self, scene: &mut Scene<'_>, syncs: bool) -> Result<(), Broken> {
        let Some(mut process) = self.process.take() else {
            return Ok(());
        };
        let image = &scene.images[self.received];
        for record in process.duties.tick(image, scene.term, scene.now) {
            scene.propose(record);
        }
        if scene.one_in(2) {
            self.beat(&mut process, scene);
        }
        if let Stage::Registered(epoch) = process.stage {
            if process.applied != Some(self.received) && scene.one_in(2) {
                self.apply(&mut process, scene);
            }
            for index in 0..PARTITIONS {
                let log = &mut self.logs[index];
                if syncs && scene.one_in(2) {
                    log.durable = log.entries.len();
                }
                self.work(index, (&mut process, epoch), scene)?;
            }
        }
        self.process = Some(process);
        Ok(())
    }

    fn beat(&self, process: &mut Process, scene: &mut Scene<'_>) {
        let image = &scene.images[self.received];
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
        scene.outbox.push((scene.controller, message));
    }

    fn leave(&self, epoch: NodeEpoch, scene: &mut Scene<'_>) {
        let (image, node) = (&scene.images[self.received], self.id());
        let state = match image.is_active(node) {
            true if awaited_by_leaver(image, scene.settings, node).is_some() => return,
            true => MemberState::Leaving,
            false => MemberState::Fenced,
        };
        scene.propose(Record::SetNodeState { node, epoch, state });
    }

    fn apply(&mut self, process: &mut Process, scene: &mut Scene<'_>) {
        let (image, node) = (&scene.images[self.received], self.id());
        process.applied = Some(self.received);
        for (index, (replica, log)) in process.replicas.iter_mut().zip(&mut self.logs).enumerate() {
            let Some((id, metadata, min_insync_replicas)) = metadata(image, index) else {
                continue;
            };
            if !metadata.replicas.contains(&node) {
                (*replica, *log) = Default::default();
            }
            let assigned = Assigned {
                id,
                metadata,
                image,
                min_insync_replicas,
                max_lag: MAX_LAG,
            };
            (replica.leadership).take_if(|it| it.elected_in() != metadata.elected_in);
            match &mut replica.leadership {
                Some(leadership) => leadership.update(assigned, scene.now),
                None if metadata.leader == node => {
                    let known = replica.high_watermark;
                    replica.leadership =
                        Some(Leadership::new(assigned, known, log.end(), scene.now));
                }
                None => {}
            }
        }
    }

    fn work(
        &mut self,
        index: usize,
        (process, node_epoch): (&mut Process, NodeEpoch),
        scene: &mut Scene<'_>,
    ) -> Result<(), Broken> {
        let image = process.applied.map(|it| &scene.images[it]);
        let Some((_, metadata, _)) = image.and_then(|it| metadata(it, index)) else {
            return Ok(());
        };
        let (node, log) = (self.id(), &mut self.logs[index]);
        let replica = &mut process.replicas[index];
        let Some(leadership) = &mut replica.leadership else {
            if metadata.leader != NodeId::NONE && metadata.replicas.contains(&node) {
                let fetch = Fetch {
                    index,
                    leader_epoch: metadata.leader_epoch,
                    node_epoch,
                    tip: log.tip(),
                    durable: scene.durable(log, Sabotage::FollowersAcknowledgeUnsynced),
                };
                let message = Message::Fetch(process.number, fetch);
                scene.outbox.push((metadata.leader, message));
            }
            return Ok(());
        };
        if scene.takes_writes && scene.one_in(4) {
            let (epoch, value) = (metadata.leader_epoch, scene.rng.u64(..));
            scene.history.appended(index, epoch, process.number)?;
            log.entries.push(Entry { epoch, value });
            leadership.appended(log.end(), scene.now);
        }
        let durable = scene.durable(log, Sabotage::LeadersCountUnsynced);
        leadership.synced(Offset(durable as i64));
        if leadership.needs_polls() {
            leadership.poll(scene.now);
        }
        if let Some(wish) = leadership.wish().filter(|_| scene.one_in(2)) {
            scene.propose(Record::ChangeIsrs(vec![wish.clone()]));
        }
        replica.high_watermark = leadership.high_watermark();
        scene.history.shown(index, metadata, leadership, log)
    }

    pub(super) fn receive(&mut self, from: NodeId, message: Message, scene: &mut Scene<'_>) {
        let Some(process) = &mut self.process else {
            return;
        };
        let applied = process.applied.map(|it| &scene.images[it]);
        let is_current = |fetch: &Fetch| {
            let (_, metadata, _) = metadata(applied?, fetch.index)?;
            applied.filter(|_| metadata.leader_epoch == fetch.leader_epoch)
        };
        match message {
            Message::Metadata(version) => self.received = self.received.max(version),
            Message::Heartbeat(number, beat) => {
                let verdict =
                    (process.duties).hear(&scene.images[self.received], scene.term, &beat);
                if beat.phase == Phase::Restarting {
                    scene.outbox.push((from, Message::Verdict(number, verdict)));
                }
            }
            Message::Verdict(number, Verdict::Heard | Verdict::Dismissed(_))
                if number == process.number && process.stage == Stage::Restarting =>
            {
                process.stage = Stage::Registering;
            }
            Message::Fetch(number, fetch) => {
                let (replica, log) = (&mut process.replicas[fetch.index], &self.logs[fetch.index]);
                if let (Some(image), Some(leadership)) =
                    (is_current(&fetch), &mut replica.leadership)
                    && let Some(body) = serve((from, fetch), (leadership, log), image, scene)
                {
                    let answer = Answer { to: fetch, body };
                    scene.outbox.push((from, Message::Answer(number, answer)));
                }
            }
            Message::Answer(number, Answer { to, body }) if number == process.number => {
                let (replica, log) = (&mut process.replicas[to.index], &mut self.logs[to.index]);
                if is_current(&to).is_some() && log.tip() == to.tip {
                    take(body, replica, log, scene.history);
                }
            }
            Message::Verdict(..) | Message::Answer(..) | Message::Proposal(_) => {}
        }
    }
}

fn serve(
    (node, fetch): (NodeId, Fetch),
    (leadership, log): (&mut Leadership, &Log),
    image: &Image,
    scene: &Scene<'_>,
) -> Option<Body> {
    let checks = scene.sabotage != Some(Sabotage::FollowersNeverTruncate);
    if let Some(tip) = log.diverges_from(fetch.tip).filter(|_| checks) {
        return Some(Body::Diverging(tip));
    }
    let fetched = FollowerFetch {
        node,
        node_epoch: fetch.node_epoch,
        offset: Offset(fetch.tip.0 as i64),
        durable: Offset(fetch.durable as i64),
        log_start: Offset(0),
    };
    let rest = log.entries.get(fetch.tip.0..)?;
    leadership.fetched(fetched, image, scene.now).ok()?;
    let entries = rest.iter().take(ENTRIES_AN_ANSWER).copied().collect();
    Some(Body::Entries(entries, leadership.high_watermark()))
}

fn take(body: Body, replica: &mut Replica, log: &mut Log, history: &mut History) {
    match body {
        Body::Diverging((end, epoch)) => {
            log.truncate(end.min(log.tip_of(epoch).0));
            replica.high_watermark = replica.high_watermark.min(log.end());
            history.seen.insert("truncation");
        }
        Body::Entries(entries, high_watermark) => {
            log.entries.extend(entries);
            // An unclean election may make this the first high watermark of a leader.
            replica.high_watermark = high_watermark.min(Offset(log.durable as i64));
        }
    }
}
