//! What CreateTopics, CreatePartitions and DeleteTopics all check.

use std::hash::Hash;

use doppel_cluster::{Topic, is_internal_topic};
use doppel_replica::Refused;
use doppel_runtime::{NodeId, PartitionId};
use hashlink::LinkedHashMap;
use kafka_protocol::ResponseError::{InvalidReplicaAssignment, InvalidRequest, PolicyViolation};
use kafka_protocol::messages::BrokerId;

use crate::shard::Shard;

/// The first entry with each key, in order, with an error if the key comes again.
pub(super) fn once_each<T, K: Hash + Eq>(
    entries: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(T, Result<(), Refused>)> {
    let mut firsts: LinkedHashMap<K, (T, bool)> = LinkedHashMap::new();
    for entry in entries {
        let key = key(&entry);
        match firsts.get_mut(&key) {
            Some((_, is_repeated)) => *is_repeated = true,
            None => drop(firsts.insert(key, (entry, false))),
        }
    }
    let judge = |(_, (entry, is_repeated))| match is_repeated {
        true => (entry, Err(named_twice())),
        false => (entry, Ok(())),
    };
    firsts.into_iter().map(judge).collect()
}

pub(super) fn named_twice() -> Refused {
    Refused::new(
        InvalidRequest,
        "the request names the topic twice; name it once",
    )
}

pub(super) fn check_topic_count(count: usize, limit: usize) -> Result<(), Refused> {
    if count > limit {
        let cause = format!("one request takes at most {limit} topics");
        return Err(Refused::new(PolicyViolation, cause));
    }
    Ok(())
}

pub(super) fn check_replicas(replicas: &[BrokerId], node: NodeId) -> Result<(), Refused> {
    if replicas != [BrokerId(node.0)] {
        let cause = format!("assign each partition to broker {node} alone, which is the only one");
        return Err(Refused::new(InvalidReplicaAssignment, cause));
    }
    Ok(())
}

/// Whether a client may delete the topic or add partitions to it.
pub(super) async fn check_changeable(shard: &Shard, topic: &Topic) -> Result<(), Refused> {
    let refuse = |cause: String| Err(Refused::new(PolicyViolation, cause));
    let name = &topic.name;
    if is_internal_topic(name) {
        return refuse(format!(
            "{name} holds the node's own state, which that would lose; leave it out"
        ));
    }
    if let Some(cluster) = &topic.handed_to {
        return Err(Refused::handed_over(name, cluster));
    }
    let Some(tie) = &topic.mirror else {
        return Ok(());
    };
    if topic.running_mirror().is_some() {
        return Err(Refused::read_only(name, &tie.name));
    }
    let indexes = 0..topic.partitions.len() as i32;
    let partitions = indexes.map(|index| {
        Ok((
            PartitionId {
                topic: topic.id,
                index,
            },
            (),
        ))
    });
    // An offline partition would never get there.
    let stopped = shard
        .node
        .on_partitions(partitions.collect(), async |partition, ()| {
            Ok(partition.is_writable() || partition.log().is_err())
        });
    if stopped.await.iter().any(|stopped| *stopped != Ok(true)) {
        return refuse(format!(
            "topic '{name}' is still failing over from mirror '{}'; try again once it is STOPPED",
            tie.name
        ));
    }
    Ok(())
}
