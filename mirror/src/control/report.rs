//! The commands that change nothing: `list`, `describe` and `verify`.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{Image, Mirror, NameList, TopicSettings};
use doppel_net::admin::{
    AdminError, DescribeMirrors, Description, MirrorSummary, PartitionState, PartitionStatus,
    TopicPartition, Verification, VerifyMirror,
};
use doppel_net::printable;
use doppel_runtime::PartitionId;
use doppel_runtime::limits::{STATUS_WAIT_MS, VERIFY_PARTITIONS};
use futures::future::{join, join_all};
use kafka_protocol::ResponseError;

use super::notes::MirrorNotes;
use super::start::left_out;
use super::swap::closed_note;
use super::{
    ControlHost, MirrorControl, check_matches, from_source, parse_topics, refuse, unknown_state,
};
use crate::verify::{RemotePartition, VerifyTarget, verify_partition};

pub struct MirrorOverview {
    pub summary: MirrorSummary,
    pub partitions: Vec<PartitionStatus>,
    /// Whether it selects topics or partitions that are none of those, and so have no lag.
    pub has_unmirrored: bool,
}

impl<H: ControlHost> MirrorControl<H> {
    pub async fn list(self: &Rc<Self>) -> Vec<MirrorSummary> {
        Vec::from_iter(self.overview().await.into_iter().map(|it| it.summary))
    }

    pub async fn overview(self: &Rc<Self>) -> Vec<MirrorOverview> {
        let image = self.host.image();
        let look = async |mirror: &Arc<Mirror>| {
            let (partitions, notes) = self.look_at(&mirror.name, None).await;
            let has_gap = (image.topics_of(&mirror.name))
                .any(|it| it.is_syncing() && notes.gap(it).is_some());
            MirrorOverview {
                has_unmirrored: has_gap || !notes.skipped_topics().is_empty(),
                summary: Self::summary(&image, mirror, &partitions, notes),
                partitions,
            }
        };
        join_all(image.mirrors().map(look)).await
    }

    fn summary(
        image: &Image,
        mirror: &Mirror,
        partitions: &[PartitionStatus],
        notes: MirrorNotes,
    ) -> MirrorSummary {
        let mut states = BTreeMap::new();
        for partition in partitions {
            *states.entry(partition.state).or_default() += 1;
        }
        let running = || {
            partitions
                .iter()
                .filter(|partition| partition.state != PartitionState::Stopped)
        };
        let error = running().find_map(|partition| {
            let (topic, index) = (&partition.topic, partition.partition);
            Some(format!(
                "{topic}-{index}: {}",
                partition.error_message.as_ref()?
            ))
        });
        let mut syncing = image
            .topics_of(&mirror.name)
            .filter(|topic| topic.is_syncing());
        let error = error.or_else(|| syncing.find_map(|topic| notes.gap(topic)));
        MirrorSummary {
            name: mirror.name.clone(),
            bootstrap_servers: mirror
                .config
                .get("bootstrap.servers")
                .cloned()
                .unwrap_or_default(),
            source_cluster_id: mirror.source_cluster_id.clone(),
            topics: image.topics_of(&mirror.name).count(),
            partitions: partitions.len(),
            states,
            lag: running()
                .next()
                .and(running().map(|partition| partition.lag).sum()),
            syncs: match mirror.stopped {
                true => notes.ended_sync_statuses(),
                false => notes.sync_statuses(),
            },
            last_metadata_at: notes.last_metadata_at,
            error_message: (notes.trouble.or(error).or(notes.reversal))
                .or_else(|| closed_note(image.topics_of(&mirror.name)))
                .or(notes.unknown),
        }
    }

    pub async fn describe(
        self: &Rc<Self>,
        request: DescribeMirrors,
    ) -> Result<Description, AdminError> {
        let image = self.host.image();
        let (mirrors, place) = match &request.name {
            Some(name) => (vec![self.mirror(name)?], format!("mirror '{name}'")),
            None => (
                image.mirrors().cloned().collect(),
                "the mirrored data".to_owned(),
            ),
        };
        let list = parse_topics(request.topics.as_deref())?;
        let mut description = Description::default();
        if let Some(list) = &list {
            let topics = mirrors
                .iter()
                .flat_map(|mirror: &Arc<Mirror>| image.topics_of(&mirror.name));
            description.warnings = check_matches(list, topics.map(|topic| &*topic.name), &place)?;
        }
        let looks = mirrors
            .iter()
            .map(|it| self.look_at(&it.name, list.clone()));
        for (mirror, (mut partitions, notes)) in mirrors.iter().zip(join_all(looks).await) {
            description.partitions.append(&mut partitions);
            let covers = |name: &str| list.as_ref().is_none_or(|list| list.matches(name));
            let covered = || {
                image
                    .topics_of(&mirror.name)
                    .filter(|topic| covers(&topic.name))
            };
            let warnings = &mut description.warnings;
            warnings.extend(notes.gaps(covered()));
            warnings.extend(covered().filter_map(|topic| {
                let starts = topic.partitions.iter().map(|it| it.mirror_from);
                left_out(&topic.name, (0..).zip(starts))
            }));
            if list.is_none() {
                warnings.extend(notes.skipped_topics());
                warnings.extend(notes.unsynced_groups());
                warnings.extend(notes.unsynced_access());
            }
            if covered().any(|topic| topic.is_syncing()) {
                warnings.extend(notes.denials());
            }
            warnings.extend(notes.reversal);
        }
        description.warnings.extend(closed_note(image.topics()));
        Ok(description)
    }

    /// All at once, so that a silent node is waited for only once.
    async fn look_at(
        self: &Rc<Self>,
        mirror: &str,
        topics: Option<NameList>,
    ) -> (Vec<PartitionStatus>, MirrorNotes) {
        let notes = self.notes(mirror, false, STATUS_WAIT_MS);
        join(self.host.statuses(mirror, topics), notes).await
    }

    pub async fn verify(&self, request: VerifyMirror) -> Result<Vec<Verification>, AdminError> {
        let mirror = self.mirror(&request.name)?;
        if request.partitions.len() > VERIFY_PARTITIONS {
            let message =
                format!("one call verifies at most {VERIFY_PARTITIONS} partitions; make several");
            return Err(refuse(ResponseError::InvalidRequest, message));
        }
        let image = self.host.image();
        let asked = request.partitions.iter().map(|wanted| &wanted.topic);
        let names = BTreeSet::from_iter(asked.filter(|name| image.topic(name).is_some()).cloned());
        let mut source = self.connect(&mirror).await?;
        let leaders = source
            .metadata(Some(&Vec::from_iter(names)))
            .await
            .map_err(from_source)?;
        let mut verifications = Vec::new();
        for TopicPartition {
            topic: name,
            partition,
        } in request.partitions
        {
            let found = async {
                let topic = image.topic(&name)?;
                let id = PartitionId {
                    topic: topic.id,
                    index: partition,
                };
                topic.partition(partition)?;
                Some((topic, id, self.host.status(&mirror.name, id).await?))
            };
            let Some((topic, id, status)) = found.await else {
                let message = format!(
                    "mirror '{}' has no partition {}-{partition}",
                    mirror.name,
                    printable(&name)
                );
                return Err(refuse(ResponseError::UnknownTopicOrPartition, message));
            };
            let ours = topic.mirror.as_ref().and_then(|tie| tie.source_topic_id);
            let theirs = leaders
                .topic(&name)
                .map(|found| found.id)
                .filter(|id| !id.is_none());
            let replaced = ours.zip(theirs).filter(|(ours, theirs)| ours != theirs);
            let replaced = replaced.map(|(ours, theirs)| {
                format!(
                    "the topic was created again at the source: its ID is {theirs} there and {ours} here"
                )
            });
            // Without its failover offset, a partition's own records would count as a difference.
            if let Some(cause) = replaced.or_else(|| unknown_state(&status)) {
                verifications.push(Verification {
                    topic: name,
                    partition,
                    error_message: Some(cause),
                    ..Verification::default()
                });
                continue;
            }
            let target = VerifyTarget {
                topic: name,
                partition,
                compacted: TopicSettings::resolve(
                    &self.host.settings().under(&self.host.image()),
                    &topic.configs,
                )
                .compacted,
                failover_offset: status.failover_offset,
            };
            let mut there =
                RemotePartition::new(&mut source, &topic.name, partition).led_as_in(&leaders);
            let mut here = self.host.local_log(id);
            verifications.push(verify_partition(&mut there, &mut here, &target).await);
        }
        Ok(verifications)
    }
}
