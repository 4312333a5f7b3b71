//! Outlines many partitions on both sides, in a few batched requests.

use std::collections::BTreeMap;
use std::sync::Arc;

use doppel_cluster::{Topic, TopicSettings};
use doppel_net::admin::{OffsetRange, PartitionHistory};
use doppel_net::{
    ClientError, Cluster, ClusterMetadata, EARLIEST, Isolation, LATEST, ListedOffset, error_name,
};
use doppel_runtime::{LeaderEpoch, NodeId, PartitionId, TokioNetwork, TopicId};

use super::history::Histories;
use super::outline::{LogOutline, SourceOutline};
use crate::control::{ControlHost, MirrorControl};

/// What the source says of some topics.
pub(super) struct Survey {
    pub(super) metadata: ClusterMetadata,
    pub(super) histories: Histories,
}

/// A local partition and the source's.
pub(super) struct Pair {
    pub(super) topic: Arc<Topic>,
    pub(super) id: PartitionId,
    pub(super) is_compacted: bool,
    pub(super) lead: Lead,
    pub(super) ours: LogOutline,
    pub(super) theirs: SourceOutline,
}

/// How to ask for a partition at the source.
#[derive(Clone, Copy)]
pub(super) struct Lead {
    pub(super) broker: NodeId,
    pub(super) epoch: LeaderEpoch,
    /// Whether a request may be fenced by `epoch`.
    pub(super) is_current: bool,
    pub(super) topic_id: TopicId,
}

pub(super) fn partitions_of(topic: &Topic) -> impl Iterator<Item = PartitionId> + use<> {
    let (topic, count) = (topic.id, topic.partitions.len() as i32);
    (0..count).map(move |index| PartitionId { topic, index })
}

pub(super) fn answered(code: i16) -> String {
    format!("the source answered {}", error_name(code))
}

impl Survey {
    pub(super) async fn take(
        source: &mut Cluster<TokioNetwork>,
        names: &[String],
    ) -> Result<Self, ClientError> {
        Ok(Self {
            metadata: source.metadata(Some(names)).await?,
            histories: Histories::ask(source, names, true).await?,
        })
    }

    fn lead(&self, local: &Topic, index: i32) -> Result<Lead, String> {
        let topic = self.metadata.topic(&local.name);
        let topic = topic.ok_or("the source does not list the topic")?;
        if topic.error_code != 0 {
            return Err(answered(topic.error_code));
        }
        let pinned = local.running_mirror().and_then(|tie| tie.source_topic_id);
        if !topic.id.is_none() && pinned.is_some_and(|id| id != topic.id) {
            return Err(format!("the source's topic has the ID {} now", topic.id));
        }
        let partition = topic.partition(index);
        let partition = partition.ok_or("the source's topic has no such partition")?;
        let leader = partition.leader;
        Ok(Lead {
            broker: leader.ok_or("the partition has no leader at the source")?,
            epoch: partition.leader_epoch,
            is_current: self.metadata.has_current_epochs,
            topic_id: topic.id,
        })
    }
}

impl<H: ControlHost> MirrorControl<H> {
    /// One result for each partition. The local side comes first, so that a mirror never seems to be
    /// ahead of a source that has all its records.
    pub(super) async fn pair_up(
        &self,
        source: &mut Cluster<TokioNetwork>,
        survey: &Survey,
        partitions: &[(Arc<Topic>, PartitionId)],
    ) -> Vec<Result<Pair, String>> {
        let ids = Vec::from_iter(partitions.iter().map(|it| it.1));
        let outlines = self.host.outlines(&ids).await;
        let leads = partitions.iter().map(|it| survey.lead(&it.0, it.1.index));
        let leads = Vec::from_iter(leads);
        let ranges = ranges(source, partitions, &leads).await;

        let node = self.host.settings().under(&self.host.image());
        let mut compacted = BTreeMap::new();
        let all = partitions.iter().zip(leads).zip(outlines).zip(ranges);
        let pairs = all.map(|((((topic, id), lead), ours), range)| {
            let (lead, history) = (lead?, survey.histories.partition(&topic.name, id.index));
            let is_compacted = compacted.entry(topic.id);
            let is_compacted = is_compacted
                .or_insert_with(|| TopicSettings::resolve(&node, &topic.configs).compacted);
            let (ours, range) = (
                ours.map_err(|cause| format!("cannot read the log here: {cause}"))?,
                range?,
            );
            check_told(&survey.histories, history, range)?;
            Ok(Pair {
                topic: topic.clone(),
                id: *id,
                is_compacted: *is_compacted,
                lead,
                ours,
                theirs: SourceOutline {
                    range,
                    has_same_id: lead.topic_id == topic.id,
                    leader_epoch: lead.epoch,
                    is_doppel: !matches!(survey.histories, Histories::NotDoppel),
                    failover: history.and_then(|it| it.failover),
                    mirror_from: history.and_then(|it| it.mirror_from),
                },
            })
        });
        pairs.collect()
    }
}

/// Around an election a doppel source may say less than it has. More would then be cut than need be, or what
/// `--from` left out there would go unnoticed.
fn check_told(
    histories: &Histories,
    history: Option<&PartitionHistory>,
    range: OffsetRange,
) -> Result<(), String> {
    match history.map(|it| it.failover) {
        None if matches!(histories, Histories::Told(_)) => {
            Err("the partition's leader at the source has not told its history".to_owned())
        }
        Some(Some(failover)) if range.to < failover.offset => Err(format!(
            "the source's high watermark is {}, and has yet to reach its failover at {}",
            range.to, failover.offset
        )),
        _ => Ok(()),
    }
}

async fn ranges(
    source: &mut Cluster<TokioNetwork>,
    partitions: &[(Arc<Topic>, PartitionId)],
    leads: &[Result<Lead, String>],
) -> Vec<Result<OffsetRange, String>> {
    let mut by_leader = BTreeMap::<NodeId, Vec<usize>>::new();
    for (number, lead) in leads.iter().enumerate() {
        if let Ok(lead) = lead {
            by_leader.entry(lead.broker).or_default().push(number);
        }
    }
    let offset = |listed: ListedOffset| match listed.error_code {
        0 if listed.offset.0 >= 0 => Ok(listed.offset),
        0 => Err("the source does not say where its log is".to_owned()),
        code => Err(answered(code)),
    };
    let mut ranges = vec![Err(String::new()); leads.len()];
    for (leader, numbers) in by_leader {
        let asked = numbers.iter().map(|&number| &partitions[number]);
        let asked = Vec::from_iter(asked.map(|(topic, id)| (topic.name.clone(), id.index)));
        let listed = async {
            let all = Isolation::ReadUncommitted;
            let starts = source.list_offsets(leader, &asked, EARLIEST, all).await?;
            let ends = source.list_offsets(leader, &asked, LATEST, all).await?;
            Ok((starts, ends))
        };
        let listed: Result<_, ClientError> = listed.await;
        for (place, number) in numbers.into_iter().enumerate() {
            let listed = listed.as_ref().map_err(ToString::to_string);
            ranges[number] = listed.and_then(|(starts, ends)| {
                let (from, to) = (offset(starts[place])?, offset(ends[place])?);
                Ok(OffsetRange { from, to })
            });
        }
    }
    ranges
}
