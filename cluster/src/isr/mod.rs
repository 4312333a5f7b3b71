//! A leader's rules for one partition: which replicas are in sync, and how far the log is committed.
//!
//! Events and the time go in. The high watermark and a wish for the controller come out. There is no I/O
//! and no clock here.
//!
//! What must hold is that every replica which the metadata has in the ISR, or may yet put there, has all
//! that is before the high watermark. So a replica counts from the moment that its entry is wished for,
//! and until the metadata shows that it has left.

mod follower;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use doppel_runtime::{LeaderEpoch, NodeId, Offset, PartitionId};

use self::follower::Follower;
use crate::{Image, IsrChange, NodeEpoch, Partition};

/// What the metadata and the settings say of a partition that a node leads.
#[derive(Clone, Copy, Debug)]
pub struct Assigned<'a> {
    pub id: PartitionId,
    pub metadata: &'a Partition,
    /// For the nodes' registrations.
    pub image: &'a Image,
    pub min_insync_replicas: usize,
    pub max_lag: Duration,
}

/// A follower's fetch under the current leader epoch, from a log that agrees with the leader's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FollowerFetch {
    pub node: NodeId,
    pub node_epoch: NodeEpoch,
    pub offset: Offset,
    /// At most `offset`. Only this counts for the high watermark.
    pub durable: Offset,
    pub log_start: Offset,
}

/// Why a fetch is not a follower's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stranger {
    #[error("the node is not a follower of the partition")]
    NoReplica,
    #[error("the node has registered again since it sent the fetch")]
    Outdated,
    #[error("the leader has not heard of the node's registration yet")]
    Early,
}

/// It lasts from one election to the next.
#[derive(Clone, Debug)]
pub struct Leadership {
    id: PartitionId,
    elected_in: LeaderEpoch,
    leader: NodeId,
    leader_epoch: LeaderEpoch,
    partition_epoch: i32,
    /// At most the replication factor.
    min_insync_replicas: usize,
    max_lag: Duration,
    /// Where the log ended at the election. An earlier leader may have committed any of that.
    inherited_end: Offset,
    end: Offset,
    /// The leader is in the ISR too, and may be its last member when it comes back from a power loss.
    durable: Offset,
    high_watermark: Offset,
    followers: Vec<Follower>,
    wish: Option<IsrChange>,
    is_offline: bool,
}

impl Leadership {
    /// `high_watermark` is the last that this replica knows of, and `end` is how far followers can read.
    pub fn new(assigned: Assigned<'_>, high_watermark: Offset, end: Offset, now: Instant) -> Self {
        let metadata = assigned.metadata;
        let mut new = Self {
            id: assigned.id,
            elected_in: metadata.elected_in,
            leader: metadata.leader,
            leader_epoch: metadata.leader_epoch,
            partition_epoch: metadata.partition_epoch,
            min_insync_replicas: 1,
            max_lag: assigned.max_lag,
            inherited_end: end,
            end,
            durable: Offset(0),
            high_watermark: high_watermark.min(end),
            followers: Vec::new(),
            wish: None,
            is_offline: false,
        };
        new.update(assigned, now);
        new
    }

    pub fn elected_in(&self) -> LeaderEpoch {
        self.elected_in
    }

    /// Takes in newer metadata of the same election.
    pub fn update(&mut self, assigned: Assigned<'_>, now: Instant) {
        let metadata = assigned.metadata;
        assert_eq!(metadata.elected_in, self.elected_in);
        if self.partition_epoch != metadata.partition_epoch {
            (self.partition_epoch, self.wish) = (metadata.partition_epoch, None);
        }
        self.min_insync_replicas = assigned
            .min_insync_replicas
            .min(metadata.replication_factor());
        self.max_lag = assigned.max_lag;
        (self.followers).retain(|it| metadata.replicas.contains(&it.node));
        for &node in metadata.replicas.iter().filter(|&&it| it != self.leader) {
            if self.follower(node).is_none() {
                self.followers.push(Follower::new(node, now));
            }
        }
        // The new epoch may stand for a cut, which a follower carries out without asking.
        if self.leader_epoch != metadata.leader_epoch {
            self.leader_epoch = metadata.leader_epoch;
            (self.followers.iter_mut()).for_each(|it| it.forget(self.end, now));
        }
        for follower in &mut self.followers {
            follower.set_in_sync(metadata.is_in_sync(follower.node), now);
        }
        self.see_nodes(assigned.image, now);
    }

    /// Takes in the nodes' registrations and states, which can change without the partition.
    pub fn see_nodes(&mut self, image: &Image, now: Instant) {
        (self.followers.iter_mut()).for_each(|it| it.see(image, self.end, now));
        self.advance();
    }

    /// Followers can now read up to `end`.
    pub fn appended(&mut self, end: Offset, now: Instant) {
        if end > self.end {
            (self.followers.iter_mut()).for_each(|it| it.see_growth(self.end, end, now));
            self.end = end;
            self.advance();
        }
    }

    /// The leader's own log is durable up to `end`.
    pub fn synced(&mut self, end: Offset) {
        if end > self.durable {
            self.durable = end;
            self.advance();
        }
    }

    /// The leader's own log has been cut, and ends here.
    pub fn cut(&mut self, end: Offset, now: Instant) {
        (self.end, self.durable) = (end, self.durable.min(end));
        self.inherited_end = self.inherited_end.min(end);
        self.high_watermark = self.high_watermark.min(end);
        self.excuse_followers(now);
        self.advance();
    }

    /// Forgets what the followers have, and gives them time anew, for a leader that cannot serve them.
    pub fn excuse_followers(&mut self, now: Instant) {
        for follower in &mut self.followers {
            follower.forget(self.end, now);
            follower.excuse(now);
        }
    }

    /// From now on it wishes to leave the lead to another replica.
    pub fn go_offline(&mut self) {
        self.is_offline = true;
    }

    /// Fails unless the node, under this registration, is one of the followers.
    pub fn check(&self, node: NodeId, epoch: NodeEpoch, image: &Image) -> Result<(), Stranger> {
        self.follower(node).ok_or(Stranger::NoReplica)?;
        match image.member(node).map(|member| member.epoch) {
            Some(known) if known == epoch => Ok(()),
            Some(known) if known > epoch => Err(Stranger::Outdated),
            _ => Err(Stranger::Early),
        }
    }

    /// A fetch may be repeated. Only a fetch lets a follower into the ISR, since nothing else shows that it
    /// still follows.
    pub fn fetched(
        &mut self,
        fetch: FollowerFetch,
        image: &Image,
        now: Instant,
    ) -> Result<(), Stranger> {
        self.check(fetch.node, fetch.node_epoch, image)?;
        let mut followers = self.followers.iter_mut();
        let follower = followers.find(|it| it.node == fetch.node).expect("checked");
        follower.see(image, self.end, now);
        follower.has_lost = follower.is_in_sync
            && (follower.position.is_none() || follower.has_lost)
            && fetch.offset < self.high_watermark;
        follower.fetched(fetch, self.end, now);
        let has_all = fetch.durable >= self.high_watermark.max(self.inherited_end);
        if has_all && follower.may_join() && self.wish.is_none() && !self.is_offline {
            self.wish_for(vec![(fetch.node, fetch.node_epoch)], Vec::new());
        }
        self.advance();
        Ok(())
    }

    /// Acts on the time. It has nothing to do while [`Self::needs_polls`] says so.
    pub fn poll(&mut self, now: Instant) {
        (self.followers.iter_mut()).for_each(|it| it.end_late_approach(self.max_lag, now));
        if self.wish.is_none() {
            let lags = |it: &&Follower| it.lags(self.end, self.max_lag, now);
            let removing = match self.is_offline {
                true => Vec::from_iter(self.has_successor().then_some(self.leader)),
                false => Vec::from_iter(self.followers.iter().filter(lags).map(|it| it.node)),
            };
            if !removing.is_empty() {
                self.wish_for(Vec::new(), removing);
            }
        }
        self.advance();
    }

    /// False for an idle partition, whose followers stay in sync without a word.
    pub fn needs_polls(&self) -> bool {
        let is_awaited = |it: &Follower| it.is_approaching() || it.is_behind_in_sync(self.end);
        self.wish.is_some()
            || match self.is_offline {
                true => self.has_successor(),
                false => self.followers.iter().any(is_awaited),
            }
    }

    /// To be proposed, as often as need be, until [`Self::update`] has the outcome.
    pub fn wish(&self) -> Option<&IsrChange> {
        self.wish.as_ref()
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// Whether a sync of the leader's log would move the high watermark.
    pub fn awaits_own_sync(&self) -> bool {
        let reached = self.high_watermark.max(self.durable);
        self.on_followers().is_some_and(|end| end > reached)
    }

    /// Until then an earlier leader may have shown clients a higher one.
    pub fn is_high_watermark_current(&self) -> bool {
        self.high_watermark >= self.inherited_end
    }

    /// The size of the ISR and the least that it should be, if it is too small.
    pub fn shortage(&self) -> Option<(usize, usize)> {
        let in_sync = 1 + self.followers.iter().filter(|it| it.is_in_sync).count();
        (in_sync < self.min_insync_replicas).then_some((in_sync, self.min_insync_replicas))
    }

    /// Whether the high watermark waits for this follower.
    pub fn counts(&self, node: NodeId) -> bool {
        self.follower(node).is_some_and(|it| self.waits_for(it))
    }

    /// Whether a follower's next fetch may get it into the ISR.
    pub fn has_outsider(&self) -> bool {
        self.followers.iter().any(Follower::may_join)
    }

    /// How far a follower was durable at its last fetch.
    pub fn durable_at(&self, node: NodeId) -> Option<Offset> {
        Some(self.follower(node)?.position?.durable)
    }

    /// The followers that have not fetched under the current leader epoch.
    pub fn unheard(&self) -> impl Iterator<Item = NodeId> {
        let unheard = self.followers.iter().filter(|it| it.position.is_none());
        unheard.map(|it| it.node)
    }

    /// The lowest log start among the leader's and those of the followers that are not fenced. `None`
    /// while one of those is unheard.
    pub fn low_watermark(&self, own_start: Offset) -> Option<Offset> {
        let mut live = self.followers.iter().filter(|it| it.is_live());
        live.try_fold(own_start, |low, it| Some(low.min(it.position?.log_start)))
    }

    /// Of these nodes, the in-sync follower that holds `offset` and is furthest on.
    pub fn best_to_read(&self, nodes: &[NodeId], offset: Offset) -> Option<NodeId> {
        let fit = |it: &&Follower| it.is_in_sync && it.is_active() && nodes.contains(&it.node);
        let known = (self.followers.iter().filter(fit)).filter_map(|it| Some((it, it.position?)));
        let holding = known.filter(|(_, at)| (at.log_start..=at.durable).contains(&offset));
        let best = holding.max_by_key(|(it, at)| (at.durable, it.node));
        best.map(|(it, _)| it.node)
    }

    fn follower(&self, node: NodeId) -> Option<&Follower> {
        self.followers.iter().find(|it| it.node == node)
    }

    fn has_successor(&self) -> bool {
        (self.followers.iter()).any(|it| it.is_in_sync && it.is_active())
    }

    fn waits_for(&self, follower: &Follower) -> bool {
        let mut entering = self.wish.iter().flat_map(|wish| &wish.adding);
        follower.is_in_sync || follower.is_approaching() || entering.any(|it| it.0 == follower.node)
    }

    fn wish_for(&mut self, adding: Vec<(NodeId, NodeEpoch)>, removing: Vec<NodeId>) {
        self.wish = Some(IsrChange {
            partition: self.id,
            partition_epoch: self.partition_epoch,
            adding,
            removing,
        });
    }

    /// How far the followers let the high watermark go.
    fn on_followers(&self) -> Option<Offset> {
        let mut counted = self.followers.iter().filter(|it| self.waits_for(it));
        let on_all = counted.try_fold(self.end, |all, it| Some(all.min(it.position?.durable)));
        on_all.filter(|_| self.shortage().is_none())
    }

    fn advance(&mut self) {
        if let Some(end) = self.on_followers() {
            self.high_watermark = self.high_watermark.max(end.min(self.durable));
        }
    }
}
