//! Chooses the nodes for new partitions.

use std::collections::{BTreeMap, HashSet};

use doppel_runtime::NodeId;

use super::{Image, Refusal};

impl Image {
    /// The replicas of `count` partitions. Each has as many racks as it can, and nodes that are not
    /// active only if it must. Successive `turn`s spread the leaders: give a topic's first new partition a
    /// random one, or [`Self::partition_count`].
    pub fn assign(
        &self,
        count: usize,
        factor: usize,
        turn: usize,
    ) -> Result<Vec<Vec<NodeId>>, Refusal> {
        let nodes = self.members.len();
        if factor > nodes || factor == 0 {
            return Err(Refusal::TooFewNodes { factor, nodes });
        }
        let [active, others] = [true, false].map(|active| self.across_racks(active));
        let replicas = |turn: usize| {
            let chosen = self.choose(Vec::new(), &active, factor, turn);
            self.choose(chosen, &others, factor, turn)
        };
        Ok((0..count)
            .map(|it| replicas(turn.wrapping_add(it)))
            .collect())
    }

    /// `replicas`, and after them active nodes, until there are `factor` or no more.
    pub fn assign_more(&self, replicas: &[NodeId], factor: usize, turn: usize) -> Vec<NodeId> {
        let mut others = self.across_racks(true);
        others.retain(|it| !replicas.contains(it));
        self.choose(replicas.to_vec(), &others, factor, turn)
    }

    /// `factor`, or the node count if that is lower.
    pub fn capped_factor(&self, factor: usize) -> usize {
        factor.min(self.members.len()).max(1)
    }

    /// Checks replicas that a user has named.
    pub fn check_replicas(&self, replicas: &[NodeId]) -> Result<(), Refusal> {
        let problem = match replicas.iter().find(|&&id| self.member(id).is_none()) {
            Some(id) => format!("the cluster has no node {id}"),
            None if replicas.is_empty() => "a partition needs at least one".to_owned(),
            None if HashSet::<&NodeId>::from_iter(replicas).len() < replicas.len() => {
                "a node is named twice".to_owned()
            }
            None => return Ok(()),
        };
        Err(Refusal::BadReplicas(problem))
    }

    /// One node of each rack, then a second of each, and so on.
    fn across_racks(&self, active: bool) -> Vec<NodeId> {
        let mut seen: BTreeMap<Option<&str>, usize> = BTreeMap::new();
        let members = self
            .members()
            .filter(|it| self.is_active(it.id()) == active);
        let mut ranked = Vec::from_iter(members.map(|member| {
            let rack = member.registration.rack.as_deref();
            let place = seen.entry(rack).and_modify(|it| *it += 1).or_default();
            (*place, rack, member.id())
        }));
        ranked.sort();
        ranked.into_iter().map(|(.., id)| id).collect()
    }

    /// The followers shift with each round of leaders, so that a dead node's load goes to all the others.
    fn choose(
        &self,
        mut chosen: Vec<NodeId>,
        nodes: &[NodeId],
        count: usize,
        turn: usize,
    ) -> Vec<NodeId> {
        let mut left = nodes.to_vec();
        left.rotate_left(turn.checked_rem(nodes.len()).unwrap_or(0));
        if let [_, followers @ ..] = &mut left[..] {
            let shift = (turn / nodes.len()).checked_rem(followers.len());
            followers.rotate_left(shift.unwrap_or(0));
        }
        let rack = |id: &NodeId| self.member(*id).map(|it| &it.registration.rack);
        while chosen.len() < count && !left.is_empty() {
            let crowding = |at: &usize| {
                chosen
                    .iter()
                    .filter(|it| rack(it) == rack(&left[*at]))
                    .count()
            };
            let next = (0..left.len()).min_by_key(crowding).expect("one is left");
            chosen.push(left.remove(next));
        }
        chosen
    }
}
