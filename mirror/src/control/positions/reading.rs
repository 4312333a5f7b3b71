//! Reads a source's positions: first its consumer groups' offsets, and then its share groups' start offsets.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use doppel_cluster::{MirrorSettings, Topic};
use doppel_coordinator::group::{Position, SourceGroups, SourceOffset, SourceOffsets};
use doppel_net::{ClientError, ClusterMetadata};
use doppel_runtime::limits::{ASKED_GROUPS, SYNCED_BYTES};
use doppel_runtime::{LeaderEpoch, Offset, PartitionId};
use kafka_protocol::messages::GroupId;

use super::survey::{Source, Survey, is_share, refusal};

/// What a position is taken to weigh while it is on its way, beside its metadata.
const POSITION_BYTES: usize = 64;
/// A client may commit any number as an epoch, and following it further would leave no room for
/// the epochs of failovers.
const HIGHEST_EPOCH: i32 = i32::MAX / 2;

/// The topics that are being synced, by name.
pub(super) type Topics<'a> = HashMap<&'a str, &'a Arc<Topic>>;
/// Each group's own settings, or the code of the source's refusal.
pub(super) type ShareSettings = Vec<(GroupId, Result<BTreeMap<String, String>, i16>)>;

#[derive(Default)]
pub(super) struct Reading {
    /// Those that have positions in the topics.
    pub(super) groups: SourceGroups,
    /// The share groups that read the topics, even if they have no start offset yet.
    pub(super) shares: BTreeSet<String>,
    pub(super) share_settings: ShareSettings,
    /// Of the topics that have positions, if any has.
    pub(super) metadata: Option<ClusterMetadata>,
    /// Why some groups may be missing.
    pub(super) trouble: Option<String>,
}

/// One partition of an answer.
struct Found<'a> {
    topic: &'a str,
    index: i32,
    offset: i64,
    epoch: i32,
    metadata: &'a str,
    code: i16,
}

struct Gathered<'a> {
    topics: &'a Topics<'a>,
    groups: SourceGroups,
    bytes: usize,
}

impl Reading {
    pub(super) async fn of(
        source: &mut Source,
        settings: &MirrorSettings,
        topics: &Topics<'_>,
        is_last: bool,
    ) -> Result<Self, ClientError> {
        let mut survey = Survey::of(source, settings);
        let listed = match is_last {
            true => survey.list_all().await?,
            false => survey.list().await?,
        };
        let (mut of_consumers, mut of_shares) = (Vec::new(), Vec::new());
        for (broker, group) in listed
            .into_iter()
            .filter(|it| survey.is_selected(&it.1.group_id))
        {
            let kind = if is_share(&group) {
                &mut of_shares
            } else {
                &mut of_consumers
            };
            kind.push((broker, group.group_id));
        }
        let (groups, bytes) = (SourceGroups::new(), 0);
        let mut gathered = Gathered {
            topics,
            groups,
            bytes,
        };
        let asked = survey.ask(
            of_consumers,
            async |source, broker, ids| source.group_offsets(broker, ids, is_last).await,
            |(_, group), answer| {
                let found = answer.iter().flat_map(|topic| {
                    topic.partitions.iter().map(|it| Found {
                        topic: &topic.name,
                        index: it.partition_index,
                        offset: it.committed_offset,
                        epoch: it.committed_leader_epoch,
                        metadata: it.metadata.as_deref().unwrap_or_default(),
                        code: it.error_code,
                    })
                });
                gathered.add(&group, found)
            },
        );
        asked.await;

        let mut shares = Vec::new();
        let asked = survey.ask(
            of_shares,
            async |source, broker, ids| source.share_group_offsets(broker, ids).await,
            |(_, group), answer| {
                if answer
                    .iter()
                    .any(|it| topics.contains_key(it.name.as_str()))
                {
                    shares.push(group.clone());
                }
                let found = answer.iter().flat_map(|topic| {
                    topic.partitions.iter().map(|it| Found {
                        topic: &topic.name,
                        index: it.index,
                        offset: it.start_offset,
                        // The one in the answer is the last writer's, and says nothing of the records.
                        epoch: LeaderEpoch::NONE.0,
                        metadata: "",
                        code: it.error_code,
                    })
                });
                gathered.add(&group, found)
            },
        );
        asked.await;
        let mut share_settings = Vec::new();
        for some in shares.chunks(ASKED_GROUPS) {
            let answers = survey.source.group_settings(some).await;
            share_settings.extend(survey.account_for(some, answers));
        }

        let used = gathered.groups.values().flat_map(|offsets| offsets.keys());
        let used = BTreeSet::from_iter(used.map(|partition| partition.topic));
        let used = topics.values().filter(|topic| used.contains(&topic.id));
        let names = Vec::from_iter(used.map(|topic| topic.name.to_string()));
        // Asked last, so that it shows a topic that was created again before its offsets were read.
        let metadata = match names.is_empty() {
            true => None,
            false => Some(survey.source.metadata(Some(&names)).await?),
        };
        Ok(Self {
            groups: gathered.groups,
            shares: shares.iter().map(|it| it.to_string()).collect(),
            share_settings,
            metadata,
            trouble: survey.trouble,
        })
    }
}

impl Gathered<'_> {
    /// Keeps the positions that are in the topics, even if another of those has an error.
    fn add<'a>(
        &mut self,
        group: &str,
        found: impl Iterator<Item = Found<'a>>,
    ) -> Result<(), String> {
        let (mut offsets, mut code) = (SourceOffsets::new(), None);
        for it in found {
            let Some(topic) = self.topics.get(it.topic) else {
                continue;
            };
            if it.code != 0 {
                code = Some(it.code);
            } else if it.offset >= 0 && topic.partition(it.index).is_some() {
                let epoch = Some(it.epoch).filter(|it| (0..=HIGHEST_EPOCH).contains(it));
                let position = Position {
                    offset: Offset(it.offset),
                    epoch: epoch.map_or(LeaderEpoch::NONE, LeaderEpoch),
                };
                let (topic, index, metadata) = (topic.id, it.index, it.metadata.to_owned());
                self.bytes += POSITION_BYTES + metadata.len();
                offsets.insert(
                    PartitionId { topic, index },
                    SourceOffset { position, metadata },
                );
            }
        }
        if self.bytes > SYNCED_BYTES {
            return Err(format!(
                "the source's positions take more than the limit of {SYNCED_BYTES} bytes; narrow \
                 groups.include, or split the mirror"
            ));
        }
        if !offsets.is_empty() {
            self.groups.insert(group.to_owned(), offsets);
        }
        code.map_or(Ok(()), |code| Err(refusal(group, code)))
    }
}
