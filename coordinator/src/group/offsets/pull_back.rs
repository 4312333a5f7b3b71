//! Brings every position within a log that has been cut or failed over.

use std::collections::{HashMap, HashSet};

use doppel_cluster::{CutCause, Image};
use doppel_runtime::{LeaderEpoch, Offset, PartitionId, ProducerId};
use serde::{Deserialize, Serialize};

use super::{Committed, History, LogEnd, Position};
use crate::Producer;
use crate::group::GroupCoordinator;

/// Where a log ends after a cut or a failover.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ceiling {
    pub log: LogEnd,
    /// The first offset that the source has lost, if that is why the log was cut.
    pub lost_from: Option<Offset>,
    /// The election of the leader that asks. Its successor may have let the groups go on.
    elected_in: LeaderEpoch,
}

impl Ceiling {
    /// For the partition's leader, with the image that it acts on.
    pub fn new(image: &Image, partition: PartitionId, end: Position) -> Option<Self> {
        let topic = image.topic_by_id(partition.topic)?;
        let metadata = topic.partition(partition.index)?;
        let history = History::of(topic, partition.index)?;
        let election = (metadata.cuts.last())
            .filter(|cut| cut.cause == CutCause::UncleanElection && history.is_mirrored());
        Some(Self {
            log: LogEnd { history, end },
            lost_from: election.and_then(|cut| cut.offset),
            elected_in: metadata.elected_in,
        })
    }

    fn holds_in(&self, image: &Image, partition: PartitionId) -> bool {
        let now = Self::new(image, partition, self.log.end);
        now.is_some_and(|it| (it.log.history, it.elected_in) == (self.log.history, self.elected_in))
    }
}

impl GroupCoordinator {
    /// No offset is past its partition's ceiling afterwards, committed or pending, and one that was
    /// held has come as far as it can. `open` has the epoch of each producer that has a transaction
    /// open in this coordinator's log.
    ///
    /// Gives the partitions that it has left alone, since it has another leader or history for them.
    #[must_use]
    pub fn pull_back(
        &mut self,
        ceilings: &HashMap<PartitionId, Ceiling>,
        open: &HashMap<ProducerId, i16>,
    ) -> HashSet<PartitionId> {
        let outdated = (ceilings.iter()).filter(|&(&id, it)| !it.holds_in(&self.cx.image, id));
        let outdated: HashSet<_> = outdated.map(|(&id, _)| id).collect();
        let topics: HashSet<_> = ceilings.keys().map(|partition| partition.topic).collect();
        let changes = self.find_slots(
            |topic| topics.contains(&topic.id),
            |found| {
                let (slot, ceiling) = (found.slot, ceilings.get(&found.partition)?);
                if outdated.contains(&found.partition) {
                    return None;
                }
                let may_advance = found.group.membership.is_empty();
                let committed = slot.committed.iter().map(|it| (None, it));
                let pending = slot.open().filter_map(|(id, it)| {
                    let epoch = *open.get(&id)?;
                    Some((Some(Producer { id, epoch }), it))
                });
                // The last in the log wins, so all that follow a changed one are written again.
                let mut writes = Vec::new();
                for (producer, old) in committed.chain(pending) {
                    let mut new = old.under(ceiling, may_advance);
                    new.end_deliveries_at(ceiling.log.end.offset);
                    if new != *old || !writes.is_empty() {
                        writes.push((producer, new));
                    }
                }
                let index = found.partition.index;
                (!writes.is_empty()).then(|| (found.id.clone(), found.topic.clone(), index, writes))
            },
        );
        for (id, topic, index, writes) in changes {
            self.visit(&id, |group, cx| {
                for (producer, committed) in writes {
                    group.offsets.store(&topic, index, committed, producer, cx);
                }
            });
        }
        outdated
    }
}

impl Committed {
    fn under(&self, ceiling: &Ceiling, may_advance: bool) -> Self {
        let (run, end) = (ceiling.log.run(), ceiling.log.end);
        let Some(mut synced) = self.synced_in(run) else {
            return self.moved_to(self.position().at_most(end));
        };
        let is_deepest = |offset: &Offset| synced.cut.is_none_or(|cut| *offset <= cut.offset);
        if let Some(offset) = ceiling.lost_from.filter(is_deepest) {
            // A cut that has turned into a resync leaves no batch to take the epoch from.
            let epoch = LeaderEpoch::NONE;
            let unknown = Position { offset, epoch };
            synced.cut = Some(if offset == end.offset { end } else { unknown });
            synced.is_cut_new = true;
        }
        let goal = match may_advance {
            true => synced.goal(),
            false => self.position(),
        };
        Self {
            synced: Some(Box::new(synced)),
            ..self.moved_to(goal.at_most(end))
        }
    }
}
