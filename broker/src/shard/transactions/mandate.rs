//! Keeps a marker that comes late from ending the producer's next transaction.
//!
//! A marker can be late only if its sender no longer waits for it: the coordinator has been replaced or
//! loaded again, or has given up on a request. Each of those begins a higher [`Mandate`], under which the
//! marker is sent again before the transaction completes. A node that has seen a mandate refuses the
//! coordinator's lower ones. That memory does not follow a partition to its next leader, so a marker also
//! names the election that it is meant for.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use arc_swap::ArcSwap;
use doppel_runtime::{LeaderEpoch, PartitionId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mandate {
    /// Of `__transaction_state`.
    pub(super) coordinator: PartitionId,
    /// Of its leader's election. It is the coordinator epoch that the markers hold.
    pub(super) epoch: LeaderEpoch,
    pub(super) round: u32,
}

impl Mandate {
    fn rank(self) -> u64 {
        u64::from(self.epoch.0.unsigned_abs()) << 32 | u64::from(self.round)
    }
}

/// The highest that the node has seen of each coordinator. All shards share it, since partitions move.
#[derive(Default)]
pub(crate) struct Mandates(ArcSwap<HashMap<PartitionId, Arc<AtomicU64>>>);

impl Mandates {
    /// For a coordinator of this node. It is higher than any that the coordinator has had here.
    pub(super) fn next(&self, coordinator: PartitionId, epoch: LeaderEpoch) -> Mandate {
        let first = Mandate {
            coordinator,
            epoch,
            round: 0,
        };
        let after = |highest: u64| Mandate {
            round: match highest >> 32 == first.rank() >> 32 {
                true => (highest as u32).saturating_add(1),
                false => 0,
            },
            ..first
        };
        let raise = |highest| Some(after(highest).rank().max(highest));
        let (Ok(before) | Err(before)) = self.of(coordinator).fetch_update(SeqCst, SeqCst, raise);
        after(before)
    }

    /// Whether none that is higher has been seen.
    pub(super) fn admit(&self, mandate: Mandate) -> bool {
        let rank = mandate.rank();
        self.of(mandate.coordinator).fetch_max(rank, SeqCst) <= rank
    }

    fn of(&self, coordinator: PartitionId) -> Arc<AtomicU64> {
        loop {
            if let Some(highest) = self.0.load().get(&coordinator) {
                return highest.clone();
            }
            self.0.rcu(|all| {
                let mut all = HashMap::clone(all);
                all.entry(coordinator).or_default();
                all
            });
        }
    }
}

#[test]
fn a_mandate_gives_way_to_a_later_round_or_election_of_its_own_coordinator() {
    let topic = doppel_runtime::TopicId::random();
    let (sender, receiver) = (Mandates::default(), Mandates::default());
    let next = |index, epoch| sender.next(PartitionId { topic, index }, LeaderEpoch(epoch));
    let [first, other, again, elected, deposed] =
        [next(0, 3), next(1, 0), next(0, 3), next(0, 4), next(0, 3)];
    let order = [
        first, first, again, first, other, elected, again, deposed, elected,
    ];
    let expected = [true, true, true, false, true, true, false, false, true];
    assert_eq!(order.map(|it| receiver.admit(it)), expected);
}
