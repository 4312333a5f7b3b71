//! When a node can stop without costing a partition its writes.

use doppel_runtime::NodeId;

use crate::{Image, NodeSettings, Partition, Topic, TopicSettings};

/// A partition that would be short of in-sync replicas without `node`, and has a live one catching up.
/// In a rolling restart, that is the node which was restarted before.
pub fn awaited_by_leaver(image: &Image, settings: &NodeSettings, node: NodeId) -> Option<String> {
    let settings = settings.under(image);
    let is_filling = |partition: &Partition| {
        let mut others = partition.out_of_sync.iter();
        partition.is_in_sync(node) && others.any(|&it| image.is_active(it))
    };
    let awaited = |topic: &Topic| {
        let all = topic.partitions.iter().enumerate();
        let mut filling = all.filter(|(_, it)| is_filling(it)).peekable();
        filling.peek()?;
        let least = TopicSettings::resolve(&settings, &topic.configs).min_insync_replicas;
        let is_needed = |it: &Partition| it.isr().count() <= least.min(it.replication_factor());
        let (index, _) = filling.find(|(_, it)| is_needed(it))?;
        Some(format!("{}-{index}", topic.name))
    };
    image.topics().find_map(|topic| awaited(topic))
}
