//! DeleteTopics, v1 to v6. v3 can say that deletion is turned off, v5 adds messages and can be
//! refused by a quota, and v6 adds topic IDs.

use std::collections::HashSet;

use doppel_cluster::{Image, Record};
use doppel_replica::Refused;
use doppel_runtime::limits::ALTERED_TOPICS;
use doppel_runtime::{TopicId, yield_if_needed};
use kafka_protocol::ResponseError::{
    InvalidRequest, TopicDeletionDisabled, UnknownTopicId, UnknownTopicOrPartition,
};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};

use super::proposal::{on_the_wire, propose};
use super::topic_change::{check_changeable, check_topic_count, named_twice, once_each};
use crate::api::lookup::topic_with_id;
use crate::api::{Caller, text};
use crate::shard::Shard;

/// A topic as the request or the response names it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Named {
    name: Option<TopicName>,
    id: TopicId,
}

/// The ID of the topic to delete.
type Plan = Result<TopicId, Refused>;

pub(super) async fn answer(
    caller @ Caller { shard, version, .. }: Caller<'_>,
    request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    let names = request.topic_names.into_iter().map(|name| Named {
        name: Some(name),
        id: TopicId::default(),
    });
    let topics = request.topics.into_iter().map(|topic| Named {
        name: topic.name,
        id: TopicId(topic.topic_id),
    });
    let asked = Vec::from_iter(names.chain(topics));
    let allowed =
        check_enabled(shard, version).and_then(|()| check_topic_count(asked.len(), ALTERED_TOPICS));
    let allowed = match allowed {
        Ok(()) => shard.node.catch_up(Some(request.timeout_ms)).await,
        refused => refused,
    };
    let (topics, plans) = match allowed {
        Ok(()) => delete(caller, asked).await,
        Err(refused) => {
            let plans = vec![Err(refused); asked.len()];
            (asked, plans)
        }
    };
    let results = topics.into_iter().zip(&plans).map(|(topic, plan)| {
        let (code, message) = on_the_wire(plan);
        DeletableTopicResult::default()
            .with_name(topic.name)
            .with_topic_id(topic.id.0)
            .with_error_code(code)
            .with_error_message(message)
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

fn check_enabled(shard: &Shard, version: i16) -> Result<(), Refused> {
    let code = match version {
        _ if shard.node.settings.delete_topic_enable => return Ok(()),
        ..3 => InvalidRequest,
        _ => TopicDeletionDisabled,
    };
    let cause = "delete.topic.enable is false; change it in the node's file, and restart the node";
    Err(Refused::new(code, cause))
}

async fn delete(
    Caller {
        shard,
        version,
        quotas,
        ..
    }: Caller<'_>,
    asked: Vec<Named>,
) -> (Vec<Named>, Vec<Plan>) {
    let image = shard.image();
    let ids: HashSet<TopicId> = asked.iter().map(|topic| topic.id).collect();
    let (topics, mut plans): (Vec<_>, Vec<_>) = resolve(&image, asked).into_iter().unzip();
    for plan in &mut plans {
        if let Ok(id) = *plan {
            let topic = image.topic_by_id(id).expect("it was found there");
            let allowed = check_changeable(shard, topic).await;
            let allowed =
                allowed.and_then(|()| quotas.mutate(topic.partitions.len(), version >= 5));
            *plan = allowed.map(|()| id);
            yield_if_needed().await;
        }
    }
    propose(shard, &mut plans, |&id| Record::DeleteTopic(id)).await;
    for (topic, plan) in topics.iter().zip(&mut plans) {
        match (plan, &topic.name) {
            (Ok(id), Some(name)) => tracing::info!("deleted topic '{}', with ID {id}", name.0),
            // Another request got there first.
            (Err(refused), _)
                if refused.code == UnknownTopicOrPartition
                    && !topic.id.is_none()
                    && ids.contains(&topic.id) =>
            {
                refused.code = UnknownTopicId;
            }
            _ => {}
        }
    }
    (topics, plans)
}

/// One entry for each that the response will have.
fn resolve(image: &Image, asked: Vec<Named>) -> Vec<(Named, Plan)> {
    let (sound, unsound): (Vec<_>, Vec<_>) = asked
        .into_iter()
        .partition(|topic| topic.name.is_some() == topic.id.is_none());
    let cause = "give either a topic's name or its ID";
    let refuse = |topic| (topic, Err(Refused::new(InvalidRequest, cause)));
    let mut entries = Vec::from_iter(unsound.into_iter().map(refuse));

    let ids: HashSet<TopicId> = sound.iter().map(|topic| topic.id).collect();
    let sound = once_each(sound, Named::clone);
    let unrepeated = sound.iter().filter(|(_, once)| once.is_ok());
    let unrepeated: HashSet<Named> = unrepeated.map(|(topic, _)| topic.clone()).collect();
    for (asked, once) in sound {
        let found = once.and_then(|()| match &asked.name {
            Some(name) => image
                .topic(name)
                .ok_or_else(|| Refused::new(UnknownTopicOrPartition, "there is no such topic")),
            None => topic_with_id(image, asked.id),
        });
        let topic = match found {
            Ok(topic) => topic,
            Err(refused) => {
                entries.push((asked, Err(refused)));
                continue;
            }
        };
        let by_name = Named {
            name: Some(TopicName(text(&topic.name))),
            id: TopicId::default(),
        };
        // A topic that is given both ways stays, and is answered once.
        let plan = match asked.name {
            None if unrepeated.contains(&by_name) => continue,
            Some(_) if ids.contains(&topic.id) => Err(named_twice()),
            _ => Ok(topic.id),
        };
        entries.push((
            Named {
                id: topic.id,
                ..by_name
            },
            plan,
        ));
    }
    entries
}
