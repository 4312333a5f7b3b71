//! What this node is to a partition that it holds.

use std::rc::Rc;
use std::time::Instant;

use doppel_cluster::{Assigned, Image, Leadership};
use doppel_runtime::{LeaderEpoch, NodeId, Offset};
use kafka_protocol::ResponseError;

use crate::{Agenda, Partition, Refused};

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

impl Partition {
    pub fn role(&self) -> Role {
        self.role.get()
    }

    /// Begins to lead, or takes in a change of the metadata under the same election.
    pub fn lead(&self, assigned: Assigned<'_>, agenda: &Rc<Agenda>) {
        let (metadata, replication) = (assigned.metadata, &self.replication);
        let is_replicated = metadata.replicas.len() > 1;
        if let Ok(log) = self.log() {
            log.set_replicated(is_replicated);
        }
        if is_replicated {
            replication.agenda.get_or_init(|| agenda.clone());
            let mut slot = replication.leadership.borrow_mut();
            match slot.as_mut() {
                Some(kept) if kept.elected_in() == metadata.elected_in => {
                    kept.update(assigned, Instant::now());
                }
                _ => *slot = Some(self.begin_leadership(assigned)),
            }
        } else if replication.leadership.take().is_some() {
            self.wake_watchers();
        }
        let last_cut = metadata.counted_cuts_from.and(metadata.cuts.last());
        (replication.cuts_due).set(last_cut.map_or(0, |cut| cut.number));
        self.set_leader_epoch(metadata.leader_epoch);
        self.set_role(Role::Leader(metadata.elected_in));
        self.steer_by_log();
        self.see_replicas();
        // One that waits at the log's end gets into the ISR by looking again.
        if !metadata.out_of_sync.is_empty() {
            self.follower_watchers.report(self.id);
        }
    }

    fn begin_leadership(&self, assigned: Assigned<'_>) -> Box<Leadership> {
        self.replication.era.set(self.era());
        let end = self.log().map_or(Offset(0), |log| log.readable_offset());
        Leadership::new(assigned, self.high_watermark(), end, Instant::now()).into()
    }

    /// For a leader, when a node has registered or changed its state.
    pub fn see_nodes(&self, image: &Image) {
        let has_outsider = self.steer(|leadership| {
            leadership.see_nodes(image, Instant::now());
            leadership.has_outsider()
        });
        if has_outsider == Some(true) {
            self.follower_watchers.report(self.id);
        }
        if has_outsider.is_some() {
            self.see_replicas();
        }
    }

    /// Fails all that waits for the other replicas. Once the append turn has been taken after this,
    /// nothing more is appended in the old role.
    pub fn resign(&self) {
        self.set_role(Role::Idle);
    }

    pub fn follow(&self, leader: NodeId, epoch: LeaderEpoch) {
        self.replication.leadership.take();
        if let Ok(log) = self.log() {
            log.set_replicated(true);
            // The same node may lead under another election, with other records past this end.
            (self.replication.heard).update(|(era, heard)| (era, heard.min(log.end_offset())));
        }
        self.set_leader_epoch(epoch);
        self.set_role(Role::Follower(leader));
    }

    /// Ends its use on this shard, and gives what [`Self::take_over`] needs on the next. An ISR change that
    /// is under way must go on counting there.
    pub fn hand_over(&self) -> Option<Box<Leadership>> {
        self.resign();
        // Now, since this shard will not hear of it if the log is deleted.
        if let Ok(log) = self.log() {
            log.checkpoint_high_watermark();
        }
        self.replication.leadership.take()
    }

    /// Comes before it is given a role.
    pub fn take_over(&self, leadership: Option<Box<Leadership>>) {
        assert_eq!(self.role(), Role::Idle);
        self.replication.era.set(self.era());
        self.replication.leadership.replace(leadership);
    }

    pub fn check_leads(&self) -> Result<(), Refused> {
        match self.role() {
            Role::Leader(_) => Ok(()),
            Role::Idle | Role::Follower(_) => Err(not_leader()),
        }
    }

    /// The assigned replicas, in sync or not, that have not fetched under the current leader epoch with a
    /// log that agrees. Each that has, has carried out every cut.
    pub fn unheard_replicas(&self) -> Vec<NodeId> {
        self.with_leadership(|it| it.unheard().collect())
            .unwrap_or_default()
    }

    /// Ends when, after this call, the role, the replicas or [`Self::unheard_replicas`] may have changed.
    pub fn replicas_changed(&self) -> impl Future<Output = ()> {
        self.replication.replicas_changed.next()
    }

    fn set_role(&self, role: Role) {
        if self.role.replace(role) != role {
            self.replication.heard.take();
            self.wake_watchers();
            self.see_replicas();
        }
    }

    fn see_replicas(&self) {
        self.replication.replicas_changed.raise();
        self.replication.progress.raise();
    }
}

pub(crate) fn not_leader() -> Refused {
    Refused::new(
        ResponseError::NotLeaderOrFollower,
        "this node does not lead the partition; ask for metadata again",
    )
}
