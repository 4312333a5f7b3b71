//! What this node is to a partition that it holds, and what all the replicas have.

use doppel_runtime::{LeaderEpoch, NodeId, Offset};
use kafka_protocol::ResponseError;

use crate::{Partition, Refused};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// It takes no append and answers no client. A partition is opened so, and passes through it at
    /// each change.
    #[default]
    Idle,
    /// Since the election with this leader epoch.
    Leader(LeaderEpoch),
    Follower(NodeId),
}

/// What the metadata says of a partition that this node leads.
#[derive(Clone, Copy, Debug)]
pub struct Assigned<'a> {
    pub node: NodeId,
    pub metadata: &'a doppel_cluster::Partition,
    pub min_insync_replicas: usize,
}

// UNBUILT(leader): all of this is right only for a sole replica.
impl Partition {
    pub fn role(&self) -> Role {
        self.role.get()
    }

    /// Begins to lead, or takes in a change of the metadata under the same election.
    pub fn lead(&self, assigned: Assigned<'_>) {
        self.set_leader_epoch(assigned.metadata.leader_epoch);
        self.role.set(Role::Leader(assigned.metadata.elected_in));
    }

    /// Fails all that waits for the other replicas. Once the append turn has been taken after this,
    /// nothing more is appended in the old role.
    pub fn resign(&self) {
        self.role.set(Role::Idle);
        self.wake_watchers();
    }

    pub fn follow(&self, leader: NodeId, epoch: LeaderEpoch) {
        self.set_leader_epoch(epoch);
        self.role.set(Role::Follower(leader));
    }

    /// For a follower whose log agrees with the leader's.
    pub fn hear_high_watermark(&self, _offset: Offset) {}

    pub fn check_leads(&self) -> Result<(), Refused> {
        match self.role() {
            Role::Leader(_) => Ok(()),
            Role::Idle | Role::Follower(_) => Err(Refused::new(
                ResponseError::NotLeaderOrFollower,
                "this node does not lead the partition; ask for metadata again",
            )),
        }
    }

    /// Every in-sync replica has what is before this.
    pub fn high_watermark(&self) -> Offset {
        self.log().map_or(Offset(0), |log| log.readable_offset())
    }

    /// Waits until all before `end` is durable here and on every in-sync replica, and those are at least
    /// `min.insync.replicas`. It fails when the lead is lost, and has no time limit.
    pub async fn committed(&self, end: Offset) -> Result<(), Refused> {
        self.log()?.sync_to(end).await?;
        self.check_leads()
    }

    /// Whether [`Self::committed`] would return at once for the log's end.
    pub fn is_committed(&self) -> bool {
        self.log().is_ok_and(|log| log.is_durable())
    }

    /// The assigned replicas, in sync or not, that have not fetched under the current leader epoch with a
    /// log that agrees. Each that has, has carried out every cut.
    pub fn unheard_replicas(&self) -> Vec<NodeId> {
        Vec::new()
    }

    /// Ends when the role, the replicas or [`Self::unheard_replicas`] change.
    pub async fn replicas_changed(&self) {
        std::future::pending().await
    }
}
