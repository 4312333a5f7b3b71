//! CreatePartitions, v0 to v3. v3 can be refused by a quota.

use doppel_cluster::{Image, Partition, Record, Refusal};
use doppel_replica::Refused;
use doppel_runtime::limits::ALTERED_TOPICS;
use doppel_runtime::{LeaderEpoch, yield_if_needed};
use kafka_protocol::ResponseError::InvalidReplicaAssignment;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::proposal::{on_the_wire, propose, refused};
use super::topic_change::{check_changeable, check_replicas, check_topic_count, once_each};
use crate::api::Caller;
use crate::api::lookup::topic_named;

pub(super) async fn answer(
    caller @ Caller { shard, .. }: Caller<'_>,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let size = check_topic_count(request.topics.len(), ALTERED_TOPICS);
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
    let (topic, node) = (
        topic_named(trial, &asked.name)?,
        shard.node.settings.node_id,
    );
    let (held, count) = (topic.partitions.len(), asked.count.max(0) as usize);
    if count <= held {
        let topic = topic.name.to_string();
        return Err(refused(Refusal::NoMorePartitions { topic, held }));
    }
    if let Some(assignments) = &asked.assignments {
        let (added, assigned) = (count - held, assignments.len());
        if assigned != added {
            let cause = format!("{added} partitions are added, but {assigned} are assigned");
            return Err(Refused::new(InvalidReplicaAssignment, cause));
        }
        for assignment in assignments {
            check_replicas(&assignment.broker_ids, node)?;
        }
    }
    check_changeable(shard, topic).await?;
    trial.check_room(count - held).map_err(refused)?;
    quotas.mutate(count - held, version >= 3)?;
    let record = Record::AddPartitions {
        topic: topic.id,
        count,
        partition: Partition::on(node, LeaderEpoch(0)),
    };
    trial.apply(&record).map_err(refused)?;
    Ok(record)
}
