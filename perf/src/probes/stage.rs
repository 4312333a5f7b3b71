//! What the probes share: their flags, and a node on CPUs of its own.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::value_parser;
use doppel_harness::{Node, NodeBuilder};
use doppel_runtime::allowed_cpus_best_first;

use crate::folder::Folder;
use crate::key_value;
use crate::node::{MeasuredNode, on_cpus};

#[derive(Debug, clap::Args)]
pub struct StageArgs {
    /// A folder on the disk to measure [default: the current one]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// The node's shards, each on a CPU of its own as far as they go
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    shards: u16,
    /// A node setting
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    set: Vec<(String, String)>,
    /// A mirror setting
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    config: Vec<(String, String)>,
    /// How often to measure
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
}

pub struct Stage<'a> {
    args: StageArgs,
    binary: &'a Path,
    pub folder: Folder,
    node_cpus: Vec<usize>,
    /// `None` if the node leaves no CPU.
    pub source_cpu: Option<usize>,
    /// For producers and consumers. It is the source's if there is no other.
    pub client_cpu: Option<usize>,
}

impl<'a> Stage<'a> {
    pub fn new(args: StageArgs, binary: &'a Path) -> Result<Self> {
        let mut node_cpus = allowed_cpus_best_first()?;
        let spare = node_cpus.split_off(node_cpus.len().min(args.shards.into()));
        Ok(Self {
            folder: Folder::new_in(args.dir.as_deref())?,
            source_cpu: spare.first().copied(),
            client_cpu: spare.get(1).or(spare.first()).copied(),
            node_cpus,
            binary,
            args,
        })
    }

    /// The outcome of each run.
    pub fn repeat<T>(&self, run: impl Fn() -> Result<T>) -> Result<Vec<T>> {
        let announced = |number| {
            eprintln!("run {number} of {}", self.args.runs);
            run()
        };
        (1..=self.args.runs).map(announced).collect()
    }

    /// A node with no data. The one before it must have been dropped.
    pub fn fresh_node(&self) -> Result<MeasuredNode> {
        self.fresh_node_with(|builder| builder)
    }

    pub fn fresh_node_with(
        &self,
        adjust: impl FnOnce(NodeBuilder) -> NodeBuilder,
    ) -> Result<MeasuredNode> {
        self.folder.clear()?;
        let builder = Node::builder(self.binary, self.folder.path().join("node"));
        let builder = on_cpus(adjust(builder), &self.node_cpus).set("shards", self.args.shards);
        let settings = self.args.set.iter();
        MeasuredNode::start(settings.fold(builder, |it, (key, value)| it.set(key, value)))
    }

    pub fn mirror_settings(&self) -> &[(String, String)] {
        &self.args.config
    }
}
