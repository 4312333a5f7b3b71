//! Gives a source's topics their place in the local metadata.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{
    CreateTopic, Desired, Mirror, MirrorSettings, Partition, Record, Topic, TopicMirror,
    TopicSettings,
};
use doppel_net::admin::{AdminError, Refusal, TopicsChanged};
use doppel_net::{ConfigSource, TopicConfigs, TopicMetadata, error_name, printable};
use doppel_runtime::{LeaderEpoch, TopicId};

use super::{ControlHost, MirrorControl};
use crate::machine::EPOCH_MARGIN;

impl<H: ControlHost> MirrorControl<H> {
    /// Adds the partitions that a topic has gained at the source.
    pub(super) async fn grow(
        self: &Rc<Self>,
        mirror: &Mirror,
        topic: &TopicMetadata,
        local: &Topic,
    ) -> Result<(), AdminError> {
        let id = local.mirror.as_ref().and_then(|tie| tie.source_topic_id);
        let is_same = id.is_none_or(|id| id == topic.id);
        if is_same && topic.partitions.len() > local.partitions.len() && lists_all_partitions(topic)
        {
            let (topic, partitions) = (local.id, self.partitions_for(topic));
            self.propose_one(Record::GrowMirroredTopic { topic, partitions })
                .await?;
            self.look_up_source(&mirror.name);
        }
        Ok(())
    }

    fn partitions_for(&self, topic: &TopicMetadata) -> Vec<Partition> {
        let node = self.host.settings().node_id;
        let epochs = topic
            .partitions
            .iter()
            .map(|partition| partition.leader_epoch.max(LeaderEpoch(0)));
        epochs
            .map(|epoch| Partition::on(node, epoch.raised_by(EPOCH_MARGIN)))
            .collect()
    }

    pub(super) async fn create_topics(
        &self,
        mirror: &Mirror,
        settings: &MirrorSettings,
        wanted: &[(&TopicMetadata, Option<Arc<Topic>>)],
        configs: &[TopicConfigs],
        changed: &mut TopicsChanged,
    ) -> Result<(), AdminError> {
        let configs: HashMap<&str, &TopicConfigs> =
            configs.iter().map(|found| (&*found.topic, found)).collect();
        let (mut names, mut records) = (Vec::new(), Vec::new());
        for (topic, replaces) in wanted {
            let name = topic.name.as_str();
            let found = configs.get(name);
            let Some(found) = found.filter(|found| found.error_code == 0) else {
                let error =
                    found.map_or("nothing".to_owned(), |found| error_name(found.error_code));
                let reason = format!(
                    "the source answers {error} for its settings; allow DescribeConfigs on it"
                );
                changed.refused.push(refusal(name, reason));
                continue;
            };
            if let Some(local) = replaces
                && !self.host.close_topic(local).await
            {
                let reason =
                    "a topic of that name exists here and has records of its own; exclude it";
                changed.refused.push(refusal(name, reason));
                continue;
            }
            let entries = found.configs.iter();
            let entries = entries.map(|entry| {
                (
                    &*entry.name,
                    entry.value.as_deref(),
                    entry.source == ConfigSource::Topic,
                )
            });
            let (configs, skipped) =
                TopicSettings::copied_from_source(entries, &settings.topic_properties_exclude);
            changed.warnings.extend(
                skipped
                    .into_iter()
                    .chain(TopicSettings::warning(&configs))
                    .map(|skipped| format!("topic '{name}': {skipped}")),
            );
            let source_topic_id = Some(topic.id).filter(|id| !id.is_none());
            names.push(name);
            records.push(Record::CreateTopic(CreateTopic {
                name: name.to_owned(),
                id: source_topic_id.unwrap_or_else(TopicId::random),
                configs,
                partitions: self.partitions_for(topic),
                mirror: Some(TopicMirror {
                    name: mirror.name.clone(),
                    desired: Desired::Mirroring,
                    source_topic_id,
                }),
                replaces: replaces.as_ref().map(|local| local.id),
            }));
        }

        let outcomes = self.propose(records).await;
        for local in wanted.iter().filter_map(|(_, replaces)| replaces.as_ref()) {
            self.host.reopen_topic(local).await;
        }
        let image = self.host.image();
        for (name, outcome) in names.into_iter().zip(outcomes?) {
            // Another `start` may have got there first.
            let tie = image.topic(name).and_then(|topic| topic.running_mirror());
            match outcome {
                Err(refused) if tie.is_none_or(|tie| tie.name != mirror.name) => {
                    changed.refused.push(refusal(name, refused));
                }
                _ => changed.topics.push(name.to_owned()),
            }
        }
        Ok(())
    }
}

pub(super) fn lists_all_partitions(topic: &TopicMetadata) -> bool {
    let indexes = topic.partitions.iter().map(|partition| partition.index);
    !topic.partitions.is_empty() && indexes.eq(0..topic.partitions.len() as i32)
}

pub(super) fn refusal(topic: &str, reason: impl ToString) -> Refusal {
    Refusal {
        topic: printable(topic).into_owned(),
        reason: reason.to_string(),
    }
}
