//! Runs coordinators on the shard that owns their partition. `doppel_coordinator`'s contract has the
//! rules: no answer or effect leaves before the writes so far are durable.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use bytes::Bytes;
use doppel_coordinator::{Coordinator, Entry, Stored, Write, partition_for};
use doppel_replica::{Partition, Refused};
use doppel_runtime::{PartitionId, now_ms, spawn};
use doppel_storage::batch::{self, Builder, Codec, Control};
use kafka_protocol::ResponseError::{CoordinatorNotAvailable, NotCoordinator};
use tokio::sync::Mutex;

use super::Shard;
use super::replay::{ReplayError, for_each_batch};

/// The wait before a coordinator that failed is loaded again.
const RETRY_MS: i64 = 1000;

/// A kind of coordinator, as a shard runs it.
pub(crate) trait Hosted: Coordinator + Sized + 'static {
    const TOPIC: &'static str;

    fn hosts(shard: &Shard) -> &Hosts<Self>;

    /// An empty one, to replay `partition` into.
    fn empty(shard: &Shard, partition: &Partition) -> Self;

    /// Runs before the start and every step, so that it can see the shard's image and settings.
    fn refresh(&mut self, _shard: &Shard, _now_ms: i64) {}

    /// What takes time must be spawned, and comes back through [`Shard::coordinate`].
    fn perform(shard: &Rc<Shard>, partition: PartitionId, effect: Self::Effect);
}

pub(crate) struct Hosts<C>(RefCell<HashMap<PartitionId, Rc<Host<C>>>>);

struct Host<C> {
    /// Locked from a step to the append of its writes. Empty until it is loaded.
    coordinator: Mutex<Option<C>>,
    /// When it needs a step that no request may bring. `None` while that step is under way.
    due_ms: Cell<Option<i64>>,
    /// Why it could not be loaded, and when to try again.
    failure: RefCell<Option<(Refused, i64)>>,
}

impl<C> Default for Hosts<C> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<C> Hosts<C> {
    pub(super) fn forget(&self, partition: PartitionId) {
        self.0.borrow_mut().remove(&partition);
    }

    /// Has the next poll give each a step.
    pub(super) fn wake_all(&self) {
        for host in self.0.borrow().values() {
            host.due_ms.set(host.due_ms.get().map(|_| 0));
        }
    }

    fn of(&self, partition: PartitionId) -> Rc<Host<C>> {
        let new = || Host {
            coordinator: Mutex::new(None),
            due_ms: Cell::new(Some(0)),
            failure: RefCell::default(),
        };
        let mut hosts = self.0.borrow_mut();
        let host = hosts.entry(partition).or_insert_with(|| Rc::new(new()));
        host.clone()
    }
}

impl Shard {
    /// The partition whose coordinator has a group or a transactional ID.
    pub(crate) fn coordinator_of<C: Hosted>(&self, id: &str) -> Result<PartitionId, Refused> {
        let image = self.image.borrow();
        let missing = || Refused::new(NotCoordinator, "ask FindCoordinator first");
        let topic = image.topic(C::TOPIC).ok_or_else(missing)?;
        Ok(PartitionId {
            topic: topic.id,
            index: partition_for(id, topic.partitions.len()),
        })
    }

    /// All the partitions of a kind of coordinator, on any shard.
    pub(crate) fn coordinators<C: Hosted>(&self) -> Vec<PartitionId> {
        let image = self.image.borrow();
        let topics = image.topic(C::TOPIC).into_iter();
        let ids = topics.flat_map(|topic| {
            let (topic, count) = (topic.id, topic.partitions.len() as i32);
            (0..count).map(move |index| PartitionId { topic, index })
        });
        ids.collect()
    }

    /// Takes a step, with the time, to a coordinator on any shard. It fails with `NOT_COORDINATOR`
    /// or `COORDINATOR_NOT_AVAILABLE`.
    pub(crate) async fn coordinate<C: Hosted, R: Send + 'static>(
        &self,
        partition: PartitionId,
        step: impl FnOnce(&mut C, i64) -> R + Send + 'static,
    ) -> Result<R, Refused> {
        let call = self.node.on_owner(partition, async move |shard| {
            let step = async |coordinator: &mut C, _: &Partition| step(coordinator, now_ms());
            shard.coordinate_here(partition, step).await
        });
        call.await
            .unwrap_or_else(|gone| Err(Refused::new(NotCoordinator, gone)))
    }

    /// For a call that has been admitted to the partition's shard. The step has the coordinator and
    /// its log to itself, so it must not wait for another coordinator.
    pub(crate) async fn coordinate_here<C: Hosted, R>(
        self: &Rc<Self>,
        id: PartitionId,
        step: impl AsyncFnOnce(&mut C, &Partition) -> R,
    ) -> Result<R, Refused> {
        let moved = |refused| Refused::new(NotCoordinator, refused);
        let (partition, host) = (self.partition(id).map_err(moved)?, C::hosts(self).of(id));
        let mut slot = host.coordinator.lock().await;
        let mut coordinator = match slot.take() {
            Some(coordinator) => coordinator,
            None => self.load_coordinator(&host, &partition).await?,
        };
        coordinator.refresh(self, now_ms());
        let result = step(&mut coordinator, &partition).await;
        let batches = Vec::from_iter(coordinator.take_writes().iter().map(encode));
        let effects = coordinator.take_effects();
        if !batches.is_empty() {
            let appended = partition.append_own_if_open(&batches).await;
            appended.map_err(|refused| host.fail(&partition, refused))?;
        }
        host.due_ms.set(coordinator.deadline_ms());
        *slot = Some(coordinator);
        drop(slot);

        let log = partition.log().map_err(unavailable)?;
        if !log.is_durable() {
            log.sync().await.map_err(unavailable)?;
        }
        for effect in effects {
            C::perform(self, id, effect);
        }
        Ok(result)
    }

    /// Loads the coordinators that have come to this shard, and runs the timers that are due.
    pub(super) fn poll_coordinators<C: Hosted>(self: &Rc<Self>) {
        let Some(topic) = self.image.borrow().topic(C::TOPIC).map(|topic| topic.id) else {
            return;
        };
        let now_ms = now_ms();
        for id in self.partitions_of(topic).iter().map(|it| it.id) {
            let host = C::hosts(self).of(id);
            let is_due = host.due_ms.get().is_some_and(|due_ms| due_ms <= now_ms);
            if is_due && self.node.place(id).shard == self.id {
                host.due_ms.set(None);
                let shard = self.clone();
                spawn(async move {
                    if shard.coordinate(id, C::on_time).await.is_err() {
                        host.due_ms.set(Some(now_ms + RETRY_MS));
                    }
                });
            }
        }
    }

    async fn load_coordinator<C: Hosted>(
        &self,
        host: &Host<C>,
        partition: &Partition,
    ) -> Result<C, Refused> {
        if let Some((refused, retry_ms)) = &*host.failure.borrow()
            && now_ms() < *retry_ms
        {
            return Err(refused.clone());
        }
        let mut coordinator = C::empty(self, partition);
        let replayed = for_each_batch(partition, |checked, bytes| {
            let header = &checked.header;
            let mut replay = |stored, offset| {
                let replayed = coordinator.replay(stored);
                replayed.map_err(|cause| ReplayError::Unreadable(cause.at(offset).to_string()))
            };
            let producer = header.producer_id;
            if let Some(marker @ (Control::Commit | Control::Abort)) = checked.control {
                let committed = marker == Control::Commit;
                replay(
                    Stored::Marker {
                        producer,
                        committed,
                    },
                    header.base_offset,
                )?;
            } else if !header.is_control() {
                for record in batch::records(bytes)? {
                    let record = record?;
                    let entry = Entry {
                        key: record.key.unwrap_or_default(),
                        value: record.value,
                    };
                    let transaction = header.is_transactional().then_some(producer);
                    replay(Stored::Entry { entry, transaction }, record.offset)?;
                }
            }
            Ok(())
        });
        replayed
            .await
            .map_err(|cause| host.fail(partition, cause))?;
        coordinator.refresh(self, now_ms());
        coordinator.start(now_ms());
        Ok(coordinator)
    }
}

impl<C> Host<C> {
    fn fail(&self, partition: &Partition, cause: impl ToString) -> Refused {
        let (refused, retry_ms) = (unavailable(cause), now_ms() + RETRY_MS);
        self.due_ms.set(Some(retry_ms));
        let before = self.failure.replace(Some((refused.clone(), retry_ms)));
        if before.is_none_or(|(before, _)| before != refused) && partition.is_writable() {
            let (topic, index) = (&partition.topic, partition.id.index);
            tracing::error!("the coordinator of {topic}-{index} is not available: {refused}");
        }
        refused
    }
}

fn unavailable(cause: impl ToString) -> Refused {
    Refused::new(CoordinatorNotAvailable, cause)
}

fn encode(write: &Write) -> Bytes {
    let mut batch = Builder::new(Codec::None);
    if let Some(producer) = write.transaction {
        batch = batch
            .producer(producer.id, producer.epoch, 0)
            .transactional();
    }
    let now_ms = now_ms();
    for entry in &write.entries {
        batch.push(now_ms, Some(&entry.key), entry.value.as_deref());
    }
    batch.finish()
}
