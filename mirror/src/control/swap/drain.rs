//! What `promote` and `reverse` share: is a partition drained, the last sync, and the stop.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{Condition, Drained, Mirror, NameList, Record, Refusal, Topic};
use doppel_net::admin::{AdminError, ObstacleKind, PartitionState, PartitionStatus};
use doppel_runtime::limits::STATUS_WAIT_MS;
use doppel_runtime::{Offset, PartitionId};
use kafka_protocol::ResponseError;

use super::obstacles::{Obstacles, some_of};
use crate::control::news::News;
use crate::control::refresh::SyncKind;
use crate::control::start::left_out;
use crate::control::{ControlHost, MirrorControl, refuse};

pub(in crate::control) fn partition_ids(
    topic: &Topic,
) -> impl Iterator<Item = PartitionId> + use<> {
    let (topic, count) = (topic.id, topic.partitions.len() as i32);
    (0..count).map(move |index| PartitionId { topic, index })
}

pub(super) fn names_of(topics: &[Arc<Topic>]) -> Vec<String> {
    Vec::from_iter(topics.iter().map(|topic| topic.name.to_string()))
}

/// A mirror's partitions by topic, as they stood at one time.
pub(super) struct Statuses(HashMap<String, HashMap<i32, PartitionStatus>>);

impl Statuses {
    pub(super) fn get(&self, topic: &str, index: i32) -> Option<&PartitionStatus> {
        self.0.get(topic)?.get(&index)
    }

    /// The first of a topic's partitions whose state fails `test`, in words.
    pub(super) fn first_not(
        &self,
        topic: &Topic,
        test: impl Fn(PartitionState) -> bool,
    ) -> Option<String> {
        let name = &topic.name;
        partition_ids(topic).find_map(|PartitionId { index, .. }| match self.get(name, index) {
            Some(status) => (!test(status.state)).then(|| in_words(status)),
            None => (!test(PartitionState::LogAlignment))
                .then(|| format!("{name}-{index} is not open yet")),
        })
    }

    /// Notes what keeps a partition from holding all of a source's log that ends at `end`.
    pub(super) fn note_lag(&self, topic: &str, index: i32, end: Offset, found: &mut Obstacles) {
        const NOT_FETCHING: &str = "the mirror is not fetching";
        let Some(status) = self.get(topic, index) else {
            let subject = format!("{topic}-{index} is not open yet");
            return found.add(ObstacleKind::State, NOT_FETCHING, subject);
        };
        // The source's end is known only on a connection that has shown the two logs to agree.
        let known = status.destination_offset.zip(status.source_offset);
        let Some((here, heard)) = known.filter(|_| status.state == PartitionState::Mirroring)
        else {
            return found.add(ObstacleKind::State, NOT_FETCHING, in_words(status));
        };
        let lag = end.max(heard) - here;
        if lag > 0 {
            let subject = format!("{topic}-{index} by {lag}");
            found.add(ObstacleKind::Lag, "the mirror is behind", subject);
        } else if end < here {
            let cause = "the source's leader has less than was mirrored from it";
            let subject = format!("{topic}-{index} ends at {end} there and at {here} here");
            found.add(ObstacleKind::Source, cause, subject);
        }
    }
}

fn in_words(status: &PartitionStatus) -> String {
    let (topic, index, state) = (&status.topic, status.partition, status.state);
    match &status.error_message {
        Some(error) => format!("{topic}-{index} is {state} ({error})"),
        None => format!("{topic}-{index} is {state}"),
    }
}

impl<H: ControlHost> MirrorControl<H> {
    pub(super) async fn statuses_by_topic(&self, mirror: &str) -> Statuses {
        let mut topics = HashMap::<_, HashMap<_, _>>::new();
        for status in self.host.read_statuses(mirror, None).await {
            let partitions = topics.entry(status.topic.clone()).or_default();
            partitions.insert(status.partition, status);
        }
        Statuses(topics)
    }

    /// Waiting does not help a topic that is paused or has failed.
    pub(super) async fn refuse_held(
        &self,
        mirror: &str,
        running: &[Arc<Topic>],
    ) -> Result<(), AdminError> {
        let statuses = self.statuses_by_topic(mirror).await;
        let failed = |topic: &Arc<Topic>| {
            let first = statuses.first_not(topic, |state| state != PartitionState::Failed);
            Some((first?, format!("{mirror} --topics {}", topic.name)))
        };
        let message = if let Some(topic) = running.iter().find(|topic| !topic.is_syncing()) {
            format!(
                "topic '{0}' is paused, so it cannot catch up; run `doppel mirror resume {mirror} \
                 --topics {0}` first",
                topic.name
            )
        } else if let Some((failed, which)) = running.iter().find_map(failed) {
            format!(
                "{failed}, so it cannot catch up; run `doppel mirror recover {which}` first, or \
                 fail over with `doppel mirror stop {which}`"
            )
        } else {
            return Ok(());
        };
        Err(refuse(ResponseError::InvalidRequest, message))
    }

    /// Also has them discovered now, since that may be a whole refresh interval away.
    pub(super) fn note_new_partitions(
        self: &Rc<Self>,
        mirror: &str,
        topic: &Topic,
        at_source: usize,
        found: &mut Obstacles,
    ) {
        let (name, here) = (&topic.name, topic.partitions.len());
        if at_source != here {
            let subject = format!("{name} has {at_source} there and {here} here");
            found.add(ObstacleKind::Lag, "the partition counts differ", subject);
            self.refresh_soon(mirror);
            self.tell_others(mirror, News::urgent());
        }
    }

    /// The logs must be drained, so that no position is held at an end that is still moving.
    pub(super) async fn last_sync(
        self: &Rc<Self>,
        mirror: &str,
        topics: &[Arc<Topic>],
    ) -> Obstacles {
        if let Err(cause) = self.refresh_now(mirror).await {
            return Obstacles::one(ObstacleKind::Sync, "the last refresh failed", cause);
        }
        match self.sync_positions_now(mirror, topics).await {
            Ok(()) => Obstacles::default(),
            Err(cause) => {
                let what = "the last sync of group offsets failed";
                Obstacles::one(ObstacleKind::Sync, what, cause)
            }
        }
    }

    /// `drained` must be as the topics were before they were seen to be drained. `list` chose them. `ticket` is
    /// that of a stored `reverse`.
    pub(super) async fn stop_drained(
        self: &Rc<Self>,
        mirror: &Mirror,
        drained: &[Arc<Topic>],
        list: Option<&NameList>,
        ticket: Option<u64>,
    ) -> Result<Obstacles, AdminError> {
        const CHANGED: &str = "a topic was added or changed at the last moment";
        // The last refresh may have found another that the list matches.
        let (image, seen) = (self.host.image(), drained.iter().map(|topic| topic.id));
        let seen = HashSet::<_>::from_iter(seen);
        let unseen = image.topics_of(&mirror.name).find(|topic| {
            let is_new = topic.running_mirror().is_some() && !seen.contains(&topic.id);
            is_new && list.is_some_and(|list| list.matches(&topic.name))
        });
        if let Some(topic) = unseen {
            return Ok(Obstacles::one(ObstacleKind::State, CHANGED, &topic.name));
        }
        // Or a power loss or an election could shorten a log after its stop has been stored.
        let ids = drained.iter().flat_map(|topic| partition_ids(topic));
        let synced = self.host.log_ends(ids.collect()).await;
        if let Some(cause) = synced
            .into_iter()
            .find_map(|it| it.map_or_else(Some, |it| it.doubt))
        {
            let what = "a log here cannot be made durable";
            return Ok(Obstacles::one(ObstacleKind::State, what, cause));
        }
        let record = Record::StopDrained {
            mirror: mirror.name.clone(),
            topics: drained.iter().map(|topic| Drained::of(topic)).collect(),
            whole_mirror: list.is_none(),
        };
        let draining = ticket.map(|ticket| Condition::Draining {
            mirror: mirror.name.clone(),
            ticket,
        });
        let record = record.provided(drained.iter().map(|it| Condition::led(it)).chain(draining));
        match self.propose(vec![record]).await?.remove(0) {
            Ok(_) => {
                self.rouse(&mirror.name);
                Ok(Obstacles::default())
            }
            Err(Refusal::Outdated(topic)) => {
                Ok(Obstacles::one(ObstacleKind::State, CHANGED, topic))
            }
            Err(refusal @ Refusal::LeaderChanged { .. }) => {
                let cause = "the logs must be looked at again";
                Ok(Obstacles::one(ObstacleKind::State, cause, refusal))
            }
            Err(refusal) => Err(refuse(ResponseError::InvalidRequest, refusal)),
        }
    }

    /// What the last syncs have left as it was, or not mirrored at all.
    pub(super) async fn left_behind(
        self: &Rc<Self>,
        mirror: &str,
        topics: &[Arc<Topic>],
        whole: bool,
    ) -> Vec<String> {
        let notes = self.notes(mirror, true, STATUS_WAIT_MS).await;
        let mut warnings = notes.gaps(topics);
        warnings.extend(notes.unsynced_share_settings());
        warnings.extend(notes.unsynced_access());
        warnings.extend(notes.failure(SyncKind::Acls));
        if whole {
            warnings.extend(notes.skipped_topics());
        }
        let statuses = self.statuses_by_topic(mirror).await;
        let (mut missed, mut damaged) = (Vec::new(), Vec::new());
        for topic in topics {
            let starts = topic.partitions.iter().map(|it| it.mirror_from);
            warnings.extend(left_out(&topic.name, (0..).zip(starts)));
            let known = partition_ids(topic).filter_map(|id| statuses.get(&topic.name, id.index));
            for it in known {
                let name = || format!("{}-{}", it.topic, it.partition);
                missed.extend((!it.missed_ranges.is_empty()).then(name));
                damaged.extend((!it.damaged_ranges.is_empty()).then(name));
            }
        }
        if !damaged.is_empty() {
            warnings.push(format!(
                "these partitions have damaged offsets, which `doppel mirror describe {mirror}` \
                 lists; keep the source until they are repaired: {}",
                some_of(&damaged)
            ));
        }
        if !missed.is_empty() {
            warnings.push(format!(
                "these partitions have missed offsets that the source deleted or compacted, which \
                 `doppel mirror describe {mirror}` lists: {}",
                some_of(&missed)
            ));
        }
        let groups = notes.skipped_groups.into_iter();
        let groups = Vec::from_iter(groups.map(|it| format!("{} ({})", it.group, it.reason)));
        if !groups.is_empty() {
            let groups = some_of(&groups);
            warnings.push(format!(
                "the offsets of these groups are not synced: {groups}"
            ));
        }
        warnings
    }
}
