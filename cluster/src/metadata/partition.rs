//! A partition, as the image holds it: its replicas, its leader and its cuts.

use doppel_runtime::{LeaderEpoch, NodeId, Offset};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// [`NodeId::NONE`] while no in-sync replica is alive.
    pub leader: NodeId,
    /// The preferred leader comes first.
    pub replicas: Vec<NodeId>,
    /// It rises with each election, when a replica is removed, and whenever a mirror needs a higher one.
    pub leader_epoch: LeaderEpoch,
    /// The latest cuts, oldest first. Since format version 4, like the field below.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cuts: Vec<Cut>,
    /// The mirror leaves out what the source has before this offset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mirror_from: Option<Offset>,
    /// The replicas that are not in the ISR. Since format version 5, like those below.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub out_of_sync: Vec<NodeId>,
    /// Counts the changes of the leader, the replicas and the ISR, and the refused ones of the ISR.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partition_epoch: i32,
    /// The leader epoch of the last election. Images can be skipped, so only this shows that a leader
    /// has lost the partition and won it again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub elected_in: LeaderEpoch,
    /// The leader epoch of the last election of a replica that was not in sync.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unclean_in: Option<LeaderEpoch>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reassignment: Option<Box<Reassignment>>,
    /// The number of the first cut that each replica's log counts for itself. Only `__mirror_state`
    /// knows whether an earlier one has been carried out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counted_cuts_from: Option<u32>,
    /// The replicas that have lost their disks, and have not been in sync since.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wiped: Vec<NodeId>,
    /// An operator has left nodes out of an internal topic's partition, so it does not grow by itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_placed_by_hand: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Meanwhile the partition's replicas are those of both lists.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reassignment {
    pub from: Vec<NodeId>,
    pub to: Vec<NodeId>,
}

impl Reassignment {
    pub fn adding(&self) -> impl Iterator<Item = NodeId> {
        self.to.iter().copied().filter(|it| !self.from.contains(it))
    }

    pub fn removing(&self) -> impl Iterator<Item = NodeId> {
        self.from.iter().copied().filter(|it| !self.to.contains(it))
    }
}

/// An order to move the end of a log to `diverged/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    /// A partition's cuts count from 1.
    pub number: u32,
    /// The first offset that goes. With `None` the whole log does, and it begins anew.
    pub offset: Option<Offset>,
    pub cause: CutCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CutCause {
    UncleanElection,
    Failback,
    /// All that goes was written by `stop`.
    OwnMarkers,
    /// `start --truncate`.
    Truncate,
    Resync,
}

impl Partition {
    /// A partition whose only replica is on `node`.
    pub fn on(node: NodeId, leader_epoch: LeaderEpoch) -> Self {
        Self::with_replicas(vec![node], leader_epoch)
    }

    /// A new partition. The image that takes it leaves out of the ISR the nodes that are not active.
    pub fn with_replicas(replicas: Vec<NodeId>, leader_epoch: LeaderEpoch) -> Self {
        Self {
            leader: replicas.first().copied().unwrap_or(NodeId::NONE),
            replicas,
            leader_epoch,
            cuts: Vec::new(),
            mirror_from: None,
            out_of_sync: Vec::new(),
            partition_epoch: 0,
            elected_in: LeaderEpoch(0),
            unclean_in: None,
            reassignment: None,
            counted_cuts_from: None,
            wiped: Vec::new(),
            is_placed_by_hand: false,
        }
    }

    /// In the order of the replicas. It is empty only if its last member has lost its disk.
    pub fn isr(&self) -> impl Iterator<Item = NodeId> + Clone {
        let replicas = self.replicas.iter().copied();
        replicas.filter(|it| !self.out_of_sync.contains(it))
    }

    pub fn is_in_sync(&self, node: NodeId) -> bool {
        self.replicas.contains(&node) && !self.out_of_sync.contains(&node)
    }

    /// The number of replicas, without those that a reassignment is adding.
    pub fn replication_factor(&self) -> usize {
        (self.reassignment.as_ref()).map_or(self.replicas.len(), |it| it.from.len())
    }

    /// Whether a replica is out of sync, other than one that a reassignment is adding.
    pub fn is_under_replicated(&self) -> bool {
        let settled = (self.reassignment.as_ref()).map_or(&self.replicas, |it| &it.from);
        settled.iter().any(|&it| !self.is_in_sync(it))
    }

    /// Whether too few are in sync for writes with `acks=all`. The minimum is seldom needed.
    pub fn is_under_min_isr(&self, min_insync_replicas: impl FnOnce() -> usize) -> bool {
        let in_sync = self.isr().count();
        in_sync < self.replication_factor() && in_sync < min_insync_replicas()
    }

    /// Whether the controller may add replicas.
    pub fn may_grow(&self) -> bool {
        !self.is_placed_by_hand && self.reassignment.is_none() && self.leader != NodeId::NONE
    }

    pub fn next_cut_number(&self) -> u32 {
        self.cuts.last().map_or(1, |last| last.number + 1)
    }

    pub(super) fn set_isr(&mut self, isr: &[NodeId]) {
        let others = self.replicas.iter().filter(|it| !isr.contains(it));
        self.out_of_sync = others.copied().collect();
        self.wiped.retain(|it| self.out_of_sync.contains(it));
    }

    pub(super) fn elect(&mut self, leader: NodeId) {
        self.leader = leader;
        self.leader_epoch = self.leader_epoch.raised_by(1);
        self.elected_in = self.leader_epoch;
    }
}
