//! Brings every position within a log that has been cut or failed over.

use std::collections::{HashMap, HashSet};

use doppel_runtime::{LeaderEpoch, Offset, PartitionId, ProducerId};

use super::{Committed, LogEnd, Position};
use crate::Producer;
use crate::group::GroupCoordinator;

/// Where a log ends after a cut or a failover.
#[derive(Clone, Copy, Debug)]
pub struct Ceiling {
    pub log: LogEnd,
    /// The first offset that the source has lost, if that is why the log was cut.
    pub lost_from: Option<Offset>,
}

impl GroupCoordinator {
    /// No offset is past its partition's ceiling afterwards, committed or pending, and one that was
    /// held has come as far as it can. `open` has the epoch of each producer that has a transaction
    /// open in this coordinator's log.
    pub fn pull_back(
        &mut self,
        ceilings: &HashMap<PartitionId, Ceiling>,
        open: &HashMap<ProducerId, i16>,
    ) {
        let topics: HashSet<_> = ceilings.keys().map(|partition| partition.topic).collect();
        let changes = self.find_slots(
            |topic| topics.contains(&topic.id),
            |found| {
                let (slot, ceiling) = (found.slot, ceilings.get(&found.partition)?);
                let may_advance = found.group.membership.is_empty();
                let committed = slot.committed.iter().map(|it| (None, it));
                let pending = slot.open().filter_map(|(id, it)| {
                    let epoch = *open.get(&id)?;
                    Some((Some(Producer { id, epoch }), it))
                });
                // The last in the log wins, so all that follow a changed one are written again.
                let mut writes = Vec::new();
                for (producer, old) in committed.chain(pending) {
                    let new = old.under(ceiling, may_advance);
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
    }
}

impl Committed {
    fn under(&self, ceiling: &Ceiling, may_advance: bool) -> Self {
        let LogEnd { run, end } = ceiling.log;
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
