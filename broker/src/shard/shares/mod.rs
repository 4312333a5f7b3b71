//! The share partitions of a shard: for each partition that it leads, what each share group holds of it.
//!
//! Each is a [`Queue`], made at its first fetch. A task of its own claims its progress from the group's
//! coordinator, stores it, and ends its locks. Nothing here waits for that task, so no call keeps a partition
//! from moving.

mod keeper;
mod queue;
mod state_calls;
mod take;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use doppel_cluster::ShareTerms;
use doppel_coordinator::share_partition::{Acknowledgements, Holder};
use doppel_replica::Refused;
use doppel_runtime::limits::SHARE_PARTITIONS;
use doppel_runtime::{PartitionId, spawn};
use kafka_protocol::ResponseError::{UnknownServerError, UnknownTopicOrPartition};

use self::queue::Queue;
pub(crate) use self::queue::Receipt;
pub(crate) use self::state_calls::ShareStates;
use self::state_calls::StateCalls;
pub(crate) use self::take::{Taken, Wish};
use super::Shard;

/// A partition, and a group.
type Key = (PartitionId, Arc<str>);

#[derive(Default)]
pub(super) struct ShardShares {
    queues: RefCell<BTreeMap<Key, Rc<Queue>>>,
    calls: StateCalls,
}

impl ShardShares {
    /// Otherwise a fetch would open another in its place.
    fn has(&self, queue: &Rc<Queue>) -> bool {
        let queues = self.queues.borrow();
        queues
            .get(&queue.key())
            .is_some_and(|it| Rc::ptr_eq(it, queue))
    }
}

/// Who a request of a share session is from.
#[derive(Clone)]
pub(crate) struct Sharer {
    pub(crate) group: Arc<str>,
    pub(crate) holder: Holder,
    pub(crate) terms: ShareTerms,
}

impl Shard {
    /// They take effect at once, and the receipt says when they are durable.
    pub(crate) fn acknowledge(
        &self,
        id: PartitionId,
        sharer: &Sharer,
        acknowledgements: &Acknowledgements,
    ) -> Result<Receipt, Refused> {
        let queue = self.queue(id, sharer)?;
        let applied = queue.as_ref().and_then(|queue| {
            queue.change(|records| {
                let (member, terms) = (&sharer.holder.member, &sharer.terms);
                records.acknowledge(member, acknowledgements, Instant::now(), terms)
            })
        });
        match queue.zip(applied) {
            Some((_, Ok(()))) if acknowledgements.only_renew() => Ok(Receipt::default()),
            Some((queue, Ok(()))) => Ok(queue.receipt()),
            Some((_, Err((code, cause)))) => Err(Refused::new(code, cause)),
            None => {
                let cause =
                    "this leader has delivered none of the partition's records; fetch first";
                Err(Refused::new(UnknownTopicOrPartition, cause))
            }
        }
    }

    /// With `is_leaving` all that the member holds, and otherwise what it has got in this session.
    pub(crate) fn release_records(&self, id: PartitionId, sharer: &Sharer, is_leaving: bool) {
        let ends =
            |it: &Holder| *it == sharer.holder || (is_leaving && it.member == sharer.holder.member);
        if let Ok(Some(queue)) = self.queue(id, sharer) {
            queue.change(|records| records.release(ends, &sharer.terms));
        }
    }

    /// For any partition that is no longer led on this shard.
    pub(super) fn forget_shares(&self, id: PartitionId) {
        let mut queues = self.shares.queues.borrow_mut();
        let own = queues
            .range((id, Arc::default())..)
            .map(|(key, _)| key.clone());
        for key in Vec::from_iter(own.take_while(|key| key.0 == id)) {
            queues.remove(&key).inspect(|queue| queue.end(None));
        }
    }

    fn queue(&self, id: PartitionId, sharer: &Sharer) -> Result<Option<Rc<Queue>>, Refused> {
        self.partition(id)?.log()?;
        let found = (self.shares.queues.borrow().get(&(id, sharer.group.clone()))).cloned();
        let found = found.filter(|queue| queue.is_current());
        Ok(found.inspect(|queue| queue.touch(sharer.terms)))
    }

    fn open_queue(self: &Rc<Self>, id: PartitionId, sharer: &Sharer) -> Result<Rc<Queue>, Refused> {
        if let Some(queue) = self.queue(id, sharer)? {
            return Ok(queue);
        }
        let mut queues = self.shares.queues.borrow_mut();
        if queues.len() >= SHARE_PARTITIONS {
            let cause = format!(
                "the shard serves its limit of {SHARE_PARTITIONS} pairs of a share group and a partition; \
                 add shards or nodes"
            );
            return Err(Refused::new(UnknownServerError, cause));
        }
        let queue = Rc::new(Queue::new(self.partition(id)?, sharer));
        (queues.insert((id, sharer.group.clone()), queue.clone())).inspect(|old| old.end(None));
        spawn(self.clone().keep_queue(queue.clone()));
        Ok(queue)
    }
}
