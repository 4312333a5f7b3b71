//! What a shard does for the partitions that it leads: it gives them their metadata and the time, and takes
//! their ISR changes to the controller.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use doppel_cluster::{
    Assigned, Image, IsrChange, LeaderSettings, MemberState, NodeEpoch, Record, Topic,
};
use doppel_replica::{Agenda, Partition};
use doppel_runtime::limits::ISR_CHANGES;
use doppel_runtime::{Network, NodeId, PartitionId, ShardNetwork, spawn, yield_if_needed};

use super::Shard;

/// A proposal that takes longer is made again. Both may apply, and the second then does nothing.
const PROPOSAL_TIMEOUT: Duration = Duration::from_secs(10);
const PROPOSAL_BACKOFF: Duration = Duration::from_millis(250);
/// After such a gap between two polls the shard itself has stood still, and the followers' fetches may be
/// waiting in its sockets.
const STANDSTILL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Leading {
    agenda: Rc<Agenda>,
    /// The last poll, and whether it was left out.
    polled: Cell<Option<(Instant, bool)>>,
    is_proposing: Cell<bool>,
    is_failing: Cell<bool>,
    /// The replicas whose entry into an ISR, and whose removal from one, the controller has been given.
    pub(super) isr_additions: Cell<usize>,
    pub(super) isr_removals: Cell<usize>,
    /// What the partitions have been shown: the nodes, and how many of the shard's journals have failed.
    nodes: RefCell<Vec<(NodeId, NodeEpoch, MemberState)>>,
    failed_stores: Cell<usize>,
    /// The throttled partitions of the last topic, whose list may be as long as the topic is wide.
    throttled: RefCell<(Weak<Topic>, Option<BTreeSet<i32>>)>,
}

impl Shard {
    /// For an election, and for each later change of the topic.
    pub(super) fn lead(&self, partition: &Partition, image: &Image, topic: &Arc<Topic>) {
        let index = partition.id.index;
        let metadata = topic.partition(index).expect("it is the topic's");
        let mut min_insync_replicas = 1;
        if metadata.replicas.len() > 1 {
            min_insync_replicas = self.topic_settings(topic).min_insync_replicas;
            let (of, throttled) = &mut *self.leading.throttled.borrow_mut();
            if of.as_ptr() != Arc::as_ptr(topic) {
                *of = Arc::downgrade(topic);
                *throttled = LeaderSettings::throttled_partitions(&topic.configs, self.node.id());
            }
            let is_listed = throttled.as_ref().is_none_or(|it| it.contains(&index));
            partition.throttles_followers.set(is_listed);
        }
        let assigned = Assigned {
            id: partition.id,
            metadata,
            image,
            min_insync_replicas,
            max_lag: self.node.settings.leader.max_lag,
        };
        partition.lead(assigned, &self.leading.agenda);
    }

    /// A follower's fetch passes the door, since the calls that a move waits for may be waiting for it. Its
    /// read must begin without a wait after this.
    pub(crate) fn may_serve_follower(&self, id: PartitionId) -> bool {
        !self.door.is_settling(id) && self.node.place(id).shard == self.id
    }

    /// For each tick. The ISR changes that come up between two go in one record.
    pub(super) fn poll_leaders(self: &Rc<Self>) {
        self.show_failures();
        let (leading, now) = (&self.leading, Instant::now());
        let has_stood_still = |(at, was_left_out): (Instant, bool)| {
            !was_left_out && now.duration_since(at) > STANDSTILL
        };
        let is_left_out = leading.polled.get().is_some_and(has_stood_still);
        leading.polled.set(Some((now, is_left_out)));
        if is_left_out || leading.agenda.is_empty() {
            return;
        }
        let mut wishes = leading.agenda.poll(now);
        // A partition may be given its metadata later than the shard.
        self.with_image(|image| wishes.retain(|wish| is_open(wish, image)));
        wishes.truncate(ISR_CHANGES);
        if !wishes.is_empty() && !leading.is_proposing.replace(true) {
            spawn(self.clone().propose_isrs(wishes));
        }
    }

    /// Goes through all partitions, but only when a node or a journal has changed its state.
    fn show_failures(self: &Rc<Self>) {
        let (leading, image) = (&self.leading, self.image.borrow());
        let nodes = || image.members().map(|it| (it.id(), it.epoch, it.state));
        let failed_stores = self.stores.iter().filter(|it| it.has_failed()).count();
        if leading.failed_stores.replace(failed_stores) == failed_stores
            && nodes().eq(leading.nodes.borrow().iter().copied())
        {
            return;
        }
        leading.nodes.replace(nodes().collect());
        let (shard, partitions) = (self.clone(), self.partitions.borrow());
        let partitions = Vec::from_iter(partitions.values().cloned());
        spawn(async move {
            for partition in partitions {
                shard.with_image(|image| partition.see_nodes(image));
                partition.steer_by_log();
                yield_if_needed().await;
            }
        });
    }

    async fn propose_isrs(self: Rc<Self>, wishes: Vec<IsrChange>) {
        let leading = &self.leading;
        if !leading.is_failing.get() {
            self.with_image(|image| report(&wishes, image, self.node.id()));
        }
        let additions: usize = wishes.iter().map(|it| it.adding.len()).sum();
        let removals: usize = wishes.iter().map(|it| it.removing.len()).sum();
        let record = Record::ChangeIsrs(wishes);
        let proposed = (self.node.control)
            .call(async move |control| control.controller.propose(vec![record]).await);
        let failure = match ShardNetwork::timeout(PROPOSAL_TIMEOUT, proposed).await {
            Some(Ok(Ok(mut outcomes))) => outcomes.remove(0).err().map(|it| it.to_string()),
            Some(Ok(Err(cause))) => Some(cause),
            Some(Err(gone)) => Some(gone.to_string()),
            None => Some("the controller has not answered".to_owned()),
        };
        let was_failing = leading.is_failing.replace(failure.is_some());
        if let Some(cause) = failure {
            if !was_failing {
                tracing::warn!("cannot change ISRs, and will keep trying: {cause}");
            }
            ShardNetwork::sleep(PROPOSAL_BACKOFF).await;
        } else {
            leading.isr_additions.update(|all| all + additions);
            leading.isr_removals.update(|all| all + removals);
        }
        leading.is_proposing.set(false);
    }
}

fn is_open(wish: &IsrChange, image: &Image) -> bool {
    (image.partition(wish.partition)).is_some_and(|it| it.partition_epoch == wish.partition_epoch)
}

/// One line for each node and direction, however many partitions there are.
fn report(wishes: &[IsrChange], image: &Image, own: NodeId) {
    let moves = wishes.iter().flat_map(|wish| {
        let adding = wish.adding.iter().map(|it| (it.0, true));
        let all = adding.chain(wish.removing.iter().map(|&it| (it, false)));
        all.map(|it| (it, wish.partition))
    });
    let mut moves = Vec::from_iter(moves);
    moves.sort_unstable();
    for same in moves.chunk_by(|a, b| a.0 == b.0) {
        let ((node, is_added), first) = same[0];
        let topic = image.topic_by_id(first.topic).map_or("", |it| &it.name);
        let which = match same.len() - 1 {
            0 => format!("{topic}-{}", first.index),
            others => format!("{topic}-{} and {others} more", first.index),
        };
        if is_added {
            tracing::info!("node {node} has caught up with {which}, and is to join the ISR");
        } else if node == own {
            tracing::warn!("giving up the lead of {which}, whose log is offline here");
        } else {
            tracing::warn!(
                "node {node} is more than replica.lag.time.max.ms behind on {which}, and is to \
                 leave the ISR"
            );
        }
    }
}
