//! A Kafka cluster on loopback. Brokers are numbered from 1.
//!
//! Broker 1 is also the only KRaft controller, so the others can fail over only while it lives.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::jvm::{DEFAULT_HEAP_MIB, java, output_of};
use super::release::Release;
use super::scratch::Scratch;
use crate::port::Port;
use crate::process::Process;

const START_TIMEOUT: Duration = Duration::from_secs(300);

/// Small, quick to notice a dead broker, and doing nothing that a test did not ask for.
const DEFAULTS: &[(&str, &str)] = &[
    ("auto.create.topics.enable", "false"),
    ("auto.leader.rebalance.enable", "false"),
    ("background.threads", "2"),
    ("broker.heartbeat.interval.ms", "500"),
    ("broker.session.timeout.ms", "6000"),
    ("initial.broker.registration.timeout.ms", "300000"),
    ("log.cleaner.backoff.ms", "200"),
    ("log.cleaner.dedupe.buffer.size", "4194304"),
    ("num.io.threads", "2"),
    ("num.network.threads", "2"),
    ("offsets.topic.num.partitions", "1"),
    ("transaction.state.log.min.isr", "1"),
    ("transaction.state.log.num.partitions", "1"),
    ("zookeeper.connection.timeout.ms", "60000"),
];

/// How to start a [`Kafka`] cluster.
#[derive(Clone, Debug)]
pub struct KafkaBuilder {
    release: Release,
    brokers: usize,
    heap_mib: u32,
    settings: BTreeMap<String, String>,
}

impl KafkaBuilder {
    pub fn brokers(mut self, count: usize) -> Self {
        self.brokers = count;
        self
    }

    pub fn heap_mib(mut self, mib: u32) -> Self {
        self.heap_mib = mib;
        self
    }

    /// Adds a line to every broker's `server.properties`.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.insert(key.to_owned(), value.to_string());
        self
    }

    /// Starts the cluster on free ports and waits until every broker is ready.
    pub fn start(self) -> Result<Kafka> {
        let scratch = Scratch::new()?;
        let server = |name: String| -> Result<Server> {
            let name = format!("Kafka {} {name}", self.release.version);
            Ok(Server {
                process: Process::new(name, scratch.path())?,
                port: Port::reserve()?,
            })
        };
        let mut kafka = Kafka {
            brokers: (1..=self.brokers)
                .map(|id| server(format!("broker {id}")))
                .collect::<Result<_>>()?,
            controller: server("ZooKeeper".to_owned())?,
            options: self,
            scratch,
        };
        kafka.start_afresh()?;
        Ok(kafka)
    }
}

#[derive(Debug)]
struct Server {
    process: Process,
    port: Port,
}

/// A running cluster. Its processes and data end with it, or else with this process.
#[derive(Debug)]
pub struct Kafka {
    brokers: Vec<Server>,
    /// ZooKeeper. Under KRaft only its port is used, by broker 1.
    controller: Server,
    options: KafkaBuilder,
    scratch: Scratch,
}

impl Kafka {
    /// A cluster of one broker, unless the builder is told otherwise.
    pub fn builder(release: Release) -> KafkaBuilder {
        let defaults = DEFAULTS.iter();
        KafkaBuilder {
            release,
            brokers: 1,
            heap_mib: DEFAULT_HEAP_MIB,
            settings: defaults.map(|&(k, v)| (k.into(), v.into())).collect(),
        }
    }

    /// Every broker's address, joined by commas, broker 1 first.
    pub fn bootstrap(&self) -> String {
        let addresses: Vec<_> = self.brokers.iter().map(|b| b.port.address()).collect();
        addresses.join(",")
    }

    /// Where a broker keeps its partitions.
    pub fn log_dir(&self, broker: usize) -> PathBuf {
        self.data_dir().join(format!("broker-{broker}"))
    }

    /// Sends SIGKILL to a broker and waits for its end.
    pub fn kill(&mut self, broker: usize) -> Result<()> {
        self.process(broker)?.kill()
    }

    /// Starts a broker again on its port and data, and waits until it is ready.
    pub fn restart(&mut self, broker: usize) -> Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            self.launch(broker)?;
            match self.wait_until_ready(broker) {
                // The broker exits while ZooKeeper still holds the session of its last run.
                Err(error)
                    if error.to_string().contains("NodeExists") && Instant::now() < deadline => {}
                outcome => return outcome,
            }
        }
    }

    /// Starts the brokers that are not running.
    pub fn heal(&mut self) -> Result<()> {
        for broker in 1..=self.brokers.len() {
            if self.process(broker)?.check_running().is_err() {
                self.restart(broker)?;
            }
        }
        Ok(())
    }

    /// Replaces the cluster by an empty one, with another cluster ID, at the same addresses.
    pub fn start_afresh(&mut self) -> Result<()> {
        for server in self.brokers.iter_mut().chain([&mut self.controller]) {
            server.process.kill()?;
        }
        if self.data_dir().exists() {
            fs::remove_dir_all(self.data_dir())?;
        }
        fs::create_dir(self.data_dir())?;
        let ids = 1..=self.brokers.len();
        let cluster_id = random_cluster_id();
        if self.options.release.needs_zookeeper {
            self.start_zookeeper()?;
        }
        for broker in ids.clone() {
            fs::write(self.properties_file(broker), self.properties(broker))?;
            if !self.options.release.needs_zookeeper {
                self.format(broker, &cluster_id)?;
            }
            self.launch(broker)?;
        }
        ids.into_iter().try_for_each(|id| self.wait_until_ready(id))
    }

    fn start_zookeeper(&mut self) -> Result<()> {
        let file = self.scratch.path().join("zookeeper.properties");
        let settings = format!(
            "clientPortAddress=127.0.0.1\nclientPort={}\ndataDir={}\nforceSync=no\n",
            self.controller.port.number(),
            self.data_dir().join("zookeeper").display()
        );
        fs::write(&file, settings)?;
        let mut command = java(self.options.release, DEFAULT_HEAP_MIB)?;
        command.arg("doppel.Tether");
        command.arg("org.apache.zookeeper.server.ZooKeeperServerMain");
        let process = &mut self.controller.process;
        process.spawn(command.arg(file))?;
        process.wait_for_line("binding to port", START_TIMEOUT)
    }

    fn format(&self, broker: usize, cluster_id: &str) -> Result<String> {
        let mut command = java(self.options.release, DEFAULT_HEAP_MIB)?;
        command.args(["kafka.tools.StorageTool", "format", "-t", cluster_id, "-c"]);
        output_of(command.arg(self.properties_file(broker)))
    }

    fn launch(&mut self, broker: usize) -> Result<()> {
        let mut command = java(self.options.release, self.options.heap_mib)?;
        command.args(["doppel.Tether", "kafka.Kafka"]);
        command.arg(self.properties_file(broker));
        self.process(broker)?.spawn(&mut command)
    }

    fn wait_until_ready(&mut self, broker: usize) -> Result<()> {
        let line = if self.options.release.needs_zookeeper {
            format!("[KafkaServer id={broker}] started")
        } else {
            "Kafka Server started".to_owned()
        };
        self.process(broker)?.wait_for_line(&line, START_TIMEOUT)
    }

    fn properties(&self, broker: usize) -> String {
        let listener = format!("PLAINTEXT://{}", self.brokers[broker - 1].port.address());
        let controller = self.controller.port.address();
        let replicas = self.brokers.len().min(3);
        let mut lines = vec![
            format!("log.dirs={}", self.log_dir(broker).display()),
            format!("advertised.listeners={listener}"),
            format!("offsets.topic.replication.factor={replicas}"),
            format!("transaction.state.log.replication.factor={replicas}"),
        ];
        if self.options.release.needs_zookeeper {
            lines.push(format!("broker.id={broker}"));
            lines.push(format!("zookeeper.connect={controller}"));
            lines.push(format!("listeners={listener}"));
        } else {
            lines.push(format!("node.id={broker}"));
            lines.push(format!("controller.quorum.voters=1@{controller}"));
            lines.push("controller.listener.names=CONTROLLER".to_owned());
            if broker == 1 {
                lines.push("process.roles=broker,controller".to_owned());
                lines.push(format!("listeners={listener},CONTROLLER://{controller}"));
            } else {
                lines.push("process.roles=broker".to_owned());
                lines.push(format!("listeners={listener}"));
            }
        }
        let settings = self.options.settings.iter();
        lines.extend(settings.map(|(key, value)| format!("{key}={value}")));
        lines.join("\n")
    }

    fn process(&mut self, broker: usize) -> Result<&mut Process> {
        let server = self.brokers.get_mut(broker.wrapping_sub(1));
        Ok(&mut server.context("the cluster has no such broker")?.process)
    }

    fn properties_file(&self, broker: usize) -> PathBuf {
        self.scratch.path().join(format!("{broker}.properties"))
    }

    fn data_dir(&self) -> PathBuf {
        self.scratch.path().join("data")
    }
}

/// Sixteen bytes in base64: the last of the 22 characters carries only two bits.
fn random_cluster_id() -> String {
    let random = std::iter::repeat_with(fastrand::alphanumeric).take(21);
    random.chain(['A']).collect()
}
