//! Makes metadata changes, and hands each new image to the shards.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::QuorumDescription;
use doppel_cluster::{Applied, Delta, Image, LogError, MetadataLog, Record, Refusal};
use doppel_net::admin::{AddVoter, AdminError, RemoveVoter, Voters};
use doppel_runtime::{Gone, LeaderEpoch, NodeId, PartitionId, ProducerId, Signal};
use tokio::sync::{Mutex, MutexGuard};

use super::placer::Placer;
use super::removal::Removals;
use crate::node::Node;
use crate::positions::Positions;

/// Producer IDs that one metadata record sets aside.
const PRODUCER_ID_BLOCK: u32 = 1000;

pub(crate) struct Controller {
    pub(crate) node: Arc<Node>,
    pub(super) placer: Rc<Placer>,
    pub(crate) positions: Positions,
    pub(crate) log: MetadataLog,
    /// Held until every shard has applied a delta, which keeps deltas in order. False once closed.
    publishing: Mutex<bool>,
    pub(super) removals: Removals,
    /// Held during a removal, and taken before `publishing`.
    pub(super) removing: Mutex<()>,
    /// Raises gather here while the proposal before them is under way.
    raises: RefCell<Vec<(PartitionId, LeaderEpoch)>>,
    raising: Mutex<()>,
    producer_ids: Mutex<Range<i64>>,
    /// The version of the image that all shards have, and whether they will get any newer.
    published: Cell<(u64, bool)>,
    on_published: Signal,
}

impl Controller {
    pub(super) async fn start(node: Arc<Node>, log: MetadataLog) -> Result<Rc<Self>, Gone> {
        let whole = log
            .take_delta()
            .unwrap_or_else(|| Delta::whole(log.image()));
        let placer = Placer::load(node.clone()).await;
        let controller = Rc::new(Self {
            positions: Positions::new(node.clone()),
            node,
            placer,
            log,
            publishing: Mutex::new(true),
            removals: Removals::default(),
            removing: Mutex::default(),
            raises: RefCell::default(),
            raising: Mutex::default(),
            producer_ids: Mutex::default(),
            published: Cell::new((0, true)),
            on_published: Signal::default(),
        });
        controller.publish(whole).await?;
        tokio::task::spawn_local(controller.clone().keep_publishing());
        controller.remove_logs().await?;
        tokio::task::spawn_local(controller.clone().keep_removing());
        Ok(controller)
    }

    pub(crate) fn image(&self) -> Image {
        self.log.image()
    }

    /// The node that leads the metadata log, as far as this one knows.
    pub(crate) fn active_controller(&self) -> Option<NodeId> {
        self.log.leader()
    }

    pub(crate) fn is_voter(&self, node: NodeId) -> bool {
        self.log.voters().contains(&node)
    }

    pub(crate) async fn describe_quorum(&self) -> QuorumDescription {
        self.log.describe().await
    }

    pub(crate) async fn add_voter(&self, call: AddVoter) -> Result<Voters, AdminError> {
        self.log.set_voter(call.node, true).await
    }

    pub(crate) async fn remove_voter(&self, call: RemoveVoter) -> Result<Voters, AdminError> {
        self.log.set_voter(call.node, false).await
    }

    /// The version of the image that all shards have.
    pub(crate) fn published_version(&self) -> u64 {
        self.published.get().0
    }

    /// Waits until that is at least `version`.
    pub(crate) async fn published(&self, version: u64) -> Result<(), Gone> {
        let outcome = || match self.published.get() {
            (held, _) if held >= version => Some(Ok(())),
            (_, goes_on) => (!goes_on).then_some(Err(Gone)),
        };
        self.on_published.until_some(outcome).await
    }

    /// Ends once the shards have applied a newer image than they have now.
    pub(crate) fn next_image(&self) -> impl Future<Output = ()> {
        let version = self.published_version();
        self.on_published
            .until(move || self.published_version() > version)
    }

    /// On return the records are durable, and every shard has applied them. Only a deletion, and the
    /// creation of a topic that is being deleted, wait for the removal of this node's files.
    pub(crate) async fn propose(
        &self,
        records: Vec<Record>,
    ) -> Result<Vec<Result<Applied, Refusal>>, String> {
        if records.is_empty() {
            return Ok(Vec::new());
        }
        let gone = |gone: Gone| gone.to_string();
        let image = self.image();
        let is_in_the_way = |record: &Record| match record.action() {
            Record::CreateTopic(topic) => image.check_not_being_deleted(topic).is_err(),
            _ => false,
        };
        // A deletion that a client may have seen already must not stand in the way of a creation.
        if records.iter().any(is_in_the_way) {
            self.remove_logs().await.map_err(gone)?;
        }
        let deletes = records.iter().any(|record| match record.action() {
            Record::CreateTopic(topic) => topic.replaces.is_some(),
            _ => matches!(record, Record::DeleteTopic(_)),
        });
        let outcomes = self.store(records).await?;
        match deletes {
            true => self.remove_logs().await.map(drop).map_err(gone)?,
            false => self.publish_changes().await.map_err(gone)?,
        }
        Ok(outcomes)
    }

    pub(super) async fn store(
        &self,
        records: Vec<Record>,
    ) -> Result<Vec<Result<Applied, Refusal>>, String> {
        (self.log.propose(records).await).map_err(|error| error.to_string())
    }

    /// Waits until the shards have the image that the log has now.
    pub(super) async fn publish_changes(&self) -> Result<(), Gone> {
        self.published(self.image().version()).await
    }

    /// Raft never waits for this task. Changes that come while the shards are busy merge into one delta.
    async fn keep_publishing(self: Rc<Self>) {
        let publish_once = async || {
            let _turn = self.between_deltas().await?;
            match self.log.take_delta() {
                Some(delta) => self.publish(delta).await,
                None => Ok(()),
            }
        };
        loop {
            let change = self.log.next_image();
            if publish_once().await.is_err() {
                break;
            }
            change.await;
        }
        self.published.set((self.published_version(), false));
        self.on_published.raise();
    }

    async fn publish(&self, delta: Delta) -> Result<(), Gone> {
        let version = delta.image.version();
        self.placer.follow(&delta).await?;
        let delta = Arc::new(delta);
        self.node.on_shards(move |shard| shard.apply(delta)).await?;
        self.published.set((version, true));
        self.on_published.raise();
        Ok(())
    }

    /// While the guard lives, all shards have one image and keep it.
    pub(super) async fn between_deltas(&self) -> Result<MutexGuard<'_, bool>, Gone> {
        Some(self.publishing.lock().await)
            .filter(|open| **open)
            .ok_or(Gone)
    }

    /// Gives one outcome for each partition.
    pub(crate) async fn raise_leader_epochs(
        &self,
        floors: Vec<(PartitionId, LeaderEpoch)>,
    ) -> Vec<Result<(), String>> {
        self.raises.borrow_mut().extend(&floors);
        let _turn = self.raising.lock().await;
        // One deleted topic must not fail the raises that were gathered with its own.
        let (mut raises, image) = (self.raises.take(), self.image());
        raises.retain(|&(partition, _)| image.partition(partition).is_some());
        let mut failure = "the leader epoch could not be raised; see the node's log".to_owned();
        if !raises.is_empty() {
            let proposed = self.propose(vec![Record::RaiseLeaderEpochs(raises)]).await;
            match proposed.map(|mut outcomes| outcomes.remove(0)) {
                Ok(Ok(_)) => {}
                Ok(Err(refusal)) => failure = refusal.to_string(),
                Err(cause) => return vec![Err(cause); floors.len()],
            }
        }
        let image = self.image();
        let outcome = |&(partition, epoch): &(_, LeaderEpoch)| match image.partition(partition) {
            Some(raised) if raised.leader_epoch >= epoch => Ok(()),
            _ => Err(failure.clone()),
        };
        floors.iter().map(outcome).collect()
    }

    pub(crate) async fn next_producer_id(&self) -> Result<ProducerId, String> {
        let mut ids = self.producer_ids.lock().await;
        if ids.is_empty() {
            let record = Record::allocate_producer_ids(PRODUCER_ID_BLOCK);
            let outcome = self.propose(vec![record]).await?.remove(0);
            if let Applied::ProducerIds { first, count } =
                outcome.map_err(|refusal| refusal.to_string())?
            {
                *ids = first.0..first.0 + i64::from(count);
            }
        }
        Ok(ProducerId(ids.next().expect("an allocation gives IDs")))
    }

    /// Waits until the metadata log can take no more, which must end the node.
    pub(crate) async fn failure(&self) -> LogError {
        self.log.failure().await
    }

    pub(crate) async fn close(&self) {
        let _no_removals = self.removing.lock().await;
        *self.publishing.lock().await = false;
        self.placer.save_if_changed().await;
        self.log.shutdown().await;
    }
}
