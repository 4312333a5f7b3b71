//! CreatePartitions, v0 to v3. v3 can be refused by a quota.

use doppel_cluster::{Image, Record, Refusal};
use doppel_replica::Refused;
use doppel_runtime::limits::ALTERED_TOPICS;
use doppel_runtime::yield_if_needed;
use kafka_protocol::ResponseError::{InvalidPartitions, InvalidReplicaAssignment, RequestTimedOut};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::proposal::{on_the_wire, propose, refused};
use super::topic_change::{check_changeable, check_topic_count, named_replicas, once_each};
use crate::api::Caller;
use crate::api::lookup::topic_named;
use crate::new_partitions::{factor_of, for_growth, partitions_on};

pub(super) async fn answer(
    caller @ Caller { shard, .. }: Caller<'_>,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let current = shard.node.catch_up(Some(request.timeout_ms)).await;
    let size = current.and_then(|()| check_topic_count(request.topics.len(), ALTERED_TOPICS));
    let asked = once_each(&request.topics, |topic| &topic.name);
    let (mut trial, mut plans) = (shard.image(), Vec::new());
    for (topic, once) in &asked {
        plans.push(match size.clone().and_then(|()| once.clone()) {
            Ok(()) => plan(caller, topic, &mut trial).await,
            Err(refused) => Err(refused),
        });
        yield_if_needed().await;
    }
    if !request.validate_only {
        propose(shard, &mut plans, Record::clone).await;
        let image = shard.image();
        for ((asked, _), plan) in asked.iter().zip(&mut plans) {
            let held = image.topic(&asked.name).map(|it| it.partitions.len());
            let is_short = held.is_some_and(|held| (held as i32) < asked.count);
            if is_short && plan.as_ref().is_err_and(|it| it.code == InvalidPartitions) {
                let cause = "another request has added some partitions meanwhile; try again";
                *plan = Err(Refused::new(RequestTimedOut, cause));
            }
        }
    }
    let results = asked.iter().zip(&plans).map(|((topic, _), plan)| {
        let (code, message) = on_the_wire(plan);
        CreatePartitionsTopicResult::default()
            .with_name(topic.name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

async fn plan(
    Caller {
        shard,
        version,
        quotas,
        ..
    }: Caller<'_>,
    asked: &CreatePartitionsTopic,
    trial: &mut Image,
) -> Result<Record, Refused> {
    let topic = topic_named(trial, &asked.name)?;
    let (held, count) = (topic.partitions.len(), asked.count.max(0) as usize);
    if count <= held {
        let topic = topic.name.to_string();
        return Err(refused(Refusal::NoMorePartitions { topic, held }));
    }
    let added = count - held;
    let named = asked.assignments.as_ref().map(|assignments| {
        let assigned = assignments.len();
        if assigned != added {
            let cause = format!("{added} partitions are added, but {assigned} are assigned");
            return Err(Refused::new(InvalidReplicaAssignment, cause));
        }
        let named = assignments.iter().map(|it| &it.broker_ids[..]);
        named_replicas(trial, named, factor_of(topic))
    });
    let named = named.transpose()?;
    check_changeable(shard, topic).await?;
    trial.check_room(added).map_err(refused)?;
    let replicas = named.map_or_else(|| for_growth(trial, topic, added), Ok);
    let mut partitions = partitions_on(replicas.map_err(refused)?);
    quotas.mutate(added, version >= 3)?;
    let record = match trial.members().nth(1) {
        Some(_) => Record::AppendPartitions {
            topic: topic.id,
            held,
            partitions,
        },
        // All are alike, so it does not matter how many another request adds first.
        None => Record::AddPartitions {
            topic: topic.id,
            count,
            partition: partitions.swap_remove(0),
        },
    };
    trial.apply(&record).map_err(refused)?;
    Ok(record)
}
