//! Where a source's partitions end, by their leaders' own word.

use std::collections::{BTreeMap, HashMap};

use doppel_net::{Cluster, Isolation, LATEST, TopicMetadata, error_name};
use doppel_runtime::{NodeId, Offset, TokioNetwork};
use kafka_protocol::ResponseError;

/// For each partition its end, or why that is not known.
pub(in crate::control) type Ends<'a> = HashMap<(&'a str, i32), Result<Offset, String>>;

pub(in crate::control) fn by_leader<'a>(
    topics: &[&'a TopicMetadata],
) -> BTreeMap<Option<NodeId>, Vec<(&'a str, i32)>> {
    let mut led = BTreeMap::<_, Vec<_>>::new();
    for &topic in topics {
        for partition in &topic.partitions {
            let partitions = led.entry(partition.leader).or_default();
            partitions.push((topic.name.as_str(), partition.index));
        }
    }
    led
}

pub(in crate::control) async fn source_ends<'a>(
    source: &mut Cluster<TokioNetwork>,
    topics: &[&'a TopicMetadata],
    isolation: Isolation,
) -> Ends<'a> {
    let mut ends = Ends::new();
    for (leader, partitions) in by_leader(topics) {
        let listed = match leader {
            Some(leader) => {
                let listed = source.list_offsets(leader, &partitions, LATEST, isolation);
                listed.await.map_err(|error| error.to_string())
            }
            None => Err("it has no leader".to_owned()),
        };
        for (place, partition) in partitions.into_iter().enumerate() {
            let end = match listed.as_ref().map(|listed| listed[place]) {
                Ok(listed) if listed.error_code != 0 => Err(error_name(listed.error_code)),
                Ok(listed) if listed.offset.0 < 0 => Err(format!("it says {}", listed.offset)),
                Ok(listed) => Ok(listed.offset),
                Err(cause) => Err(cause.clone()),
            };
            ends.insert(partition, end);
        }
    }
    ends
}

/// Where the leaders' logs end, in the replicated partitions. A producer with `acks=1` has been told that all
/// before is stored, though no consumer may see it yet. One whose leader will never say is left out.
pub(super) async fn uncommitted_ends<'a>(
    source: &mut Cluster<TokioNetwork>,
    topics: &[&'a TopicMetadata],
) -> Ends<'a> {
    let is_replicated = |it: &&TopicMetadata| it.partitions.iter().any(|it| it.replicas.len() > 1);
    let replicated = Vec::from_iter(topics.iter().copied().filter(is_replicated));
    let mut ends = HashMap::new();
    for (leader, partitions) in by_leader(&replicated) {
        let Some(leader) = leader else { continue };
        let listed = source.log_ends(leader, &partitions).await;
        for (place, partition) in partitions.into_iter().enumerate() {
            let end = match listed.as_ref().map(|listed| listed[place]) {
                Ok(listed) => match ResponseError::try_from_code(listed.error_code) {
                    None => Ok(listed.offset),
                    Some(code) if code.is_retriable() => Err(error_name(listed.error_code)),
                    Some(_) => continue,
                },
                Err(error) => Err(error.to_string()),
            };
            ends.insert(partition, end);
        }
    }
    ends
}
