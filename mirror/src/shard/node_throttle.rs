//! What the metadata says of the node's throttle: its rate, and the partitions that it covers.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use doppel_cluster::{Image, NodeSettings, TopicSettings};
use doppel_runtime::{NodeId, PartitionId, TopicId};

#[derive(Default)]
pub(super) struct NodeThrottle {
    image: RefCell<Image>,
    rate: Cell<Option<u64>>,
    /// The last topic's list, since a topic's partitions are asked about one after another.
    listed: RefCell<Option<(TopicId, Option<BTreeSet<i32>>)>>,
}

impl NodeThrottle {
    pub(super) fn update(&self, image: &Image, settings: &NodeSettings) {
        self.rate.set(settings.under(image).mirror_throttled_rate());
        self.image.replace(image.clone());
        self.listed.take();
    }

    /// Of the metadata.
    pub(super) fn version(&self) -> u64 {
        self.image.borrow().version()
    }

    pub(super) fn rate(&self) -> Option<u64> {
        self.rate.get()
    }

    pub(super) fn covers(&self, partition: PartitionId, node: NodeId) -> bool {
        let mut listed = self.listed.borrow_mut();
        listed.take_if(|(topic, _)| *topic != partition.topic);
        let (_, indexes) = listed.get_or_insert_with(|| {
            let image = self.image.borrow();
            let topic = image.topic_by_id(partition.topic);
            let indexes =
                topic.and_then(|it| TopicSettings::throttled_partitions(&it.configs, node));
            (partition.topic, indexes)
        });
        indexes
            .as_ref()
            .is_none_or(|some| some.contains(&partition.index))
    }
}
