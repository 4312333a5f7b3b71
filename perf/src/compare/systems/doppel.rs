//! A new `doppel serve` process on an empty folder for each turn. It needs no warming.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use doppel_harness::{Node, NodeBuilder};
use doppel_net::admin::{DescribeMirrors, ListMirrors, PartitionState};
use doppel_net::printable;

use super::Destination;
use crate::compare::args::{CompareArgs, Setting};
use crate::compare::patience::until;
use crate::compare::scenario::Topic;
use crate::compare::site::Site;
use crate::compare::source::Source;
use crate::node::{MIRROR, MeasuredNode, on_cpus};

pub struct Doppel {
    builder: NodeBuilder,
    settings: Vec<Setting>,
    site: Site,
    running: Option<MeasuredNode>,
}

impl Doppel {
    pub fn new(args: &CompareArgs, binary: &Path, disk: &Path, site: Site) -> Self {
        let builder = on_cpus(Node::builder(binary, disk.join("doppel")), &site.cpus);
        Self {
            builder: (args.set.iter()).fold(builder, |it, (key, value)| it.set(key, value)),
            settings: args.mirror_config.clone(),
            site,
            running: None,
        }
    }

    /// Starts a node whose mirror of `source` has no topics yet.
    pub fn start(&mut self, source: &str, security: &[Setting]) -> Result<&mut MeasuredNode> {
        let node = self
            .site
            .run(|| MeasuredNode::start(self.builder.clone()))?;
        let node = self.running.insert(node);
        node.create_mirror(MIRROR, source, &[security, &self.settings].concat())?;
        Ok(node)
    }

    /// Kills the node and deletes its data.
    pub fn remove(&mut self) -> Result<()> {
        let Some(running) = self.running.take() else {
            return Ok(());
        };
        let folder = running.node.data_dir().to_owned();
        drop(running);
        fs::remove_dir_all(&folder).with_context(|| format!("cannot remove {folder:?}"))
    }
}

impl Destination for Doppel {
    fn prepare(&mut self, source: &mut Source, idle: &[Topic]) -> Result<()> {
        let (address, security) = source.entrance();
        let node = self.start(&address, security)?;
        for topic in idle {
            node.start_mirror(MIRROR, &topic.name)?;
        }
        let count: usize = idle.iter().map(|topic| topic.partitions as usize).sum();
        until("doppel mirrors the idle partitions", || {
            let mirrors = node.call(&ListMirrors {})?;
            let mirroring =
                (mirrors.iter()).filter_map(|it| it.states.get(&PartitionState::Mirroring));
            Ok(mirroring.sum::<usize>() == count)
        })
    }

    fn begin(&mut self, _: &mut Source, topic: &Topic, _: &[Topic]) -> Result<()> {
        let node = self.running.as_mut().expect("a turn is prepared");
        node.start_mirror(MIRROR, &topic.name).map(drop)
    }

    fn clear(&mut self, _: &mut Source, _: &Topic) -> Result<()> {
        self.remove()
    }

    fn complaint(&mut self) -> Option<String> {
        match self.running.as_mut()?.call(&DescribeMirrors::default()) {
            Ok(description) => (description.partitions.iter())
                .find_map(|status| Some(printable(status.error_message.as_ref()?).to_string())),
            Err(error) => Some(format!("{error:#}")),
        }
    }

    fn address(&self) -> String {
        let running = self.running.as_ref().expect("a turn is prepared");
        running.node.address().to_owned()
    }

    fn pids(&self) -> Vec<u32> {
        Vec::from_iter(self.running.as_ref().map(|running| running.node.pid()))
    }
}

impl Drop for Doppel {
    fn drop(&mut self) {
        // The whole disk goes at the end. This only makes room for the other systems.
        drop(self.remove());
    }
}
