//! One sync: read the source's positions, see which partitions can take them, and store them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{Record, Topic, TopicSettings};
use doppel_coordinator::group::{SourceGroups, SyncOutcome};
use doppel_net::admin::{PartitionState, PartitionStatus};
use doppel_net::{ClientError, ClusterMetadata, error_name, printable};
use doppel_runtime::{LeaderEpoch, PartitionId, TopicId};

use super::reading::{Reading, Topics};
use super::stand_ins::add_stand_ins;
use super::{SkippedGroup, Syncer};
use crate::control::refresh::{Notes, SyncKind};
use crate::control::{ControlHost, MirrorControl, settings_of};
use crate::machine::EPOCH_MARGIN;

pub(super) enum Round {
    /// The mirror has no topic to sync.
    Idle,
    Whole,
    /// Some positions had to wait, for a reason that soon passes.
    Early(String),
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
            self.note_outcomes(name, syncer, Vec::new(), Vec::new());
            return Ok(Round::Idle);
        };
        let settings = settings_of(mirror).map_err(|error| error.message)?;
        self.foreign_source(name).map_or(Ok(()), Err)?;
        let reading = async {
            if settings.groups_include.is_empty() {
                return Ok(Reading::default());
            }
            let source = link.open(self, mirror, &settings).await?;
            Reading::of(source, &settings, &topics, only.is_some()).await
        };
        let Reading {
            mut groups,
            share_settings,
            unstarted,
            unserved,
            metadata,
            trouble,
        } = reading.await.map_err(|error| {
            if matches!(error, ClientError::WrongCluster { .. }) {
                self.doubt_source(name);
            }
            error.to_string()
        })?;

        let shares = BTreeSet::from_iter(unstarted.keys().cloned());
        let mut skipped =
            Vec::from_iter(unserved.iter().map(|it| SkippedGroup::new(it, NOT_SERVED)));
        if !image.has_share_groups() {
            groups.retain(|group, _| !shares.contains(group));
            skipped.extend(
                shares
                    .iter()
                    .map(|it| SkippedGroup::new(it, NO_SHARE_GROUPS)),
            );
        }
        let statuses = match metadata {
            Some(_) => self.host.statuses(name, None).await,
            None => Vec::new(),
        };
        add_stand_ins(&mut groups, &unstarted, &share_settings, &statuses, &image);
        let (groups, shares, mut early) = (Arc::new(groups), Arc::new(shares), None);
        let mut outcomes = Vec::new();
        if let Some(metadata) = metadata {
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
            outcomes = self
                .host
                .store_positions(groups.clone(), shares.clone(), ready)
                .await?;
        }
        skipped.extend(outcomes.iter().filter_map(|(group, outcome)| {
            Some(SkippedGroup::new(
                group,
                why_skipped(outcome, shares.contains(group))?,
            ))
        }));
        if outcomes.iter().any(|(_, outcome)| outcome.is_held) {
            syncer.may_hold.set(true);
            syncer.changed.raise();
        }
        let unset = self
            .copy_share_settings(name, share_settings, &skipped)
            .await;
        self.note_outcomes(name, syncer, skipped, unset);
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

    /// `unset` has what is to be said of share groups' settings, by group.
    fn note_outcomes(
        &self,
        mirror: &str,
        syncer: &Syncer,
        mut skipped: Vec<SkippedGroup>,
        unset: Vec<(String, String)>,
    ) {
        skipped.sort_by(|a, b| a.group.cmp(&b.group));
        let mut notes = Notes::default();
        for SkippedGroup { group, reason } in &skipped {
            notes.add(group, &format!("group '{group}' is not synced: {reason}"));
        }
        unset
            .iter()
            .for_each(|(group, text)| notes.add(group, text));
        syncer.skipped.replace(skipped);
        self.replace_notes(mirror, SyncKind::GroupOffsets, notes);
    }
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

const NOT_SERVED: &str = "the source has share groups switched off, and gives no start offsets; add it to groups.exclude";

const NO_SHARE_GROUPS: &str = "share groups need share.version 1 here; run `doppel cluster upgrade`, and after a failover also `doppel group reset --share`";

fn why_skipped(outcome: &SyncOutcome, is_share: bool) -> Option<String> {
    Some(match outcome.committed_here {
        _ if outcome.is_other_kind => {
            let [there, here] = if is_share {
                ["share", "consumer"]
            } else {
                ["consumer", "share"]
            };
            format!(
                "it is a {there} group at the source and a {here} group here; delete the one here, or add \
                 it to groups.exclude"
            )
        }
        _ if outcome.has_members => "it has live members here".to_owned(),
        _ if outcome.lacks_room => NO_ROOM.to_owned(),
        0 => return None,
        count => format!(
            "a client has committed {count} of its positions here; delete them, or the group, to have them \
             synced again"
        ),
    })
}

impl SkippedGroup {
    fn new(group: &str, reason: impl Into<String>) -> Self {
        let (group, reason) = (group.to_owned(), reason.into());
        Self { group, reason }
    }
}
