//! One of the demo's two clusters.

use std::path::Path;

use anyhow::{Context, Result};
use doppel_harness::{Node, Voters};
use doppel_runtime::NodeId;

const MOST_REPLICAS: usize = 3;

pub struct Site {
    /// Their IDs count from 1.
    nodes: Vec<Node>,
    bootstrap: String,
    _voters: Option<Voters>,
}

impl Site {
    pub fn start(folder: &Path, count: usize) -> Result<Self> {
        let binary = std::env::current_exe().context("cannot find this program's own file")?;
        let voters = (count > 1).then(|| Voters::reserve(count)).transpose()?;
        let replicas = count.min(MOST_REPLICAS);
        let mut nodes = Vec::new();
        for id in 1..=count as i32 {
            let node = match &voters {
                None => Node::builder(&binary, folder),
                Some(voters) => voters
                    .enrol(id, Node::builder(&binary, folder.join(id.to_string())))
                    .set("default.replication.factor", replicas)
                    .set("min.insync.replicas", replicas / 2 + 1),
            };
            // Pinned, the nodes would all pick the same CPU.
            let node = (node.set("shards", 1).set("shards.pin", false))
                .set("mirror.group.offset.sync.interval.ms", 200);
            nodes.push(node.http().launch()?);
        }
        nodes.iter_mut().try_for_each(Node::wait_until_ready)?;
        Ok(Self {
            bootstrap: Vec::from_iter(nodes.iter().map(Node::address)).join(","),
            nodes,
            _voters: voters,
        })
    }

    pub fn address(&self) -> &str {
        &self.bootstrap
    }

    pub fn status_page(&self) -> String {
        format!(
            "http://{}/",
            self.nodes[0].http_address().unwrap_or_default()
        )
    }

    /// Whether a majority is left without one of the nodes.
    pub fn can_lose_a_node(&self) -> bool {
        self.nodes.len() >= 3
    }

    pub fn node(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0 as usize - 1]
    }

    pub fn pids(&self) -> String {
        Vec::from_iter(self.nodes.iter().map(|node| node.pid().to_string())).join(" ")
    }

    pub fn kill(&mut self) -> Result<()> {
        self.nodes.iter_mut().try_for_each(Node::kill)
    }

    /// None is ready before a majority runs.
    pub fn restart(&mut self) -> Result<()> {
        self.nodes.iter_mut().try_for_each(Node::launch)?;
        self.nodes.iter_mut().try_for_each(Node::wait_until_ready)
    }

    /// A cluster's last nodes would wait in vain to hand their partitions over.
    pub fn end(&mut self) -> Result<()> {
        match &mut self.nodes[..] {
            [alone] => alone.terminate(),
            _ => self.kill(),
        }
    }
}
