//! Folds the records that begin a topic's next run, and those that hold within one run only.

use std::collections::BTreeMap;

use doppel_runtime::limits::REMEMBERED_CUTS;
use doppel_runtime::{Offset, TopicId};

use super::apply::Outcome;
use super::apply_topics::check_partitions;
use super::{
    Applied, Changes, Cut, Image, MirrorAgain, Partition, Refusal, Run, SettingsOf, Topic,
};

impl Image {
    pub(super) fn mirror_again(&mut self, again: &MirrorAgain, changes: &mut Changes) -> Outcome {
        check_partitions(&again.partitions)?;
        if self.known_mirror(&again.mirror.name)?.stopped {
            return Err(Refusal::MirrorStopped(again.mirror.name.clone()));
        }
        let mut topic = self.known_topic(again.topic)?.clone();
        topic.check_not_mirroring()?;
        check_run(&topic, again.after_run)?;
        let held = topic.partitions.len();
        self.check_room(again.partitions.len().saturating_sub(held))?;
        for (index, partition) in topic.partitions.iter_mut().enumerate() {
            let floor = again.partitions.get(index).map(|it| it.leader_epoch);
            partition.leader_epoch = partition
                .leader_epoch
                .max(floor.unwrap_or(partition.leader_epoch));
            partition.mirror_from = again.partitions.get(index).and_then(|it| it.mirror_from);
        }
        topic.partitions.extend(
            again
                .partitions
                .iter()
                .skip(held)
                .map(|it| self.settled(it)),
        );
        add_cuts(self, &mut topic, &again.cuts)?;
        topic.run = Run {
            number: topic.run.number + 1,
            began_at_ms: again.at_ms,
        };
        (topic.mirror, topic.handed_to) = (Some(again.mirror.clone()), None);
        Ok(self.change_topics([topic], changes))
    }

    pub(super) fn cut(
        &mut self,
        id: TopicId,
        run: u32,
        cuts: &[(i32, Cut)],
        changes: &mut Changes,
    ) -> Outcome {
        let mut topic = self.mirrored_in(id, run)?.clone();
        add_cuts(self, &mut topic, cuts)?;
        Ok(self.change_topics((!cuts.is_empty()).then_some(topic), changes))
    }

    pub(super) fn skip(
        &mut self,
        id: TopicId,
        run: u32,
        offsets: &[(i32, Offset)],
        changes: &mut Changes,
    ) -> Outcome {
        let before = self.mirrored_in(id, run)?;
        let mut topic = before.clone();
        for &(index, offset) in offsets {
            partition_mut(&mut topic, index)?.mirror_from = Some(offset);
        }
        let changed = (topic != *before).then_some(topic);
        Ok(self.change_topics(changed, changes))
    }

    pub(super) fn sync_settings(
        &mut self,
        id: TopicId,
        run: u32,
        edits: &BTreeMap<String, Option<String>>,
        changes: &mut Changes,
    ) -> Outcome {
        match self.mirrored_in(id, run)?.is_syncing() {
            true => self.alter(&SettingsOf::Topic(id), edits, changes),
            false => Ok(Applied::Unchanged),
        }
    }

    pub(super) fn hand_over(
        &mut self,
        ids: &[TopicId],
        to: &Option<String>,
        changes: &mut Changes,
    ) -> Outcome {
        let mut topics = Vec::new();
        for &id in ids {
            let topic = self.known_topic(id)?;
            topic.check_not_mirroring()?;
            if topic.handed_to != *to {
                topics.push(Topic {
                    handed_to: to.clone(),
                    ..topic.clone()
                });
            }
        }
        Ok(self.change_topics(topics, changes))
    }

    fn mirrored_in(&self, id: TopicId, run: u32) -> Result<&Topic, Refusal> {
        let topic = self.known_topic(id)?;
        check_run(topic, run)?;
        topic.running_mirror().ok_or_else(|| outdated(topic))?;
        Ok(topic)
    }
}

fn outdated(topic: &Topic) -> Refusal {
    Refusal::Outdated(topic.name.to_string())
}

fn check_run(topic: &Topic, run: u32) -> Result<(), Refusal> {
    (topic.run.number == run)
        .then_some(())
        .ok_or_else(|| outdated(topic))
}

fn partition_mut(topic: &mut Topic, index: i32) -> Result<&mut Partition, Refusal> {
    let found = usize::try_from(index)
        .ok()
        .and_then(|at| topic.partitions.get_mut(at));
    found.ok_or_else(|| Refusal::UnknownPartition {
        topic: topic.name.to_string(),
        index,
    })
}

/// A cut was decided on the log that the one before it left, so it must have the next number.
fn add_cuts(image: &Image, topic: &mut Topic, cuts: &[(i32, Cut)]) -> Result<(), Refusal> {
    for &(index, cut) in cuts {
        let partition = partition_mut(topic, index)?;
        if cut.number != partition.next_cut_number() {
            return Err(outdated(topic));
        }
        if partition.cuts.len() == REMEMBERED_CUTS {
            partition.cuts.remove(0);
        }
        partition.cuts.push(cut);
        if !image.members.is_empty() {
            partition.counted_cuts_from.get_or_insert(cut.number);
        }
        // So that no replica which knows of the cut fetches from one that does not, or serves it.
        if partition.replicas.len() > 1 {
            partition.leader_epoch = partition.leader_epoch.raised_by(1);
        }
    }
    Ok(())
}
