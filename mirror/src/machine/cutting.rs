//! Carries out the cuts that the metadata orders. None is decided here.
//!
//! A cut can be repeated only until the next append, so nothing is appended from its order until its
//! number is on record. The other replicas carry out their own, before they fetch or lead.

use doppel_cluster::{Cut, CutCause};
use doppel_net::admin::PartitionState;
use doppel_runtime::{LeaderEpoch, Offset};

use super::{Action, Facts, LogFacts, Machine, Wanted};

#[derive(Clone, Copy)]
pub(super) struct CutMade {
    number: u32,
    /// A running consumer checks its position against the log only when the leader epoch rises.
    next_epoch: LeaderEpoch,
}

impl CutMade {
    pub(super) fn new(cut: Cut, leader_epoch: LeaderEpoch) -> Self {
        Self {
            number: cut.number,
            next_epoch: leader_epoch.raised_by(1),
        }
    }
}

/// The state in which a partition that is to be mirrored carries out `cut`.
pub(super) fn cutting_state(cut: Cut) -> PartitionState {
    match cut.cause {
        CutCause::UncleanElection => PartitionState::UleRecovery,
        _ => PartitionState::LogAlignment,
    }
}

impl Machine {
    /// The oldest cut that is not on record.
    pub(super) fn pending_cut(&self, wanted: &Wanted) -> Option<Cut> {
        let made = self.record().map_or(0, |record| record.cut);
        let next = *wanted.cuts.iter().find(|cut| cut.number > made)?;
        // The metadata has forgotten one before it, which may have gone deeper.
        let offset = next.offset.filter(|_| next.number == made + 1);
        Some(Cut { offset, ..next })
    }

    /// Nothing may be fetching. The cut is noted together with the state `then`.
    pub(super) fn carry_out(
        &self,
        cut: Cut,
        facts: &Facts,
        log: &LogFacts,
        then: PartitionState,
    ) -> Action {
        let Some(made) = self.cut_made.filter(|made| made.number == cut.number) else {
            return Action::Cut(cut);
        };
        if facts.leader_epoch < made.next_epoch {
            return Action::RaiseLeaderEpoch(made.next_epoch);
        }
        if !self.pulled_back {
            let (end, epoch) = (log.end, log.last_epoch);
            return Action::PullBack {
                end,
                epoch,
                is_shortened: true,
            };
        }
        // A later cut, a pause and a failover are commands, which must not wait for a node that is down.
        let awaits_all = self.state() == PartitionState::UleRecovery
            && facts.wanted.cuts.last().map(|it| it.number) == Some(cut.number);
        if awaits_all && !facts.unheard.is_empty() {
            return Action::AwaitReplicas(facts.unheard.clone());
        }
        self.store(facts, then, |record| {
            (record.cut, record.began_at) = (cut.number, None);
            record.emptied_at = cut.offset.filter(|_| log.end == Offset(0));
            record.missed_ranges.retain_mut(|missed| {
                missed.to = missed.to.min(log.end);
                missed.from < missed.to
            });
            // It was heard of another history, but a failover has nothing better to report.
            if then != PartitionState::Stopping {
                record.forget_source_end();
            }
        })
    }
}
