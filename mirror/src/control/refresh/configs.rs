//! Makes each mirrored topic's settings follow the source's.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use doppel_cluster::{Condition, Record, Refusal, Topic, TopicSettings};
use doppel_net::admin::PartitionState;
use doppel_net::{Cluster, ClusterMetadata};
use doppel_runtime::{TokioNetwork, TopicId};
use kafka_protocol::ResponseError;

use super::syncs::Notes;
use super::{Round, SyncKind, first_of};
use crate::control::adopt::{TOPICS_AT_ONCE, copied_settings};
use crate::source_view::{is_gone, is_same_topic};
use crate::{ControlHost, MirrorControl};

type Changes = BTreeMap<String, Option<String>>;
/// The values that the delete delay holds back from one topic, by key, each with when it was first seen.
type Held = BTreeMap<String, (String, Instant)>;
/// By a topic's ID here and its run.
pub(super) type Holds = HashMap<(TopicId, u32), Held>;

impl<H: ControlHost> MirrorControl<H> {
    pub(super) async fn sync_configs(
        self: &Rc<Self>,
        round: &mut Round<'_>,
        holds: &mut Holds,
    ) -> Result<(), String> {
        let (name, exclude) = (&round.mirror.name, &round.settings.topic_properties_exclude);
        let mut topics = self.topics_to_sync(name);
        let keys = HashSet::<_>::from_iter(topics.iter().map(|it| (it.id, it.run.number)));
        holds.retain(|key, _| keys.contains(key));
        topics.retain(|local| is_still_there(round.metadata, local));

        let (mut notes, mut problems, mut doubtful) = (Notes::default(), Vec::new(), None);
        for some in topics.chunks(TOPICS_AT_ONCE) {
            let names = Vec::from_iter(some.iter().map(|topic| topic.name.to_string()));
            let answers = round.source.topic_configs(&names).await;
            let answers = answers.map_err(|error| self.cause_at_source(name, &error))?;
            let image = self.host.image();
            let node = self.host.settings().under(&image);
            let mut due = Vec::new();
            for (local, answer) in some.iter().zip(&answers) {
                let (topic, run) = (&*local.name, local.run.number);
                let (copied, skipped) = match copied_settings(answer, exclude) {
                    Ok(copy) => copy,
                    Err(_)
                        if answer.error_code == ResponseError::UnknownTopicOrPartition.code() =>
                    {
                        continue;
                    }
                    Err(cause) => {
                        problems.push(format!("topic '{topic}': {cause}"));
                        continue;
                    }
                };
                skipped.iter().for_each(|text| notes.add(topic, text));
                let mut changes =
                    TopicSettings::changes_to_follow(&local.configs, &copied, exclude);
                let before = holds.remove(&(local.id, run)).unwrap_or_default();
                if changes.is_empty() {
                    continue;
                }
                if self.may_be_another(name, local, &mut doubtful).await {
                    let why =
                        "the source has no topic IDs, and its logs are not known to match these";
                    notes.add(
                        topic,
                        &format!("topic '{topic}' keeps its settings for now: {why}"),
                    );
                    continue;
                }
                let settings = TopicSettings::of_mirrored(&node, &image, local);
                let held = hold_back(&mut changes, &settings, &before, Instant::now());
                for (key, (value, _)) in &held {
                    let text = format!(
                        "topic '{topic}' has {key}={value} at the source, which would remove records \
                         sooner; mirror.delete.delay.ms holds that back, and a failover drops it"
                    );
                    notes.add(topic, &text);
                }
                holds.insert((local.id, run), held);
                changes.retain(|key, value| local.configs.get(key) != value.as_ref());
                if !changes.is_empty() {
                    due.push((&**local, changes));
                }
            }
            if !due.is_empty() {
                problems.extend(self.store_changes(name, round.source, due).await?);
            }
        }
        self.replace_notes(name, SyncKind::Configs, notes);
        first_of(problems)
    }

    /// Gives the refusals.
    async fn store_changes(
        self: &Rc<Self>,
        mirror: &str,
        source: &mut Cluster<TokioNetwork>,
        mut due: Vec<(&Topic, Changes)>,
    ) -> Result<Vec<String>, String> {
        // DescribeConfigs goes by name, and a topic may have been replaced since the round's Metadata.
        let names = Vec::from_iter(due.iter().map(|(local, _)| local.name.to_string()));
        let now = source.metadata(Some(&names)).await;
        let now = now.map_err(|error| self.cause_at_source(mirror, &error))?;
        due.retain(|(local, _)| is_still_there(&now, local));
        let records = due.into_iter().map(|(local, changes)| {
            let keys = Vec::from_iter(changes.keys().map(String::as_str)).join(", ");
            tracing::info!(
                "mirror {mirror} follows the source's {keys} for topic '{}'",
                local.name
            );
            let record = Record::SyncSettings {
                topic: local.id,
                run: local.run.number,
                changes,
            };
            // What a frozen node has read must not replace what its successor has.
            let (mirror, node) = (mirror.to_owned(), self.node());
            record.provided([Condition::Refreshes { mirror, node }])
        });
        let outcomes = self.host.propose(records.collect()).await?.into_iter();
        let refusals = outcomes.filter_map(|outcome| match outcome {
            // It has been stopped meanwhile, or is another node's.
            Ok(_)
            | Err(Refusal::Outdated(_) | Refusal::UnknownTopic(_) | Refusal::MirrorChanged(_)) => {
                None
            }
            Err(refusal) => Some(refusal.to_string()),
        });
        Ok(refusals.collect())
    }

    /// Without topic IDs, only its partitions can tell that a topic has been created again. The shards are
    /// asked once a refresh, for the topics that have a partition in doubt.
    async fn may_be_another(
        &self,
        mirror: &str,
        local: &Topic,
        doubtful: &mut Option<HashSet<String>>,
    ) -> bool {
        if (local.mirror.as_ref()).is_some_and(|tie| tie.source_topic_id.is_some()) {
            return false;
        }
        if doubtful.is_none() {
            let statuses = self.host.statuses(mirror, None).await.into_iter();
            // After a restart the stored state shows before the source has been heard.
            let in_doubt = statuses.filter(|it| {
                it.state != PartitionState::Mirroring
                    || it.error_message.is_some()
                    || it.lag.is_none()
            });
            *doubtful = Some(in_doubt.map(|status| status.topic).collect());
        }
        doubtful
            .as_ref()
            .is_some_and(|names| names.contains(&*local.name))
    }
}

/// The settings of a topic that has taken the name must not act on the records of this one.
fn is_still_there(metadata: &ClusterMetadata, local: &Topic) -> bool {
    let found = metadata.topic(&local.name);
    found.is_some_and(|it| is_same_topic(it, local) && !is_gone(it, local.partitions.len()))
}

/// Puts a safer value in the place of each that removes records sooner, until the source has had it for the
/// delete delay. Gives those that still wait.
fn hold_back(changes: &mut Changes, settings: &TopicSettings, before: &Held, now: Instant) -> Held {
    let delay = Duration::from_millis(settings.mirror_delete_delay_ms as u64);
    let mut held = Held::new();
    for (key, change) in changes {
        let Some(value) = change else { continue };
        let seen = before.get(key).filter(|(seen, _)| seen == value);
        let since = seen.map_or(now, |&(_, since)| since);
        if let Some(safer) = settings
            .safer_than(key, value)
            .filter(|_| now - since < delay)
        {
            held.insert(key.clone(), (std::mem::replace(value, safer), since));
        }
    }
    held
}

#[cfg(test)]
mod tests {
    use doppel_cluster::NodeSettings;

    use super::*;

    #[test]
    fn each_shorter_retention_waits_for_the_whole_delay() {
        let overrides = [("retention.ms", "900"), ("mirror.delete.delay.ms", "10000")];
        let overrides = overrides.map(|(key, value)| (key.to_owned(), value.to_owned()));
        let settings = TopicSettings::resolve(&NodeSettings::default(), &overrides.into());
        let (start, mut held) = (Instant::now(), Held::new());
        for (second, at_source, here) in [
            (0, "500", "900"),
            (9, "1", "900"),
            (18, "1", "900"),
            (19, "1", "1"),
            (20, "-1", "-1"),
        ] {
            let change = |value: &str| Changes::from([("retention.ms".into(), Some(value.into()))]);
            let mut changes = change(at_source);
            held = hold_back(
                &mut changes,
                &settings,
                &held,
                start + Duration::from_secs(second),
            );
            assert_eq!(changes, change(here), "at {second} s");
        }
    }
}
