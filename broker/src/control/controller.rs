//! Makes metadata changes, and hands each new image to the shards.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{Applied, DeletedTopic, Delta, Image, LogError, MetadataLog, Record, Refusal};
use doppel_runtime::{Gone, LeaderEpoch, PartitionId, ProducerId, Signal};
use tokio::sync::{Mutex, MutexGuard};

use super::placer::Placer;
use crate::node::Node;
use crate::positions::Positions;

/// Producer IDs that one metadata record sets aside.
const PRODUCER_ID_BLOCK: u32 = 1000;

pub(crate) struct Controller {
    pub(super) node: Arc<Node>,
    pub(super) placer: Rc<Placer>,
    pub(crate) positions: Positions,
    log: MetadataLog,
    /// Held until every shard has applied a delta, which keeps deltas in order. False once closed.
    publishing: Mutex<bool>,
    /// The deleted topics that the shards have closed, and whose removal has not begun.
    unremoved: RefCell<Vec<DeletedTopic>>,
    /// Held during a removal, and taken before `publishing`.
    pub(super) removing: Mutex<()>,
    /// Raises gather here while the proposal before them is under way.
    raises: RefCell<Vec<(PartitionId, LeaderEpoch)>>,
    raising: Mutex<()>,
    producer_ids: Mutex<Range<i64>>,
    failure: RefCell<Option<LogError>>,
    on_failure: Signal,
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
            unremoved: RefCell::default(),
            removing: Mutex::default(),
            raises: RefCell::default(),
            raising: Mutex::default(),
            producer_ids: Mutex::default(),
            failure: RefCell::default(),
            on_failure: Signal::default(),
        });
        controller.publish(whole).await?;
        controller.remove_deleted().await?;
        Ok(controller)
    }

    pub(crate) fn image(&self) -> Image {
        self.log.image()
    }

    /// On return the records are durable, and every shard has applied them. Only a deletion, and the
    /// creation of a topic that is being deleted, wait for the removal of files.
    pub(crate) async fn propose(
        &self,
        records: Vec<Record>,
    ) -> Result<Vec<Result<Applied, Refusal>>, String> {
        if records.is_empty() {
            return Ok(Vec::new());
        }
        let gone = |gone: Gone| gone.to_string();
        let image = self.image();
        let is_in_the_way = |record: &Record| match record {
            Record::CreateTopic(topic) => image.check_not_being_deleted(topic).is_err(),
            _ => false,
        };
        // A deletion that a client may have seen already must not stand in the way of a creation.
        if records.iter().any(is_in_the_way) {
            self.remove_deleted().await.map_err(gone)?;
        }
        let deletes = (records.iter()).any(|record| matches!(record, Record::DeleteTopic(_)));
        let outcomes = self.store(records).await?;
        match deletes {
            true => self.remove_deleted().await.map_err(gone)?,
            false => self.publish_changes().await.map_err(gone)?,
        }
        Ok(outcomes)
    }

    async fn store(&self, records: Vec<Record>) -> Result<Vec<Result<Applied, Refusal>>, String> {
        self.log.propose(records).await.map_err(|error| {
            let message = error.to_string();
            if matches!(error, LogError::Stopped(_)) {
                self.failure.replace(Some(error));
                self.on_failure.raise();
            }
            message
        })
    }

    async fn publish_changes(&self) -> Result<(), Gone> {
        let _turn = self.between_deltas().await?;
        match self.log.take_delta() {
            Some(delta) => self.publish(delta).await,
            None => Ok(()),
        }
    }

    async fn publish(&self, delta: Delta) -> Result<(), Gone> {
        self.placer.follow(&delta).await?;
        let (deleted, delta) = (delta.deleted.clone(), Arc::new(delta));
        self.node.on_shards(move |shard| shard.apply(delta)).await?;
        self.unremoved.borrow_mut().extend(deleted);
        Ok(())
    }

    /// Publishes the deletions so far, removes those topics' logs, and frees their names.
    async fn remove_deleted(&self) -> Result<(), Gone> {
        self.publish_changes().await?;
        let _turn = self.removing.lock().await;
        let topics = self.unremoved.take();
        if topics.is_empty() || !self.node.remove_topics(&topics).await? {
            return Ok(());
        }
        let record = Record::ForgetTopics(topics.iter().map(|topic| topic.id).collect());
        if let Err(cause) = self.store(vec![record]).await {
            tracing::error!("the names of deleted topics stay taken until a restart: {cause}");
        }
        self.publish_changes().await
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
        self.on_failure.until_some(|| self.failure.take()).await
    }

    pub(crate) async fn close(&self) {
        let _no_removals = self.removing.lock().await;
        *self.publishing.lock().await = false;
        // The next start removes them.
        self.unremoved.take();
        self.placer.save_if_changed().await;
        self.log.shutdown().await;
    }
}
