//! Takes in the offsets of a mirror's source. Only what differs is written.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use doppel_cluster::Topic;
use doppel_runtime::PartitionId;
use serde::{Deserialize, Serialize};

use super::{Committed, Found, LogEnd, Offsets, Position, Slot, Synced};
use crate::group::GroupCoordinator;
use crate::group::classic::ClassicGroup;
use crate::group::context::{Context, Id, text};
use crate::group::membership::Membership;
use crate::group::share::ShareGroup;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceOffset {
    pub position: Position,
    pub metadata: String,
    /// The source has none yet, so this stands in only where there is none here either.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_stand_in: bool,
}

/// One group's offsets at the source, under the IDs that the topics have here.
pub type SourceOffsets = BTreeMap<PartitionId, SourceOffset>;
pub type SourceGroups = BTreeMap<String, SourceOffsets>;

/// What came of one group's offsets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SyncOutcome {
    /// The group was left alone.
    pub has_members: bool,
    /// The group was left alone, since it is a share group on one side only.
    #[serde(default)]
    pub is_other_kind: bool,
    /// The offsets that were left as a client has committed them.
    pub committed_here: usize,
    pub lacks_room: bool,
    /// Some offset waits for records.
    pub is_held: bool,
    /// The image differed from the caller's, so some offset was left for the next sync.
    pub is_early: bool,
}

/// An offset to write again, for a group.
type Change = (Id, Arc<Topic>, i32, Committed);

impl GroupCoordinator {
    /// Passes over the partitions that `ends` lacks, and those whose cut or failover has been ordered
    /// since their end was read. So whatever this writes past a cut comes before the image that has the
    /// cut, and [`Self::pull_back`] needs that image.
    pub fn sync_offsets(
        &mut self,
        group: &str,
        is_share: bool,
        offered: &SourceOffsets,
        ends: &HashMap<PartitionId, LogEnd>,
        now_ms: i64,
    ) -> SyncOutcome {
        self.cx.now_ms = now_ms;
        self.drop_offsets_of_deleted_topics();
        self.visit(group, |group, cx| {
            let (mut outcome, mut growth) = (SyncOutcome::default(), 0);
            if group.exists() && group.membership.is_share() != is_share {
                outcome.is_other_kind = true;
                return outcome;
            }
            if !group.membership.is_empty() {
                outcome.has_members = true;
                return outcome;
            }
            let image = cx.image.clone();
            for (&partition, source) in offered {
                let Some(log) = ends.get(&partition) else {
                    continue;
                };
                // A Java consumer stalls on an offset whose epoch Metadata has not reached.
                let is_ready = |topic: &&Arc<Topic>| {
                    let leader_epoch = topic.partition(partition.index).map(|it| it.leader_epoch);
                    let is_current = topic.is_syncing() && log.is_of(topic, partition.index);
                    is_current && leader_epoch >= Some(source.position.epoch)
                };
                let Some(topic) = image.topic_by_id(partition.topic).filter(is_ready) else {
                    outcome.is_early = true;
                    continue;
                };
                let slot = group.offsets.slot(&topic.name, partition.index);
                if source.is_stand_in && slot.is_some() {
                    continue;
                }
                if slot.is_some_and(|slot| slot.is_clients_in(log.run())) {
                    outcome.committed_here += 1;
                    continue;
                }
                let old = slot.and_then(|slot| slot.committed.as_ref());
                let mut new = source.in_place_of(old, log);
                outcome.is_held |= new.is_held();
                if old == Some(&new) {
                    continue;
                }
                let weigh = |it: &Committed| it.bytes(&cx.group, &topic.name);
                let more = weigh(&new).saturating_sub(old.map_or(0, weigh));
                if !cx.fits(growth + more) {
                    outcome.lacks_room = true;
                    continue;
                }
                (growth, new.commit_ms) = (growth + more, now_ms);
                if is_share && !group.exists() {
                    group.membership = ShareGroup::create(cx).into();
                }
                group.offsets.store(topic, partition.index, new, None, cx);
            }
            if matches!(group.membership, Membership::Absent) && !group.offsets.is_empty() {
                group.membership = ClassicGroup::new(cx).into();
            }
            outcome
        })
    }

    /// The partitions in which a mirror has synced offsets that are held, or with `all` any.
    pub fn synced_partitions(&mut self, mirror: &str, all: bool) -> BTreeSet<PartitionId> {
        let found = self.find_slots(synced_by(mirror), |found| {
            let (committed, _) = found.movable()?;
            (all || committed.is_held()).then_some(found.partition)
        });
        found.into_iter().collect()
    }

    /// Takes synced offsets as near to their goals as the logs allow, on the same condition as
    /// [`Self::sync_offsets`].
    pub fn advance_offsets(&mut self, mirror: &str, ends: &HashMap<PartitionId, LogEnd>) {
        let changes = self.find_slots(synced_by(mirror), |found| {
            let (committed, synced) = found.movable()?;
            let log = ends.get(&found.partition);
            let log = log.filter(|log| log.is_of(found.topic, found.partition.index))?;
            let position = synced.goal().at_most(log.end);
            (position != committed.position()).then(|| found.change(committed.moved_to(position)))
        });
        self.store_all(changes);
    }

    /// Lets those of a mirror's offsets age that its source no longer has for their group.
    pub fn age_missing_offsets(
        &mut self,
        mirror: &str,
        is_missing: impl Fn(&str, PartitionId) -> bool,
        now_ms: i64,
    ) {
        let changes = self.find_slots(synced_by(mirror), |found| {
            if !is_missing(found.id, found.partition) {
                return None;
            }
            let (committed, _) = found.movable()?;
            Some(found.change(committed.ageing_from(now_ms)?))
        });
        self.store_all(changes);
    }

    fn store_all(&mut self, changes: Vec<Change>) {
        for (id, topic, index, committed) in changes {
            self.visit(&id, |group, cx| {
                group.offsets.store(&topic, index, committed, None, cx);
            });
        }
    }
}

fn synced_by(mirror: &str) -> impl Fn(&Topic) -> bool {
    move |topic| topic.is_syncing() && topic.mirror.as_ref().is_some_and(|it| it.name == mirror)
}

impl SourceOffset {
    pub fn new(position: Position, metadata: String) -> Self {
        Self {
            position,
            metadata,
            is_stand_in: false,
        }
    }

    /// It has the old one's time, so that the two can be compared.
    fn in_place_of(&self, old: Option<&Committed>, log: &LogEnd) -> Committed {
        let source = self.position;
        let known = old.and_then(|old| old.synced_in(log.run()));
        // An epoch that the log has after the cut shows that the group has read the new records.
        let holds = |cut: &Position| log.end.offset <= cut.offset || source.epoch < log.end.epoch;
        // A later commit ends the hold whatever its epoch, which some clients never change.
        let known = known.filter(|it| it.is_cut_new || it.source == source);
        let cut = known.and_then(|it| it.cut.filter(|cut| cut.offset < source.offset));
        let synced = Synced {
            source,
            cut: cut.filter(holds),
            is_cut_new: false,
            is_ageing: false,
        };
        let position = synced.goal().at_most(log.end);
        Committed {
            offset: position.offset.0,
            leader_epoch: position.epoch.0,
            metadata: text(&self.metadata),
            commit_ms: old.map_or(0, |old| old.commit_ms),
            expire_ms: None,
            run: log.run(),
            synced: Some(Box::new(synced)),
            deliveries: None,
        }
    }
}

impl Slot {
    fn is_clients_in(&self, run: u32) -> bool {
        let mut all = self.committed.iter().chain(self.open().map(|(_, it)| it));
        all.any(|it| it.is_clients_in(run))
    }
}

impl<'a> Found<'a> {
    /// The offset, if it has been synced in this run and nobody here has a hand in it.
    fn movable(&self) -> Option<(&'a Committed, Synced)> {
        let committed = self.slot.uncontested()?;
        let synced = committed.synced_in(self.topic.run.number)?;
        let is_unused = self.group.membership.is_empty();
        is_unused.then_some((committed, synced))
    }

    fn change(&self, committed: Committed) -> Change {
        let (id, topic) = (self.id.clone(), self.topic.clone());
        (id, topic, self.partition.index, committed)
    }
}

impl Offsets {
    pub fn has_synced(&self) -> bool {
        let slots = self.by_topic.values().flat_map(|slots| slots.values());
        let mut committed = slots.filter_map(|slot| slot.committed.as_ref());
        committed.any(|it| it.synced.is_some())
    }

    /// Lets the synced offsets age whose topic has been failed over since.
    pub(super) fn age_those_of_ended_runs(&mut self, cx: &mut Context) {
        let mut changes = Vec::new();
        for (name, slots) in &self.by_topic {
            let Some(topic) = cx.image.topic(name) else {
                continue;
            };
            let has_ended =
                |it: &&Committed| topic.running_mirror().is_none() || it.run != topic.run.number;
            changes.extend(slots.iter().filter_map(|(&index, slot)| {
                let committed = slot.uncontested().filter(has_ended)?;
                Some((topic.clone(), index, committed.ageing_from(cx.now_ms)?))
            }));
        }
        for (topic, index, committed) in changes {
            self.store(&topic, index, committed, None, cx);
        }
    }
}
