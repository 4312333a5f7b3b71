//! Kafka's processes and doppel's, started alike and behind one interface. IDs count from 1.

use std::path::{Path, PathBuf};

use anyhow::Result;
use doppel_harness::kafka::{Kafka, Release};
use doppel_harness::{Node, Voters};

use super::{ClientsArgs, share};
use crate::compare::host::Host;
use crate::compare::tuning;
use crate::node::on_cpus;

pub struct Server {
    pub address: String,
    pub pid: u32,
    pub log_dir: PathBuf,
}

pub trait Servers: Send {
    fn name(&self) -> &'static str;

    /// In the order of their IDs.
    fn all(&self) -> Vec<Server>;

    fn kill(&mut self, id: usize) -> Result<()>;

    fn restart(&mut self, id: usize) -> Result<()>;

    fn freeze(&mut self, id: usize) -> Result<()>;

    fn thaw(&mut self, id: usize) -> Result<()>;

    fn bootstrap(&self) -> String {
        Vec::from_iter(self.all().into_iter().map(|it| it.address)).join(",")
    }
}

struct Nodes {
    nodes: Vec<Node>,
    _voters: Voters,
}

/// Kafka's, and then doppel's. They inherit the calling thread's CPUs.
pub fn start(args: &ClientsArgs, binary: &Path, host: &Host) -> Result<[Box<dyn Servers>; 2]> {
    let release = match args.newest_kafka {
        true => Release::NEWEST,
        false => Release::MAIN,
    };
    let mut kafka = match args.cluster {
        true => tuning::cluster_of(release, args.servers()),
        false => tuning::broker_of(release),
    };
    if args.share {
        let sharing = (kafka.share_groups())
            // From 4.3 on, Kafka would let a member wait a second for its partitions.
            .set("group.share.assignment.interval.ms", 0)
            // Kafka's default. A new share coordinator knows no topic until the metadata next changes.
            .set("metadata.max.idle.interval.ms", 500);
        kafka = (share::SETTINGS.iter()).fold(sharing, |it, (key, value)| it.set(key, value));
    }
    let kafka = tuning::overridden(kafka, &args.kafka_config);
    let kafka = kafka.data_under(host.disk.path()).start()?;

    let voters = Voters::reserve(args.servers())?;
    let launch = |id| {
        let node = Node::builder(binary, host.disk.path().join(format!("doppel-{id}")));
        let node = on_cpus(node, &host.destination_cpus)
            .set("group.initial.rebalance.delay.ms", 0)
            .set("offsets.topic.num.partitions", 1);
        let sharing = share::SETTINGS.iter().filter(|_| args.share);
        let node = sharing.fold(node, |node, (key, value)| node.set(key, value));
        let node = match args.cluster {
            true => voters.enrol(id, node),
            false => node,
        };
        let node = (args.set.iter()).fold(node, |node, (key, value)| node.set(key, value));
        node.launch()
    };
    let nodes = (1..).take(args.servers()).map(launch);
    let mut nodes = nodes.collect::<Result<Vec<_>>>()?;
    nodes.iter_mut().try_for_each(Node::wait_until_ready)?;
    let doppel = Nodes {
        nodes,
        _voters: voters,
    };
    Ok([Box::new(kafka), Box::new(doppel)])
}

impl Servers for Kafka {
    fn name(&self) -> &'static str {
        "Kafka"
    }

    fn all(&self) -> Vec<Server> {
        let server = |(id, address): (usize, &str)| Server {
            address: address.into(),
            pid: self.pid(id),
            log_dir: self.log_dir(id),
        };
        Vec::from_iter((1..).zip(Kafka::bootstrap(self).split(',')).map(server))
    }

    fn kill(&mut self, id: usize) -> Result<()> {
        self.check_running()?;
        Kafka::kill(self, id)
    }

    fn restart(&mut self, id: usize) -> Result<()> {
        Kafka::restart(self, id)
    }

    fn freeze(&mut self, id: usize) -> Result<()> {
        Kafka::freeze(self, id)
    }

    fn thaw(&mut self, id: usize) -> Result<()> {
        Kafka::thaw(self, id)
    }
}

impl Servers for Nodes {
    fn name(&self) -> &'static str {
        "doppel"
    }

    fn all(&self) -> Vec<Server> {
        Vec::from_iter(self.nodes.iter().map(|node| Server {
            address: node.address().into(),
            pid: node.pid(),
            log_dir: node.data_dir().into(),
        }))
    }

    fn kill(&mut self, id: usize) -> Result<()> {
        self.nodes[id - 1].kill()
    }

    fn restart(&mut self, id: usize) -> Result<()> {
        self.nodes[id - 1].restart()
    }

    fn freeze(&mut self, id: usize) -> Result<()> {
        self.nodes[id - 1].freeze()
    }

    fn thaw(&mut self, id: usize) -> Result<()> {
        self.nodes[id - 1].thaw()
    }
}
