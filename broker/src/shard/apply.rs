//! Brings a shard in line with a new metadata image.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{Delta, Image, MIRROR_STATE_TOPIC, Topic, TopicSettings};
use doppel_replica::{Gate, Partition};
use doppel_runtime::limits::{GATHERED_CALLS, LOGS_AT_ONCE};
use doppel_runtime::{PartitionId, yield_if_needed};
use doppel_storage::{Compaction, Log, LogConfig, Past};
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
    /// The control core sends one delta at a time.
    pub(crate) async fn apply(self: Rc<Self>, delta: Arc<Delta>) {
        self.settings
            .replace(Arc::new(self.node.settings.under(&delta.image)));
        let deleted: HashSet<_> = delta.deleted.iter().map(|topic| topic.id).collect();
        let mut owned = Vec::new();
        for &topic_id in &delta.topics {
            let Some(topic) = delta.image.topic_by_id(topic_id) else {
                for partition in self.partitions_of(topic_id) {
                    // Otherwise it was empty, and a mirror's topic has taken its name.
                    if deleted.contains(&topic_id) {
                        partition.close_deleted();
                    }
                    self.mirrors.forget(partition.id);
                    self.partitions.borrow_mut().remove(&partition.id);
                    partition.wake_watchers();
                }
                continue;
            };
            let config = self.log_config(&delta.image, topic);
            let ids = (0..topic.partitions.len() as i32).map(|index| PartitionId {
                topic: topic_id,
                index,
            });
            let ids = ids.filter(|&id| self.node.place(id).shard == self.id);
            owned.extend(ids.map(|id| Owned { id, topic, config }));
            yield_if_needed().await;
        }

        let opened = stream::iter(&owned).map(|owned| self.open_or_configure(owned));
        let partitions: Vec<Rc<Partition>> = opened.buffered(LOGS_AT_ONCE).collect().await;
        // The epochs change together with the image that Metadata answers from.
        for (partition, owned) in partitions.iter().zip(&owned) {
            self.keep(partition, owned.topic);
        }
        self.image.replace(delta.image.clone());
        self.opened.set(true);
        self.on_opened.raise();

        self.mirrors.add_mirrors(&delta.image);
        let mut unloaded = Vec::from_iter(partitions.iter().zip(&owned));
        unloaded.retain(|(partition, owned)| self.mirrors.follow(partition, owned.topic));
        self.mirrors.remove_mirrors(&delta.image);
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

    pub(super) fn keep(&self, partition: &Rc<Partition>, topic: &Topic) {
        let metadata = topic
            .partition(partition.id.index)
            .expect("it is the topic's");
        partition.set_leader_epoch(metadata.leader_epoch);
        partition.set_handed_to(topic.handed_to.clone());
        self.cleaner.follow(partition);
        self.partitions
            .borrow_mut()
            .insert(partition.id, partition.clone());
    }

    async fn open_or_configure(&self, owned: &Owned<'_>) -> Rc<Partition> {
        let Owned { id, topic, config } = *owned;
        if let Ok(partition) = self.partition(id) {
            if let Ok(log) = partition.log() {
                log.configure(config);
            }
            return partition;
        }
        let past = match self.node.folders.folder_of(&topic.name, id.index) {
            Some(_) => Past::Stored,
            None => Past::Fileless,
        };
        yield_if_needed().await;
        self.open(id, topic, config, past).await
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
