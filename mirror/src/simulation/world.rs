//! The nodes, the metadata log and the clock.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use doppel_cluster::{Applied, CreateTopic, Image, NodeSettings, Partition, Record, Registration};
use doppel_runtime::{LeaderEpoch, NodeId, PartitionId};
use fastrand::Rng;

use super::Sabotage;
use super::invariants::{Broken, History};
use super::network::{Letter, Message, Network};
use super::node::{Node, Scene, Stage};

/// Each is the only one of its topic: the name, `min.insync.replicas`, and whether elections may be unclean.
const TOPICS: [(&str, usize, bool); 3] =
    [("safe", 2, false), ("plain", 1, false), ("bold", 1, true)];
pub(super) const PARTITIONS: usize = TOPICS.len();
pub(super) const NODES: usize = 4;
const VOTERS: usize = 3;
const STEP_MS: u64 = 50;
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

/// With its ID and its `min.insync.replicas`.
pub(super) fn metadata(image: &Image, index: usize) -> Option<(PartitionId, &Partition, usize)> {
    let (name, least, _) = TOPICS[index];
    let topic = image.topic(name)?;
    Some((topic.partition_ids().next()?, &topic.partitions[0], least))
}

pub(super) struct World {
    pub(super) rng: Rng,
    pub(super) sabotage: Option<Sabotage>,
    pub(super) settings: Arc<NodeSettings>,
    began: Instant,
    pub(super) now_ms: u64,
    /// By version.
    pub(super) images: Vec<Image>,
    pub(super) nodes: Vec<Node>,
    pub(super) processes: u64,
    pub(super) network: Network,
    controller: NodeId,
    term: u64,
    /// When the controller last had a majority.
    backed_at_ms: u64,
    pub(super) history: History,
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
        };
        Self {
            rng: Rng::with_seed(seed),
            sabotage,
            settings: SETTINGS.clone(),
            began: Instant::now(),
            now_ms: 0,
            images: vec![Image::default()],
            nodes: (1..=NODES).map(node).collect(),
            processes: 0,
            network: Network::default(),
            controller: NodeId(1),
            term: 1,
            backed_at_ms: 0,
            history: History::default(),
            is_traced: std::env::var_os("DOPPEL_SEED").is_some(),
        }
    }

    pub(super) fn run(&mut self) -> Result<(), Broken> {
        while self.image().members().count() < NODES {
            self.heal();
            self.step(true)?;
        }
        self.create_topics();
        self.network.faults = self.rng.u32(0..10);
        for _ in 0..FAULTY_MS / STEP_MS {
            self.disturb();
            self.step(true)?;
        }
        self.network.faults = 0;
        for _ in 0..HEALING_MS / STEP_MS {
            self.heal();
            self.step(true)?;
        }
        let deadline_ms = self.now_ms + CONVERGING_MS;
        loop {
            self.heal();
            self.step(false)?;
            match self.history.check_converged(self.image(), &self.nodes) {
                Err(_) if self.now_ms < deadline_ms => {}
                outcome => return outcome,
            }
        }
    }

    pub(super) fn image(&self) -> &Image {
        self.images.last().expect("the first is empty")
    }

    pub(super) fn trace(&self, event: std::fmt::Arguments<'_>) {
        if self.is_traced {
            println!(
                "{} ms, version {}: {event}",
                self.now_ms,
                self.image().version()
            );
        }
    }

    fn create_topics(&mut self) {
        for (turn, (name, least, unclean)) in TOPICS.into_iter().enumerate() {
            let replicas = self.image().assign(1, 3, turn).unwrap().remove(0);
            let mut topic = CreateTopic::on(NodeId(1), name, 1);
            topic.id.0 = format!("{:032}", turn + 1).parse().unwrap();
            topic.partitions = vec![Partition::with_replicas(replicas, LeaderEpoch(0))];
            topic.configs.extend([
                ("min.insync.replicas".to_owned(), least.to_string()),
                (
                    "unclean.leader.election.enable".to_owned(),
                    unclean.to_string(),
                ),
            ]);
            self.commit(Record::CreateTopic(topic));
        }
    }

    fn step(&mut self, takes_writes: bool) -> Result<(), Broken> {
        self.now_ms += STEP_MS;
        self.hold_elections();
        while let Some(letter) = self.network.due(self.now_ms) {
            self.deliver(letter)?;
        }
        for at in 0..NODES {
            let node = &self.nodes[at];
            let (id, syncs) = (node.id(), node.unsynced_until_ms <= self.now_ms);
            if self.is_backed() && node.received + 1 < self.images.len() {
                self.send(
                    self.controller,
                    id,
                    Message::Metadata(self.images.len() - 1),
                );
            }
            if self.nodes[at].frozen_until_ms <= self.now_ms {
                self.act(id, takes_writes, |node, scene| node.step(scene, syncs))?;
            }
        }
        self.probe_suspects();
        self.history.check_isrs(self.image(), &self.nodes)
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
        self.node(self.controller).received = self.images.len() - 1;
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
                self.commit(record);
                self.history.check_isrs(self.image(), &self.nodes)?;
            }
            message => self.act(letter.to, false, |node, scene| {
                node.receive(letter.from, message, scene);
                Ok(())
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
            images: &self.images,
            settings: &self.settings,
            controller: self.controller,
            term: leads.then_some(self.term),
            takes_writes,
            sabotage: self.sabotage,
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
        let mut image = self.image().clone();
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
        for (_, partition, _) in (0..PARTITIONS).filter_map(|index| metadata(&image, index)) {
            let seen = &mut self.history.seen;
            seen.extend((partition.elected_in.0 > 0).then_some("election"));
            seen.extend(partition.unclean_in.map(|_| "unclean election"));
            seen.extend(partition.reassignment.as_ref().map(|_| "reassignment"));
            seen.extend(partition.wiped.first().map(|_| "wiped disk"));
        }
        self.images.push(image);
        self.trace(format_args!("{record:?}"));
        let version = self.images.len() - 1;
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
