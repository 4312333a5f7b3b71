//! What the threads of one run share.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::check::{Finding, Kind};
use crate::history::{History, Side};
use crate::plan::{NODES_PER_SIDE, Options, Source};
use crate::site::{Misbehaved, Site, lock};
use crate::switchboard::Switchboard;
use crate::wire;

/// What the writers write, and what the copiers make of it.
pub(crate) const EVENTS: &str = "events";
pub(crate) const COPIES: &str = "copies";
pub(crate) const TOPICS: [&str; 2] = [EVENTS, COPIES];
pub(crate) const PARTITIONS: i32 = 3;
/// Each side has a mirror of the other under this name.
pub(crate) const MIRROR: &str = "dr";

const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct Stage {
    pub board: Switchboard,
    pub history: Arc<History>,
    /// What needs no checker: crashes and hangs.
    pub findings: Mutex<Vec<Finding>>,
    /// How many have been dealt.
    pub faults: AtomicUsize,
    sites: [Site; 2],
    patience: Duration,
}

impl Stage {
    /// Starts both clusters, with `B` mirroring `A`.
    pub fn set_up(folder: &Path, options: &Options) -> Result<Self> {
        let board = Switchboard::default();
        let b = Site::launch(Side::B, folder, options, &board)?;
        let a = match options.source {
            Source::Doppel => Site::launch(Side::A, folder, options, &board)?,
            Source::Kafka => Site::start_kafka(folder, options)?,
        };
        let stage = Self {
            board,
            history: Arc::default(),
            findings: Mutex::default(),
            faults: AtomicUsize::new(0),
            sites: [a, b],
            patience: Duration::from_secs(options.patience),
        };
        for side in Side::BOTH {
            stage
                .site(side)
                .machines()
                .try_for_each(|mut it| it.node.wait_until_ready())?;
            stage.until("the clusters have formed", || stage.check_whole(side))?;
        }
        for topic in TOPICS {
            let config = "--config retention.ms=-1 --config segment.bytes=1048576";
            stage.site(Side::A).command(&format!(
                "topic create {topic} --partitions {PARTITIONS} {config}"
            ))?;
        }
        for side in Side::BOTH
            .into_iter()
            .filter(|&it| stage.site(it).kafka.is_none())
        {
            let source = stage.site(side.other()).servers();
            stage.insist(
                side,
                &format!(
                    "mirror create {MIRROR} --source {source} --config request.timeout.ms=3000"
                ),
            )?;
        }
        stage.start_mirroring(Side::B)?;
        Ok(stage)
    }

    pub fn site(&self, side: Side) -> &Site {
        &self.sites[side as usize]
    }

    pub fn start_mirroring(&self, side: Side) -> Result<()> {
        let line = format!("mirror start {MIRROR} --topics {}", TOPICS.join(","));
        self.insist(side, &line).map(drop)
    }

    pub fn find(&self, kind: Kind, text: String) {
        self.history.note(format!("{kind:?}: {text}"));
        lock(&self.findings).push(Finding { kind, text });
    }

    /// Runs a command once. It may fail, but not crash or hang.
    pub fn attempt(&self, side: Side, line: &str) -> Result<serde_json::Value> {
        self.history.note(format!("{side:?}: {line}"));
        let outcome = self.site(side).command(line);
        match &outcome {
            Ok(_) => self.history.note(format!("{side:?}: `{line}` is done")),
            Err(error) if error.is::<Misbehaved>() => self.find(Kind::Crash, error.to_string()),
            Err(error) => self.history.note(format!("{side:?}: {error:#}")),
        }
        outcome
    }

    /// Repeats a command until it succeeds, as an operator would.
    pub fn insist(&self, side: Side, line: &str) -> Result<serde_json::Value> {
        self.until("the command succeeds", || self.attempt(side, line))
    }

    /// Gives up when its patience is at an end, or a node has crashed.
    pub fn until<T>(&self, what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + self.patience;
        loop {
            let outcome = attempt();
            if outcome.is_ok() || Instant::now() > deadline || self.has_crashed() {
                return outcome.with_context(|| format!("gave up waiting until {what}"));
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    pub fn has_crashed(&self) -> bool {
        if lock(&self.findings).iter().any(|it| it.kind == Kind::Crash) {
            return true;
        }
        // One that is locked is being dealt a fault, which checks it too.
        let mut machines = self
            .sites
            .iter()
            .flat_map(|it| &it.machines)
            .flat_map(|it| it.try_lock());
        let ended = machines.find_map(|mut it| it.check_running().err());
        ended
            .map(|error| self.find(Kind::Crash, format!("{error:#}")))
            .is_some()
    }

    /// No fault here harms a byte that was synced, so neither recovery nor the scrub may meet any damage.
    pub fn look_for_damage(&self) -> Result<()> {
        for machine in self.sites.iter().flat_map(Site::machines) {
            if let Some(line) = machine
                .node
                .log()?
                .lines()
                .find(|it| it.contains("damaged"))
            {
                self.find(Kind::Damage, line.to_owned());
            }
        }
        Ok(())
    }

    /// Fails unless every node lists all nodes, and all replicas as in sync.
    pub fn check_whole(&self, side: Side) -> Result<()> {
        for (id, address) in (1..).zip(&self.site(side).addresses) {
            let metadata = wire::metadata(address)?;
            let nodes = BTreeSet::from_iter(metadata.brokers.iter().map(|it| it.node_id.0));
            ensure!(
                nodes.len() == NODES_PER_SIDE,
                "{side:?}{id} lists only the nodes {nodes:?}"
            );
            for topic in &metadata.topics {
                let short = topic
                    .partitions
                    .iter()
                    .find(|it| it.isr_nodes.len() < NODES_PER_SIDE);
                ensure!(
                    short.is_none(),
                    "{side:?}{id} has for {:?}: {short:?}",
                    topic.name
                );
            }
        }
        Ok(())
    }
}
