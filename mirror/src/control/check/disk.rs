//! Does what is still to be copied fit each node's disks?

use std::collections::{BTreeMap, HashMap};

use doppel_cluster::Image;
use doppel_net::admin::{Question, Verdict};
use doppel_net::{ClientError, Cluster, TopicMetadata};
use doppel_runtime::{NodeId, PartitionId, TokioNetwork};
use futures::future::join_all;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::survey::Local;
use super::{Findings, Room};
use crate::control::adopt::{grown_partitions, new_partitions};
use crate::control::swap::by_leader;
use crate::control::{ControlHost, MirrorControl};

/// What one node is to hold.
#[derive(Default)]
struct Load {
    /// The replicas that it has, each with its size at the source.
    held: Vec<(PartitionId, u64)>,
    /// Of those that a `start` would give it.
    new_bytes: u64,
}

type Sizes<'a> = HashMap<(&'a str, i32), u64>;

impl<H: ControlHost> MirrorControl<H> {
    pub(super) async fn check_disk(
        &self,
        source: &mut Cluster<TokioNetwork>,
        local: &Local,
        wanted: &[&TopicMetadata],
        findings: &mut Findings,
    ) {
        let (sizes, unsized_partitions) = source_sizes(source, wanted).await;
        let (question, image) = (Question::Disk, self.host.image());
        let loads = match loads(&image, local, wanted, &sizes) {
            Ok(loads) => loads,
            Err(cause) => {
                findings.add(question, Verdict::Problem, cause);
                return;
            }
        };
        let rooms = loads.iter().map(|(&node, load)| {
            self.host
                .room(node, load.held.iter().map(|it| it.0).collect())
        });
        for ((node, load), room) in loads.iter().zip(join_all(rooms).await) {
            let place = match image.is_lone() {
                true => String::new(),
                false => format!("on node {node}, "),
            };
            let (free, held) = match room {
                Ok(Room {
                    free_bytes: Ok(free),
                    log_bytes,
                }) => (free, log_bytes),
                Ok(Room {
                    free_bytes: Err(cause),
                    ..
                }) => {
                    let text = format!("{place}a data folder cannot be measured: {cause}");
                    findings.add(question, Verdict::Problem, text);
                    continue;
                }
                Err(cause) => {
                    let text = format!("{place}the room is not known: {cause}");
                    findings.add(question, Verdict::Unknown, text);
                    continue;
                }
            };
            let lacking = load
                .held
                .iter()
                .zip(held)
                .map(|(it, held)| it.1.saturating_sub(held));
            let needed = lacking.fold(load.new_bytes, u64::saturating_add);
            let text = format!(
                "{place}{} are still to be copied, and {} are free",
                megabytes(needed),
                megabytes(free)
            );
            let amount = Some(i64::try_from(needed).unwrap_or(i64::MAX));
            if needed > free {
                let text = format!("{text}; add room, or mirror less with --topics or --from");
                findings.add(question, Verdict::Problem, text).amount = amount;
            } else if unsized_partitions.is_empty() {
                findings.add(question, Verdict::Ok, text).amount = amount;
            } else {
                let text = format!(
                    "{place}{} are free, but the source gives no size for",
                    megabytes(free)
                );
                findings.about(
                    question,
                    Verdict::Unknown,
                    &text,
                    unsized_partitions.clone(),
                );
            }
        }
    }
}

/// For each node. What is not mirrored yet is dealt out as a `start` would do now.
fn loads(
    image: &Image,
    local: &Local,
    wanted: &[&TopicMetadata],
    sizes: &Sizes,
) -> Result<BTreeMap<NodeId, Load>, String> {
    let mut loads = BTreeMap::from_iter(image.members().map(|it| (it.id(), Load::default())));
    let mut turn = image.partition_count();
    for there in wanted {
        let here = local.topic(&there.name);
        let planned = match here {
            Some(here) => grown_partitions(image, here, there),
            None => new_partitions(image, local.settings.replication_factor, there, turn)?,
        };
        turn += planned.len() - here.map_or(0, |it| it.partitions.len().min(planned.len()));
        for (index, planned) in (0..).zip(&planned) {
            let size = sizes.get(&(&*there.name, index)).copied().unwrap_or(0);
            let held = here.and_then(|it| Some((it.id, it.partition(index)?)));
            for &node in &held.map_or(planned, |it| it.1).replicas {
                let load = loads.entry(node).or_default();
                match held {
                    Some((topic, _)) => load.held.push((PartitionId { topic, index }, size)),
                    None => load.new_bytes = load.new_bytes.saturating_add(size),
                }
            }
        }
    }
    Ok(loads)
}

/// Also names the partitions that have none, sorted.
async fn source_sizes<'a>(
    source: &mut Cluster<TokioNetwork>,
    wanted: &[&'a TopicMetadata],
) -> (Sizes<'a>, Vec<String>) {
    let (mut all, mut unsized_partitions) = (Sizes::new(), Vec::new());
    for (leader, partitions) in by_leader(wanted) {
        let answer = match leader {
            Some(leader) => describe_log_dirs(source, leader, &partitions).await.ok(),
            None => None,
        };
        let sizes = answer.as_ref().map(sizes).unwrap_or_default();
        for (topic, index) in partitions {
            match sizes.get(&(topic, index)) {
                Some(&size) => _ = all.insert((topic, index), size),
                None => unsized_partitions.push(format!("{topic}-{index}")),
            }
        }
    }
    unsized_partitions.sort_unstable();
    (all, unsized_partitions)
}

async fn describe_log_dirs(
    source: &mut Cluster<TokioNetwork>,
    broker: NodeId,
    partitions: &[(&str, i32)],
) -> Result<DescribeLogDirsResponse, ClientError> {
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for &(topic, index) in partitions {
        by_topic.entry(topic).or_default().push(index);
    }
    let topics = by_topic.into_iter().map(|(topic, partitions)| {
        DescribableLogDirTopic::default()
            .with_topic(TopicName(StrBytes::from_string(topic.to_owned())))
            .with_partitions(partitions)
    });
    let request = DescribeLogDirsRequest::default().with_topics(Some(topics.collect()));
    source.broker(broker).await?.call(&request).await
}

/// Without the copies that are on their way to another folder.
fn sizes(answer: &DescribeLogDirsResponse) -> Sizes<'_> {
    let mut sizes = HashMap::new();
    for topic in answer.results.iter().flat_map(|folder| &folder.topics) {
        for partition in topic.partitions.iter().filter(|it| !it.is_future_key) {
            let size = u64::try_from(partition.partition_size).unwrap_or(0);
            sizes.insert((topic.name.as_str(), partition.partition_index), size);
        }
    }
    sizes
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}
