//! What goes wrong, and what the operator does.

use doppel_cluster::{Election, Record};
use doppel_runtime::NodeId;

use super::Sabotage;
use super::node::{Process, Stage};
use super::world::{NODES, PARTITIONS, World, metadata};

const LONGEST_FAULT_MS: u64 = 4000;

impl World {
    pub(super) fn disturb(&mut self) {
        let at = self.rng.usize(..NODES);
        let until_ms = self.now_ms + self.rng.u64(..LONGEST_FAULT_MS);
        let (roll, node) = (self.rng.u32(..1000), &mut self.nodes[at]);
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
            38..44 => self.revive(),
            44..200 => self.start(at),
            _ => {}
        }
        self.end_leavers();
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
        let (node, image) = (&self.nodes[at], self.image());
        if let Some(member) = image.member(node.id())
            && member.registration == node.registration
            && self.sabotage == Some(Sabotage::RestartsSkipRegistration)
        {
            process.stage = Stage::Registered(member.epoch);
            self.nodes[at].received = self.images.len() - 1;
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
            let has_left =
                (self.images[node.received].member(node.id())).is_some_and(|it| it.is_fenced());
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
        let (id, ..) = metadata(self.image(), index).expect("it has been created");
        let mut nodes = Vec::from_iter((1..=NODES as i32).map(NodeId));
        self.rng.shuffle(&mut nodes);
        nodes.truncate(self.rng.usize(1..=NODES).max(self.rng.usize(1..NODES)));
        let target = (self.rng.u32(..5) > 0).then_some(nodes);
        self.commit(Record::Reassign(vec![(id, target)]));
    }

    /// Only an unclean election helps a partition whose last in-sync replica has lost its disk.
    fn revive(&mut self) {
        let all = (0..PARTITIONS).filter_map(|index| metadata(self.image(), index));
        let lost = all.filter(|(_, it, _)| it.isr().next().is_none());
        let partitions = Vec::from_iter(lost.map(|it| it.0));
        if !partitions.is_empty() {
            self.commit(Record::ElectLeaders {
                election: Election::Unclean,
                partitions,
            });
        }
    }
}
