//! Reads a source's positions: first its consumer groups' offsets, and then its share groups' start offsets.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use doppel_cluster::{MirrorSettings, Topic};
use doppel_coordinator::group::{Position, SourceGroups, SourceOffset, SourceOffsets};
use doppel_net::{ClientError, ClusterMetadata, GroupAnswers};
use doppel_runtime::limits::{ASKED_GROUPS, SYNCED_BYTES};
use doppel_runtime::{LeaderEpoch, Offset, PartitionId};
use kafka_protocol::ResponseError::UnsupportedVersion;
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
    /// Those that have positions in the topics, and all of `unstarted`.
    pub(super) groups: SourceGroups,
    pub(super) share_settings: ShareSettings,
    /// Every share group that reads the topics, with the partitions in which the source gives no start offset.
    pub(super) unstarted: BTreeMap<String, Vec<PartitionId>>,
    /// Share groups that the source lists, although it has them switched off.
    pub(super) unserved: Vec<String>,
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

        let (mut shares, mut unstarted, mut unserved) = (Vec::new(), BTreeMap::new(), Vec::new());
        let asked = survey.ask(
            of_shares,
            async |source, broker, ids| {
                if_served(ids, source.share_group_offsets(broker, ids).await)
            },
            |(_, group), answer| {
                let Some(answer) = answer else {
                    unserved.push(group.to_string());
                    return Ok(());
                };
                if !answer
                    .iter()
                    .any(|it| topics.contains_key(it.name.as_str()))
                {
                    return Ok(());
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
                let partitions = found.clone().filter(|it| it.code == 0 && it.offset < 0);
                let partitions = partitions.filter_map(|it| {
                    let topic = topics
                        .get(it.topic)
                        .filter(|topic| topic.partition(it.index).is_some())?;
                    Some(PartitionId {
                        topic: topic.id,
                        index: it.index,
                    })
                });
                let partitions = Vec::from_iter(partitions);
                gathered.bytes += POSITION_BYTES * partitions.len();
                let added = gathered.add(&group, found);
                if gathered.bytes <= SYNCED_BYTES {
                    // Even without offsets, so that a consumer group of its name is found.
                    gathered.groups.entry(group.to_string()).or_default();
                    unstarted.insert(group.to_string(), partitions);
                    shares.push(group);
                }
                added
            },
        );
        asked.await;
        let mut share_settings = Vec::new();
        for some in shares.chunks(ASKED_GROUPS) {
            let answers = survey.source.group_settings(some).await;
            share_settings.extend(survey.account_for(some, answers));
        }

        let used = gathered.groups.values().flat_map(|offsets| offsets.keys());
        let used = used.chain(unstarted.values().flatten());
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
            share_settings,
            unstarted,
            unserved,
            metadata,
            trouble: survey.trouble,
        })
    }
}

/// `None` for each group of a source that does not serve share groups.
fn if_served<T>(asked: &[GroupId], answers: GroupAnswers<T>) -> GroupAnswers<Option<T>> {
    if matches!(answers, Err(ClientError::Unsupported { .. })) {
        return Ok(asked.iter().map(|id| (id.clone(), Ok(None))).collect());
    }
    let answers = answers?.into_iter().map(|(id, answer)| match answer {
        Err(code) if code == UnsupportedVersion.code() => (id, Ok(None)),
        answer => (id, answer.map(Some)),
    });
    Ok(answers.collect())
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
                    SourceOffset::new(position, metadata),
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

#[test]
fn a_source_that_has_share_groups_switched_off_is_no_error() {
    let asked = ["off", "on", "busy"].map(|it| GroupId(it.into()));
    let answers = [Err(UnsupportedVersion.code()), Ok(7), Err(14)];
    let found = |answers| {
        Vec::from_iter(
            if_served(&asked, answers)
                .unwrap()
                .into_iter()
                .map(|it| it.1),
        )
    };
    let answers = Ok(asked.iter().cloned().zip(answers).collect());
    assert_eq!(found(answers), [Ok(None), Ok(Some(7)), Err(14)]);
    let lacking = ClientError::Unsupported {
        address: String::new(),
        api_key: 90,
        ours: 0..=0,
        theirs: None,
    };
    assert_eq!(found(Err(lacking)), [Ok(None); 3]);
}
