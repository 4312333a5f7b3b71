//! The way from any state to `STOPPED`. It never needs the source.

use doppel_net::admin::PartitionState::{Stopped, Stopping};

use super::{Action, Facts, IDLE, Machine};
use crate::source_view::Whereabouts;
use crate::state::Failover;

/// Covers the elections at the source that the mirror never saw.
const UNSEEN_ELECTIONS: i32 = 1000;

impl Machine {
    pub(super) fn next_towards_stopped(&self, facts: &Facts) -> Action {
        match self.state() {
            Stopped => return IDLE,
            Stopping => {}
            _ => return self.enter(facts, Stopping),
        }
        if facts.fetching.is_some() {
            return Action::StopFetching;
        }
        let Some(log) = &facts.log else {
            return IDLE;
        };
        if let Some(cut) = self.pending_cut(&facts.wanted) {
            return self.carry_out(cut, facts, log, Stopping);
        }
        if !log.is_durable {
            return Action::Sync;
        }
        let Some(failover) = self.record().and_then(|record| record.failover.as_ref()) else {
            let seen_epoch = match facts.source {
                Whereabouts::Led(lead) => lead.epoch.max(facts.leader_epoch),
                _ => facts.leader_epoch,
            };
            let failover = Failover {
                offset: log.end,
                mirrored_epoch: log.last_epoch,
                writable_epoch: seen_epoch.max(self.batch_epoch).raised_by(UNSEEN_ELECTIONS),
                aborted: log.open_transactions.clone(),
            };
            return self.store(facts, Stopping, |record| record.failover = Some(failover));
        };
        if facts.leader_epoch < failover.writable_epoch {
            return Action::RaiseLeaderEpoch(failover.writable_epoch);
        }
        // An earlier reset is one that was mirrored, from a failover further up a chain.
        if log.last_reset.is_none_or(|reset| reset < failover.offset) {
            return Action::EndProducers;
        }
        if !self.pulled_back {
            let (end, epoch) = (failover.offset, failover.mirrored_epoch);
            return Action::PullBack { end, epoch };
        }
        self.enter(facts, Stopped)
    }
}
