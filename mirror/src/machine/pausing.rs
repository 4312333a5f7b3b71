//! The way to `PAUSED`. It never needs the source.

use doppel_net::admin::PartitionState::{Failed, Paused, Pausing};

use super::{Action, Facts, IDLE, Machine};

impl Machine {
    pub(super) fn next_towards_paused(&self, facts: &Facts) -> Action {
        let cut = self.pending_cut(&facts.wanted);
        match self.state() {
            // A pause must not hide a failure.
            Paused | Failed if cut.is_none() => return IDLE,
            Pausing => {}
            _ => return self.enter(facts, Pausing),
        }
        if facts.fetching.is_some() {
            return Action::StopFetching;
        }
        match (&facts.log, cut) {
            (None, _) => IDLE,
            (Some(log), Some(cut)) => self.carry_out(cut, facts, log, Pausing),
            (Some(log), None) if !log.is_durable => Action::Sync,
            // The fetcher reports it only once.
            (Some(log), None) => {
                (self.report_compacted(facts, log)).unwrap_or_else(|| self.enter(facts, Paused))
            }
        }
    }
}
