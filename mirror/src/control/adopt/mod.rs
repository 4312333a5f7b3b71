//! Gives a source's topics their place in the local metadata, for `start` and for discovery.

mod admit;
mod replicas;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{
    Condition, CreateTopic, Desired, Mirror, MirrorSettings, Partition, Record, Selection, Topic,
    TopicMirror,
};
use doppel_net::admin::{AdminError, Refusal, TopicsChanged};
use doppel_net::{Cluster, TopicMetadata, printable};
use doppel_runtime::{Offset, TokioNetwork, TopicId};

pub(super) use self::admit::{
    Admitted, admit, copied_settings, is_never_mirrored, lists_all_partitions,
};
pub(super) use self::replicas::{check_factor, grown_partitions, new_partitions};
use super::align::MIRRORED_BACK;
use super::closure::Closed;
use super::{ControlHost, MirrorControl, from_source};

/// The topics of one DescribeConfigs request, and of one proposal.
pub(super) const TOPICS_AT_ONCE: usize = 500;
/// How often a closed topic is looked at, if its leaders keep changing.
const LOOKS: usize = 3;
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
                let copy = copied_settings(configs, &settings.topic_properties_exclude);
                let (factor, turn) = (settings.replication_factor, trial.partition_count());
                let partitions = new_partitions(&trial, factor, wanted.topic, turn);
                let ((configs, skipped), partitions) =
                    match copy.and_then(|copy| Ok((copy, partitions?))) {
                        Ok(both) => both,
                        Err(reason) => {
                            changed.refused.push(refusal(name, reason));
                            continue;
                        }
                    };
                changed.warnings.extend(skipped);
                let record = Self::creation(mirror, wanted, configs, partitions);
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
            if let Some(local) = &wanted.replaces
                && let Err(reason) = self.check_empty(local).await
            {
                changed.refused.push(refusal(&wanted.topic.name, reason));
            } else {
                kept.push(wanted);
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

    /// Fails, with the reason, unless the topic has never had a record. This does not disturb producers, so
    /// each refresh may ask.
    pub(super) async fn check_empty(&self, local: &Topic) -> Result<(), String> {
        let ids = Vec::from_iter(local.partition_ids());
        let outlines = self.host.outlines(&ids).await;
        if outlines.iter().flatten().any(|it| !it.is_unused()) {
            return Err(HAS_RECORDS.to_owned());
        }
        let unread = outlines.into_iter().find_map(Result::err);
        unread.map_or(Ok(()), |cause| {
            Err(format!(
                "a topic of that name exists here, and may have records of its own: {cause}"
            ))
        })
    }

    /// Ties the replacement of a closed topic to the leaders that have found it empty.
    async fn replacement(
        &self,
        closed: &Closed<'_>,
        id: TopicId,
        record: Record,
    ) -> Result<Record, String> {
        let mut looks = 1;
        loop {
            let local = self.host.image().topic_by_id(id).cloned();
            let local =
                local.ok_or("the topic of that name here has been deleted meanwhile; try again")?;
            self.check_empty(&local).await?;
            if looks == LOOKS || self.host.image().check(&Condition::led(&local)).is_ok() {
                return Ok(closed.guard(&local, record));
            }
            looks += 1;
        }
    }

    fn creation(
        mirror: &Mirror,
        wanted: &Wanted,
        configs: BTreeMap<String, String>,
        mut partitions: Vec<Partition>,
    ) -> Record {
        let source_topic_id = Some(wanted.topic.id).filter(|id| !id.is_none());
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
        let replaced = planned
            .iter()
            .filter_map(|(wanted, _)| wanted.replaces.as_ref());
        let replaced = Vec::from_iter(replaced.map(|local| local.id));
        let _turn = self.altering.lock().await;
        let closed = self.close_topics(replaced).await?;
        let (mut sent, mut records) = (Vec::new(), Vec::new());
        for (wanted, record) in planned {
            let record = match &wanted.replaces {
                Some(local) => self.replacement(&closed, local.id, record).await,
                None => Ok(record),
            };
            match record {
                Ok(record) => {
                    sent.push(wanted);
                    records.push(record);
                }
                Err(reason) => self.settle_refusal(mirror, wanted, reason, changed),
            }
        }
        let outcomes = self.decide(closed, records).await;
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
