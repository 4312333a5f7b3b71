//! A node in a temporary folder, and the command line pointed at it.

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::ensure;
use doppel_harness::{Node, NodeBuilder};
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use super::{DOPPEL, Outcome, Wire, eventually, run, scratch_dir};

pub struct Doppel {
    node: Node,
    dir: TempDir,
    /// The `--command-config` of every command, for a node whose first listener is secured.
    pub command_config: Option<PathBuf>,
}

/// One partition of `mirror describe --json`. It is declared again here, and not imported, so that
/// a renamed field breaks the tests as it would break users' scripts.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub mirror: String,
    pub topic: String,
    pub partition: i32,
    pub state: String,
    pub source_offset: Option<i64>,
    pub destination_offset: Option<i64>,
    pub lag: Option<i64>,
    pub lag_ms: Option<i64>,
    pub last_known_lag: Option<i64>,
    pub last_fetch_at: Option<i64>,
    pub failover_offset: Option<i64>,
    pub retry_attempt: u32,
    pub error_message: Option<String>,
    pub missed_ranges: Vec<Value>,
    pub leader: Option<i32>,
    pub shard: usize,
    pub awaited_replicas: Vec<i32>,
    pub aborted_transactions: Vec<Value>,
}

impl Doppel {
    /// A node of three shards, which share the CPUs.
    pub fn start() -> Self {
        Self::start_with(|builder| builder)
    }

    pub fn start_with(adjust: impl FnOnce(NodeBuilder) -> NodeBuilder) -> Self {
        let mut doppel = Self::launch_with(adjust);
        doppel.wait_until_ready().unwrap();
        doppel
    }

    pub fn launch_with(adjust: impl FnOnce(NodeBuilder) -> NodeBuilder) -> Self {
        let dir = scratch_dir();
        let builder = Node::builder(DOPPEL, dir.path().join("outer/data"))
            .set("auto.create.topics.enable", false)
            .set("shards", 3)
            .set("shards.pin", false);
        // Most tests' records have timestamps that are long past any retention.
        let builder = builder.set("log.initial.task.delay.ms", i32::MAX);
        // Clearing the pools is most of what a start costs. The tests with Kafka keep the default.
        let builder = match env!("CARGO_CRATE_NAME") {
            "node" => builder.set("shard.memory.bytes", 16 << 20),
            _ => builder,
        };
        let node = adjust(builder).launch().unwrap();
        Self {
            node,
            dir,
            command_config: None,
        }
    }

    /// The folder two levels above the data folder. Nothing else is in it.
    pub fn surroundings(&self) -> &Path {
        self.dir.path()
    }

    #[track_caller]
    pub fn wire(&self) -> Wire {
        Wire::connect(self.address())
    }

    /// Runs `doppel` with the words of `line`.
    #[track_caller]
    pub fn cli(&self, line: &str) -> Outcome {
        self.cli_with(&line.split(' ').collect::<Vec<_>>(), "")
    }

    #[track_caller]
    pub fn cli_with(&self, args: &[&str], input: &str) -> Outcome {
        run(&mut self.command(args), input)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(DOPPEL);
        command.args(args);
        command.args(["--bootstrap-server", self.address()]);
        if let Some(file) = &self.command_config {
            command.arg("--command-config").arg(file);
        }
        command
    }

    #[track_caller]
    pub fn create_topic(&self, name: &str, partitions: usize) {
        self.cli(&format!("topic create {name} --partitions {partitions}"))
            .succeeds();
    }

    #[track_caller]
    pub fn produce(&self, topic: &str, partition: i32, values: &[impl AsRef<str>]) {
        let input: String = values.iter().flat_map(|v| [v.as_ref(), "\n"]).collect();
        let partition = partition.to_string();
        let args = ["topic", "produce", topic, "--partition", &partition];
        self.cli_with(&args, &input).succeeds();
    }

    #[track_caller]
    pub fn consume(&self, topic: &str, partition: i32) -> Vec<String> {
        let line = format!("topic consume {topic} --partition {partition}");
        self.cli(&line).succeeds().lines()
    }

    /// Creates a mirror and starts it.
    #[track_caller]
    pub fn mirror(&self, name: &str, source: &str, topics: &str) {
        self.cli(&format!("mirror create {name} --source {source}"))
            .succeeds();
        self.cli(&format!(
            "mirror start {name} --topics {topics} --timeout 300"
        ))
        .succeeds();
    }

    #[track_caller]
    pub fn describe(&self, mirror: &str) -> Vec<Status> {
        let line = format!("mirror describe {mirror} --json");
        self.cli(&line).succeeds().json()
    }

    /// Waits until every partition of a mirror passes `test`.
    #[track_caller]
    pub fn wait_for(
        &self,
        mirror: &str,
        what: &str,
        test: impl Fn(&Status) -> bool,
    ) -> Vec<Status> {
        eventually(what, || {
            let partitions = self.describe(mirror);
            ensure!(!partitions.is_empty(), "{mirror} has no partitions");
            let behind = partitions.iter().find(|status| !test(status));
            ensure!(behind.is_none(), "{behind:#?}");
            Ok(partitions)
        })
    }

    /// Waits until every partition of a mirror ends at `offset`.
    #[track_caller]
    pub fn wait_for_end(&self, mirror: &str, offset: i64) -> Vec<Status> {
        self.wait_for(mirror, &format!("the logs end at {offset}"), |status| {
            status.destination_offset == Some(offset)
        })
    }

    /// Fails unless the process really runs under this limit on open files, soft and hard.
    #[track_caller]
    pub fn assert_open_file_limit(&self, limit: u64) {
        let limits = std::fs::read_to_string(format!("/proc/{}/limits", self.pid())).unwrap();
        let line = limits.lines().find(|l| l.starts_with("Max open files"));
        let words = line.unwrap().split_whitespace();
        let numbers: Vec<u64> = words.filter_map(|word| word.parse().ok()).collect();
        assert_eq!(numbers, [limit, limit]);
    }
}

impl Deref for Doppel {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl DerefMut for Doppel {
    fn deref_mut(&mut self) -> &mut Node {
        &mut self.node
    }
}

/// One partition in each internal topic, and groups that form at once.
pub fn lean(node: NodeBuilder) -> NodeBuilder {
    node.set("offsets.topic.num.partitions", 1)
        .set("transaction.state.log.num.partitions", 1)
        .set("mirror.state.topic.num.partitions", 1)
        .set("group.initial.rebalance.delay.ms", 0)
}
