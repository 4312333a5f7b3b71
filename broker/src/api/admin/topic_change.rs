//! What CreateTopics, CreatePartitions and DeleteTopics all check.

use std::hash::Hash;
use std::rc::Rc;

use doppel_cluster::{Image, Topic, is_internal_topic};
use doppel_replica::Refused;
use doppel_runtime::{NodeId, PartitionId};
use hashlink::LinkedHashMap;
use kafka_protocol::ResponseError::{
    InvalidReplicaAssignment, InvalidRequest, PolicyViolation, RequestTimedOut,
};
use kafka_protocol::messages::BrokerId;
use serde::{Deserialize, Serialize};

use super::proposal::refused;
use crate::api::nodes::node_ids;
use crate::control::Control;
use crate::peers::{PeerCall, PeerError};
use crate::shard::Shard;

/// The first entry with each key, in order, with an error if the key comes again.
pub(in crate::api) fn once_each<T, K: Hash + Eq>(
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

/// The replicas that a request names for new partitions, each of which must have `factor`.
pub(super) fn named_replicas<'a>(
    image: &Image,
    named: impl Iterator<Item = &'a [BrokerId]>,
    factor: usize,
) -> Result<Vec<Vec<NodeId>>, Refused> {
    let check = |brokers: &[BrokerId]| {
        let replicas = node_ids(brokers);
        image.check_replicas(&replicas).map_err(refused)?;
        let cause = match replicas.len() {
            count if count != factor => format!(
                "one partition is given {count} replicas, and others have {factor}; give all the same"
            ),
            _ if replicas.iter().any(|&it| image.is_active(it)) => return Ok(replicas),
            _ => "all the nodes of one partition are down; name at least one that runs".to_owned(),
        };
        Err(Refused::new(InvalidReplicaAssignment, cause))
    };
    named.map(check).collect()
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
    let partitions = topic.partition_ids().map(|id| (id, ())).collect();
    let call = |items: Vec<(_, ())>| AreStopped(items.into_iter().map(|it| it.0).collect());
    for answer in (shard.node.ask_leaders(&shard.image(), partitions, call)).await {
        match answer {
            // An offline partition would never get there.
            Ok(true) | Err(PeerError::Leaderless) => {}
            Ok(false) => {
                return refuse(format!(
                    "topic '{name}' is still failing over from mirror '{}'; try again once it is \
                     STOPPED",
                    tie.name
                ));
            }
            Err(error) => return Err(Refused::new(RequestTimedOut, error)),
        }
    }
    Ok(())
}

/// Asks a leader whether these partitions of a mirror have failed over, or are offline.
#[derive(Serialize, Deserialize)]
pub(crate) struct AreStopped(Vec<PartitionId>);

impl PeerCall for AreStopped {
    const NAME: &'static str = "AreStopped";
    type Answer = Vec<bool>;

    async fn serve(self, control: Rc<Control>) -> Vec<bool> {
        let items = self.0.into_iter().map(|id| Ok((id, ()))).collect();
        let stopped = control.node().on_partitions(items, async |partition, ()| {
            Ok(partition.is_writable() || partition.log().is_err())
        });
        Vec::from_iter(stopped.await.into_iter().map(|it| it == Ok(true)))
    }
}
