//! Runs coordinators on the shard that owns their partition. `doppel_coordinator`'s contract has the
//! rules: no answer or effect leaves before the writes so far are durable.

use std::rc::Rc;

use bytes::Bytes;
use doppel_coordinator::{Coordinator, Entry, Stored, Write, partition_for};
use doppel_replica::{Partition, Refused};
use doppel_runtime::{PartitionId, now_ms, yield_if_needed};
use doppel_storage::StorageError;
use doppel_storage::batch::{self, Builder, Codec, Control};
use kafka_protocol::ResponseError::NotCoordinator;

use super::Shard;
use super::host::{Host, Hosts};
use super::replay::{ReplayError, for_each_batch};

/// A kind of coordinator, as a shard runs it.
pub(crate) trait Hosted: Coordinator + Sized + 'static {
    const TOPIC: &'static str;

    fn hosts(shard: &Shard) -> &Hosts<Self>;

    /// An empty one, to replay `partition` into.
    fn empty(shard: &Shard, partition: &Partition) -> Self;

    /// Runs before the start and every step, so that it can see the shard's image and settings.
    async fn refresh(&mut self, _shard: &Shard) {}

    /// What takes time must be spawned, and comes back through [`Shard::coordinate`].
    fn perform(shard: &Rc<Shard>, partition: PartitionId, effect: Self::Effect);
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
        let (partition, host) = (self.partition(id).map_err(moved)?, self.host::<C>(id));
        let mut slot = host.coordinator.lock().await;
        let mut coordinator = match slot.take() {
            Some(coordinator) => coordinator,
            None => self.load_coordinator(&host, &partition).await?,
        };
        coordinator.refresh(self).await;
        let result = step(&mut coordinator, &partition).await;
        let mut batches = Vec::new();
        for write in coordinator.take_writes() {
            if !batches.is_empty() {
                yield_if_needed().await;
            }
            batches.push(encode(&write));
        }
        let (effects, load) = (coordinator.take_effects(), host.loads.get());
        if !batches.is_empty() {
            let appended = partition.append_own_if_open(&batches).await;
            appended.map_err(|refused| host.fail(&partition, refused))?;
        }
        host.set_due(coordinator.deadline_ms());
        *slot = Some(coordinator);
        drop(slot);

        if let Err(error) = make_durable(&partition).await {
            *host.coordinator.lock().await = None;
            return Err(host.fail(&partition, error));
        }
        // A later step may have failed meanwhile, as on a full disk. The coordinator that was then
        // loaded has its own effects, and a transaction that is ended twice could end the next.
        if host.loads.get() == load {
            for effect in effects {
                C::perform(self, id, effect);
            }
        }
        Ok(result)
    }

    async fn load_coordinator<C: Hosted>(
        &self,
        host: &Host<C>,
        partition: &Partition,
    ) -> Result<C, Refused> {
        host.begin_load()?;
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
        coordinator.refresh(self).await;
        coordinator.start(now_ms());
        Ok(coordinator)
    }
}

async fn make_durable(partition: &Partition) -> Result<(), StorageError> {
    match partition.log()? {
        log if log.is_durable() => Ok(()),
        log => log.sync().await,
    }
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
