//! A mirrored partition's way from one shard to another, and out of the node.

use std::rc::Rc;

use doppel_cluster::Topic;
use doppel_replica::Partition;
use doppel_runtime::{Offset, PartitionId};
use futures::future::join_all;

use super::ShardMirrors;
use super::driver::Mirrored;
use crate::machine::Machine;
use crate::state::SourceEnd;

/// How far a partition's driver had got. With it the next shard keeps the retry count and the last
/// known lag, and need not read the stored state.
pub struct Progress {
    machine: Machine,
    source_end: Option<SourceEnd>,
    behind_since_ms: Option<i64>,
    unseen_to: Option<Offset>,
}

impl ShardMirrors {
    /// Lets the actions under way end, stops fetching, and starts nothing more. An action may need
    /// the metadata log and any partition of `__mirror_state`, so the caller must not hold those up.
    pub async fn hold(&self, partitions: &[PartitionId]) {
        self.leaving.borrow_mut().extend(partitions);
        let held = Vec::from_iter(partitions.iter().filter_map(|&id| self.find(id)));
        held.iter().for_each(|mirrored| mirrored.held.set(true));
        join_all(held.iter().map(Mirrored::come_to_rest)).await;
    }

    /// Undoes [`Self::hold`], if the partition is still here.
    pub fn let_go_on(&self, partition: PartitionId) {
        self.leaving.borrow_mut().remove(&partition);
        if let Some(mirrored) = self.find(partition) {
            mirrored.held.set(false);
            mirrored.wake();
        }
    }

    /// Forgets a partition that is held. `None` if it is not mirrored.
    pub fn hand_over(&self, partition: PartitionId) -> Option<Progress> {
        let mirrored = self.find(partition)?;
        assert!(mirrored.held.get(), "a move begins with a hold");
        mirrored.retire();
        let mut machine = mirrored.machine.borrow().clone();
        machine.ask_again();
        Some(Progress {
            machine,
            source_end: mirrored.source_end(),
            behind_since_ms: mirrored.behind_since_ms.get(),
            unseen_to: mirrored.partition.unseen_to(),
        })
    }

    pub fn take_over(&self, partition: &Rc<Partition>, topic: &Topic, progress: Progress) {
        let source = self.source_of(topic).expect("a driver has a mirror");
        let Progress {
            machine,
            source_end,
            behind_since_ms,
            unseen_to,
        } = progress;
        partition.recall_unseen(unseen_to);
        let mirrored = Mirrored::new(source.clone(), partition.clone(), topic, machine);
        mirrored.heard_before.set(source_end);
        mirrored.behind_since_ms.set(behind_since_ms);
        mirrored.want(&source, topic);
    }

    /// Lets go of a partition that is no longer led here. It stops fetching at once, and begins no action.
    pub fn forget(&self, partition: PartitionId) {
        if let Some(mirrored) = self.find(partition) {
            mirrored.end_fetch();
            mirrored.retire();
            self.forgotten.borrow_mut().push(mirrored);
        }
    }

    /// Waits until the forgotten partitions can store no more states.
    pub async fn outlast_forgotten(&self) {
        for mirrored in self.forgotten.take() {
            mirrored.end_of_store().await;
        }
    }

    pub(super) fn find(&self, partition: PartitionId) -> Option<Rc<Mirrored>> {
        let sources = self.sources.borrow();
        let mut sources = sources.values();
        sources.find_map(|source| source.partitions.borrow().get(&partition).cloned())
    }
}
