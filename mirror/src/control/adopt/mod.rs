//! Gives a source's topics their place in the local metadata, for `start` and for discovery.

mod admit;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{
    CreateTopic, Desired, Mirror, MirrorSettings, Partition, Record, Selection, Topic, TopicMirror,
};
use doppel_net::admin::{AdminError, Refusal, TopicsChanged};
use doppel_net::{Cluster, TopicMetadata, printable};
use doppel_runtime::{LeaderEpoch, Offset, PartitionId, TokioNetwork, TopicId};

pub(super) use self::admit::{
    Admitted, admit, copied_settings, is_never_mirrored, lists_all_partitions,
};
use super::align::MIRRORED_BACK;
use super::{ControlHost, MirrorControl, from_source};
use crate::BatchSource;
use crate::machine::EPOCH_MARGIN;

/// The topics of one DescribeConfigs request, and of one proposal.
pub(super) const TOPICS_AT_ONCE: usize = 500;
const HAS_RECORDS: &str = "a topic of that name exists here and has records of its own; exclude it";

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
        Self {
            topic,
            replaces,
            from,
        }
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
                let (configs, skipped) =
                    match copied_settings(configs, &settings.topic_properties_exclude) {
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
                    changed
                        .refused
                        .push(refusal(&wanted.topic.name, HAS_RECORDS));
                }
                _ => kept.push(wanted),
            }
        }
        if !kept.is_empty() {
            // The source's copy outlives a topic that is deleted here, and must not bring that back.
            let names = Vec::from_iter(kept.iter().map(|wanted| wanted.topic.name.clone()));
            let ours = self
                .mirrored_from_here(source, &names)
                .await
                .map_err(from_source)?;
            let looped = kept.extract_if(.., |wanted| ours.contains(&wanted.topic.name));
            changed
                .refused
                .extend(looped.map(|wanted| refusal(&wanted.topic.name, MIRRORED_BACK)));
        }
        Ok(kept)
    }

    /// Unlike `close_topic`, this does not disturb producers, so each refresh may ask.
    pub(super) async fn looks_empty(&self, local: &Topic) -> bool {
        for index in 0..local.partitions.len() as i32 {
            let topic = local.id;
            let range = self
                .host
                .local_log(PartitionId { topic, index })
                .range()
                .await;
            if !range.is_ok_and(|range| range.to == Offset(0)) {
                return false;
            }
        }
        true
    }

    fn creation(
        &self,
        mirror: &Mirror,
        wanted: &Wanted,
        configs: BTreeMap<String, String>,
    ) -> Record {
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
        // Or one start could reopen a topic that another is about to replace.
        let _turn = self.altering.lock().await;
        let (mut closed, mut sent, mut records) = (Vec::new(), Vec::new(), Vec::new());
        for (wanted, record) in planned {
            if let Some(local) = &wanted.replaces {
                closed.push(local);
                if !self.host.close_topic(local).await {
                    changed
                        .refused
                        .push(refusal(&wanted.topic.name, HAS_RECORDS));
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
    fn settle_refusal(
        &self,
        mirror: &Mirror,
        wanted: &Wanted,
        refused: impl ToString,
        changed: &mut TopicsChanged,
    ) {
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

pub(super) fn refusal(topic: &str, reason: impl ToString) -> Refusal {
    Refusal {
        topic: printable(topic).into_owned(),
        reason: reason.to_string(),
    }
}
