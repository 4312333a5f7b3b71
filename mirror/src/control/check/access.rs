//! Can every broker be reached, and which versions and permissions are missing?

use std::collections::BTreeSet;

use doppel_net::admin::{Question, Verdict};
use doppel_net::{ClientError, Cluster, Connection, Isolation, TopicMetadata, error_name};
use doppel_runtime::TokioNetwork;
use kafka_protocol::ResponseError::TopicAuthorizationFailed;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{
    DescribeConfigsRequest, DescribeGroupsRequest, FetchRequest, FindCoordinatorRequest,
    ListGroupsRequest, ListOffsetsRequest, MetadataRequest, OffsetFetchRequest,
    OffsetForLeaderEpochRequest, TopicName,
};
use kafka_protocol::protocol::{Request, StrBytes};

use super::Findings;
use super::survey::Remote;
use crate::control::swap::{Ends, by_leader, source_ends};

type Broker = Connection<TokioNetwork>;

/// The last Fetch that takes topics by name.
const FETCH_BY_NAME: i16 = 12;

/// Gives the ends of the `wanted` topics, which it has to ask for.
pub(super) async fn check<'a>(
    source: &mut Cluster<TokioNetwork>,
    remote: &Remote,
    wanted: &[&'a TopicMetadata],
    findings: &mut Findings,
) -> Ends<'a> {
    check_brokers(source, remote, findings).await;
    let ends = source_ends(source, wanted, Isolation::ReadUncommitted).await;
    let silent = ends.iter().filter_map(|((topic, index), end)| {
        let cause = end.as_ref().err()?;
        Some(format!("{topic}-{index} ({cause})"))
    });
    let silent = Vec::from_iter(BTreeSet::from_iter(silent));
    let text = "no leader answers for these partitions";
    findings.about(Question::Source, Verdict::Problem, text, silent);
    let (id, brokers) = (source.cluster_id(), remote.metadata.brokers.len());
    let text = format!("cluster {id} answers, and so do its brokers: {brokers}");
    findings.unless_answered(Question::Source, Verdict::Ok, &text);

    let question = Question::Permissions;
    let text = "allow Describe on these topics, or check that they exist";
    findings.about(question, Verdict::Problem, text, remote.denied.clone());
    check_read(source, wanted, &ends, findings).await;
    let names = Vec::from_iter(wanted.iter().map(|topic| topic.name.clone()));
    match source.topic_configs(&names).await {
        Ok(configs) => {
            let denied = configs.into_iter();
            let denied = denied.filter(|it| it.error_code == TopicAuthorizationFailed.code());
            let text = "allow DescribeConfigs on these topics";
            let denied = denied.map(|it| it.topic).collect();
            findings.about(question, Verdict::Problem, text, denied);
        }
        Err(error) => {
            let text = format!("DescribeConfigs could not be tried: {error}");
            findings.add(question, Verdict::Unknown, text);
        }
    }
    let text = format!(
        "Describe, Read and DescribeConfigs are allowed on the topics to mirror: {}",
        wanted.len()
    );
    findings.unless_answered(question, Verdict::Ok, &text);
    ends
}

/// In a rolling upgrade each broker has versions of its own.
async fn check_brokers(source: &mut Cluster<TokioNetwork>, remote: &Remote, found: &mut Findings) {
    let (mut unreachable, mut needed, mut useful) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for &id in remote.metadata.brokers.keys() {
        match source.broker(id).await {
            Ok(broker) => {
                needed.extend(missing_needs(broker).into_iter().flatten());
                useful.extend(missing_aids(broker).into_iter().flatten());
            }
            Err(error) => unreachable.push(format!("{id} ({error})")),
        }
    }
    if unreachable.len() == remote.metadata.brokers.len() {
        found.add(Question::Versions, Verdict::Unknown, "no broker answers");
    }
    let text = "these brokers cannot be reached at the addresses that they advertise";
    found.about(Question::Source, Verdict::Problem, text, unreachable);
    let question = Question::Versions;
    let text = "the source lacks what a mirror needs; upgrade it to Kafka 2.1 or later";
    found.about(question, Verdict::Problem, text, Vec::from_iter(needed));
    let text = "the mirror works without these";
    found.about(question, Verdict::Warning, text, Vec::from_iter(useful));
    found.unless_answered(
        question,
        Verdict::Ok,
        "the source has all that a mirror uses",
    );
}

fn missing<R: Request>(broker: &Broker, from: i16, purpose: &str) -> Option<String> {
    let from = from.max(R::VERSIONS.min);
    broker.version_within::<R>(from..=i16::MAX).err()?;
    let api = doppel_net::api_name(R::KEY);
    Some(format!("{api} v{from} ({purpose})"))
}

fn missing_needs(broker: &Broker) -> [Option<String>; 8] {
    const GROUPS: &str = "group offsets";
    [
        missing::<FetchRequest>(broker, 0, "records"),
        missing::<ListOffsetsRequest>(broker, 2, "the ends of logs and transactions"),
        missing::<OffsetForLeaderEpochRequest>(broker, 0, "unclean elections"),
        missing::<DescribeConfigsRequest>(broker, 0, "topics' settings"),
        missing::<ListGroupsRequest>(broker, 0, GROUPS),
        missing::<FindCoordinatorRequest>(broker, 0, GROUPS),
        missing::<OffsetFetchRequest>(broker, 2, GROUPS),
        missing::<DescribeGroupsRequest>(broker, 0, "the groups that are consuming"),
    ]
}

fn missing_aids(broker: &Broker) -> [Option<String>; 2] {
    [
        missing::<MetadataRequest>(broker, 10, "topics keep their IDs"),
        missing::<OffsetFetchRequest>(broker, 7, "offsets in open transactions are waited for"),
    ]
}

/// Fetches at the end of one partition of each topic, where there is next to nothing to get.
async fn check_read(
    source: &mut Cluster<TokioNetwork>,
    wanted: &[&TopicMetadata],
    ends: &Ends<'_>,
    findings: &mut Findings,
) {
    let mut untried: BTreeSet<&str> = wanted.iter().map(|topic| topic.name.as_str()).collect();
    let mut denied = Vec::new();
    for (leader, mut partitions) in by_leader(wanted) {
        partitions.retain(|(topic, _)| untried.contains(topic));
        partitions.dedup_by_key(|(topic, _)| *topic);
        let Some(leader) = leader.filter(|_| !partitions.is_empty()) else {
            continue;
        };
        let answers =
            async { fetch_nothing(source.broker(leader).await?, &partitions, ends).await };
        for (topic, code) in answers.await.unwrap_or_default() {
            if code == TopicAuthorizationFailed.code() && untried.remove(topic.as_str()) {
                denied.push(topic);
            } else if code == 0 {
                untried.remove(topic.as_str());
            } else {
                tracing::debug!("a trial fetch was answered with {}", error_name(code));
            }
        }
    }
    denied.sort_unstable();
    let question = Question::Permissions;
    findings.about(
        question,
        Verdict::Problem,
        "allow Read on these topics",
        denied,
    );
    let untried = untried.into_iter().map(str::to_owned).collect();
    let text = "a trial fetch of these topics was neither allowed nor denied";
    findings.about(question, Verdict::Unknown, text, untried);
}

/// Each topic's error code.
async fn fetch_nothing(
    broker: &mut Broker,
    partitions: &[(&str, i32)],
    ends: &Ends<'_>,
) -> Result<Vec<(String, i16)>, ClientError> {
    let topics = partitions.iter().map(|&(topic, index)| {
        let end = ends.get(&(topic, index)).and_then(|end| end.as_ref().ok());
        let partition = FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(end.map_or(0, |end| end.0))
            .with_partition_max_bytes(1);
        FetchTopic::default()
            .with_topic(TopicName(StrBytes::from_string(topic.to_owned())))
            .with_partitions(vec![partition])
    });
    let request = FetchRequest::default()
        .with_max_bytes(1)
        .with_topics(topics.collect());
    let version = broker.version_within::<FetchRequest>(0..=FETCH_BY_NAME)?;
    let answers = broker
        .call_at(&request, version)
        .await?
        .responses
        .into_iter();
    let codes =
        answers.filter_map(|it| Some((it.topic.to_string(), it.partitions.first()?.error_code)));
    Ok(codes.collect())
}
