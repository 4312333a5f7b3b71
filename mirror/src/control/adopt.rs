//! Gives a source's topics their place in the local metadata, for `start` and for discovery.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{
    CreateTopic, Desired, Image, KAFKA_METADATA_TOPIC, Mirror, MirrorSettings, NameList, Partition, Record,
    Selection, Topic, TopicMirror, TopicSettings, check_topic_name, is_internal_topic,
};
use doppel_net::admin::{
    AdminError, Refusal, TopicsChanged,
};
use doppel_net::{
    Cluster, ConfigSource, TopicConfigs, TopicMetadata, error_name, printable,
};
use doppel_runtime::{LeaderEpoch, Offset, PartitionId, TokioNetwork, TopicId};

use super::align::MIRRORED_BACK;
use super::{ControlHost, MirrorControl, from_source};
use crate::BatchSource;
use crate::machine::EPOCH_MARGIN;

/// The topics of one DescribeConfigs request, and of one proposal.
pub(super) const TOPICS_AT_ONCE: usize = 500;
const HAS_RECORDS: &str = "a topic of that name exists here and has records of its own; exclude it";

pub(super) enum Admitted {
    /// This mirror has it already.
    Running(Arc<Topic>),
    /// It is here, and no mirror is copying it.
    Again(Arc<Topic>),
    /// It may take the place of a local topic, if that is empty.
    New { replaces: Option<Arc<Topic>> },
}

/// A topic to create.
pub(super) struct Wanted<'a> {
    pub(super) topic: &'a TopicMetadata,
    pub(super) replaces: Option<Arc<Topic>>,
    /// Where partitions begin, by index, unless at the source's start.
    pub(super) from: BTreeMap<i32, Offset>,
}

impl<'a> Wanted<'a> {
    pub(super) fn new(topic: &'a TopicMetadata, replaces: Option<Arc<Topic>>) -> Self {
        let from = BTreeMap::new();
        Self { topic, replaces, from }
    }
}

/// These hold a cluster's own bookkeeping, whatever the source calls them.
pub(super) fn is_never_mirrored(topic: &TopicMetadata) -> bool {
    let name = topic.name.as_str();
    topic.is_internal || is_internal_topic(name) || [KAFKA_METADATA_TOPIC, "__share_group_state"].contains(&name)
}

/// What the metadata alone says of a topic that a mirror selects.
pub(super) fn admit(image: &Image, mirror: &Mirror, topic: &TopicMetadata) -> Result<Admitted, String> {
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
        return Err(format!("the source answers {error} for it; try again"));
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
        None if local.handed_to.is_none() => Ok(Admitted::New { replaces: Some(local) }),
        _ => Err(format!(
            "the topic of that name here is another one, with ID {}; exclude it, or delete it here if \
             its records are not needed",
            local.id
        )),
    }
}

impl<H: ControlHost> MirrorControl<H> {
    pub(super) fn partitions_for(&self, topic: &TopicMetadata) -> Vec<Partition> {
        let node = self.host.settings().node_id;
        let epochs = topic
            .partitions
            .iter()
            .map(|partition| partition.leader_epoch.max(LeaderEpoch(0)));
        epochs
            .map(|epoch| Partition::on(node, epoch.raised_by(EPOCH_MARGIN)))
            .collect()
    }

    /// Creates topics with the source's settings. Each ends up in `changed.topics` or `changed.refused`.
    pub(super) async fn adopt(
        self: &Rc<Self>,
        mirror: &Mirror,
        settings: &MirrorSettings,
        source: &mut Cluster<TokioNetwork>,
        wanted: Vec<Wanted<'_>>,
        dry_run: bool,
        changed: &mut TopicsChanged,
    ) -> Result<(), AdminError> {
        let wanted = self.without_clashes(source, wanted, changed).await?;
        // A refused record is stored too, so one that would be refused at each refresh is never sent.
        let mut trial = self.host.image().without_deleted_topics();
        if dry_run && mirror.stopped {
            let (include, exclude) = Default::default();
            let (mirror, selection) = (mirror.name.clone(), Selection { include, exclude });
            _ = trial.apply(&Record::SelectTopics { mirror, selection });
        }
        for some in wanted.chunks(TOPICS_AT_ONCE) {
            let names = Vec::from_iter(some.iter().map(|wanted| wanted.topic.name.clone()));
            let configs = source.topic_configs(&names).await.map_err(from_source)?;
            let mut planned = Vec::new();
            for (wanted, configs) in some.iter().zip(&configs) {
                let name = &wanted.topic.name;
                let (configs, skipped) = match copied_settings(configs, &settings.topic_properties_exclude) {
                    Ok(copy) => copy,
                    Err(reason) => {
                        changed.refused.push(refusal(name, reason));
                        continue;
                    }
                };
                changed.warnings.extend(skipped);
                let record = self.creation(mirror, wanted, configs);
                match trial.apply(&record) {
                    Ok(_) if dry_run => changed.topics.push(name.clone()),
                    Ok(_) => planned.push((wanted, record)),
                    Err(refused) => self.settle_refusal(mirror, wanted, refused, changed),
                }
            }
            if !planned.is_empty() {
                self.create_topics(mirror, planned, changed).await?;
            }
        }
        Ok(())
    }

    /// Refuses the topics whose names have records here, and those that the source has from here.
    async fn without_clashes<'a>(
        &self,
        source: &mut Cluster<TokioNetwork>,
        wanted: Vec<Wanted<'a>>,
        changed: &mut TopicsChanged,
    ) -> Result<Vec<Wanted<'a>>, AdminError> {
        let mut kept = Vec::new();
        for wanted in wanted {
            match &wanted.replaces {
                Some(local) if !self.looks_empty(local).await => {
                    changed.refused.push(refusal(&wanted.topic.name, HAS_RECORDS));
                }
                _ => kept.push(wanted),
            }
        }
        if !kept.is_empty() {
            // The source's copy outlives a topic that is deleted here, and must not bring that back.
            let names = Vec::from_iter(kept.iter().map(|wanted| wanted.topic.name.clone()));
            let ours = self.mirrored_from_here(source, &names).await.map_err(from_source)?;
            let looped = kept.extract_if(.., |wanted| ours.contains(&wanted.topic.name));
            changed.refused.extend(looped.map(|wanted| refusal(&wanted.topic.name, MIRRORED_BACK)));
        }
        Ok(kept)
    }

    /// Unlike `close_topic`, this does not disturb producers, so each refresh may ask.
    pub(super) async fn looks_empty(&self, local: &Topic) -> bool {
        for index in 0..local.partitions.len() as i32 {
            let topic = local.id;
            let range = self.host.local_log(PartitionId { topic, index }).range().await;
            if !range.is_ok_and(|range| range.to == Offset(0)) {
                return false;
            }
        }
        true
    }

    fn creation(&self, mirror: &Mirror, wanted: &Wanted, configs: BTreeMap<String, String>) -> Record {
        let source_topic_id = Some(wanted.topic.id).filter(|id| !id.is_none());
        let mut partitions = self.partitions_for(wanted.topic);
        for (index, partition) in (0..).zip(&mut partitions) {
            partition.mirror_from = wanted.from.get(&index).copied();
        }
        Record::CreateTopic(CreateTopic {
            name: wanted.topic.name.clone(),
            id: source_topic_id.unwrap_or_else(TopicId::random),
            configs,
            partitions,
            mirror: Some(TopicMirror {
                name: mirror.name.clone(),
                desired: Desired::Mirroring,
                source_topic_id,
            }),
            replaces: wanted.replaces.as_ref().map(|local| local.id),
        })
    }

    async fn create_topics(
        self: &Rc<Self>,
        mirror: &Mirror,
        planned: Vec<(&Wanted<'_>, Record)>,
        changed: &mut TopicsChanged,
    ) -> Result<(), AdminError> {
        let names = BTreeSet::from_iter(planned.iter().map(|(wanted, _)| &*wanted.topic.name));
        self.forget_topics(&mirror.name, &names).await;
        let _turn = self.refreshes.replacing.lock().await;
        let (mut closed, mut sent, mut records) = (Vec::new(), Vec::new(), Vec::new());
        for (wanted, record) in planned {
            if let Some(local) = &wanted.replaces {
                closed.push(local);
                if !self.host.close_topic(local).await {
                    changed.refused.push(refusal(&wanted.topic.name, HAS_RECORDS));
                    continue;
                }
            }
            sent.push(wanted);
            records.push(record);
        }
        let outcomes = self.propose(records).await;
        for local in closed {
            self.host.reopen_topic(local).await;
        }
        let (image, mut created) = (self.host.image(), Vec::new());
        for (wanted, outcome) in sent.into_iter().zip(outcomes?) {
            let name = &wanted.topic.name;
            match outcome {
                Ok(_) => {
                    changed.topics.push(name.clone());
                    created.extend(image.topic(name).map(|topic| topic.id));
                }
                Err(refused) => self.settle_refusal(mirror, wanted, refused, changed),
            }
        }
        // A pause that came while the source was being asked covers these too.
        if image.mirror(&mirror.name).is_some_and(|now| now.paused) {
            let pause = Record::PauseTopics {
                mirror: mirror.name.clone(),
                topics: created,
                whole_mirror: false,
                paused: true,
            };
            self.propose_one(pause).await?;
        }
        self.look_up_source(&mirror.name);
        Ok(())
    }

    /// Discovery or another `start` may have got there first, which is no refusal.
    fn settle_refusal(&self, mirror: &Mirror, wanted: &Wanted, refused: impl ToString, changed: &mut TopicsChanged) {
        let (image, name) = (self.host.image(), &wanted.topic.name);
        let tie = image.topic(name).and_then(|topic| topic.running_mirror());
        if tie.is_none_or(|tie| tie.name != mirror.name) {
            changed.refused.push(refusal(name, refused));
        } else if wanted.from.is_empty() {
            changed.topics.push(name.clone());
        } else {
            let reason = "it was started meanwhile, so --from does not apply to it";
            changed.refused.push(refusal(name, reason));
        }
    }
}

/// The overrides that a topic gets from its source, and a line for each setting that is skipped or cannot
/// be honoured.
pub(super) fn copied_settings(
    found: &TopicConfigs,
    exclude: &NameList,
) -> Result<(BTreeMap<String, String>, Vec<String>), String> {
    if found.error_code != 0 {
        let error = error_name(found.error_code);
        return Err(format!("the source answers {error} for its settings; allow DescribeConfigs on it"));
    }
    let entries = (found.configs.iter())
        .map(|entry| (&*entry.name, entry.value.as_deref(), entry.source == ConfigSource::Topic));
    let (configs, skipped) = TopicSettings::copied_from_source(entries, exclude);
    let lines = skipped.into_iter().chain(TopicSettings::warning(&configs));
    let lines = lines.map(|line| format!("topic '{}': {line}", found.topic)).collect();
    Ok((configs, lines))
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
