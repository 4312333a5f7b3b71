//! ElectLeaders, v0 to v2. v1 adds unclean elections, and an error for the whole request.

use std::collections::BTreeSet;

use doppel_cluster::{Election, Image, Partition, Record};
use doppel_replica::Refused;
use doppel_runtime::limits::ASKED_PARTITIONS;
use doppel_runtime::{NodeId, PartitionId};
use kafka_protocol::ResponseError::{
    ElectionNotNeeded, EligibleLeadersNotAvailable, InvalidRequest, PolicyViolation,
    PreferredLeaderNotAvailable, UnknownTopicOrPartition,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};

use super::proposal::{on_the_wire, propose};
use crate::api::lookup::partition_named;
use crate::api::{Caller, text};
use crate::shard::Shard;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

pub(super) async fn answer(
    Caller { shard, version, .. }: Caller<'_>,
    request: ElectLeadersRequest,
) -> ElectLeadersResponse {
    let whole = |code: i16| {
        ElectLeadersResponse::default().with_error_code(if version >= 1 { code } else { 0 })
    };
    let asked = request.topic_partitions;
    let counts = asked.iter().flatten().map(|topic| topic.partitions.len());
    if counts.sum::<usize>() > ASKED_PARTITIONS {
        return whole(PolicyViolation.code());
    }
    let election = match request.election_type {
        PREFERRED => Ok(Election::Preferred),
        UNCLEAN => Ok(Election::Unclean),
        _ if asked.as_ref().is_some_and(Vec::is_empty) => return whole(0),
        _ => Err(Refused::new(InvalidRequest, "the election type is unknown")),
    };
    let election = match election {
        Ok(election) => (shard.node.catch_up(Some(request.timeout_ms)).await).map(|()| election),
        Err(refused) => Err(refused),
    };
    match election {
        Ok(election) => {
            let image = shard.image();
            let asked = asked.unwrap_or_else(|| in_need(&image, election));
            let outcomes = elect(shard, &image, election, &asked).await;
            whole(0).with_replica_election_results(results(asked, outcomes.into_iter()))
        }
        Err(refused) => {
            let response = whole(refused.code.code());
            let outcomes = std::iter::repeat(Err(refused));
            response.with_replica_election_results(results(asked.unwrap_or_default(), outcomes))
        }
    }
}

/// Without a list, every topic is named, but only the partitions that need an election.
fn in_need(image: &Image, election: Election) -> Vec<TopicPartitions> {
    let topics = image.topics().map(|topic| {
        let all = topic.partitions.iter().zip(0..);
        let needy = all.filter(|(partition, _)| !is_settled(election, partition));
        TopicPartitions::default()
            .with_topic(TopicName(text(&topic.name)))
            .with_partitions(needy.map(|(_, index)| index).collect())
    });
    topics.collect()
}

fn is_settled(election: Election, partition: &Partition) -> bool {
    match election {
        Election::Preferred => partition.replicas.first() == Some(&partition.leader),
        Election::Unclean => partition.leader != NodeId::NONE,
    }
}

/// One outcome for each partition.
async fn elect(
    shard: &Shard,
    image: &Image,
    election: Election,
    asked: &[TopicPartitions],
) -> Vec<Result<(), Refused>> {
    let plans = asked.iter().flat_map(|asked| {
        let plan = |&index: &i32| plan(image, election, &asked.topic, index);
        asked.partitions.iter().map(plan)
    });
    let plans = Vec::from_iter(plans);
    let partitions = BTreeSet::from_iter(plans.iter().flatten().copied());
    let mut stored = [Ok(())];
    if !partitions.is_empty() {
        let record = |(): &()| Record::ElectLeaders {
            election,
            partitions: partitions.iter().copied().collect(),
        };
        propose(shard, &mut stored, record).await;
        if election == Election::Unclean && stored[0].is_ok() {
            let count = partitions.len();
            tracing::warn!(
                "a client has asked for an unclean election in {count} offline partition(s); records may be lost"
            );
        }
    }
    // The fold judges each partition again, by the metadata of its moment.
    let image = shard.image();
    let outcome = |plan: Result<PartitionId, Refused>| {
        let id = plan?;
        stored[0].clone()?;
        match image.partition(id) {
            Some(partition) if is_settled(election, partition) => Ok(()),
            Some(partition) => Err(no_candidate(election, partition)),
            None => Err(Refused::new(
                UnknownTopicOrPartition,
                "the topic has been deleted",
            )),
        }
    };
    plans.into_iter().map(outcome).collect()
}

fn plan(
    image: &Image,
    election: Election,
    topic: &str,
    index: i32,
) -> Result<PartitionId, Refused> {
    let id = partition_named(image, topic, index)?;
    let partition = image.partition(id).expect("it was found there");
    if is_settled(election, partition) {
        let cause = format!("node {} leads it already", partition.leader);
        return Err(Refused::new(ElectionNotNeeded, cause));
    }
    match image.winner(election, partition) {
        Some(_) => Ok(id),
        None => Err(no_candidate(election, partition)),
    }
}

fn no_candidate(election: Election, partition: &Partition) -> Refused {
    match election {
        Election::Preferred => Refused::new(
            PreferredLeaderNotAvailable,
            format!(
                "its preferred leader, node {}, is down or not in sync; try again once it has \
                 caught up",
                partition.replicas[0]
            ),
        ),
        Election::Unclean => Refused::new(
            EligibleLeadersNotAvailable,
            "all its replicas are down; start one of their nodes",
        ),
    }
}

fn results(
    asked: Vec<TopicPartitions>,
    mut outcomes: impl Iterator<Item = Result<(), Refused>>,
) -> Vec<ReplicaElectionResult> {
    let results = asked.into_iter().map(|asked| {
        let partitions = asked.partitions.iter().zip(&mut outcomes);
        let partitions = partitions.map(|(&index, outcome)| {
            let (code, message) = on_the_wire(&outcome);
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReplicaElectionResult::default()
            .with_partition_result(partitions.collect())
            .with_topic(asked.topic)
    });
    results.collect()
}
