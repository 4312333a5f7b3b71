//! Brings a shard in line with a new metadata image.

use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{Delta, Image, MIRROR_STATE_TOPIC, Topic, TopicSettings};
use doppel_replica::{Gate, Partition};
use doppel_runtime::limits::{GATHERED_CALLS, LOGS_AT_ONCE};
use doppel_runtime::{NodeId, PartitionId, now_ms, yield_if_needed};
use doppel_storage::{Compaction, DIVERGED_FOLDER, Log, LogConfig, Past, StorageError};
use futures::{StreamExt, stream};

use super::{SYNC_INTERVAL, Shard};

/// So that `__mirror_state` is compacted long before it is slow to read.
const STATE_SEGMENT_BYTES: u64 = 16 << 20;

/// A partition of a changed topic that this shard owns.
struct Owned<'a> {
    id: PartitionId,
    topic: &'a Arc<Topic>,
    config: LogConfig,
}

impl Shard {
    /// The control core sends one delta at a time, with a placement that is in line with it. It waits for
    /// the disk, and never for another node.
    pub(crate) async fn apply(self: Rc<Self>, delta: Arc<Delta>) {
        let opening = self.opening.lock().await;
        self.settings
            .replace(Arc::new(self.node.settings.under(&delta.image)));
        let (placement, mut owned) = (self.node.placement.load_full(), Vec::new());
        for &topic_id in &delta.topics {
            for partition in self.partitions_of(topic_id) {
                if placement.of(partition.id).is_none() {
                    self.close_replica(&partition);
                }
            }
            let Some(topic) = delta.image.topic_by_id(topic_id) else {
                continue;
            };
            let config = self.log_config(&delta.image, topic);
            let is_here = |&id: &_| placement.of(id).is_some_and(|it| it.shard == self.id);
            let ids = topic.partition_ids().filter(is_here);
            owned.extend(ids.map(|id| Owned { id, topic, config }));
            yield_if_needed().await;
        }

        let opened = stream::iter(&owned).map(|owned| self.open_or_configure(owned));
        let partitions: Vec<Rc<Partition>> = opened.buffered(LOGS_AT_ONCE).collect().await;
        // The roles and epochs change together with the image that Metadata answers from.
        self.image.replace(delta.image.clone());
        self.mirrors.add_mirrors(&delta.image);
        self.followers.see(&delta.image, self.settings());
        let mut unloaded = Vec::from_iter(partitions.iter().zip(&owned));
        unloaded.retain(|(partition, owned)| {
            self.keep(partition);
            self.take_role(partition, &delta.image, owned.topic)
        });
        self.mirrors.remove_mirrors(&delta.image);
        self.opened.set(true);
        self.on_opened.raise();
        drop(opening);

        if !delta.image.is_lone() {
            return unloaded.iter().for_each(|it| self.load_mirror_state(it.0));
        }
        let load = async |(partition, owned): (&Rc<Partition>, &Owned<'_>)| {
            self.mirrors.load(partition, owned.topic).await;
        };
        let unloaded = stream::iter(unloaded);
        unloaded.for_each_concurrent(GATHERED_CALLS, load).await;
    }

    pub(super) fn log_config(&self, image: &Image, topic: &Topic) -> LogConfig {
        let mut settings = TopicSettings::of_mirrored(&self.settings(), image, topic);
        if &*topic.name == MIRROR_STATE_TOPIC {
            (settings.compacted, settings.deletes) = (true, false);
            settings.segment_bytes = settings.segment_bytes.min(STATE_SEGMENT_BYTES);
        }
        LogConfig {
            segment_bytes: settings.segment_bytes,
            segment_ms: settings.segment_ms,
            segment_jitter_ms: settings.segment_jitter_ms,
            flush_messages: match topic.running_mirror() {
                Some(_) => i64::MAX,
                None if settings.flush_ms < SYNC_INTERVAL.as_millis() as i64 => 1,
                None => settings.flush_messages,
            },
            retention_ms: settings.retention_ms.filter(|_| settings.deletes),
            retention_bytes: settings.retention_bytes.filter(|_| settings.deletes),
            compaction: settings.compacted.then_some(Compaction {
                delete_retention_ms: settings.delete_retention_ms,
                min_lag_ms: settings.min_compaction_lag_ms,
                max_lag_ms: settings.max_compaction_lag_ms,
                min_dirty_ratio: settings.min_cleanable_dirty_ratio,
            }),
            delete_delay_ms: settings.mirror_delete_delay_ms,
        }
    }

    pub(super) fn keep(&self, partition: &Rc<Partition>) {
        self.cleaner.follow(partition);
        self.partitions
            .borrow_mut()
            .insert(partition.id, partition.clone());
    }

    async fn open_or_configure(&self, owned: &Owned<'_>) -> Rc<Partition> {
        let Owned { id, topic, config } = *owned;
        let partition = match self.replica(id) {
            Ok(partition) => {
                if let Ok(log) = partition.log() {
                    log.configure(config);
                }
                partition
            }
            Err(_) => {
                let past = match self.node.folders.folder_of(&topic.name, id.index) {
                    Some(_) => Past::Stored,
                    None => Past::Fileless,
                };
                yield_if_needed().await;
                let partition = self.open(id, topic, config, past).await;
                if let Err(StorageError::Damaged { .. }) = partition.log() {
                    self.damaged.borrow_mut().insert(id);
                    self.scrubber.repair_now(id);
                }
                partition
            }
        };
        let is_damaged = self.damaged.borrow().contains(&id);
        if !(is_damaged && self.may_fetch_again(id, topic)) {
            return partition;
        }
        if self.node.settings.scrub.is_enabled {
            // It is set aside only if it cannot be mended.
            self.scrubber.repair_now(id);
            return partition;
        }
        self.set_aside(&partition, topic, config).await
    }

    /// Gives the empty replica that takes the place of a damaged one.
    pub(super) async fn set_aside(
        &self,
        partition: &Partition,
        topic: &Topic,
        config: LogConfig,
    ) -> Rc<Partition> {
        let id = partition.id;
        self.close_replica(partition);
        let name = format!("{}-{}", topic.name, id.index);
        tracing::warn!(
            "{name} goes to {DIVERGED_FOLDER}/{name}/, and is fetched again from its leader"
        );
        (self.open(id, topic, config, Past::Damaged { at_ms: now_ms() })).await
    }

    /// An empty log must not be elected in the name of the one that it replaces.
    pub(super) fn may_fetch_again(&self, id: PartitionId, topic: &Topic) -> bool {
        let metadata = topic.partition(id.index).expect("it is the topic's");
        metadata.leader != NodeId::NONE
            && !metadata.is_in_sync(self.node.id())
            && self.stores[self.node.place(id).folder].check().is_ok()
    }

    pub(super) async fn open(
        &self,
        id: PartitionId,
        topic: &Topic,
        config: LogConfig,
        past: Past,
    ) -> Rc<Partition> {
        let store = &self.stores[self.node.place(id).folder];
        let log = Log::open(store, &topic.name, id.index, config, past).await;
        if let Err(error) = &log {
            tracing::error!("partition {}-{} is offline: {error}", topic.name, id.index);
        }
        // A mirror sets the gate once it has read the partition's state.
        let gate = if topic.mirror.is_some() {
            Gate::Changing
        } else {
            Gate::Open
        };
        Partition::new(id, topic.name.clone(), log, gate)
    }
}
