//! `start`: choose topics at the source, and create them here with their IDs and settings.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{
    CreateTopic, Desired, Mirror, MirrorSettings, NameList, Partition, Record, Selection, Topic,
    TopicMirror, TopicSettings, check_topic_name,
};
use doppel_net::admin::{AdminError, Refusal, StartMirror, TopicsChanged};
use doppel_net::{ConfigSource, TopicConfigs, TopicMetadata, error_name, printable};
use doppel_runtime::{LeaderEpoch, TopicId};
use kafka_protocol::ResponseError;

use super::{
    ControlHost, MirrorControl, check_matches, from_source, parse_list, parse_topics, refuse,
    settings_of,
};
use crate::STATE_TOPIC;
use crate::machine::EPOCH_MARGIN;

/// They hold a cluster's own bookkeeping, whatever the source calls them.
const NEVER_MIRRORED: [&str; 5] = [
    "__consumer_offsets",
    "__transaction_state",
    "__share_group_state",
    "__cluster_metadata",
    STATE_TOPIC,
];
/// The topics of one DescribeConfigs request, and of one proposal.
const TOPICS_AT_ONCE: usize = 500;

/// What one `start` asks for.
struct Choice {
    /// `None` stands for the mirror's stored selection.
    include: Option<NameList>,
    exclude: NameList,
}

impl Choice {
    fn new(
        request: &StartMirror,
        mirror: &Mirror,
        settings: &MirrorSettings,
    ) -> Result<Self, AdminError> {
        let first = mirror
            .selection
            .is_empty()
            .then(|| settings.topics_include.clone());
        let lists = [
            Some(settings.topics_exclude.as_str()),
            request.exclude.as_deref(),
        ];
        // Each on its own first, so that an open bracket in one cannot swallow the other.
        let lists = lists
            .into_iter()
            .flatten()
            .map(parse_list)
            .collect::<Result<Vec<_>, _>>()?;
        let lists = lists
            .iter()
            .filter(|list| !list.is_empty())
            .map(NameList::as_str);
        Ok(Self {
            include: parse_topics(request.topics.as_deref())?.or(first),
            exclude: parse_list(&Vec::from_iter(lists).join(","))?,
        })
    }

    fn selection(&self, mirror: &Mirror) -> Selection {
        match &self.include {
            Some(include) => Selection {
                include: include.as_str().to_owned(),
                exclude: self.exclude.as_str().to_owned(),
            },
            None => mirror.selection[0].clone(),
        }
    }
}

impl<H: ControlHost> MirrorControl<H> {
    pub async fn start_topics(
        self: &Rc<Self>,
        request: StartMirror,
    ) -> Result<TopicsChanged, AdminError> {
        let mirror = self.mirror(&request.name)?;
        let settings = settings_of(&mirror)?;
        let choice = Choice::new(&request, &mirror, &settings)?;
        let stored = mirror
            .selector()
            .map_err(|error| refuse(ResponseError::InvalidRequest, error))?;
        let mut source = self.connect(&mirror).await?;
        let all = source.metadata(None).await.map_err(from_source)?.topics;

        let mut changed = TopicsChanged::default();
        if let Some(include) = &choice.include {
            changed.warnings =
                check_matches(include, all.iter().map(|topic| &*topic.name), "the source")?;
        }
        let mut wanted = Vec::new();
        for topic in &all {
            let name = topic.name.as_str();
            let include = choice.include.as_ref();
            let is_named = include.is_some_and(|include| include.has_name(name));
            let verdict =
                if !include.map_or_else(|| stored.matches(name), |include| include.matches(name)) {
                    continue;
                } else if topic.is_internal || NEVER_MIRRORED.contains(&name) {
                    Err(is_named
                        .then(|| "it is internal to the source, and is never mirrored".to_owned()))
                } else if choice.exclude.matches(name) {
                    Err(is_named.then(|| {
                        "it is excluded, by --exclude or by the mirror's topics.exclude".to_owned()
                    }))
                } else {
                    self.admit(&mirror, topic).map_err(Some)
                };
            match verdict {
                Ok(Admitted::Running) => changed.topics.push(topic.name.clone()),
                Ok(Admitted::New { replaces }) => wanted.push((topic, replaces)),
                Err(reason) => changed
                    .refused
                    .extend(reason.map(|reason| refusal(name, reason))),
            }
        }

        // A start that is refused outright must not revive a mirror that was stopped.
        if changed.refused.is_empty() || !wanted.is_empty() {
            let (mirror, selection) = (mirror.name.clone(), choice.selection(&mirror));
            self.propose_one(Record::SelectTopics { mirror, selection })
                .await?;
        }
        for some in wanted.chunks(TOPICS_AT_ONCE) {
            let names = Vec::from_iter(some.iter().map(|(topic, _)| topic.name.clone()));
            let configs = source.topic_configs(&names).await.map_err(from_source)?;
            let created = self
                .create_topics(&mirror, &settings, some, &configs, &mut changed)
                .await;
            self.look_up_source(&mirror.name);
            created?;
        }
        changed.topics.sort_unstable();
        Ok(changed)
    }

    fn admit(&self, mirror: &Mirror, topic: &TopicMetadata) -> Result<Admitted, String> {
        check_topic_name(&topic.name).map_err(|error| error.to_string())?;
        let local = self.host.image().topic(&topic.name).cloned();
        if let Some(tie) = local.as_ref().and_then(|local| local.mirror.as_ref()) {
            return match tie.desired {
                Desired::Stopped => Err(
                    "it was failed over and may hold local writes, so it cannot be \
                                         mirrored again on this cluster; use a new data folder"
                        .to_owned(),
                ),
                Desired::Mirroring if tie.name == mirror.name => Ok(Admitted::Running),
                Desired::Mirroring => Err(format!("it belongs to mirror '{}'", tie.name)),
            };
        }
        if local.as_ref().is_some_and(|local| local.id == topic.id) {
            return Err(
                "the source has mirrored it from this cluster, and a topic cannot be mirrored back"
                    .to_owned(),
            );
        }
        if topic.error_code != 0 {
            return Err(format!(
                "the source answers {} for it; try again",
                error_name(topic.error_code)
            ));
        }
        if topic.partitions.is_empty()
            || !topic
                .partitions
                .iter()
                .zip(0..)
                .all(|(partition, index)| partition.index == index)
        {
            return Err("the source does not list all of its partitions; try again".to_owned());
        }
        Ok(Admitted::New { replaces: local })
    }

    async fn create_topics(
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
                    .iter()
                    .map(|skipped| format!("topic '{name}': {skipped}")),
            );
            let source_topic_id = Some(topic.id).filter(|id| !id.is_none());
            let node = self.host.settings().node_id;
            let partitions = topic
                .partitions
                .iter()
                .map(|partition| partition.leader_epoch.max(LeaderEpoch(0)));
            names.push(name);
            records.push(Record::CreateTopic(CreateTopic {
                name: name.to_owned(),
                id: source_topic_id.unwrap_or_else(TopicId::random),
                configs,
                partitions: partitions
                    .map(|epoch| Partition::on(node, epoch.raised_by(EPOCH_MARGIN)))
                    .collect(),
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

enum Admitted {
    /// This mirror has it already.
    Running,
    /// It may take the place of a local topic, if that is empty.
    New { replaces: Option<Arc<Topic>> },
}

fn refusal(topic: &str, reason: impl ToString) -> Refusal {
    Refusal {
        topic: printable(topic).into_owned(),
        reason: reason.to_string(),
    }
}
