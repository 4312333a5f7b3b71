//! Does what is still to be copied fit the disks?

use std::collections::{BTreeMap, HashMap};

use doppel_net::admin::{Question, Verdict};
use doppel_net::{ClientError, Cluster, TopicMetadata};
use doppel_runtime::{NodeId, TokioNetwork};
use kafka_protocol::ResponseError::ClusterAuthorizationFailed;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::Findings;
use super::survey::Local;
use crate::control::swap::{by_leader, partition_ids};
use crate::control::{ControlHost, MirrorControl};

impl<H: ControlHost> MirrorControl<H> {
    pub(super) async fn check_disk(
        &self,
        source: &mut Cluster<TokioNetwork>,
        local: &Local,
        wanted: &[&TopicMetadata],
        findings: &mut Findings,
    ) {
        let (mut ids, mut names) = (Vec::new(), Vec::new());
        for topic in local.running() {
            ids.extend(partition_ids(topic));
            names.extend(partition_ids(topic).map(|id| (&*topic.name, id.index)));
        }
        let held: HashMap<_, _> = names
            .into_iter()
            .zip(self.host.log_bytes(ids).await)
            .collect();

        let (mut needed, mut unsized_partitions, mut is_denied) = (0u64, Vec::new(), false);
        for (leader, partitions) in by_leader(wanted) {
            let answer = match leader {
                Some(leader) => describe_log_dirs(source, leader, &partitions).await.ok(),
                None => None,
            };
            // Before v3 a refusal has no code, and lists no folder.
            is_denied |= answer.as_ref().is_some_and(|answer| {
                answer.error_code == ClusterAuthorizationFailed.code() || answer.results.is_empty()
            });
            let sizes = answer.as_ref().map(sizes).unwrap_or_default();
            for (topic, index) in partitions {
                match sizes.get(&(topic, index)) {
                    Some(size) => {
                        let held = held.get(&(topic, index)).copied().unwrap_or(0);
                        needed = needed.saturating_add(size.saturating_sub(held));
                    }
                    None => unsized_partitions.push(format!("{topic}-{index}")),
                }
            }
        }
        if is_denied {
            let text = "allow Describe on the cluster; without it the source gives no sizes, and \
                        lists only the groups that the mirror may describe";
            findings.add(Question::Permissions, Verdict::Warning, text);
        }

        let question = Question::Disk;
        let free = match self.host.free_bytes().await {
            Ok(free) => free,
            Err(cause) => {
                let text = format!("a data folder cannot be measured: {cause}");
                findings.add(question, Verdict::Problem, text);
                return;
            }
        };
        let text = format!(
            "{} are still to be copied, and {} are free",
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
                "{} are free, but the source gives no size for",
                megabytes(free)
            );
            unsized_partitions.sort_unstable();
            findings.about(question, Verdict::Unknown, &text, unsized_partitions);
        }
    }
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
fn sizes(answer: &DescribeLogDirsResponse) -> HashMap<(&str, i32), u64> {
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
