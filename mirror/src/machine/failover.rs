//! The way from any state to `STOPPED`. It never needs the source, nor a replica that is out of sync.
//!
//! The failover offset is fixed once every in-sync replica has exactly the leader's log, so whichever of
//! them goes on finds the mirrored records ending there. Only a log that was elected uncleanly, or had yet
//! to pass a gap at the end, can end elsewhere. The failover then moves to where they do end.

use doppel_net::admin::PartitionState::{Stopped, Stopping};
use doppel_replica::UNSEEN_ELECTIONS;

use super::{Action, Facts, IDLE, LogFacts, Machine, Wanted};
use crate::source_view::Whereabouts;
use crate::state::Failover;

impl Machine {
    pub(super) fn next_towards_stopped(&self, facts: &Facts) -> Action {
        match self.state() {
            Stopped => return self.review_failover(facts),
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
        let Some(failover) = self.failover().filter(|it| log.fits(it)) else {
            return await_isr(facts, log).unwrap_or_else(|| {
                let failover = self.failover_of(facts, log);
                self.store(facts, Stopping, |record| record.failover = Some(failover))
            });
        };
        if facts.leader_epoch < failover.writable_epoch {
            return Action::RaiseLeaderEpoch(failover.writable_epoch);
        }
        if !log.has_own_reset() {
            return Action::EndProducers;
        }
        if log.high_watermark < log.end {
            return Action::AwaitCommit(log.end);
        }
        if !self.pulled_back {
            let (end, epoch) = (failover.offset, failover.mirrored_epoch);
            let is_shortened = facts.wanted.unclean_in.is_some();
            return Action::PullBack {
                end,
                epoch,
                is_shortened,
            };
        }
        self.enter(facts, Stopped)
    }

    pub(crate) fn failover(&self) -> Option<&Failover> {
        self.record()?.failover.as_ref()
    }

    /// Whether the log may lack what the last record's writer had committed.
    pub(super) fn has_had_unclean_election(&self, wanted: &Wanted) -> bool {
        wanted.unclean_in > self.record().map(|record| record.leader_epoch)
    }

    fn review_failover(&self, facts: &Facts) -> Action {
        let log = (facts.log.as_ref()).filter(|_| self.has_had_unclean_election(&facts.wanted));
        let Some(log) = log else {
            return IDLE;
        };
        if !log.is_durable {
            return Action::Sync;
        }
        // Retention may have taken the reset since, and nothing mirrored is left then.
        let has_outlived =
            |it: &Failover| log.start > it.offset && (log.has_own_batches() || log.is_empty());
        match self.failover() {
            Some(failover) if log.has_own_reset() && !log.fits(failover) => {
                let failover = self.failover_of(facts, log);
                self.store(facts, Stopped, |record| record.failover = Some(failover))
            }
            Some(it) if log.has_own_reset() || has_outlived(it) => self.enter(facts, Stopped),
            _ => self.enter(facts, Stopping),
        }
    }

    fn failover_of(&self, facts: &Facts, log: &LogFacts) -> Failover {
        let seen_epoch = match facts.source {
            Whereabouts::Led(lead) => lead.epoch.max(facts.leader_epoch),
            _ => facts.leader_epoch,
        };
        let unseen_epoch = match doppel_runtime::Planted::NoEpochBump.is_on() {
            true => facts.leader_epoch,
            false => seen_epoch.max(self.batch_epoch).raised_by(UNSEEN_ELECTIONS),
        };
        let before = self.failover();
        Failover {
            offset: log.mirrored_end,
            mirrored_epoch: log.mirrored_epoch,
            // It stays, since it is what tells this cluster's batches from the source's in every replica.
            writable_epoch: before.map_or(unseen_epoch, |it| it.writable_epoch),
            aborted: match before.filter(|_| log.has_own_batches()) {
                Some(before) => before.aborted.clone(),
                None => log.open_transactions.clone(),
            },
        }
    }
}

/// The high watermark alone would overlook a follower that has an earlier leader's tail.
fn await_isr(facts: &Facts, log: &LogFacts) -> Option<Action> {
    let mut unheard = facts.unheard.clone();
    unheard.retain(|node| !facts.wanted.out_of_sync.contains(node));
    match unheard.is_empty() {
        true => (log.high_watermark < log.end).then_some(Action::AwaitCommit(log.end)),
        false => Some(Action::AwaitReplicas(unheard)),
    }
}

impl LogFacts {
    fn has_own_batches(&self) -> bool {
        self.mirrored_end < self.end
    }

    /// An earlier reset is one that was mirrored, from a failover further up a chain.
    fn has_own_reset(&self) -> bool {
        self.last_reset >= Some(self.mirrored_end)
    }

    /// Retention and compaction make the own batches seem to begin later than they did. An offset that is too
    /// low only makes a failback fetch more, so it is raised only past batches that are known to be mirrored.
    fn fits(&self, failover: &Failover) -> bool {
        match self.has_own_batches() || self.is_empty() {
            true => self.mirrored_end >= failover.offset,
            // An earlier leader may have skipped the beginning of a transaction that this log has.
            false => {
                (self.end, self.last_epoch) == (failover.offset, failover.mirrored_epoch)
                    && self.open_transactions == failover.aborted
            }
        }
    }
}
