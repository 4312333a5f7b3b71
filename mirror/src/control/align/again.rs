//! Mirrors a topic that is writable here: a failback, or a start after a stop.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{Cut, Desired, Mirror, MirrorAgain, Partition, Record, Topic, TopicMirror};
use doppel_net::admin::{AdminError, PartitionState, TopicsChanged};
use doppel_net::{Cluster, TopicMetadata};
use doppel_runtime::limits::HISTORY_TOPICS;
use doppel_runtime::{LeaderEpoch, TokioNetwork, now_ms};
use kafka_protocol::ResponseError;

use super::candidate::Candidate;
use super::start_rules::{examine, is_copy_of_ours};
use super::survey::{Survey, answered, partitions_of};
use super::{Again, MIRRORED_BACK};
use crate::control::adopt::{lists_all_partitions, refusal};
use crate::control::{ControlHost, MirrorControl, from_source, refuse};
use crate::machine::EPOCH_MARGIN;

const COPY_OF_OURS: &str = "the source's copy comes from this cluster, directly or by way of another, \
    and a topic cannot be mirrored back; to fail back, first run `doppel mirror stop NAME --topics TOPIC` there";

impl<H: ControlHost> MirrorControl<H> {
    /// Begins the next run of local topics that no mirror is copying, with the cuts that the rules allow.
    /// Each has its source's topic ID, or was mirrored from a source without IDs. Each ends up in
    /// `changed.topics` or `changed.refused`. Unless this is a dry run, the mirror must not be stopped.
    pub(in crate::control) async fn mirror_again(
        self: &Rc<Self>,
        mirror: &Mirror,
        topics: &[(&TopicMetadata, Arc<Topic>)],
        how: Again,
        changed: &mut TopicsChanged,
    ) -> Result<(), AdminError> {
        for some in topics.chunks(HISTORY_TOPICS) {
            let mut source = self.connect(mirror).await?;
            let locals = Vec::from_iter(some.iter().map(|(_, local)| local.clone()));
            let names = Vec::from_iter(locals.iter().map(|local| local.name.to_string()));
            let survey = Survey::take(&mut source, &names).await;
            let survey = survey.map_err(from_source)?;
            let compared = self.compare(mirror, &mut source, &survey, locals, changed);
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
                self.close_and_begin(mirror, candidates, how, changed)
                    .await?;
            }
        }
        Ok(())
    }

    async fn compare<'a>(
        &self,
        mirror: &Mirror,
        source: &mut Cluster<TokioNetwork>,
        survey: &'a Survey,
        locals: Vec<Arc<Topic>>,
        changed: &mut TopicsChanged,
    ) -> Vec<Candidate<'a>> {
        let (stopping, mut admitted) = (self.still_stopping(&locals).await, Vec::new());
        for local in locals {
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
            let checked = its.collect::<Result<Vec<_>, _>>().and_then(|partitions| {
                let logs = Vec::from_iter(partitions.iter().map(|(pair, it)| (&pair.ours, it)));
                match survey.histories.may_be_mirroring(&local.name) && is_copy_of_ours(&logs) {
                    true => Err(COPY_OF_OURS.to_owned()),
                    false => Ok(partitions),
                }
            });
            match checked {
                Ok(partitions) => candidates.push(Candidate {
                    local,
                    source,
                    partitions,
                }),
                Err(reason) => changed.refused.push(refusal(&local.name, reason)),
            }
        }
        candidates
    }

    /// The topics whose failover has not written its markers everywhere.
    async fn still_stopping(&self, locals: &[Arc<Topic>]) -> HashSet<String> {
        let ties = locals.iter().filter_map(|local| local.mirror.as_ref());
        let mut stopping = HashSet::new();
        for mirror in BTreeSet::from_iter(ties.map(|tie| &tie.name)) {
            let statuses = self.host.statuses(mirror, None).await.into_iter();
            let unfinished = statuses.filter(|it| it.state != PartitionState::Stopped);
            stopping.extend(unfinished.map(|status| status.topic));
        }
        stopping
    }

    fn admit_again<'a>(
        &self,
        survey: &'a Survey,
        local: &Topic,
        stopping: &HashSet<String>,
    ) -> Result<&'a TopicMetadata, String> {
        if survey.histories.mirrored_from(&local.name) == Some(self.host.cluster_id()) {
            return Err(MIRRORED_BACK.to_owned());
        }
        if stopping.contains(&*local.name) {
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

    /// Nothing here waits for the source, so producers are held up only for a moment.
    async fn close_and_begin(
        &self,
        mirror: &Mirror,
        candidates: Vec<Candidate<'_>>,
        how: Again,
        changed: &mut TopicsChanged,
    ) -> Result<(), AdminError> {
        let ids = Vec::from_iter(candidates.iter().flat_map(|it| partitions_of(&it.local)));
        // Or one start could reopen what another has closed.
        let _turn = self.altering.lock().await;
        let begun = match self.host.set_closed(&ids, true).await {
            Ok(()) => self.begin_runs(mirror, candidates, how, changed).await,
            Err(cause) => Err(refuse(ResponseError::NotLeaderOrFollower, cause)),
        };
        // A partition that cannot be reached is gone, or its node is shutting down.
        let _ = self.host.set_closed(&ids, false).await;
        begun
    }

    /// Judges the logs again, now that they cannot grow.
    async fn begin_runs(
        &self,
        mirror: &Mirror,
        candidates: Vec<Candidate<'_>>,
        how: Again,
        changed: &mut TopicsChanged,
    ) -> Result<(), AdminError> {
        let ids = Vec::from_iter(candidates.iter().flat_map(|it| partitions_of(&it.local)));
        let mut outlines = self.host.outlines(&ids).await.into_iter();
        let (image, mut begun, mut records) = (self.host.image(), Vec::new(), Vec::new());
        for mut candidate in candidates {
            let now = image.topic_by_id(candidate.local.id);
            let mut is_same =
                now.is_some_and(|it| it.partitions.len() == candidate.partitions.len());
            for ((pair, _), outline) in candidate.partitions.iter_mut().zip(outlines.by_ref()) {
                match outline {
                    Ok(outline) => pair.ours = outline,
                    Err(_) => is_same = false,
                }
            }
            let cuts = match is_same {
                true => candidate.cuts(how),
                false => Err("it has changed here meanwhile; try again".to_owned()),
            };
            match cuts {
                Ok(cuts) => {
                    records.push(self.next_run(mirror, &candidate, &cuts));
                    begun.push((candidate, cuts));
                }
                Err(reason) => changed.refused.push(refusal(&candidate.local.name, reason)),
            }
        }

        let outcomes = self.propose(records).await?;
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
                Err(refused) => changed.refused.push(refusal(name, refused)),
            }
        }
        Ok(())
    }

    fn next_run(&self, mirror: &Mirror, candidate: &Candidate<'_>, cuts: &[(i32, Cut)]) -> Record {
        let Candidate { local, source, .. } = candidate;
        let is_resumed = (local.mirror.as_ref()).is_some_and(|tie| tie.name == mirror.name);
        let partitions = source.partitions.iter().map(|partition| {
            let epoch = partition.leader_epoch.max(LeaderEpoch(0));
            let before = local.partition(partition.index).filter(|_| is_resumed);
            Partition {
                mirror_from: before.and_then(|before| before.mirror_from),
                ..Partition::on(self.host.settings().node_id, epoch.raised_by(EPOCH_MARGIN))
            }
        });
        Record::MirrorAgain(MirrorAgain {
            topic: local.id,
            after_run: local.run.number,
            at_ms: now_ms(),
            mirror: TopicMirror {
                name: mirror.name.clone(),
                desired: Desired::Mirroring,
                source_topic_id: Some(source.id).filter(|&id| id == local.id),
            },
            partitions: partitions.collect(),
            cuts: cuts.to_vec(),
        })
    }
}
