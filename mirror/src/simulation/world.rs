//! The nodes, the metadata log and the clock.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use doppel_cluster::{Applied, Desired, NodeSettings, Record, Registration};
use doppel_runtime::NodeId;
use fastrand::Rng;

use super::Sabotage;
use super::invariants::{Broken, History};
use super::mirror_rules::check_reached;
use super::network::{Letter, Message, Network};
use super::node::{Node, Scene, Stage};
use super::source::Source;
use super::topics::View;

pub(super) const NODES: usize = 4;
const VOTERS: usize = 3;
const STEP_MS: u64 = 50;
const SYNC_STEPS: u32 = 2;
/// About as long as a follower may lag.
const SLOW_SYNC_STEPS: u32 = 16;
const FAULTY_MS: u64 = 60_000;
/// Longer than any fault lasts, or any message is late.
const HEALING_MS: u64 = 10_000;
const CONVERGING_MS: u64 = 30_000;
/// How long a controller that has lost its majority goes on, and how long an election takes.
const ELECTION_MS: u64 = 400;

static SETTINGS: LazyLock<Arc<NodeSettings>> = LazyLock::new(|| {
    let overrides = [
        "broker.heartbeat.interval.ms=150",
        "broker.session.timeout.ms=1500",
        "leader.imbalance.check.interval.seconds=4",
    ];
    Arc::new(
        NodeSettings::load(None, &overrides.map(String::from))
            .unwrap()
            .0,
    )
});

pub(super) struct World {
    pub(super) rng: Rng,
    pub(super) sabotage: Option<Sabotage>,
    pub(super) settings: Arc<NodeSettings>,
    began: Instant,
    pub(super) now_ms: u64,
    /// By version.
    pub(super) views: Vec<View>,
    pub(super) source: Source,
    pub(super) nodes: Vec<Node>,
    pub(super) processes: u64,
    pub(super) network: Network,
    controller: NodeId,
    term: u64,
    /// When the controller last had a majority.
    backed_at_ms: u64,
    pub(super) history: History,
    /// How many of the mirror's records the faults have had their chance at.
    pub(super) records_seen: usize,
    /// Cleared to show the checks that this one would forestall.
    pub(super) checks_isrs: bool,
    is_traced: bool,
}

impl World {
    pub(super) fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let node = |id| Node {
            registration: Registration::local(NodeId(id as i32)),
            logs: Default::default(),
            received: 0,
            process: None,
            frozen_until_ms: 0,
            cut_off_until_ms: 0,
            unsynced_until_ms: 0,
            sync_steps: SYNC_STEPS,
        };
        Self {
            rng: Rng::with_seed(seed),
            sabotage,
            settings: SETTINGS.clone(),
            began: Instant::now(),
            now_ms: 0,
            views: vec![View::default()],
            source: Source::default(),
            nodes: (1..=NODES).map(node).collect(),
            processes: 0,
            network: Network::default(),
            controller: NodeId(1),
            term: 1,
            backed_at_ms: 0,
            history: History::default(),
            records_seen: 0,
            checks_isrs: true,
            is_traced: std::env::var_os("DOPPEL_SEED").is_some(),
        }
    }

    pub(super) fn run(&mut self) -> Result<(), Broken> {
        while self.view().image.members().count() < NODES {
            self.heal();
            self.step(true)?;
        }
        self.create_topics();
        self.network.faults = self.rng.u32(0..10);
        for node in &mut self.nodes {
            if self.rng.u32(..5) == 0 {
                node.sync_steps = SLOW_SYNC_STEPS;
            }
        }
        let calm = self.rng.u32(1..=3);
        for _ in 0..FAULTY_MS / STEP_MS {
            self.disturb(calm);
            self.command_at_random();
            self.step(true)?;
        }
        self.network.faults = 0;
        (self.nodes.iter_mut()).for_each(|it| it.sync_steps = SYNC_STEPS);
        let goal = [Desired::Mirroring, Desired::Paused, Desired::Stopped][self.rng.usize(..3)];
        let healed_ms = self.now_ms + HEALING_MS;
        loop {
            self.heal();
            self.ask_for(goal);
            self.step(self.now_ms < healed_ms)?;
            if self.now_ms > healed_ms {
                let (view, nodes) = (self.view(), &self.nodes);
                let converged = self.history.check_converged(view, nodes);
                match converged.and_then(|()| check_reached(goal, view, nodes, &self.source)) {
                    Err(_) if self.now_ms < healed_ms + CONVERGING_MS => {}
                    outcome => return outcome,
                }
            }
        }
    }

    pub(super) fn view(&self) -> &View {
        self.views.last().expect("the first is empty")
    }

    pub(super) fn trace(&self, event: std::fmt::Arguments<'_>) {
        if self.is_traced {
            println!(
                "{} ms, version {}: {event}",
                self.now_ms,
                self.view().image.version()
            );
        }
    }

    fn step(&mut self, takes_writes: bool) -> Result<(), Broken> {
        self.now_ms += STEP_MS;
        if takes_writes && self.rng.u32(..3) == 0 {
            self.source.write(&mut self.rng);
        }
        self.hold_elections();
        while let Some(letter) = self.network.due(self.now_ms) {
            self.deliver(letter)?;
        }
        for at in 0..NODES {
            let node = &self.nodes[at];
            let (id, syncs) = (node.id(), node.unsynced_until_ms <= self.now_ms);
            if self.is_backed() && node.received + 1 < self.views.len() {
                self.send(self.controller, id, Message::Metadata(self.views.len() - 1));
            }
            if self.nodes[at].frozen_until_ms <= self.now_ms {
                self.act(id, takes_writes, |node, scene| node.step(scene, syncs))?;
            }
        }
        self.probe_suspects();
        self.check()
    }

    fn check(&self) -> Result<(), Broken> {
        if self.checks_isrs {
            self.history.check_isrs(self.view(), &self.nodes)?;
        }
        self.history.mirror.check_resets(self.view(), &self.nodes)
    }

    fn node(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0 as usize - 1]
    }

    fn is_reachable(&self, node: &Node) -> bool {
        node.process.is_some() && node.frozen_until_ms.max(node.cut_off_until_ms) <= self.now_ms
    }

    fn is_backed(&self) -> bool {
        self.backed_at_ms == self.now_ms
    }

    fn hold_elections(&mut self) {
        let voters = self.nodes[..VOTERS].iter();
        let up = Vec::from_iter(voters.filter(|it| self.is_reachable(it)).map(Node::id));
        if up.len() <= VOTERS / 2 {
            return;
        }
        if !up.contains(&self.controller) {
            if self.now_ms < self.backed_at_ms + ELECTION_MS {
                return;
            }
            self.controller = up[self.rng.usize(..up.len())];
            self.term += 1;
        }
        self.backed_at_ms = self.now_ms;
        self.node(self.controller).received = self.views.len() - 1;
    }

    fn probe_suspects(&mut self) {
        let at = self.controller.0 as usize - 1;
        let Some(process) = self.nodes[at].process.as_ref().filter(|_| self.is_backed()) else {
            return;
        };
        for (id, epoch) in process.duties.suspects() {
            // Most hosts that are down refuse nothing.
            if self.node(id).process.is_none() && self.rng.u32(..30) == 0 {
                let process = self.nodes[at].process.as_mut().expect("it has suspects");
                process.duties.found_dead(id, epoch);
            }
        }
    }

    pub(super) fn propose(&mut self, from: NodeId, record: Record) {
        self.send(from, self.controller, Message::Proposal(record));
    }

    fn send(&mut self, from: NodeId, to: NodeId, message: Message) {
        let now_ms = self.now_ms;
        if from == to
            || self
                .node(from)
                .cut_off_until_ms
                .max(self.node(to).cut_off_until_ms)
                <= now_ms
        {
            let letter = Letter { from, to, message };
            self.network.send(letter, now_ms, &mut self.rng);
        }
    }

    fn deliver(&mut self, letter: Letter) -> Result<(), Broken> {
        let thaws_at_ms = self.node(letter.to).frozen_until_ms;
        match letter.message {
            _ if thaws_at_ms > self.now_ms => self.network.hold(letter, thaws_at_ms),
            Message::Proposal(record) if self.is_backed() => {
                let before = self.views.len();
                self.commit(record);
                if self.views.len() > before {
                    self.check()?;
                }
            }
            message => self.act(letter.to, false, |node, scene| {
                node.receive(letter.from, message, scene)
            })?,
        }
        Ok(())
    }

    fn act(
        &mut self,
        id: NodeId,
        takes_writes: bool,
        act: impl FnOnce(&mut Node, &mut Scene<'_>) -> Result<(), Broken>,
    ) -> Result<(), Broken> {
        let leads = id == self.controller && self.now_ms < self.backed_at_ms + ELECTION_MS;
        let mut scene = Scene {
            now: self.began + Duration::from_millis(self.now_ms),
            now_ms: self.now_ms as i64,
            views: &self.views,
            source: &self.source,
            settings: &self.settings,
            controller: self.controller,
            term: leads.then_some(self.term),
            takes_writes,
            sabotage: self.sabotage,
            is_traced: self.is_traced,
            rng: &mut self.rng,
            history: &mut self.history,
            outbox: Vec::new(),
        };
        act(&mut self.nodes[id.0 as usize - 1], &mut scene)?;
        for (to, message) in scene.outbox {
            self.send(id, to, message);
        }
        Ok(())
    }

    pub(super) fn commit(&mut self, mut record: Record) {
        let mut image = self.view().image.clone();
        if let (Record::ChangeIsrs(wishes), Some(Sabotage::LateIsrChangesCount)) =
            (&mut record, self.sabotage)
        {
            wishes[0].partition_epoch = image
                .partition(wishes[0].partition)
                .unwrap()
                .partition_epoch;
        }
        let applied = match image.apply(&record) {
            Ok(Applied::Unchanged) | Err(_) => return,
            Ok(applied) => applied,
        };
        let view = View::of(image);
        self.history.see(&view);
        self.views.push(view);
        self.trace(format_args!("{record:?}"));
        let version = self.views.len() - 1;
        if let (Record::RegisterNode { registration, .. }, Applied::Registered(epoch)) =
            (record, applied)
        {
            self.answer_registration(&registration, epoch, version);
        }
    }

    /// A record of an earlier process may come late, and its successor must not take that for its own. Such
    /// a record can only get in first, so the model lets it stand for both if they are alike.
    fn answer_registration(
        &mut self,
        registration: &Registration,
        epoch: doppel_cluster::NodeEpoch,
        version: usize,
    ) {
        let node = self.node(registration.id);
        let process = node
            .process
            .as_mut()
            .filter(|it| it.stage == Stage::Registering);
        if let Some(process) = process.filter(|_| node.registration == *registration) {
            (process.stage, node.received) = (Stage::Registered(epoch), version);
        }
    }
}
