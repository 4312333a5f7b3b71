//! A Kafka cluster on this host. Brokers are numbered from 1.
//!
//! Unless all vote, broker 1 is also the only KRaft controller, so the others can fail over only
//! while it lives.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::Signal;

use super::builder::{KafkaBuilder, Membership};
use super::jvm::{Jvm, java, output_of};
use super::release::Release;
use crate::port::Port;
use crate::process::Process;
use crate::scratch::Scratch;
use crate::security::{BoundListener, advertised_listeners, listener_settings};

const START_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug)]
struct Broker {
    process: Process,
    /// The plain one is the first.
    listeners: Vec<BoundListener>,
}

#[derive(Debug)]
struct Server {
    process: Process,
    port: Port,
}

/// A running cluster. Its processes and data end with it, or else with this process.
#[derive(Debug)]
pub struct Kafka {
    brokers: BTreeMap<usize, Broker>,
    /// ZooKeeper. Under KRaft only its port is used, by broker 1.
    controller: Server,
    /// The controllers' ports from broker 2 on.
    other_voters: Vec<Port>,
    cluster_id: String,
    options: KafkaBuilder,
    scratch: Scratch,
}

impl Kafka {
    /// A cluster of one broker, unless the builder is told otherwise.
    pub fn builder(release: Release) -> KafkaBuilder {
        KafkaBuilder::new(release)
    }

    pub(super) fn start(options: KafkaBuilder) -> Result<Self> {
        let parent = options.parent.clone().unwrap_or_else(std::env::temp_dir);
        let scratch = Scratch::new_in(&parent)?;
        let process = |name: &str| {
            let name = format!("Kafka {} {name}", options.release.version);
            Process::new(name, scratch.path())
        };
        let broker = |id: usize| -> Result<Broker> {
            let listeners = options.listeners.iter().map(|it| it.bind(options.host));
            Ok(Broker {
                process: process(&format!("broker {id}"))?,
                listeners: listeners.collect::<Result<_>>()?,
            })
        };
        let mut kafka = Self {
            brokers: (options.ids())
                .map(|id| Ok((id, broker(id)?)))
                .collect::<Result<_>>()?,
            controller: Server {
                process: process("ZooKeeper")?,
                port: Port::reserve()?,
            },
            other_voters: (1..options.voters())
                .map(|_| Port::reserve())
                .collect::<Result<_>>()?,
            cluster_id: String::new(),
            options,
            scratch,
        };
        kafka.start_afresh()?;
        Ok(kafka)
    }

    /// Every broker's address, joined by commas, broker 1 first.
    pub fn bootstrap(&self) -> String {
        self.bootstrap_of("PLAINTEXT")
    }

    /// The same for the listener of that name.
    pub fn bootstrap_of(&self, listener: &str) -> String {
        let address = |it: &Broker| BoundListener::named(&it.listeners, listener).advertised();
        Vec::from_iter(self.brokers.values().map(address)).join(",")
    }

    /// The sum of an attribute over a broker's MBeans that match `pattern`. It fails if none has it.
    pub fn metric(&self, broker: usize, pattern: &str, attribute: &str) -> Result<f64> {
        let question = format!("{pattern} {attribute}");
        let answer = self.brokers[&broker]
            .process
            .ask(&question, START_TIMEOUT)?;
        (answer.parse()).with_context(|| format!("cannot read {question}: {answer}"))
    }

    /// Where a broker keeps its partitions.
    pub fn log_dir(&self, broker: usize) -> PathBuf {
        self.data_dir().join(format!("broker-{broker}"))
    }

    /// The ID of a broker's latest process.
    pub fn pid(&self, broker: usize) -> u32 {
        self.brokers[&broker].process.pid()
    }

    /// Fails, with the end of its log, if a broker has ended.
    pub fn check_running(&mut self) -> Result<()> {
        let mut brokers = self.brokers.values_mut();
        brokers.try_for_each(|broker| broker.process.check_running())
    }

    /// Changes a setting from each broker's next restart on.
    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.options.settings.insert(key.into(), value.to_string());
    }

    /// Sends SIGKILL to a broker and waits for its end.
    pub fn kill(&mut self, broker: usize) -> Result<()> {
        self.process(broker)?.kill()
    }

    /// Sends SIGSTOP to a broker, so that it is silent though its sockets stay open.
    pub fn freeze(&mut self, broker: usize) -> Result<()> {
        self.process(broker)?.signal(Signal::STOP)
    }

    pub fn thaw(&mut self, broker: usize) -> Result<()> {
        self.process(broker)?.signal(Signal::CONT)
    }

    /// Has a broker shut down in order, so that its next run need not outwait its session.
    pub fn terminate(&mut self, broker: usize) -> Result<()> {
        let process = self.process(broker)?;
        process.stop_with(Signal::TERM, START_TIMEOUT).map(drop)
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
        for broker in self.options.ids() {
            if self.process(broker)?.check_running().is_err() {
                self.restart(broker)?;
            }
        }
        Ok(())
    }

    /// Replaces the cluster by an empty one, with another cluster ID, at the same addresses.
    pub fn start_afresh(&mut self) -> Result<()> {
        for broker in self.brokers.values_mut() {
            broker.process.kill()?;
        }
        self.controller.process.kill()?;
        if self.data_dir().exists() {
            fs::remove_dir_all(self.data_dir())?;
        }
        fs::create_dir(self.data_dir())?;
        let ids = self.options.ids();
        self.cluster_id = match &self.options.joins {
            Some(cluster) => cluster.cluster_id.clone(),
            None => random_cluster_id(),
        };
        if self.options.release.needs_zookeeper {
            self.start_zookeeper()?;
        }
        for broker in ids.clone() {
            if !self.options.release.needs_zookeeper {
                self.format(broker)?;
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
        let mut command = java(self.options.release, Jvm::SMALL)?;
        command.arg("doppel.Tether");
        command.arg("org.apache.zookeeper.server.ZooKeeperServerMain");
        let process = &mut self.controller.process;
        process.spawn(command.arg(file))?;
        process.wait_for_line("binding to port", START_TIMEOUT)
    }

    fn format(&self, broker: usize) -> Result<String> {
        let mut command = java(self.options.release, Jvm::SMALL)?;
        command.args([
            "kafka.tools.StorageTool",
            "format",
            "-t",
            &self.cluster_id,
            "-c",
        ]);
        output_of(command.arg(self.write_properties(broker)?))
    }

    fn launch(&mut self, broker: usize) -> Result<()> {
        self.process(broker)?;
        let mut command = java(self.options.release, self.options.jvm)?;
        command.args(self.options.system_properties());
        command.args(["doppel.Tether", "kafka.Kafka"]);
        command.arg(self.write_properties(broker)?);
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
        let listeners = &self.brokers[&broker].listeners;
        let controllers = self.controller_addresses();
        let replicas = self.brokers.len().min(3);
        let mut lines = vec![
            format!("log.dirs={}", self.log_dir(broker).display()),
            format!("advertised.listeners={}", advertised_listeners(listeners)),
            format!("offsets.topic.replication.factor={replicas}"),
            format!("transaction.state.log.replication.factor={replicas}"),
        ];
        if self.options.has_racks {
            lines.push(format!("broker.rack=rack-{broker}"));
        }
        let mut controller = None;
        if self.options.release.needs_zookeeper {
            lines.push(format!("broker.id={broker}"));
            lines.push(format!("zookeeper.connect={}", controllers[0]));
        } else {
            lines.push(format!("node.id={broker}"));
            let voters = (1..).zip(&controllers).map(|(id, at)| format!("{id}@{at}"));
            let voters = Vec::from_iter(voters).join(",");
            lines.push(format!("controller.quorum.voters={voters}"));
            lines.push("controller.listener.names=CONTROLLER".to_owned());
            controller = controllers.get(broker - 1).map(String::as_str);
            let second_role = controller.map_or("", |_| ",controller");
            lines.push(format!("process.roles=broker{second_role}"));
        }
        let mut settings = listener_settings(listeners, controller);
        if controller.is_none() {
            // Kafka wants the controllers' protocol from a broker that is none, too.
            let protocols = settings.entry("listener.security.protocol.map".into());
            protocols.and_modify(|it| *it += ",CONTROLLER:PLAINTEXT");
        }
        settings.extend(self.options.settings.clone());
        lines.extend(settings.iter().map(|(key, value)| format!("{key}={value}")));
        lines.join("\n")
    }

    fn process(&mut self, broker: usize) -> Result<&mut Process> {
        let server = self.brokers.get_mut(&broker);
        Ok(&mut server.context("the cluster has no such broker")?.process)
    }

    fn write_properties(&self, broker: usize) -> Result<PathBuf> {
        let file = self.scratch.path().join(format!("{broker}.properties"));
        fs::write(&file, self.properties(broker))?;
        Ok(file)
    }

    fn address(&self, port: &Port) -> String {
        format!("{}:{}", self.options.host, port.number())
    }

    /// ZooKeeper's, or the voters' in the order of their IDs.
    fn controller_addresses(&self) -> Vec<String> {
        let ports = std::iter::once(&self.controller.port).chain(&self.other_voters);
        match &self.options.joins {
            Some(cluster) => cluster.controllers.clone(),
            None => ports.map(|port| self.address(port)).collect(),
        }
    }

    pub(super) fn membership(&self) -> Membership {
        Membership {
            cluster_id: self.cluster_id.clone(),
            controllers: self.controller_addresses(),
            next_id: self.options.ids().end,
        }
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
