//! Works out new replicas for `doppel cluster reassign`, with few copies.
//!
//! What counts, in this order: a partition's replicas in different racks, each topic even over the nodes,
//! and the whole cluster even.

use std::collections::BTreeMap;

use doppel_runtime::NodeId;

pub struct Site<'a> {
    pub rack: Option<&'a str>,
    /// Whether it may be given replicas.
    pub is_open: bool,
    pub is_drained: bool,
}

#[derive(Clone)]
pub struct Wanted<'a> {
    pub topic: &'a str,
    /// The preferred leader comes first.
    pub replicas: Vec<NodeId>,
    pub in_sync: &'a [NodeId],
    /// `None` for a partition that stays as it is, and only counts as load.
    pub factor: Option<usize>,
}

/// A partition needs `factor` nodes, and has `nodes` to choose from.
#[derive(Debug, PartialEq, Eq)]
pub struct TooFewNodes<'a> {
    pub topic: &'a str,
    pub factor: usize,
    pub nodes: usize,
}

/// How many replicas, or leaders, each node has.
#[derive(Default)]
struct Load<'a> {
    of_topics: BTreeMap<(&'a str, NodeId), i64>,
    of_nodes: BTreeMap<NodeId, i64>,
}

impl<'a> Load<'a> {
    fn add(&mut self, topic: &'a str, node: NodeId, count: i64) {
        *self.of_topics.entry((topic, node)).or_default() += count;
        *self.of_nodes.entry(node).or_default() += count;
    }

    fn of(&self, topic: &'a str, node: NodeId) -> (i64, i64) {
        let count = |found: Option<&i64>| found.copied().unwrap_or(0);
        let of_topic = count(self.of_topics.get(&(topic, node)));
        (of_topic, count(self.of_nodes.get(&node)))
    }

    /// Above zero if handing one over makes the topic more even, or failing that the cluster.
    fn gain(&self, topic: &'a str, from: NodeId, to: NodeId) -> (i64, i64) {
        let (from, to) = (self.of(topic, from), self.of(topic, to));
        (from.0 - to.0 - 1, from.1 - to.1 - 1)
    }

    fn hand_over(&mut self, topic: &'a str, from: NodeId, to: NodeId) {
        self.add(topic, from, -1);
        self.add(topic, to, 1);
    }
}

struct Planner<'a, 's> {
    sites: &'s BTreeMap<NodeId, Site<'s>>,
    open: Vec<NodeId>,
    load: Load<'a>,
}

/// Changes `replicas` in place. Without `spread`, only as the factors and the drained nodes demand.
pub fn plan<'a>(
    sites: &BTreeMap<NodeId, Site<'_>>,
    partitions: &mut [Wanted<'a>],
    spread: bool,
) -> Result<(), TooFewNodes<'a>> {
    let open = sites.iter().filter(|(_, site)| site.is_open);
    let mut planner = Planner {
        sites,
        open: open.map(|(&id, _)| id).collect(),
        load: Load::default(),
    };
    for partition in &*partitions {
        for &node in &partition.replicas {
            planner.load.add(partition.topic, node, 1);
        }
    }
    let before = Vec::from_iter(partitions.iter().map(|it| it.replicas.clone()));
    for partition in &mut *partitions {
        planner.resize(partition)?;
    }
    if spread {
        // The first rounds take only from nodes above the mean, so that few replicas move twice.
        for from_the_fullest in [true, false] {
            while planner.even_out(partitions, from_the_fullest) {}
        }
        for (partition, before) in partitions.iter_mut().zip(before) {
            // A replica that has gone and come back keeps its place.
            if before.iter().all(|it| partition.replicas.contains(it)) {
                partition.replicas.retain(|it| !before.contains(it));
                partition.replicas.splice(0..0, before);
            }
        }
        planner.spread_leaders(partitions);
    }
    Ok(())
}

impl<'a> Planner<'a, '_> {
    /// How many of the other replicas share the node's rack.
    fn crowding(&self, replicas: &[NodeId], node: NodeId, except: NodeId) -> i64 {
        let rack = |id: &NodeId| self.sites.get(id).and_then(|site| site.rack);
        let others = replicas.iter().filter(|&&it| it != except);
        let near = others.filter(|it| rack(it).is_some() && rack(it) == rack(&node));
        near.count() as i64
    }

    fn candidates(&self, replicas: &[NodeId]) -> impl Iterator<Item = NodeId> {
        (self.open.iter().copied()).filter(|it| !replicas.contains(it))
    }

    fn resize(&mut self, partition: &mut Wanted<'a>) -> Result<(), TooFewNodes<'a>> {
        let (Some(factor), topic) = (partition.factor, partition.topic) else {
            return Ok(());
        };
        let (replicas, sites) = (&mut partition.replicas, self.sites);
        let preferred = replicas.first().copied();
        // A replica of a node that has been unregistered goes too.
        let goes = |id: &mut NodeId| sites.get(id).is_none_or(|site| site.is_drained);
        for node in replicas.extract_if(.., goes) {
            self.load.add(topic, node, -1);
        }
        while replicas.len() > factor {
            let worst = (0..replicas.len()).max_by_key(|&at| {
                let node = replicas[at];
                let is_behind = !partition.in_sync.contains(&node);
                let crowding = self.crowding(replicas, node, node);
                (is_behind, crowding, self.load.of(topic, node), at)
            });
            let node = replicas.remove(worst.expect("there are some"));
            self.load.add(topic, node, -1);
        }
        let mut takes_the_lead = preferred.is_some_and(|it| !replicas.contains(&it));
        while replicas.len() < factor {
            let cost = |&node: &NodeId| {
                let crowding = self.crowding(replicas, node, NodeId::NONE);
                (crowding, self.load.of(topic, node))
            };
            let nodes = replicas.len();
            let best = self.candidates(replicas).min_by_key(cost);
            let node = best.ok_or(TooFewNodes {
                topic,
                factor,
                nodes,
            })?;
            self.load.add(topic, node, 1);
            match std::mem::take(&mut takes_the_lead) {
                true => replicas.insert(0, node),
                false => replicas.push(node),
            }
        }
        Ok(())
    }

    /// Says whether anything moved. Each move lowers a sum of squares, so the rounds end.
    fn even_out(&mut self, partitions: &mut [Wanted<'a>], from_the_fullest: bool) -> bool {
        let mut has_moved = false;
        for partition in partitions.iter_mut().filter(|it| it.factor.is_some()) {
            let (topic, replicas) = (partition.topic, &mut partition.replicas);
            let of_topic = |node: &NodeId| self.load.of(topic, *node).0;
            let total: i64 = self.open.iter().map(of_topic).sum();
            let is_full = |node: &NodeId| of_topic(node) * self.open.len() as i64 > total;
            let mut best = None;
            for (at, &from) in replicas.iter().enumerate() {
                if !self.open.contains(&from) || (from_the_fullest && !is_full(&from)) {
                    continue;
                }
                for to in self.candidates(replicas) {
                    let racks = [from, to].map(|node| self.crowding(replicas, node, from));
                    let gain = (racks[0] - racks[1], self.load.gain(topic, from, to));
                    best = best.max(Some((gain, at, to)));
                }
            }
            if let Some((_, at, to)) = best.filter(|(gain, ..)| *gain > (0, (0, 0))) {
                self.load.hand_over(topic, replicas[at], to);
                (replicas[at], has_moved) = (to, true);
            }
        }
        has_moved
    }

    fn spread_leaders(&self, partitions: &mut [Wanted<'a>]) {
        let mut leaders = Load::default();
        for partition in &*partitions {
            leaders.add(partition.topic, partition.replicas[0], 1);
        }
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            for partition in partitions.iter_mut().filter(|it| it.factor.is_some()) {
                let (topic, replicas) = (partition.topic, &mut partition.replicas);
                let others = (1..replicas.len()).filter(|&at| self.open.contains(&replicas[at]));
                let gains = others.map(|at| (leaders.gain(topic, replicas[0], replicas[at]), at));
                if let Some((_, at)) = gains.max().filter(|(gain, _)| *gain > (0, 0)) {
                    leaders.hand_over(topic, replicas[0], replicas[at]);
                    replicas.swap(0, at);
                    has_moved = true;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;
