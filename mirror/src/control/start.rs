//! `start`: which of the source's topics to mirror, and which to refuse.

use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{
    Desired, Mirror, MirrorSettings, NameList, Record, Selection, Topic, check_topic_name,
};
use doppel_net::admin::{AdminError, StartMirror, TopicsChanged};
use doppel_net::{TopicMetadata, error_name};
use kafka_protocol::ResponseError;

use super::adopt::{lists_all_partitions, refusal};
use super::{
    ControlHost, MirrorControl, check_matches, from_source, parse_list, parse_topics, refuse,
    settings_of,
};
use crate::STATE_TOPIC;

/// They hold a cluster's own bookkeeping, whatever the source calls them.
const NEVER_MIRRORED: [&str; 5] = [
    doppel_cluster::OFFSETS_TOPIC,
    doppel_cluster::TRANSACTIONS_TOPIC,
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
        let (mut running, mut wanted) = (Vec::new(), Vec::new());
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
                Ok(Admitted::Running(local)) => running.push((topic, local)),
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
        for (topic, local) in running {
            match self.grow(&mirror, topic, &local).await {
                Ok(()) => changed.topics.push(topic.name.clone()),
                Err(error) => changed.refused.push(refusal(&topic.name, error)),
            }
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
        if choice.include.is_none() && changed.topics.is_empty() && changed.refused.is_empty() {
            let warning = "no topic of the source matches what earlier starts selected; add some with --topics";
            changed.warnings.push(warning.to_owned());
        }
        changed.topics.sort_unstable();
        Ok(changed)
    }

    fn admit(&self, mirror: &Mirror, topic: &TopicMetadata) -> Result<Admitted, String> {
        check_topic_name(&topic.name).map_err(|error| error.to_string())?;
        let local = self.host.image().topic(&topic.name).cloned();
        if let Some(local) = &local
            && let Some(tie) = &local.mirror
        {
            return match tie.desired {
                Desired::Stopped => Err(
                    "it was failed over and may hold local writes, so it cannot be \
                                         mirrored again on this cluster; use a new data folder"
                        .to_owned(),
                ),
                Desired::Mirroring if tie.name == mirror.name => {
                    Ok(Admitted::Running(local.clone()))
                }
                Desired::Mirroring | Desired::Paused => {
                    Err(format!("it belongs to mirror '{}'", tie.name))
                }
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
        if !lists_all_partitions(topic) {
            return Err("the source does not list all of its partitions; try again".to_owned());
        }
        Ok(Admitted::New { replaces: local })
    }
}

enum Admitted {
    /// This mirror has it already.
    Running(Arc<Topic>),
    /// It may take the place of a local topic, if that is empty.
    New { replaces: Option<Arc<Topic>> },
}

use doppel_net::admin;
impl<H: ControlHost> MirrorControl<H> {
    pub async fn rehearse_start(
        self: &Rc<Self>,
        _request: admin::RehearseStart,
    ) -> Result<admin::TopicsChanged, AdminError> {
        Err(super::refuse(
            kafka_protocol::ResponseError::UnsupportedVersion,
            "UNBUILT",
        ))
    }
}
