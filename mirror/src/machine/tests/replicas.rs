//! A simulated partition's other replicas, and its elections. The rules of the ISR are taken to hold.

use doppel_runtime::{LeaderEpoch, NodeId, Offset};

use super::log::Log;
use super::source::offset;
use super::world::World;

#[derive(Clone, Debug)]
pub(super) struct Follower {
    pub(super) node: NodeId,
    pub(super) log: Log,
    pub(super) is_up: bool,
    /// The leader epoch under which it has last fetched with a log that agreed.
    heard_in: LeaderEpoch,
}

impl World {
    /// Adds nodes 2 and 3, which have all of the log and know it to be committed.
    pub(super) fn replicated(mut self) -> Self {
        self.log.durable = self.log.batches.len();
        self.log.committed = self.log.durable;
        let follower = |node| Follower {
            node: NodeId(node),
            log: self.log.clone(),
            is_up: true,
            heard_in: self.leader_epoch,
        };
        self.followers = vec![follower(2), follower(3)];
        self
    }

    pub(super) fn unheard(&self) -> Vec<NodeId> {
        let unheard = (self.followers.iter()).filter(|it| it.heard_in != self.leader_epoch);
        unheard.map(|it| it.node).collect()
    }

    pub(super) fn in_sync(&self) -> impl Iterator<Item = &Follower> {
        (self.followers.iter()).filter(|it| !self.wanted.out_of_sync.contains(&it.node))
    }

    /// As in a real log, a skip counts as committed at once.
    pub(super) fn high_watermark(&self) -> Offset {
        match self.followers.is_empty() {
            true => self.log.end(),
            false => offset(self.log.committed.max(self.log.start)),
        }
    }

    /// One fetch of a follower, for at most `most` batches.
    pub(super) fn follow(&mut self, at: usize, most: usize) {
        let (leader, follower) = (&self.log, &mut self.followers[at]);
        let log = &mut follower.log;
        if follower.is_up {
            log.make_missed_cuts(&self.wanted.cuts);
        }
        if !follower.is_up || log.cuts_made != leader.cuts_made {
            return;
        }
        let mut compared = log.start.max(leader.start)..log.batches.len();
        let differs = compared.find(|&at| log.batches.get(at) != leader.batches.get(at));
        let is_unfounded = log.start == log.batches.len() && log.start > leader.start;
        if let Some(from) = differs {
            return log.cut_at(from.min(leader.batches.len()));
        } else if log.batches.len() < leader.start || is_unfounded {
            log.cut_at(0);
            return log.skip_to(leader.start);
        }
        // A replica that has missed more cuts than are remembered has lost what was committed.
        if log.batches.len() < leader.committed && !self.wanted.out_of_sync.contains(&follower.node)
        {
            self.wanted.out_of_sync.push(follower.node);
        }
        follower.heard_in = self.leader_epoch;
        let missing = &leader.batches[log.batches.len()..];
        log.batches.extend(missing.iter().take(most));
        log.durable = log.batches.len();
        log.committed = leader.committed.min(log.durable);
        if log.batches.len() == leader.batches.len() {
            self.wanted.out_of_sync.retain(|&it| it != follower.node);
        }
        self.commit();
    }

    pub(super) fn commit(&mut self) {
        let held = |it: &Follower| match it.heard_in == self.leader_epoch {
            true => it.log.durable,
            false => 0,
        };
        let on_all = self.in_sync().map(held).fold(self.log.durable, usize::min);
        self.log.committed = self.log.committed.max(on_all);
    }

    /// Lets those that are up catch up, and takes the others out of the ISR.
    pub(super) fn replicate(&mut self) {
        for at in 0..self.followers.len() {
            (0..4).for_each(|_| self.follow(at, usize::MAX));
            if !self.followers[at].is_up {
                self.leave_isr(at);
            }
        }
        self.commit();
    }

    pub(super) fn leave_isr(&mut self, at: usize) {
        let node = self.followers[at].node;
        self.wanted.out_of_sync.retain(|&it| it != node);
        self.wanted.out_of_sync.push(node);
    }

    /// A reassignment to another node, which begins empty.
    pub(super) fn replace(&mut self, at: usize, node: i32) {
        let old = self.followers[at].node;
        self.wanted.out_of_sync.retain(|&it| it != old);
        self.followers[at] = Follower {
            node: NodeId(node),
            log: Log::default(),
            is_up: true,
            heard_in: LeaderEpoch::NONE,
        };
        self.leave_isr(at);
        self.leader_epoch = self.leader_epoch.raised_by(1);
    }

    /// The leader dies, and changes places with a follower. It is unclean if that is out of sync.
    pub(super) fn elect_here(&mut self, at: usize) {
        self.crash(usize::MAX);
        let follower = &mut self.followers[at];
        std::mem::swap(&mut self.log, &mut follower.log);
        std::mem::swap(&mut self.node, &mut follower.node);
        follower.is_up = false;
        if self.wanted.out_of_sync.contains(&self.node) {
            self.wanted.unclean_in = Some(self.leader_epoch);
            self.wanted.out_of_sync = self.followers.iter().map(|it| it.node).collect();
            self.has_lost_commits = true;
        }
        self.log.make_missed_cuts(&self.wanted.cuts);
    }
}
