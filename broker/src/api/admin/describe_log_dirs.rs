//! DescribeLogDirs, v1 to v4: each data folder, with the sizes of the replicas in it. v4 adds the room
//! on its disk.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use doppel_cluster::{Image, Topic};
use doppel_runtime::{FileSystem, PartitionId};
use kafka_protocol::ResponseError::KafkaStorageError;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};

use crate::api::{Caller, text};
use crate::node::Node;

struct Space {
    total_bytes: i64,
    usable_bytes: i64,
}

pub(super) async fn answer(
    Caller { shard, .. }: Caller<'_>,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let node = &shard.node;
    let image = shard.image();
    let mut ids = partitions(&image, request.topics.as_deref());
    ids.retain(|&id| (image.partition(id)).is_some_and(|it| it.replicas.contains(&node.id())));
    let items = ids.iter().map(|&id| Ok((id, ()))).collect();
    let sizes = node.scatter(items, async |shard, items| {
        let size = |(id, ())| {
            let replica = shard.replica(id)?;
            Ok((replica.topic.clone(), replica.log()?.size_bytes()))
        };
        items.into_iter().map(size).collect()
    });
    let mut folders: Vec<BTreeMap<Arc<str>, Vec<_>>> =
        vec![BTreeMap::new(); node.folders.paths.len()];
    // As in Kafka, a partition that is offline is left out.
    for (&id, size) in ids.iter().zip(sizes.await) {
        let Ok((topic, bytes)) = size else { continue };
        let partition = DescribeLogDirsPartition::default()
            .with_partition_index(id.index)
            .with_partition_size(bytes as i64);
        folders[node.place(id).folder]
            .entry(topic)
            .or_default()
            .push(partition);
    }

    let mut results = Vec::new();
    for (path, topics) in node.folders.paths.iter().zip(folders) {
        let topics = topics.into_iter().map(|(name, partitions)| {
            DescribeLogDirsTopic::default()
                .with_name(TopicName(text(name)))
                .with_partitions(partitions)
        });
        let result = DescribeLogDirsResult::default().with_log_dir(text(path.display()));
        results.push(match space(node, path.clone()).await {
            Some(space) => result
                .with_topics(topics.collect())
                .with_total_bytes(space.total_bytes)
                .with_usable_bytes(space.usable_bytes),
            None => result.with_error_code(KafkaStorageError.code()),
        });
    }
    DescribeLogDirsResponse::default().with_results(results)
}

/// Those of the asked partitions that exist, or else all.
fn partitions(image: &Image, asked: Option<&[DescribableLogDirTopic]>) -> BTreeSet<PartitionId> {
    let id = |topic: &Topic, index| PartitionId {
        topic: topic.id,
        index,
    };
    let mut ids = BTreeSet::new();
    if asked.is_none() {
        for topic in image.topics() {
            ids.extend((0..topic.partitions.len() as i32).map(|index| id(topic, index)));
        }
    }
    for asked in asked.unwrap_or_default() {
        let Some(topic) = image.topic(&asked.topic) else {
            continue;
        };
        let known = asked
            .partitions
            .iter()
            .filter(|&&index| topic.partition(index).is_some());
        ids.extend(known.map(|&index| id(topic, index)));
    }
    ids
}

/// The call can block, so neither a shard nor the control core makes it.
async fn space(node: &Node, folder: PathBuf) -> Option<Space> {
    let asked = node
        .control
        .call(async |_| tokio::task::spawn_blocking(move || FileSystem::under(&folder)).await);
    let disk = asked.await.ok()?.ok()?.ok()?;
    let bytes = |bytes: u64| i64::try_from(bytes).unwrap_or(i64::MAX);
    Some(Space {
        total_bytes: bytes(disk.size_bytes),
        usable_bytes: bytes(disk.free_bytes),
    })
}
