//! One cluster of three, and the command line pointed at it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result, ensure};
use doppel_harness::kafka::{Kafka, Release};
use doppel_harness::{Node, Port, Voters};
use serde_json::Value;

use crate::history::Side;
use crate::machine::Machine;
use crate::plan::{NODES_PER_SIDE, Options, nodes_of};
use crate::switchboard::{Party, Switchboard};

pub(crate) const SHARDS: usize = 2;

/// Kafka's names, with times so short that each fault is noticed while it lasts.
const SETTINGS: &[(&str, &str)] = &[
    ("auto.create.topics.enable", "false"),
    ("broker.heartbeat.interval.ms", "200"),
    ("default.replication.factor", "3"),
    ("group.consumer.heartbeat.interval.ms", "500"),
    ("group.consumer.min.heartbeat.interval.ms", "500"),
    ("group.consumer.min.session.timeout.ms", "4000"),
    ("group.consumer.session.timeout.ms", "4000"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.min.session.timeout.ms", "4000"),
    ("log.cleaner.backoff.ms", "1000"),
    // More than any clock jump. With the default of an hour, a leader whose clock is further behind
    // refuses every write, and its clock stays there.
    ("log.message.timestamp.after.max.ms", "86400000"),
    ("min.insync.replicas", "2"),
    ("offsets.topic.num.partitions", "2"),
    ("replica.lag.time.max.ms", "2000"),
    (
        "transaction.abort.timed.out.transaction.cleanup.interval.ms",
        "500",
    ),
    ("transaction.state.log.min.isr", "2"),
    ("transaction.state.log.num.partitions", "2"),
];

const DOPPEL_SETTINGS: &[(&str, &str)] = &[
    ("broker.session.timeout.ms", "2000"),
    ("controller.quorum.election.timeout.ms", "500"),
    ("controller.quorum.fetch.timeout.ms", "1000"),
    // So that the scrub runs beside every fault. It must find nothing.
    ("log.initial.task.delay.ms", "0"),
    ("log.scrub.interval.ms", "5000"),
    ("mirror.failed.retry.max.attempts", "200"),
    ("mirror.failed.retry.max.backoff.ms", "1000"),
    ("mirror.group.offset.sync.interval.ms", "500"),
    ("mirror.metadata.refresh.interval.ms", "2000"),
    ("mirror.state.topic.num.partitions", "2"),
    // So that coordinators load logs that have been compacted.
    ("offsets.topic.segment.bytes", "16384"),
    ("replica.socket.timeout.ms", "3000"),
    ("shard.memory.bytes", "16777216"),
    ("shards.pin", "false"),
    ("transaction.state.log.segment.bytes", "16384"),
];

pub(crate) struct Site {
    /// As clients know them.
    pub addresses: Vec<String>,
    /// Empty if it is Kafka.
    pub machines: Vec<Mutex<Machine>>,
    pub kafka: Option<Mutex<Kafka>>,
    doppel: PathBuf,
    _ports: (Vec<Port>, Option<Voters>),
}

impl Site {
    /// Does not wait for the nodes.
    pub fn launch(
        side: Side,
        folder: &Path,
        options: &Options,
        board: &Switchboard,
    ) -> Result<Self> {
        let voters = Voters::reserve(NODES_PER_SIDE)?;
        let (mut addresses, mut machines, mut ports) = (Vec::new(), Vec::new(), Vec::new());
        for (id, index) in (1..).zip(nodes_of(side)) {
            let (advertised, peer, party) =
                (Port::reserve()?, Port::reserve()?, Party::Node(index));
            let folder = folder.join(format!("{side:?}{id}"));
            let mut node = (voters.enrol(id, Node::builder(&options.doppel, folder.join("data"))))
                .peer_listener(peer.address())
                .set(
                    "advertised.listeners",
                    format!("PLAINTEXT://{}", advertised.address()),
                )
                .set("shards", SHARDS);
            for (key, value) in SETTINGS.iter().chain(DOPPEL_SETTINGS) {
                node = node.set(key, value);
            }
            // With that one on both sides, the run would not get as far as a `reverse`.
            if let Some(bug) = options
                .plant
                .as_ref()
                .filter(|it| side == Side::A || *it != "open-mirror")
            {
                node = node.env("DOPPEL_PLANTED_BUG", bug);
            }
            board.relay(party, &voters.address(id), &peer.address())?;
            let machine = Machine::launch(party, &folder, node, board)?;
            board.relay(party, &advertised.address(), machine.node.address())?;
            addresses.push(advertised.address());
            machines.push(Mutex::new(machine));
            ports.extend([advertised, peer]);
        }
        Ok(Self {
            addresses,
            machines,
            kafka: None,
            doppel: options.doppel.clone(),
            _ports: (ports, Some(voters)),
        })
    }

    pub fn start_kafka(folder: &Path, options: &Options) -> Result<Self> {
        let kafka = Kafka::builder(Release::MAIN)
            .brokers(NODES_PER_SIDE)
            .all_vote()
            .data_under(folder);
        let kafka = SETTINGS
            .iter()
            .fold(kafka, |it, (key, value)| it.set(key, value))
            .start()?;
        Ok(Self {
            addresses: kafka.bootstrap().split(',').map(str::to_owned).collect(),
            machines: Vec::new(),
            kafka: Some(Mutex::new(kafka)),
            doppel: options.doppel.clone(),
            _ports: (Vec::new(), None),
        })
    }

    pub fn machines(&self) -> impl Iterator<Item = MutexGuard<'_, Machine>> {
        self.machines.iter().map(lock)
    }

    pub fn servers(&self) -> String {
        self.addresses.join(",")
    }

    /// Runs `doppel` with the words of `line`, and gives its JSON. `timeout` ends one that hangs.
    pub fn command(&self, line: &str) -> Result<Value> {
        let mut servers = self.addresses.clone();
        fastrand::shuffle(&mut servers);
        let output = Command::new("timeout")
            .args(["--signal=KILL", "150"])
            .arg(&self.doppel)
            .args(line.split(' '))
            .args(["--json", "--bootstrap-server", &servers.join(",")])
            .stdin(Stdio::null())
            .output()
            .context("cannot run `timeout`; install coreutils")?;
        let said = String::from_utf8_lossy(&output.stderr);
        match output.status.code() {
            Some(0) => Ok(serde_json::from_slice(&output.stdout)?),
            code => {
                ensure!(
                    code == Some(1),
                    Misbehaved(format!("`{line}` ended with {}: {said}", output.status))
                );
                anyhow::bail!("`{line}` failed: {}", said.trim())
            }
        }
    }
}

/// A command that has crashed or hung, which no fault excuses.
#[derive(Debug)]
pub(crate) struct Misbehaved(pub String);

impl std::fmt::Display for Misbehaved {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the run")
}

#[test]
fn no_clock_jump_makes_a_leader_refuse_the_clients_timestamps() {
    let key = "log.message.timestamp.after.max.ms";
    let (_, allowed_ms) = SETTINGS.iter().find(|it| it.0 == key).unwrap();
    assert!(allowed_ms.parse::<i64>().unwrap() > crate::plan::FURTHEST_JUMP_SECONDS * 1000);
}
