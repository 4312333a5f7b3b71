//! Runs coordinators on the shard that leads their partition. `doppel_coordinator`'s contract has the
//! rules: no answer or effect leaves before the writes so far are committed.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use doppel_coordinator::{Coordinator, Entry, Stored, Write, partition_for};
use doppel_replica::{Partition, Refused};
use doppel_runtime::{PartitionId, now_ms, yield_if_needed};
use doppel_storage::batch::{self, Builder, Codec, Control};
use kafka_protocol::ResponseError::{
    self, CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator, NotLeaderOrFollower,
};

use super::Shard;
use super::commit::{Late, Tentative};
use super::host::{Host, Hosts, not_coordinator};
use super::replay::{ReplayError, for_each_batch};
use crate::node::Node;

/// A kind of coordinator, as a shard runs it.
pub(crate) trait Hosted: Coordinator + Sized + 'static {
    const TOPIC: &'static str;

    fn hosts(shard: &Shard) -> &Hosts<Self>;

    /// An empty one, to replay `partition` into.
    fn empty(shard: &Shard, partition: &Partition) -> Self;

    /// Runs before the start and every step, so that it can see the shard's image and settings.
    async fn refresh(&mut self, _shard: &Shard) {}

    /// How long the step that has just been taken may wait for the other replicas.
    fn commit_timeout(&mut self, shard: &Shard) -> Duration;

    /// What takes time must be spawned, and comes back through [`Shard::coordinate`].
    fn perform(shard: &Rc<Shard>, partition: PartitionId, effect: Self::Effect);

    /// For an effect whose step is not committed in time. What it gives back is performed once it is.
    fn put_off(effect: Self::Effect) -> Option<Self::Effect>;
}

#[derive(Clone, Copy)]
pub(crate) enum Intent {
    /// The step is taken whatever the ISR is.
    Any,
    /// It is refused while the ISR is too small. Its records would hold up every step after it.
    Write,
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

    /// All the partitions of a kind of coordinator, on any node.
    pub(crate) fn coordinators<C: Hosted>(&self) -> Vec<PartitionId> {
        let image = self.image.borrow();
        let topics = image.topic(C::TOPIC).into_iter();
        let ids = topics.flat_map(|topic| {
            let (topic, count) = (topic.id, topic.partitions.len() as i32);
            (0..count).map(move |index| PartitionId { topic, index })
        });
        ids.collect()
    }

    /// Gives what each of this node's coordinators lists. `so_far` goes from one to the next.
    pub(crate) async fn list_coordinated<C: Hosted, S: Copy + Send + 'static, T: Send + 'static>(
        &self,
        mut so_far: S,
        list: impl Fn(&mut C, &mut S, i64) -> Result<Vec<T>, ResponseError> + Clone + Send + 'static,
    ) -> Result<Vec<T>, ResponseError> {
        let is_ours =
            |id| self.with_image(|it| it.partition(id).map(|it| it.leader)) == Some(self.node.id());
        let mut lists = Vec::new();
        for id in self
            .coordinators::<C>()
            .into_iter()
            .filter(|&id| is_ours(id))
        {
            let list = list.clone();
            let step = move |it: &mut C, now_ms| (list(it, &mut so_far, now_ms), so_far);
            let listed = self.node.take_step(id, Intent::Any, step).await;
            so_far = listed.as_ref().map_or(so_far, |it| it.result.1);
            lists.push((id, listed));
        }
        let mut all = Vec::new();
        for (id, listed) in lists {
            match settle(listed).await.map_err(|refused| refused.code) {
                Ok((listed, _)) => all.extend(listed?),
                // No other node lists what it has.
                Err(NotCoordinator) if is_ours(id) => return Err(CoordinatorLoadInProgress),
                Err(NotCoordinator) => {}
                Err(code) => return Err(code),
            }
        }
        Ok(all)
    }

    /// Takes a step, with the time, to a coordinator on any shard, and waits until it is committed. It
    /// fails with `NOT_COORDINATOR` or `COORDINATOR_NOT_AVAILABLE`.
    pub(crate) async fn coordinate<C: Hosted, R: Send + 'static>(
        &self,
        partition: PartitionId,
        intent: Intent,
        step: impl FnOnce(&mut C, i64) -> R + Send + 'static,
    ) -> Result<R, Refused> {
        settle(self.node.take_step(partition, intent, step).await).await
    }

    /// Comes before [`Self::coordinate_here`].
    pub(crate) fn check_intent(&self, id: PartitionId, intent: Intent) -> Result<(), Refused> {
        match intent {
            Intent::Any => Ok(()),
            Intent::Write => {
                let enough = self.partition(id).and_then(|it| it.check_enough_replicas());
                enough.map_err(as_coordinators)
            }
        }
    }

    /// For a call that has just been admitted to the partition's shard. The step has the coordinator and
    /// its log to itself, so it must not wait for another coordinator. Nothing here waits for another node.
    pub(crate) async fn coordinate_here<C: Hosted, R>(
        self: &Rc<Self>,
        id: PartitionId,
        step: impl AsyncFnOnce(&mut C, &Partition) -> R,
    ) -> Result<Tentative<R>, Refused> {
        let partition = self.partition(id).map_err(as_coordinators)?;
        let (host, commit) = (self.host::<C>(id), self.begin_commit(&partition).await);
        let mut slot = host.turn().await?;
        let mut coordinator = match slot.take() {
            Some(coordinator) => coordinator,
            None => self.load_coordinator(&host, &partition).await?,
        };
        coordinator.refresh(self).await;
        if let Some(step_ms) = host.clock.take_step() {
            coordinator.clock_stepped(step_ms);
        }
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
        if host.has_left() {
            return Err(not_coordinator());
        }
        let limit = coordinator.commit_timeout(self);
        host.set_due(coordinator.deadline_ms());
        *slot = Some(coordinator);
        drop(slot);

        let shard = self.clone();
        let sequel = async move |verdict: Result<(), Refused>, late: Late| {
            let mut effects = effects;
            match verdict {
                Ok(()) => {}
                Err(refused) if Late::explains(&refused) => {
                    effects = Vec::from_iter(effects.into_iter().filter_map(C::put_off));
                    if effects.is_empty() || late.committed().await.is_err() {
                        return;
                    }
                }
                Err(refused) => {
                    if let Ok(mut slot) = host.turn().await {
                        *slot = None;
                        host.fail(&partition, refused);
                    }
                    return;
                }
            }
            // A later step may have failed meanwhile, as on a full disk. The coordinator that was then
            // loaded has its own effects, and a transaction that is ended twice could end the next.
            if host.loads.get() == load && !host.has_left() {
                for effect in effects {
                    C::perform(&shard, id, effect);
                }
            }
        };
        let tentative = commit.finish(result, limit, sequel).await;
        tentative.map_err(as_coordinators)
    }

    async fn load_coordinator<C: Hosted>(
        &self,
        host: &Host<C>,
        partition: &Partition,
    ) -> Result<C, Refused> {
        host.begin_load()?;
        // The whole log, also what is not committed yet: a leader never takes any of it back.
        let mut coordinator = C::empty(self, partition);
        let replayed = for_each_batch(partition, |checked, bytes| {
            // The partition's next role waits for this.
            if host.has_left() {
                return Err(ReplayError::Unreadable(not_coordinator().message));
            }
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
        host.clock.take_step();
        coordinator.start(now_ms());
        Ok(coordinator)
    }
}

impl Node {
    /// Like [`Shard::coordinate`], without the wait for other replicas. [`settle`] must follow.
    pub(crate) async fn take_step<C: Hosted, R: Send + 'static>(
        &self,
        partition: PartitionId,
        intent: Intent,
        step: impl FnOnce(&mut C, i64) -> R + Send + 'static,
    ) -> Result<Tentative<R>, Refused> {
        let call = self.on_owner(partition, async move |shard| {
            shard.check_intent(partition, intent)?;
            let step = async |coordinator: &mut C, _: &Partition| step(coordinator, now_ms());
            shard.coordinate_here(partition, step).await
        });
        call.await
            .unwrap_or_else(|gone| Err(Refused::new(NotCoordinator, gone)))
    }
}

/// A step's result, once it is committed.
pub(crate) async fn settle<R>(taken: Result<Tentative<R>, Refused>) -> Result<R, Refused> {
    taken?.committed().await.map_err(as_coordinators)
}

/// What a coordinator's client is told of a fault of its partition.
fn as_coordinators(refused: Refused) -> Refused {
    match refused.code {
        NotLeaderOrFollower => not_coordinator(),
        _ => Refused::new(CoordinatorNotAvailable, refused),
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
