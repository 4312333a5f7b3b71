//! What goes wrong, and what the operator does to the cluster.

use doppel_cluster::{Election, Record};
use doppel_net::admin::PartitionState;
use doppel_runtime::NodeId;

use super::Sabotage;
use super::node::{Process, Stage};
use super::topics::{MIRRORED, PARTITIONS, STATES};
use super::world::{NODES, World};

const LONGEST_FAULT_MS: u64 = 4000;
const BRIEF_FAULT_MS: u64 = 1400;

impl World {
    /// The higher `calm` is, the fewer faults come.
    pub(super) fn disturb(&mut self, calm: u32) {
        let at = self.rng.usize(..NODES);
        if self.rng.u32(..6) == 0 {
            self.start(at);
        }
        self.ambush();
        let until_ms = self.now_ms + self.rng.u64(..LONGEST_FAULT_MS);
        let (roll, node) = (self.rng.u32(..1000 * calm), &mut self.nodes[at]);
        match roll {
            0..8 => self.crash(at),
            8..10 => self.wipe(at),
            10 => (0..NODES).for_each(|at| self.crash(at)),
            11..16 => node.frozen_until_ms = until_ms,
            16..21 => node.cut_off_until_ms = until_ms,
            21..28 => node.unsynced_until_ms = until_ms,
            28..32 => {
                if let Some(process) = &mut node.process {
                    process.leaves_by_ms.get_or_insert(until_ms);
                }
            }
            32..38 => self.reassign(),
            _ => {}
        }
        match self.rng.u32(..1000) {
            0..10 => self.revive(),
            10..15 => self.source.hold_election(&mut self.rng),
            _ => {}
        }
        self.end_leavers();
    }

    /// Leaves a follower of the mirrored partition behind, too briefly for its node to be fenced.
    pub(super) fn hinder_follower(&mut self) {
        let metadata = &self.view().partitions[MIRRORED].metadata;
        let follower = metadata.isr().find(|&it| it != metadata.leader);
        if let Some(node) = self.nodes.iter_mut().find(|it| Some(it.id()) == follower) {
            node.cut_off_until_ms = node
                .cut_off_until_ms
                .max(self.now_ms + self.rng.u64(..BRIEF_FAULT_MS));
        }
    }

    /// Strikes just as a state is being stored, which chance alone would seldom do.
    fn ambush(&mut self) {
        let records = &self.history.mirror.records;
        let is_new = std::mem::replace(&mut self.records_seen, records.len()) < records.len();
        let Some(record) = records.last().filter(|_| is_new) else {
            return;
        };
        let fixes_offset = record.state == PartitionState::Stopping && record.failover.is_some();
        if self.rng.u32(..if fixes_offset { 2 } else { 10 }) > 0 {
            return;
        }
        let index = [MIRRORED, MIRRORED, STATES][self.rng.usize(..3)];
        let leader = self.view().partitions[index].metadata.leader;
        match (
            self.nodes.iter().position(|it| it.id() == leader),
            self.rng.bool(),
        ) {
            (Some(at), true) => self.crash(at),
            (Some(at), false) => {
                self.nodes[at].frozen_until_ms = self.now_ms + self.rng.u64(..LONGEST_FAULT_MS)
            }
            (None, _) => {}
        }
    }

    pub(super) fn heal(&mut self) {
        self.end_leavers();
        (0..NODES).for_each(|at| self.start(at));
        self.revive();
    }

    fn start(&mut self, at: usize) {
        if self.nodes[at].process.is_some() {
            return;
        }
        self.processes += 1;
        let mut process = Process::new(self.processes, &self.settings);
        let (node, image) = (&self.nodes[at], &self.view().image);
        if let Some(member) = image.member(node.id())
            && member.registration == node.registration
            && self.sabotage == Some(Sabotage::RestartsSkipRegistration)
        {
            process.stage = Stage::Registered(member.epoch);
            self.nodes[at].received = self.views.len() - 1;
        }
        self.nodes[at].process = Some(process);
        self.trace(format_args!("node {} starts", at + 1));
    }

    /// Any part of what was not synced may be lost.
    fn crash(&mut self, at: usize) {
        self.trace(format_args!("node {} crashes", at + 1));
        let node = &mut self.nodes[at];
        (node.process, node.frozen_until_ms) = (None, 0);
        for log in &mut node.logs {
            log.truncate(self.rng.usize(log.durable..=log.entries.len()));
        }
    }

    fn wipe(&mut self, at: usize) {
        self.crash(at);
        self.trace(format_args!("node {} loses its disk", at + 1));
        let node = &mut self.nodes[at];
        (node.logs, node.received) = Default::default();
        if self.sabotage != Some(Sabotage::WipedDisksKeepTheirIds) {
            node.registration.storage_id = format!("disk-of-{}", self.now_ms);
        }
    }

    fn end_leavers(&mut self) {
        for node in &mut self.nodes {
            let has_left = (self.views[node.received].image.member(node.id()))
                .is_some_and(|it| it.is_fenced());
            let is_due = |it: &mut Process| {
                it.leaves_by_ms
                    .is_some_and(|by| has_left || by <= self.now_ms)
            };
            if node.process.take_if(is_due).is_some() {
                node.logs
                    .iter_mut()
                    .for_each(|log| log.durable = log.entries.len());
                self.history
                    .seen
                    .extend(has_left.then_some("controlled shutdown"));
            }
        }
    }

    fn reassign(&mut self) {
        let index = self.rng.usize(..PARTITIONS);
        let id = self.view().partitions[index].id;
        let mut nodes = Vec::from_iter((1..=NODES as i32).map(NodeId));
        self.rng.shuffle(&mut nodes);
        nodes.truncate(self.rng.usize(1..=NODES).max(self.rng.usize(1..NODES)));
        let target = (self.rng.u32(..5) > 0).then_some(nodes);
        self.commit(Record::Reassign(vec![(id, target)]));
    }

    /// Only an unclean election helps a partition whose last in-sync replica has lost its disk.
    fn revive(&mut self) {
        let lost = self
            .view()
            .partitions
            .iter()
            .filter(|it| it.metadata.isr().next().is_none());
        let partitions = Vec::from_iter(lost.map(|it| it.id));
        if !partitions.is_empty() {
            self.commit(Record::ElectLeaders {
                election: Election::Unclean,
                partitions,
            });
        }
    }
}
