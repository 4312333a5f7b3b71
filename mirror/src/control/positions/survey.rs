//! Puts a question to the coordinators of many groups, and goes on past those that fail.

use std::collections::{BTreeMap, HashSet};

use doppel_cluster::{MirrorSettings, OFFSETS_TOPIC};
use doppel_net::{
    ClientError, Cluster, ClusterMetadata, GroupAnswers, WireError, error_name, printable,
};
use doppel_runtime::limits::{ASKED_GROUPS, LISTED_GROUP_BYTES};
use doppel_runtime::{LeaderEpoch, NodeId, TokioNetwork};
use kafka_protocol::ResponseError::{
    self, GroupAuthorizationFailed, GroupIdNotFound, InvalidRequest, NotCoordinator,
};
use kafka_protocol::messages::GroupId;
use kafka_protocol::messages::list_groups_response::ListedGroup;

/// What a listed group is taken to weigh, beside its strings.
const GROUP_BYTES: usize = 256;

pub(super) type Source = Cluster<TokioNetwork>;

/// A group, and the broker that is taken for its coordinator.
pub(super) type Placed = (NodeId, GroupId);

pub(super) struct Survey<'a> {
    pub(super) source: &'a mut Source,
    settings: &'a MirrorSettings,
    /// The first thing that went wrong.
    pub(super) trouble: Option<String>,
}

impl<'a> Survey<'a> {
    pub(super) fn of(source: &'a mut Source, settings: &'a MirrorSettings) -> Self {
        Self {
            source,
            settings,
            trouble: None,
        }
    }

    pub(super) fn is_selected(&self, group: &str) -> bool {
        self.settings.groups_include.matches(group) && !self.settings.groups_exclude.matches(group)
    }

    /// Like [`Self::list`], but without trouble it has missed no group. No broker lists those of a
    /// partition of `__consumer_offsets` that has no leader, or that moves to one that has been asked.
    pub(super) async fn list_all(&mut self) -> Result<Vec<(NodeId, ListedGroup)>, ClientError> {
        // Old brokers create an internal topic that is asked for by name, whatever the request says.
        let before = coordinators(&self.source.metadata(None).await?);
        let listed = self.list().await?;
        if let Some((index, ..)) = before.iter().find(|(_, leader, _)| leader.is_none()) {
            self.fail(format!(
                "{OFFSETS_TOPIC}-{index} has no leader at the source, so its groups cannot be read; \
                 bring one of its brokers back"
            ));
        } else if !before.is_empty() {
            let names = [OFFSETS_TOPIC.to_owned()];
            if coordinators(&self.source.metadata(Some(&names)).await?) != before {
                self.fail("a group coordinator of the source moved during the look; try again");
            }
        }
        Ok(listed)
    }

    /// A broker lists the groups that it coordinates, which saves asking who does.
    pub(super) async fn list(&mut self) -> Result<Vec<(NodeId, ListedGroup)>, ClientError> {
        let brokers = self.source.metadata(Some(&[])).await?.brokers;
        if brokers.is_empty() {
            self.source.ask_elsewhere();
            self.fail("a broker of the source is still starting, and knows no others");
        }
        let (mut listed, mut seen, mut bytes) = (Vec::new(), HashSet::new(), 0);
        for &broker in brokers.keys() {
            match self.source.list_groups(broker).await {
                Ok(mut groups) => {
                    groups.retain(|it| seen.insert(it.group_id.clone()));
                    bytes += groups.iter().map(weight).sum::<usize>();
                    if bytes > LISTED_GROUP_BYTES {
                        self.fail(format!(
                            "the source's groups take more than the limit of {LISTED_GROUP_BYTES} \
                             bytes; delete unused ones there"
                        ));
                        break;
                    }
                    listed.extend(groups.into_iter().map(|group| (broker, group)));
                }
                Err(error @ ClientError::WrongCluster { .. }) => return Err(error),
                Err(error) => self.fail(error),
            }
        }
        Ok(listed)
    }

    /// Gives `take` the answer for each group that still exists.
    pub(super) async fn ask<T>(
        &mut self,
        groups: Vec<Placed>,
        call: impl AsyncFn(&mut Source, NodeId, &[GroupId]) -> GroupAnswers<T>,
        mut take: impl FnMut(Placed, T) -> Result<(), String>,
    ) {
        let (moved, mut found) = (self.ask_at(groups, &call, &mut take).await, Vec::new());
        for groups in moved.chunks(ASKED_GROUPS) {
            let answers = self.source.find_coordinators(groups).await;
            for (group, answer) in self.account_for(groups, answers) {
                match answer {
                    Ok(broker) => found.push((broker, group)),
                    Err(code) => self.fail(refusal(&group, code)),
                }
            }
        }
        if let Some(group) = self.ask_at(found, &call, &mut take).await.first() {
            self.fail(refusal(group, NotCoordinator.code()));
        }
    }

    /// Gives back the groups that have another coordinator.
    async fn ask_at<T>(
        &mut self,
        groups: Vec<Placed>,
        call: &impl AsyncFn(&mut Source, NodeId, &[GroupId]) -> GroupAnswers<T>,
        take: &mut impl FnMut(Placed, T) -> Result<(), String>,
    ) -> Vec<GroupId> {
        let (mut by_broker, mut moved) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (broker, group) in groups {
            by_broker.entry(broker).or_default().push(group);
        }
        for (&broker, groups) in &by_broker {
            let (mut rest, mut at_once) = (&groups[..], ASKED_GROUPS);
            while !rest.is_empty() {
                let (asked, later) = rest.split_at(at_once.min(rest.len()));
                let answers = call(self.source, broker, asked).await;
                if asked.len() > 1 && is_too_much(&answers) {
                    at_once = asked.len() / 2;
                    continue;
                }
                let is_down = answers.as_ref().is_err_and(ClientError::is_unreachable);
                rest = if is_down { &[] } else { later };
                for (group, answer) in self.account_for(asked, answers) {
                    let taken = match answer {
                        Ok(value) => take((broker, group), value),
                        Err(code) if code == GroupIdNotFound.code() => Ok(()),
                        Err(code) if self.is_hidden(&group, code) => Ok(()),
                        Err(code) if code == NotCoordinator.code() => {
                            moved.push(group);
                            Ok(())
                        }
                        Err(code) => Err(refusal(&group, code)),
                    };
                    taken.unwrap_or_else(|cause| self.fail(cause));
                }
            }
        }
        moved
    }

    /// Keeps one answer for each group that was asked about, and notes those that have none.
    pub(super) fn account_for<T>(
        &mut self,
        asked: &[GroupId],
        answers: GroupAnswers<T>,
    ) -> Vec<(GroupId, Result<T, i16>)> {
        let mut answers = answers.unwrap_or_else(|error| {
            self.fail(error);
            Vec::new()
        });
        let mut open: HashSet<&GroupId> = asked.iter().collect();
        answers.retain(|(group, _)| open.remove(group));
        if let Some(group) = asked.iter().find(|group| open.contains(group)) {
            let group = printable(group);
            self.fail(format!(
                "the source's answer leaves out group '{group}'; check any proxy before it"
            ));
        }
        answers
    }

    /// A group that is not synced need not be open to the mirror.
    fn is_hidden(&self, group: &str, code: i16) -> bool {
        code == GroupAuthorizationFailed.code() && !self.is_selected(group)
    }

    fn fail(&mut self, cause: impl ToString) {
        self.trouble.get_or_insert_with(|| cause.to_string());
    }
}

/// The selected groups that a source lists, and does not let the mirror describe. Sorted.
pub(in crate::control) async fn denied_groups(
    source: &mut Source,
    settings: &MirrorSettings,
) -> Result<Vec<String>, ClientError> {
    let mut survey = Survey::of(source, settings);
    let listed = survey.list().await?.into_iter().map(|(_, it)| it.group_id);
    let selected = Vec::from_iter(listed.filter(|group| survey.is_selected(group)));
    let mut denied = Vec::new();
    for groups in selected.chunks(ASKED_GROUPS) {
        let answers = source.find_coordinators(groups).await?.into_iter();
        let answers = answers.filter(|it| it.1 == Err(GroupAuthorizationFailed.code()));
        denied.extend(answers.map(|(group, _)| printable(&group).into_owned()));
    }
    denied.sort_unstable();
    Ok(denied)
}

/// A source too old to give types has none.
pub(super) fn is_share(group: &ListedGroup) -> bool {
    group.group_type.eq_ignore_ascii_case("share")
}

fn weight(group: &ListedGroup) -> usize {
    let strings = [&group.protocol_type, &group.group_state, &group.group_type];
    GROUP_BYTES + group.group_id.len() + strings.iter().map(|it| it.len()).sum::<usize>()
}

/// Empty if no group has been used yet, or the mirror may not describe the topic.
fn coordinators(metadata: &ClusterMetadata) -> Vec<(i32, Option<NodeId>, LeaderEpoch)> {
    let topic = metadata.topic(OFFSETS_TOPIC).into_iter();
    let partitions = topic.flat_map(|topic| &topic.partitions);
    Vec::from_iter(partitions.map(|it| (it.index, it.leader, it.leader_epoch)))
}

/// Whether an answer has met a limit on its size, here or at a source that is doppel.
fn is_too_much<T>(answers: &GroupAnswers<T>) -> bool {
    match answers {
        Ok(answers) => answers
            .iter()
            .any(|(_, answer)| answer.as_ref().err() == Some(&InvalidRequest.code())),
        Err(ClientError::Malformed { cause, .. }) => *cause == WireError::TooManyElements,
        Err(error) => matches!(error, ClientError::Oversized { .. }),
    }
}

pub(super) fn refusal(group: &str, code: i16) -> String {
    let remedy = match ResponseError::try_from_code(code) {
        Some(ResponseError::UnstableOffsetCommit) => {
            "a transaction there has not ended; wait for it, or stop its producer"
        }
        Some(GroupAuthorizationFailed) => {
            "allow Describe on the group, or add it to groups.exclude"
        }
        Some(ResponseError::TopicAuthorizationFailed) => {
            "allow Describe on its topics, or add it to groups.exclude"
        }
        _ => "if that lasts, check the group's coordinator there",
    };
    let (error, group) = (error_name(code), printable(group));
    format!("the source answers {error} for group '{group}': {remedy}")
}
