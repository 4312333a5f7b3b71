//! One sync: read the source's positions, see which partitions can take them, and store them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{MirrorSettings, Record, Topic, TopicSettings};
use doppel_coordinator::group::{Position, SourceGroups, SourceOffset, SourceOffsets, SyncOutcome};
use doppel_net::admin::{PartitionState, PartitionStatus};
use doppel_net::{ClientError, ClusterMetadata, error_name, printable};
use doppel_runtime::limits::SYNCED_BYTES;
use doppel_runtime::{LeaderEpoch, Offset, PartitionId, TopicId};
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponseTopics;

use super::survey::{Source, Survey, refusal};
use super::{SkippedGroup, Syncer};
use crate::control::refresh::{Notes, SyncKind};
use crate::control::{ControlHost, MirrorControl, settings_of};
use crate::machine::EPOCH_MARGIN;

/// What a position is taken to weigh while it is on its way, beside its metadata.
const POSITION_BYTES: usize = 64;
/// A client may commit any number as an epoch, and following it further would leave no room for
/// the epochs of failovers.
const HIGHEST_EPOCH: i32 = i32::MAX / 2;

pub(super) enum Round {
    /// The mirror has no topic to sync.
    Idle,
    Whole,
    /// Some positions had to wait, for a reason that soon passes.
    Early(String),
}

/// The topics that are being synced, by name.
type Topics<'a> = HashMap<&'a str, &'a Arc<Topic>>;

#[derive(Default)]
struct Reading {
    /// Those that have positions in the topics.
    groups: SourceGroups,
    /// Of the topics that have positions, if any has.
    metadata: Option<ClusterMetadata>,
    /// Why some groups may be missing.
    trouble: Option<String>,
}

impl<H: ControlHost> MirrorControl<H> {
    /// Stores what it could read, even if it fails. `last_of` limits it to topics that are about to be
    /// failed over, whose positions must be final.
    pub(super) async fn sync_positions(
        self: &Rc<Self>,
        name: &str,
        syncer: &Syncer,
        last_of: Option<&[TopicId]>,
    ) -> Result<Round, String> {
        let mut link = syncer.link.lock().await;
        let image = self.host.image();
        let only = last_of.map(|topics| BTreeSet::from_iter(topics.iter().copied()));
        let topics = image.topics_of(name).filter(|topic| {
            topic.is_syncing() && only.as_ref().is_none_or(|only| only.contains(&topic.id))
        });
        let topics: Topics = topics.map(|topic| (&*topic.name, topic)).collect();
        let Some(mirror) = image.mirror(name).filter(|_| !topics.is_empty()) else {
            link.close();
            self.note_outcomes(name, syncer, &[]);
            return Ok(Round::Idle);
        };
        let settings = settings_of(mirror).map_err(|error| error.message)?;
        self.foreign_source(name).map_or(Ok(()), Err)?;
        let reading = async {
            if settings.groups_include.is_empty() {
                return Ok(Reading::default());
            }
            let source = link.open(self, mirror, &settings).await?;
            read(source, &settings, &topics, only.is_some()).await
        };
        let Reading {
            groups,
            metadata,
            trouble,
        } = reading.await.map_err(|error| {
            if matches!(error, ClientError::WrongCluster { .. }) {
                self.doubt_source(name);
            }
            error.to_string()
        })?;

        let (groups, mut early) = (Arc::new(groups), None);
        let mut outcomes = Vec::new();
        if let Some(metadata) = metadata {
            let statuses = self.host.statuses(name, None).await;
            let is_cut = |topic: &Topic| {
                let settings = TopicSettings::of_mirrored(self.host.settings(), &image, topic);
                settings.mirror_unclean_leader_election
            };
            let (ready, raises);
            (ready, raises, early) = sort_out(&groups, &topics, &statuses, &metadata, is_cut);
            if !raises.is_empty() {
                let raised = self.propose_one(Record::RaiseLeaderEpochs(raises)).await;
                raised.map_err(|error| error.message)?;
            }
            // Its successor may have stored newer ones by now.
            if !self.is_node_of(name) {
                return Ok(Round::Early(
                    "the mirror has moved to another node".to_owned(),
                ));
            }
            outcomes = self.host.store_positions(groups.clone(), ready).await?;
        }
        self.note_outcomes(name, syncer, &outcomes);
        if let Some(trouble) = trouble {
            return Err(trouble);
        }
        if only.is_none() {
            self.host.age_positions(name, groups).await?;
        }
        if let Some((group, _)) = outcomes.iter().find(|(_, it)| it.lacks_room) {
            return Err(format!("group '{}': {NO_ROOM}", printable(group)));
        }
        if outcomes.iter().any(|(_, it)| it.is_early) {
            early = Some("the node's metadata changed during the sync; try again".to_owned());
        }
        Ok(early.map_or(Round::Whole, Round::Early))
    }

    fn note_outcomes(&self, mirror: &str, syncer: &Syncer, outcomes: &[(String, SyncOutcome)]) {
        syncer.note(outcomes);
        let mut notes = Notes::default();
        for SkippedGroup { group, reason } in &*syncer.skipped.borrow() {
            notes.add(group, &format!("group '{group}' is not synced: {reason}"));
        }
        self.replace_notes(mirror, SyncKind::GroupOffsets, notes);
    }
}

async fn read(
    source: &mut Source,
    settings: &MirrorSettings,
    topics: &Topics<'_>,
    is_last: bool,
) -> Result<Reading, ClientError> {
    let mut survey = Survey::of(source, settings);
    let listed = match is_last {
        true => survey.list_all().await?,
        false => survey.list().await?,
    };
    let listed = listed.into_iter().map(|(broker, it)| (broker, it.group_id));
    let selected = Vec::from_iter(listed.filter(|(_, group)| survey.is_selected(group)));
    let (mut groups, mut bytes) = (SourceGroups::new(), 0);
    let asked = survey.ask(
        selected,
        async |source, broker, ids| source.group_offsets(broker, ids, is_last).await,
        |(_, group), answer| {
            let (offsets, code) = offsets_in(topics, answer);
            let weights = offsets
                .values()
                .map(|it| POSITION_BYTES + it.metadata.len());
            bytes += weights.sum::<usize>();
            if bytes > SYNCED_BYTES {
                return Err(format!(
                    "the source's positions take more than the limit of {SYNCED_BYTES} bytes; \
                     narrow groups.include, or split the mirror"
                ));
            }
            if !offsets.is_empty() {
                groups.insert(group.to_string(), offsets);
            }
            code.map_or(Ok(()), |code| Err(refusal(&group, code)))
        },
    );
    asked.await;
    let used = groups.values().flat_map(|offsets| offsets.keys());
    let used = BTreeSet::from_iter(used.map(|partition| partition.topic));
    let used = topics.values().filter(|topic| used.contains(&topic.id));
    let names = Vec::from_iter(used.map(|topic| topic.name.to_string()));
    // Asked last, so that it shows a topic that was created again before its offsets were read.
    let metadata = match names.is_empty() {
        true => None,
        false => Some(survey.source.metadata(Some(&names)).await?),
    };
    Ok(Reading {
        groups,
        metadata,
        trouble: survey.trouble,
    })
}

/// Also gives an error code, if one of the partitions has any.
fn offsets_in(
    topics: &Topics,
    answer: Vec<OffsetFetchResponseTopics>,
) -> (SourceOffsets, Option<i16>) {
    let (mut offsets, mut code) = (SourceOffsets::new(), None);
    for found in answer {
        let Some(topic) = topics.get(found.name.as_str()) else {
            continue;
        };
        for it in found.partitions {
            let (index, epoch) = (it.partition_index, it.committed_leader_epoch);
            if it.error_code != 0 {
                code = Some(it.error_code);
            } else if it.committed_offset >= 0 && topic.partition(index).is_some() {
                let epoch = Some(epoch).filter(|it| (0..=HIGHEST_EPOCH).contains(it));
                let position = Position {
                    offset: Offset(it.committed_offset),
                    epoch: epoch.map_or(LeaderEpoch::NONE, LeaderEpoch),
                };
                let metadata = it.metadata.as_deref().unwrap_or_default().to_owned();
                let topic = topic.id;
                let partition = PartitionId { topic, index };
                offsets.insert(partition, SourceOffset { position, metadata });
            }
        }
    }
    (offsets, code)
}

type Ready = Vec<(PartitionId, u32)>;
type Raises = Vec<(PartitionId, LeaderEpoch)>;

/// The partitions that can take their positions, the leader epochs that those need, and why another
/// has to wait. An offset means the same record on both sides only in logs that agree. That need not
/// be known yet, as under a throttle, if the topic `is_cut` otherwise: a cut pulls positions back.
fn sort_out(
    groups: &SourceGroups,
    topics: &Topics,
    statuses: &[PartitionStatus],
    source: &ClusterMetadata,
    is_cut: impl Fn(&Topic) -> bool,
) -> (Ready, Raises, Option<String>) {
    let mut epochs = BTreeMap::new();
    for (&partition, offset) in groups.values().flatten() {
        let highest = epochs.entry(partition).or_insert(LeaderEpoch::NONE);
        *highest = offset.position.epoch.max(*highest);
    }
    let (mut ready, mut raises, mut early) = (Vec::new(), Vec::new(), None);
    for status in statuses {
        let (name, index) = (&status.topic, status.partition);
        let (Some(topic), Some(there)) = (topics.get(name.as_str()), source.topic(name)) else {
            continue;
        };
        let id = PartitionId {
            topic: topic.id,
            index,
        };
        let (Some(&epoch), Some(here)) = (epochs.get(&id), topic.partition(index)) else {
            continue;
        };
        let known_id = topic.mirror.as_ref().and_then(|tie| tie.source_topic_id);
        let ids = known_id.zip(Some(there.id).filter(|id| !id.is_none()));
        if status.state == PartitionState::Failed || ids.is_some_and(|(old, new)| old != new) {
            continue;
        }
        let is_aligned = status.state == PartitionState::Mirroring;
        let may_sync = match ids {
            // It may have failed.
            _ if status.is_unread => false,
            Some(_) => is_aligned || is_cut(topic),
            // Only a fetch tells the topic from a later one of its name.
            None => is_aligned && status.lag.is_some(),
        };
        if may_sync && there.error_code == 0 {
            ready.push((id, topic.run.number));
            if epoch > here.leader_epoch {
                raises.push((id, epoch.raised_by(EPOCH_MARGIN)));
            }
        } else if early.is_none() {
            let why = match there.error_code {
                0 if status.is_unread => "its leader has not said how it stands".to_owned(),
                0 => "it has not been compared with the source's yet".to_owned(),
                code => format!("the source answers {} for it", error_name(code)),
            };
            early = Some(format!(
                "the positions in {name}-{index} cannot be synced, since {why}; see `doppel mirror \
                 describe`, and try again"
            ));
        }
    }
    (ready, raises, early)
}

const NO_ROOM: &str = "its coordinator here has no room for it; delete unused groups, raise \
                       group.coordinator.memory.bytes, or add it to groups.exclude";

impl Syncer {
    fn note(&self, outcomes: &[(String, SyncOutcome)]) {
        let skipped = outcomes.iter().filter_map(|(group, outcome)| {
            let reason = match outcome.committed_here {
                _ if outcome.has_members => "it has live members here".to_owned(),
                _ if outcome.lacks_room => NO_ROOM.to_owned(),
                0 => return None,
                count => format!(
                    "a client has committed {count} of its positions here; delete them, or the \
                     group, to have them synced again"
                ),
            };
            let group = group.clone();
            Some(SkippedGroup { group, reason })
        });
        let mut skipped = Vec::from_iter(skipped);
        skipped.sort_by(|a, b| a.group.cmp(&b.group));
        self.skipped.replace(skipped);
        if outcomes.iter().any(|(_, outcome)| outcome.is_held) {
            self.may_hold.set(true);
            self.changed.raise();
        }
    }
}
