//! The rules of the APIs that show, create and delete topics.
//!
//! One who may not describe a topic gets the same answer whether or not it exists.

use std::collections::HashSet;

use doppel_cluster::Operation::{Alter, Create, Delete, Describe, DescribeConfigs};
use doppel_cluster::{KAFKA_METADATA_TOPIC, is_internal_topic};
use doppel_replica::Refused;
use doppel_runtime::TopicId;
use kafka_protocol::ResponseError::TopicAuthorizationFailed;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::*;

use super::{rule, withhold};
use crate::api::access::Access;
use crate::api::access::Resource::{Cluster, Topic};
use crate::api::admin::topic_change::once_each;
use crate::api::lookup::{topic_named, topic_with_id};
use crate::api::{message, text};

rule!(MetadataRequest, |access, mut request, answer| {
    let creates = request.allow_auto_topic_creation
        && access.shard.node.settings.auto_create_topics_enable
        && !access.allows(Create, Cluster);
    let asked = (request.topics.as_mut()).filter(|it| access.version > 0 || !it.is_empty());
    let has_ids = (asked.iter().flat_map(|it| it.iter())).any(|it| !it.topic_id.is_nil());
    let has_blanks = (asked.iter().flat_map(|it| it.iter())).any(|it| it.name.is_none());
    if access.version < 12 && (has_ids || has_blanks) {
        // The handler only repeats such a request, with an error.
        return answer(request).await;
    }
    let (is_for_all, mut refusals) = (asked.is_none(), Vec::new());
    if let Some(asked) = asked.filter(|_| !has_ids) {
        refusals = withhold_names(access, asked, creates).await;
    }
    // In v0, a list that has become empty stands for all.
    let is_for_none = !is_for_all && request.topics.as_ref().is_some_and(Vec::is_empty);
    let mut response = answer(request).await;
    response.topics.retain_mut(|topic| {
        let Some(name) = topic.name.clone() else {
            return true;
        };
        if is_for_none || (is_for_all && !access.allows(Describe, Topic(&name))) {
            return false;
        }
        access.narrow(&mut topic.topic_authorized_operations, Topic(&name));
        if has_ids && access.check(Describe, Topic(&name)).is_err() {
            *topic = unauthorized(None).with_topic_id(topic.topic_id);
        }
        true
    });
    response.topics.extend(refusals);
    access.narrow_cluster(&mut response.cluster_authorized_operations);
    response
});

/// A topic that the request `creates` takes the right to.
async fn withhold_names(
    access: &Access<'_>,
    asked: &mut Vec<MetadataRequestTopic>,
    creates: bool,
) -> Vec<MetadataResponseTopic> {
    let name_of = |it: &MetadataRequestTopic| it.name.clone().unwrap_or_default();
    let mut seen = HashSet::new();
    asked.retain(|it| seen.insert(name_of(it)));
    let hidden = withhold(asked, |it| access.check(Describe, Topic(&name_of(it)))).await;
    let mut refusals = Vec::from_iter(hidden.iter().map(|it| unauthorized(Some(name_of(&it.0)))));
    // Nothing waits from here to the handler's own look, so no topic can go missing in between.
    let is_missing = |name: &str| access.shard.with_image(|image| image.topic(name).is_none());
    asked.retain(|it| {
        let name = name_of(it);
        let is_refused =
            creates && is_missing(&name) && access.check(Create, Topic(&name)).is_err();
        if is_refused {
            let is_internal = is_internal_topic(&name);
            refusals.push(unauthorized(Some(name)).with_is_internal(is_internal));
        }
        !is_refused
    });
    refusals
}

fn unauthorized(name: Option<TopicName>) -> MetadataResponseTopic {
    MetadataResponseTopic::default()
        .with_error_code(TopicAuthorizationFailed.code())
        .with_name(name)
}

// A page is filled with the topics that may be seen, so the handler filters them.
rule!(DescribeTopicPartitionsRequest, |access, request, answer| {
    let mut response = answer(request).await;
    for topic in &mut response.topics {
        let name = topic.name.clone().unwrap_or_default();
        access.narrow(&mut topic.topic_authorized_operations, Topic(&name));
    }
    response
});

/// A topic that is named twice is refused once, and for that reason.
fn once_per_key<T, K: std::hash::Hash + Eq>(
    withheld: Vec<(T, Refused)>,
    key: impl Fn(&T) -> K,
) -> impl Iterator<Item = (T, Refused)> {
    let distinct = once_each(withheld, |(entry, _)| key(entry)).into_iter();
    distinct.map(|((entry, refused), once)| (entry, once.err().unwrap_or(refused)))
}

rule!(CreateTopicsRequest, |access, mut request, answer| {
    let creates_any = access.allows(Create, Cluster);
    let withheld = withhold(&mut request.topics, |it| match it.name.as_str() {
        // The handler refuses this name to everyone.
        KAFKA_METADATA_TOPIC => Ok(()),
        _ if creates_any => Ok(()),
        name => access.check(Create, Topic(name)),
    })
    .await;
    let mut response = answer(request).await;
    for topic in &mut response.topics {
        let shows_settings = access.version >= 5 && topic.error_code == 0;
        if shows_settings && !access.allows(DescribeConfigs, Topic(&topic.name)) {
            topic.topic_config_error_code = TopicAuthorizationFailed.code();
            (topic.num_partitions, topic.replication_factor) = (-1, -1);
            topic.configs = Some(Vec::new());
        }
    }
    let refusals = once_per_key(withheld, |it| it.name.clone()).map(|(topic, refused)| {
        CreatableTopicResult::default()
            .with_name(topic.name)
            .with_error_code(refused.code.code())
            .with_error_message(message(refused))
    });
    response.topics.extend(refusals);
    response
});

rule!(CreatePartitionsRequest, |access, mut request, answer| {
    let withheld = withhold(&mut request.topics, |it| {
        access.check(Alter, Topic(&it.name))
    })
    .await;
    let mut response = answer(request).await;
    let refusals = once_per_key(withheld, |it| it.name.clone()).map(|(topic, refused)| {
        CreatePartitionsTopicResult::default()
            .with_name(topic.name)
            .with_error_code(refused.code.code())
            .with_error_message(message(refused))
    });
    response.results.extend(refusals);
    response
});

rule!(DeleteTopicsRequest, |access, mut request, answer| {
    let node = &access.shard.node;
    if !node.settings.delete_topic_enable || access.allows(Delete, Cluster) {
        return answer(request).await;
    }
    // An ID that this node has not heard of cannot be judged, so it must not reach the handler.
    let current = node.catch_up(Some(request.timeout_ms)).await;
    let image = access.shard.image();
    let check = |name: Option<&TopicName>, id: TopicId| match (name, id.is_none()) {
        (Some(name), true) => {
            access.check(Describe, Topic(name))?;
            current.clone()?;
            topic_named(&image, name)?;
            access.check(Delete, Topic(name))
        }
        (None, false) => {
            current.clone()?;
            access.check(Delete, Topic(&topic_with_id(&image, id)?.name))
        }
        // The handler refuses both, and neither.
        _ => Ok(()),
    };
    let names = withhold(&mut request.topic_names, |it| {
        check(Some(it), TopicId::default())
    })
    .await;
    let mut withheld = withhold(&mut request.topics, |it| {
        check(it.name.as_ref(), TopicId(it.topic_id))
    })
    .await;
    let named = |(name, refused)| (DeleteTopicState::default().with_name(Some(name)), refused);
    withheld.extend(names.into_iter().map(named));
    let mut response = answer(request).await;
    let distinct = once_per_key(withheld, |it| (it.name.clone(), it.topic_id));
    response.responses.extend(distinct.map(|(topic, refused)| {
        let found = image.topic_by_id(TopicId(topic.topic_id));
        let shown = found.filter(|it| {
            refused.code == TopicAuthorizationFailed && access.allows(Describe, Topic(&it.name))
        });
        DeletableTopicResult::default()
            .with_name(topic.name.or(shown.map(|it| TopicName(text(&it.name)))))
            .with_topic_id(topic.topic_id)
            .with_error_code(refused.code.code())
            .with_error_message(message(refused))
    }));
    response
});
