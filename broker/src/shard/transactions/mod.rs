//! The transaction coordinators of a shard, and the way to them.

mod courier;
mod dispatch;
mod ending;
mod enlist;
mod leaders;
mod mandate;
mod markers;
#[cfg(test)]
mod tests;
mod topic_settings;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use doppel_cluster::TRANSACTIONS_TOPIC;
use doppel_coordinator::transaction::{Declined, Ending, TransactionCoordinator};
use doppel_replica::{Partition, Role};
use doppel_runtime::{
    Network, PartitionId, ProducerId, ShardNetwork, across_threads, now_ms, spawn, yield_if_needed,
};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use kafka_protocol::ResponseError::{self, CoordinatorLoadInProgress, NotCoordinator};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;

use self::courier::Courier;
pub(crate) use self::courier::peers_patience;
pub(crate) use self::enlist::Enlistment;
use self::mandate::Mandate;
pub(crate) use self::mandate::Mandates;
pub(crate) use self::markers::{Marking, Warrant};
use super::Shard;
use super::host::{Host, Hosts};
use super::hosting::{Hosted, Intent, settle};

/// How long an answer waits for its transaction's markers. Only a partition that cannot be written
/// makes them take so long.
const MARKERS_WAIT: Duration = Duration::from_secs(1);
/// For a step that writes nothing, or whose transaction has a shorter time-out.
const SHORTEST_COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct ShardTransactions {
    hosts: Hosts<TransactionCoordinator>,
    terms: RefCell<HashMap<PartitionId, Rc<Term>>>,
    markers: Courier<WritableTxnMarker>,
    enlistments: Courier<AddPartitionsToTxnTransaction>,
    /// When the partitions last forgot their expired producers.
    expired_ms: Cell<Option<i64>>,
    resolved: RefCell<topic_settings::Resolved>,
}

/// A coordinator's time, from its loading on. Its markers are sent only while this lives.
struct Term {
    /// Tells other shards whether it does.
    token: Arc<()>,
    mandate: Cell<Mandate>,
    /// The transactions whose ending an answer waits for.
    awaited: RefCell<HashMap<String, (oneshot::Sender<()>, Ended)>>,
}

/// Resolves when a transaction is complete, or is left to the next term.
type Ended = Shared<oneshot::Receiver<()>>;

impl Term {
    fn ended(&self, id: &str) -> Ended {
        let mut awaited = self.awaited.borrow_mut();
        let (_, ended) = awaited.entry(id.to_owned()).or_insert_with(|| {
            let (under_way, ended) = oneshot::channel();
            (under_way, ended.shared())
        });
        ended.clone()
    }
}

impl Hosted for TransactionCoordinator {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;

    fn hosts(shard: &Shard) -> &Hosts<Self> {
        &shard.transactions.hosts
    }

    fn empty(shard: &Shard, partition: &Partition) -> Self {
        let node = &shard.node;
        if let Role::Leader(elected_in) = partition.role() {
            let term = Term {
                token: Arc::default(),
                mandate: Cell::new(node.mandates.next(partition.id, elected_in)),
                awaited: RefCell::default(),
            };
            let mut terms = shard.transactions.terms.borrow_mut();
            terms.insert(partition.id, Rc::new(term));
        }
        Self::new(
            node.settings.transactions.clone(),
            node.transaction_memory.clone(),
        )
    }

    fn commit_timeout(&mut self, _: &Shard) -> Duration {
        let patience_ms = self.take_patience_ms().unsigned_abs();
        Duration::from_millis(patience_ms.into()).max(SHORTEST_COMMIT_TIMEOUT)
    }

    fn perform(shard: &Rc<Shard>, partition: PartitionId, ending: Ending) {
        if let Some(term) = shard.term(partition) {
            let (shard, term) = (shard.clone(), Rc::downgrade(&term));
            spawn(async move { shard.finish_transaction(partition, ending, term).await });
        }
    }

    fn put_off(ending: Ending) -> Option<Ending> {
        Some(ending)
    }
}

impl Shard {
    /// Takes a step to a transactional ID's coordinator on this node. If that leaves a transaction ending,
    /// the answer waits for its markers. Kafka's does not, and its producers must back off and retry.
    pub(crate) async fn transact<R: Send + 'static>(
        &self,
        id: &str,
        step: impl FnOnce(&mut TransactionCoordinator, &str, i64) -> R + Send + 'static,
    ) -> Result<R, ResponseError> {
        if id.is_empty() {
            return Err(ResponseError::InvalidRequest);
        }
        let partition = self.coordinator_of::<TransactionCoordinator>(id);
        let (partition, id) = (partition.map_err(|refused| refused.code)?, id.to_owned());
        let call = self.node.on_owner(partition, async move |shard| {
            let step = async |coordinator: &mut TransactionCoordinator, _: &Partition| {
                let result = step(coordinator, &id, now_ms());
                let term = shard.term(partition).filter(|_| coordinator.is_ending(&id));
                (result, term.map(|term| term.ended(&id)))
            };
            shard.check_intent(partition, Intent::Write)?;
            shard.coordinate_here(partition, step).await
        });
        let taken = call.await.map_err(|_| NotCoordinator)?;
        let (result, ended) = settle(taken).await.map_err(|refused| refused.code)?;
        if let Some(ended) = ended {
            ShardNetwork::timeout(MARKERS_WAIT, across_threads(ended)).await;
        }
        Ok(result)
    }

    fn term(&self, partition: PartitionId) -> Option<Rc<Term>> {
        self.transactions.terms.borrow().get(&partition).cloned()
    }

    /// Like [`Self::transact`], for a step that may ask for an unused producer ID.
    pub(crate) async fn transact_with_ids<R: Send + 'static>(
        &self,
        id: &str,
        step: impl Fn(&mut TransactionCoordinator, &str, Option<ProducerId>, i64) -> Result<R, Declined>
        + Copy
        + Send
        + 'static,
    ) -> Result<R, ResponseError> {
        let mut unused = None;
        loop {
            let attempt = self.transact(id, move |it, id, now_ms| step(it, id, unused, now_ms));
            match attempt.await? {
                Ok(result) => return Ok(result),
                Err(Declined::Refused(code)) => return Err(code),
                Err(Declined::NeedsProducerId) => unused = Some(self.new_producer_id().await?),
            }
        }
    }

    pub(crate) async fn new_producer_id(&self) -> Result<ProducerId, ResponseError> {
        let control = &self.node.control;
        let allocated = control.call(async |control| control.controller.next_producer_id().await);
        let allocated = allocated.await.ok().and_then(Result::ok);
        allocated.ok_or(CoordinatorLoadInProgress)
    }

    /// Every 100 ms.
    pub(super) fn poll_transactions(self: &Rc<Self>) {
        self.poll_coordinators::<TransactionCoordinator>();
        self.transactions.markers.close_idle();
        self.transactions.enlistments.close_idle();
        let (settings, now_ms) = (&self.node.settings.transactions, now_ms());
        let expired_ms = &self.transactions.expired_ms;
        let last_ms = expired_ms.get().unwrap_or(now_ms);
        // The clock may have been set back.
        let is_due = (now_ms - last_ms).abs() >= settings.producer_expiration_check_interval_ms;
        expired_ms.set(Some(if is_due { now_ms } else { last_ms }));
        if is_due {
            let partitions = Vec::from_iter(self.partitions.borrow().values().map(Rc::downgrade));
            let until_ms = now_ms - settings.producer_expiration_ms;
            spawn(async move {
                for partition in partitions {
                    if let Some(Ok(log)) = partition.upgrade().as_deref().map(Partition::log) {
                        log.producers_mut().expire(until_ms);
                    }
                    yield_if_needed().await;
                }
            });
        }
    }

    /// For any partition that is no longer led on this shard.
    pub(super) fn forget_transactions(
        &self,
        partition: PartitionId,
    ) -> Option<Rc<Host<TransactionCoordinator>>> {
        self.transactions.terms.borrow_mut().remove(&partition);
        self.transactions.hosts.forget(partition)
    }
}
