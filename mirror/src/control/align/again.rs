//! Mirrors a topic that is writable here: a failback, or a start after a stop.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_cluster::{
    Condition, Cut, Desired, Mirror, MirrorAgain, Record, Refusal, Topic, TopicMirror,
};
use doppel_net::admin::{AdminError, PartitionState, TopicsChanged};
use doppel_net::{Cluster, TopicMetadata};
use doppel_runtime::limits::{HISTORY_TOPICS, LEADER_WAIT_MS};
use doppel_runtime::{TokioNetwork, now_ms};

use super::candidate::Candidate;
use super::start_rules::{examine, is_copy_of_ours};
use super::survey::{Survey, answered, partitions_of};
use super::{Again, MIRRORED_BACK};
use crate::control::adopt::{grown_partitions, lists_all_partitions, refusal};
use crate::control::{ControlHost, MirrorControl, from_source, unknown_state};
use crate::source_view::Spell;

const COPY_OF_OURS: &str = "the source's copy comes from this cluster, directly or by way of another, \
    and a topic cannot be mirrored back; to fail back, first run `doppel mirror stop NAME --topics TOPIC` there";
const CHANGED: &str = "it has changed here meanwhile; try again";
const RETRY: Duration = Duration::from_millis(250);

/// The topics that an election on either side may have got in the way of, each with the reason.
type Setbacks = Vec<(Arc<Topic>, String)>;

impl<H: ControlHost> MirrorControl<H> {
    /// Begins the next run of local topics that no mirror is copying, with the cuts that the rules allow.
    /// Each has its source's topic ID, or was mirrored from a source without IDs. Each ends up in
    /// `changed.topics` or `changed.refused`. Unless this is a dry run, the mirror must not be stopped.
    ///
    /// Says whether one was refused for what the return of a node may mend.
    pub(in crate::control) async fn mirror_again(
        self: &Rc<Self>,
        mirror: &Mirror,
        topics: &[(&TopicMetadata, Arc<Topic>)],
        how: Again,
        changed: &mut TopicsChanged,
    ) -> Result<bool, AdminError> {
        let mut may_pass = false;
        for some in topics.chunks(HISTORY_TOPICS) {
            let mut locals = Vec::from_iter(some.iter().map(|(_, local)| local.clone()));
            let deadline = Instant::now() + Duration::from_millis(LEADER_WAIT_MS);
            while !locals.is_empty() {
                let mut source = self.connect(mirror).await?;
                let has_elections = source.has_several_brokers() || !self.host.image().is_lone();
                let now = self.as_they_are_now(mirror, locals, changed);
                let setbacks = self.attempt(mirror, &mut source, now, how, changed).await?;
                if !has_elections || Instant::now() > deadline {
                    may_pass |= has_elections && !setbacks.is_empty();
                    let refusals = setbacks
                        .iter()
                        .map(|(local, why)| refusal(&local.name, why));
                    changed.refused.extend(refusals);
                    break;
                }
                locals = setbacks.into_iter().map(|(local, _)| local).collect();
                if !locals.is_empty() {
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
        Ok(may_pass)
    }

    /// With their present leaders, and without those that another `start` has got to first.
    fn as_they_are_now(
        &self,
        mirror: &Mirror,
        locals: Vec<Arc<Topic>>,
        changed: &mut TopicsChanged,
    ) -> Vec<Arc<Topic>> {
        let (image, mut kept) = (self.host.image(), Vec::new());
        for local in locals {
            match image.topic_by_id(local.id) {
                Some(now) if Spell::of(now) == Spell::of(&local) => kept.push(now.clone()),
                Some(now)
                    if now
                        .running_mirror()
                        .is_some_and(|tie| tie.name == mirror.name) =>
                {
                    changed.topics.push(now.name.to_string());
                }
                _ => changed.refused.push(refusal(&local.name, CHANGED)),
            }
        }
        kept
    }

    async fn attempt(
        &self,
        mirror: &Mirror,
        source: &mut Cluster<TokioNetwork>,
        locals: Vec<Arc<Topic>>,
        how: Again,
        changed: &mut TopicsChanged,
    ) -> Result<Setbacks, AdminError> {
        let names = Vec::from_iter(locals.iter().map(|local| local.name.to_string()));
        let survey = match Survey::take(source, &names).await {
            Ok(survey) => survey,
            Err(error) if source.has_several_brokers() => {
                let reason = from_source(error).message;
                return Ok(locals.into_iter().map(|it| (it, reason.clone())).collect());
            }
            Err(error) => return Err(from_source(error)),
        };
        let mut setbacks = Setbacks::new();
        let compared = self.compare(mirror, source, &survey, locals, changed, &mut setbacks);
        let mut candidates = compared.await;
        // A topic that is refused has not been closed to its producers for a moment.
        candidates.retain(|candidate| match candidate.cuts(how) {
            Ok(cuts) if how.dry_run => {
                candidate.report(&cuts, changed);
                false
            }
            Ok(_) => true,
            Err(reason) => {
                changed.refused.push(refusal(&candidate.local.name, reason));
                false
            }
        });
        if !candidates.is_empty() {
            setbacks.extend(self.begin_runs(mirror, candidates, how, changed).await?);
        }
        Ok(setbacks)
    }

    async fn compare<'a>(
        &self,
        mirror: &Mirror,
        source: &mut Cluster<TokioNetwork>,
        survey: &'a Survey,
        locals: Vec<Arc<Topic>>,
        changed: &mut TopicsChanged,
        setbacks: &mut Setbacks,
    ) -> Vec<Candidate<'a>> {
        let (stopping, mut admitted) = (self.still_stopping(&locals).await, Vec::new());
        for local in locals {
            if let Some(Some(unknown)) = stopping.get(&*local.name) {
                let reason = unknown.clone();
                setbacks.push((local, reason));
                continue;
            }
            match self.admit_again(survey, &local, &stopping) {
                Ok(found) => admitted.push((local, found)),
                Err(reason) => changed.refused.push(refusal(&local.name, reason)),
            }
        }
        let partitions = admitted.iter().map(|(local, _)| local);
        let partitions =
            partitions.flat_map(|local| partitions_of(local).map(move |id| (local.clone(), id)));
        let partitions = Vec::from_iter(partitions);
        let pairs = self.pair_up(source, survey, &partitions).await;
        let found = self.read_pairs(mirror, source, pairs, async |logs, pair| {
            examine(logs, &pair.ours, &pair.theirs).await
        });

        let (mut found, mut candidates) = (found.await.into_iter(), Vec::new());
        for (local, source) in admitted {
            let its = Vec::from_iter(found.by_ref().take(local.partitions.len()));
            let its = its.into_iter().enumerate().map(|(index, result)| {
                result.map_err(|cause| {
                    format!("its partition {index} cannot be compared: {cause}; try again")
                })
            });
            let partitions = match its.collect::<Result<Vec<_>, _>>() {
                Ok(partitions) => partitions,
                Err(reason) => {
                    setbacks.push((local, reason));
                    continue;
                }
            };
            let logs = Vec::from_iter(partitions.iter().map(|(pair, it)| (&pair.ours, it)));
            match survey.histories.may_be_mirroring(&local.name) && is_copy_of_ours(&logs) {
                true => changed.refused.push(refusal(&local.name, COPY_OF_OURS)),
                false => candidates.push(Candidate {
                    local,
                    source,
                    partitions,
                }),
            }
        }
        candidates
    }

    /// The topics whose failover may not have written its markers everywhere, each with why that is not
    /// known, if it is not.
    async fn still_stopping(&self, locals: &[Arc<Topic>]) -> HashMap<String, Option<String>> {
        let ties = locals.iter().filter_map(|local| local.mirror.as_ref());
        let mut stopping = HashMap::new();
        for mirror in BTreeSet::from_iter(ties.map(|tie| &tie.name)) {
            let statuses = self.host.read_statuses(mirror, None).await.into_iter();
            let unfinished = statuses.filter(|it| it.state != PartitionState::Stopped);
            stopping.extend(unfinished.map(|it| (it.topic.clone(), unknown_state(&it))));
        }
        stopping
    }

    fn admit_again<'a>(
        &self,
        survey: &'a Survey,
        local: &Topic,
        stopping: &HashMap<String, Option<String>>,
    ) -> Result<&'a TopicMetadata, String> {
        if survey.histories.mirrored_from(&local.name) == Some(self.host.cluster_id()) {
            return Err(MIRRORED_BACK.to_owned());
        }
        if stopping.contains_key(&*local.name) {
            return Err("its failover has not finished; try again once it is STOPPED".to_owned());
        }
        let found = match survey.metadata.topic(&local.name) {
            Some(found) if found.error_code != 0 => {
                return Err(format!("{} for it; try again", answered(found.error_code)));
            }
            Some(found) if lists_all_partitions(found) => found,
            _ => return Err("the source does not list all of its partitions; try again".to_owned()),
        };
        let (here, there) = (local.partitions.len(), found.partitions.len());
        if here > there {
            return Err(format!(
                "it has {here} partitions here and {there} at the source; add the others there first"
            ));
        }
        Ok(found)
    }

    /// Closes the topics, and judges their logs again now that they cannot grow. Nothing here waits for the
    /// source, so producers are held up only for a moment.
    async fn begin_runs(
        &self,
        mirror: &Mirror,
        candidates: Vec<Candidate<'_>>,
        how: Again,
        changed: &mut TopicsChanged,
    ) -> Result<Setbacks, AdminError> {
        let _turn = self.altering.lock().await;
        let topics = candidates.iter().map(|it| it.local.id);
        let closed = self.close_topics(topics.collect()).await?;
        let ids = Vec::from_iter(candidates.iter().flat_map(|it| partitions_of(&it.local)));
        let mut outlines = self.host.outlines(&ids).await.into_iter();
        let (mut begun, mut records, mut setbacks) = (Vec::new(), Vec::new(), Setbacks::new());
        for mut candidate in candidates {
            let mut unread = None;
            for ((pair, _), outline) in candidate.partitions.iter_mut().zip(outlines.by_ref()) {
                match outline {
                    Ok(outline) => pair.ours = outline,
                    Err(cause) => unread = Some(format!("its log cannot be read here: {cause}")),
                }
            }
            // What was found in another leader's log says nothing about this one's.
            let moved = self.host.image().check(&Condition::led(&candidate.local));
            if let Some(reason) = unread.or(moved.err().map(|it| it.to_string())) {
                setbacks.push((candidate.local, reason));
                continue;
            }
            match candidate.cuts(how) {
                Ok(cuts) => {
                    let record = self.next_run(mirror, &candidate, &cuts);
                    records.push(closed.guard(&candidate.local, record));
                    begun.push((candidate, cuts));
                }
                Err(reason) => changed.refused.push(refusal(&candidate.local.name, reason)),
            }
        }

        let outcomes = self.decide(closed, records).await?;
        let image = self.host.image();
        for ((candidate, cuts), outcome) in begun.into_iter().zip(outcomes) {
            let name = &candidate.local.name;
            let tie = image.topic(name).and_then(|topic| topic.running_mirror());
            match outcome {
                Ok(_) => candidate.report(&cuts, changed),
                // Another `start` has got there first.
                Err(_) if tie.is_some_and(|tie| tie.name == mirror.name) => {
                    candidate.report(&[], changed);
                }
                Err(refused @ (Refusal::LeaderChanged { .. } | Refusal::Outdated(_))) => {
                    setbacks.push((candidate.local, refused.to_string()));
                }
                Err(refused) => changed.refused.push(refusal(name, refused)),
            }
        }
        Ok(setbacks)
    }

    fn next_run(&self, mirror: &Mirror, candidate: &Candidate<'_>, cuts: &[(i32, Cut)]) -> Record {
        let Candidate { local, source, .. } = candidate;
        let is_resumed = (local.mirror.as_ref()).is_some_and(|tie| tie.name == mirror.name);
        let mut partitions = grown_partitions(&self.host.image(), local, source);
        if is_resumed {
            for (partition, before) in partitions.iter_mut().zip(&local.partitions) {
                partition.mirror_from = before.mirror_from;
            }
        }
        Record::MirrorAgain(MirrorAgain {
            topic: local.id,
            after_run: local.run.number,
            at_ms: now_ms(),
            mirror: TopicMirror {
                name: mirror.name.clone(),
                desired: Desired::Mirroring,
                source_topic_id: Some(source.id).filter(|&id| id == local.id),
            },
            partitions,
            cuts: cuts.to_vec(),
        })
    }
}
