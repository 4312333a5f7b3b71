//! Whether a source's topic may be mirrored here, and with which settings. Nothing here does I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use doppel_cluster::{
    Desired, Image, KAFKA_METADATA_TOPIC, Mirror, NameList, Topic, TopicSettings, check_topic_name,
    is_internal_topic,
};
use doppel_net::{ConfigSource, TopicConfigs, TopicMetadata, error_name};

use crate::source_view::denial_remedy;

pub(in crate::control) enum Admitted {
    /// This mirror has it already.
    Running(Arc<Topic>),
    /// It is here, and no mirror is copying it.
    Again(Arc<Topic>),
    /// It may take the place of a local topic, if that is empty.
    New { replaces: Option<Arc<Topic>> },
}

/// These hold a cluster's own bookkeeping, whatever the source calls them.
pub(in crate::control) fn is_never_mirrored(topic: &TopicMetadata) -> bool {
    let name = topic.name.as_str();
    topic.is_internal
        || is_internal_topic(name)
        || [KAFKA_METADATA_TOPIC, "__share_group_state"].contains(&name)
}

/// What the metadata alone says of a topic that a mirror selects.
pub(in crate::control) fn admit(
    image: &Image,
    mirror: &Mirror,
    topic: &TopicMetadata,
) -> Result<Admitted, String> {
    check_topic_name(&topic.name).map_err(|error| error.to_string())?;
    let local = image.topic(&topic.name).cloned();
    if let Some(local) = &local
        && let Some(tie) = local.running_mirror()
    {
        return match tie.desired {
            _ if tie.name != mirror.name => Err(format!("it belongs to mirror '{}'", tie.name)),
            Desired::Paused => Err("it is paused; run `doppel mirror resume`".to_owned()),
            _ => Ok(Admitted::Running(local.clone())),
        };
    }
    if topic.error_code != 0 {
        let error = error_name(topic.error_code);
        let remedy = denial_remedy(topic).unwrap_or("try again");
        return Err(format!("the source answers {error} for it; {remedy}"));
    }
    if !lists_all_partitions(topic) {
        return Err("the source does not list all of its partitions; try again".to_owned());
    }
    let Some(local) = local else {
        return Ok(Admitted::New { replaces: None });
    };
    match local.mirror.as_ref().map(|tie| tie.source_topic_id) {
        _ if local.id == topic.id => Ok(Admitted::Again(local)),
        Some(None) => Ok(Admitted::Again(local)),
        None if local.handed_to.is_none() => Ok(Admitted::New {
            replaces: Some(local),
        }),
        _ => Err(format!(
            "the topic of that name here is another one, with ID {}; exclude it, or delete it here if \
             its records are not needed",
            local.id
        )),
    }
}

/// The overrides that a topic gets from its source, and a line for each setting that is skipped or cannot
/// be honoured.
pub(in crate::control) fn copied_settings(
    found: &TopicConfigs,
    exclude: &NameList,
) -> Result<(BTreeMap<String, String>, Vec<String>), String> {
    if found.error_code != 0 {
        let error = error_name(found.error_code);
        return Err(format!(
            "the source answers {error} for its settings; allow DescribeConfigs on it"
        ));
    }
    let entries = (found.configs.iter()).map(|entry| {
        (
            &*entry.name,
            entry.value.as_deref(),
            entry.source == ConfigSource::Topic,
        )
    });
    let (configs, skipped) = TopicSettings::copied_from_source(entries, exclude);
    let lines = skipped.into_iter().chain(TopicSettings::warning(&configs));
    let lines = lines
        .map(|line| format!("topic '{}': {line}", found.topic))
        .collect();
    Ok((configs, lines))
}

pub(in crate::control) fn lists_all_partitions(topic: &TopicMetadata) -> bool {
    let indexes = topic.partitions.iter().map(|partition| partition.index);
    !topic.partitions.is_empty() && indexes.eq(0..topic.partitions.len() as i32)
}
