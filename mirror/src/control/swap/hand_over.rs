//! `reverse`, on the source: it closes topics, reports their ends, and reopens them.
//!
//! A ticket is a version of the metadata. A cancellation that was held up on its way shows an old one, and
//! so cannot reopen what a later `reverse` relies on being closed, whichever nodes the two have reached.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{Condition, Mark, Record, Refusal, Topic, is_internal_topic};
use doppel_net::admin::{
    AdminError, HandOver, HandOverAction, HandedOver, LogEnds, PartitionState, ReclaimTopics, Role,
    TopicsChanged,
};
use doppel_net::printable;
use doppel_runtime::limits::NAME_BYTES;
use doppel_runtime::{Offset, TopicId};
use kafka_protocol::ResponseError::{InvalidRequest, KafkaStorageError};

use super::drain::{Statuses, names_of, partition_ids};
use super::opposite::described;
use crate::control::{ControlHost, MirrorControl, check_matches, parse_topics, refuse};

impl<H: ControlHost> MirrorControl<H> {
    pub async fn hand_over(self: &Rc<Self>, request: HandOver) -> Result<HandedOver, AdminError> {
        let HandOver { to, topics, action } = request;
        if to.is_empty() || to.len() > NAME_BYTES || to == self.host.cluster_id() {
            let message = "topics can be handed only to another cluster; give its ID";
            return Err(refuse(InvalidRequest, message));
        }
        let mut opposite = None;
        let turn = match action {
            HandOverAction::Look | HandOverAction::Plan(_) => None,
            _ => Some(self.swaps.handing.lock().await),
        };
        match action {
            HandOverAction::Look => {}
            HandOverAction::Plan(wish) => {
                opposite = Some(self.plan_opposite(&to, &wish, &self.known(&topics)).await?);
            }
            HandOverAction::Close => self.close(&to, &topics).await?,
            HandOverAction::Reopen { ticket } => {
                self.reopen(&self.handed(&to, &topics), ticket).await?;
            }
            HandOverAction::Mirror {
                wish,
                config,
                selection,
            } => {
                let closed = self.handed(&to, &topics);
                self.start_opposite(&to, &wish, config, selection, &closed)
                    .await?;
            }
        }
        drop(turn);
        let ticket = self.host.image().version();
        // In this order, since a transaction's markers reach its topics and its groups one by one.
        let roles = self.roles(&to, &topics).await?;
        let (closed, mut pending_groups) = (names_of(&self.handed(&to, &topics)), Vec::new());
        if !closed.is_empty() {
            let pending = self.host.pending_groups(closed.into_iter().collect()).await;
            // That holds up the drain, and not a cancellation.
            pending_groups = pending.unwrap_or_else(|cause| vec![format!("perhaps any ({cause})")]);
        }
        Ok(HandedOver {
            roles,
            pending_groups,
            opposite,
            ticket,
        })
    }

    pub async fn reclaim(
        self: &Rc<Self>,
        request: ReclaimTopics,
    ) -> Result<TopicsChanged, AdminError> {
        let list = parse_topics(Some(&request.topics))?.expect("there is a list");
        let _turn = self.swaps.handing.lock().await;
        let image = self.host.image();
        let names = image.topics().map(|topic| &*topic.name);
        let mut warnings = check_matches(&list, names, "this cluster")?;
        let mut closed = Vec::new();
        for topic in image.topics().filter(|topic| list.matches(&topic.name)) {
            if topic.handed_to.is_some() {
                closed.push(topic.clone());
            } else if let Some(tie) = topic
                .running_mirror()
                .filter(|_| list.has_name(&topic.name))
            {
                warnings.push(format!(
                    "topic '{0}' belongs to mirror '{1}'; `doppel mirror stop {1} --topics {0}` makes \
                     it writable",
                    topic.name, tie.name
                ));
            }
        }
        self.reopen(&closed, image.version()).await?;
        Ok(TopicsChanged {
            topics: names_of(&closed),
            warnings,
            ..TopicsChanged::default()
        })
    }

    async fn close(&self, to: &str, ids: &[TopicId]) -> Result<(), AdminError> {
        let image = self.host.image();
        for (&id, role) in ids.iter().zip(self.roles(to, ids).await?) {
            let reason = match role {
                Role::Writable(_) | Role::Closed(_) => continue,
                Role::Mirrored { .. } => "it is mirrored from that cluster".to_owned(),
                Role::Unavailable(reason) => reason,
            };
            let topic = image.topic_by_id(id);
            let name = topic.map_or(id.to_string(), |topic| topic.name.to_string());
            let message = format!("topic '{name}' cannot be handed over: {reason}");
            return Err(refuse(InvalidRequest, message));
        }
        let (count, topics) = (ids.len(), ids.to_vec());
        let mark = Mark::HandOver {
            topics,
            to: to.to_owned(),
        };
        self.propose_one(Record::Mark(mark)).await?;
        let to = printable(to);
        tracing::info!("topics are being handed to cluster {to}, and refuse records: {count}");
        Ok(())
    }

    async fn reopen(&self, closed: &[Arc<Topic>], version: u64) -> Result<(), AdminError> {
        if !closed.is_empty() {
            let topics = Vec::from_iter(closed.iter().map(|topic| topic.id));
            let conditions = topics
                .iter()
                .map(|&topic| Condition::HandedBy { topic, version });
            let conditions = Vec::from_iter(conditions);
            let record = Record::HandOverTopics { topics, to: None }.provided(conditions);
            self.propose(vec![record])
                .await?
                .remove(0)
                .map_err(|refusal| match refusal {
                    Refusal::Outdated(_) => refuse(
                        InvalidRequest,
                        "a `reverse` has begun meanwhile; repeat the command",
                    ),
                    refusal => refuse(InvalidRequest, refusal),
                })?;
            let count = closed.len();
            tracing::info!("topics that were being handed over take records again: {count}");
        }
        Ok(())
    }

    fn known(&self, ids: &[TopicId]) -> Vec<Arc<Topic>> {
        let image = self.host.image();
        Vec::from_iter(ids.iter().filter_map(|&id| image.topic_by_id(id).cloned()))
    }

    fn handed(&self, to: &str, ids: &[TopicId]) -> Vec<Arc<Topic>> {
        let mut topics = self.known(ids);
        topics.retain(|topic| topic.handed_to.as_deref() == Some(to));
        topics
    }

    async fn roles(&self, to: &str, ids: &[TopicId]) -> Result<Vec<Role>, AdminError> {
        let image = self.host.image();
        let topics = Vec::from_iter(ids.iter().map(|&id| image.topic_by_id(id)));
        let (mut statuses, mut logs, mut count) = (HashMap::new(), Vec::new(), 0);
        for topic in topics.iter().flatten() {
            count += topic.partitions.len();
            if count > image.partition_count() {
                return Err(refuse(InvalidRequest, "name each topic only once"));
            }
            if let Some(tie) = topic
                .mirror
                .as_ref()
                .filter(|it| !statuses.contains_key(&it.name))
            {
                statuses.insert(tie.name.clone(), self.statuses_by_topic(&tie.name).await);
            }
            if topic.running_mirror().is_none() {
                logs.extend(partition_ids(topic));
            }
        }
        let mut logs = self.host.log_ends(logs).await.into_iter();

        let mut roles = Vec::new();
        for topic in topics {
            let Some(topic) = topic else {
                let reason = "it has been deleted there, or created again";
                roles.push(Role::Unavailable(reason.to_owned()));
                continue;
            };
            let statuses = topic.mirror.as_ref().map(|tie| &statuses[&tie.name]);
            if let Some((tie, statuses)) = topic.running_mirror().zip(statuses) {
                let mirror = image.mirror(&tie.name);
                roles.push(match mirror.filter(|it| it.source_cluster_id == to) {
                    Some(mirror) => Role::Mirrored {
                        by: described(mirror),
                        pending: statuses.first_not(topic, |state| {
                            matches!(state, PartitionState::Mirroring | PartitionState::Paused)
                        }),
                        failed: statuses.first_not(topic, |it| it != PartitionState::Failed),
                    },
                    None => Role::Unavailable(format!(
                        "its mirror '{}' copies it from a third cluster; reverse or stop that first",
                        tie.name
                    )),
                });
                continue;
            }
            let is_closed = topic.handed_to.is_some();
            let ends = logs.by_ref().take(topic.partitions.len());
            // A closed topic must show as such, or it could not be reopened.
            let ends = Vec::from_iter(ends.map(|ends| match ends {
                Err(cause) if is_closed => Ok(unknown_ends(cause)),
                ends => ends,
            }));
            let ends = ends
                .into_iter()
                .collect::<Result<_, _>>()
                .map_err(|cause| {
                    let message = format!("topic '{}' cannot be read: {cause}", topic.name);
                    refuse(KafkaStorageError, message)
                })?;
            roles.push(match (topic.handed_to.as_deref(), unfit(topic, statuses)) {
                (Some(other), _) if other != to => Role::Unavailable(format!(
                    "it is being handed to cluster {}; finish or cancel that `reverse`",
                    printable(other)
                )),
                (Some(_), _) => Role::Closed(ends),
                (None, Some(reason)) => Role::Unavailable(reason),
                (None, None) => Role::Writable(ends),
            });
        }
        Ok(roles)
    }
}

/// A caller that does not know of doubts waits for it to close.
fn unknown_ends(cause: String) -> LogEnds {
    LogEnds {
        start: Offset(0),
        end: Offset(i64::MAX),
        open_producer: None,
        writable: true,
        doubt: Some(cause),
    }
}

/// Why a topic that no mirror is copying cannot be closed.
fn unfit(topic: &Topic, statuses: Option<&Statuses>) -> Option<String> {
    if is_internal_topic(&topic.name) {
        return Some("it is internal".to_owned());
    }
    // A failover that is under way still writes.
    let late = statuses?.first_not(topic, |state| state == PartitionState::Stopped)?;
    Some(format!("{late}; wait until it has stopped"))
}
