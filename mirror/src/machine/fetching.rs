//! The way to `MIRRORING`, and what keeps a partition there.

use doppel_net::admin::PartitionState::{EpochFencing, Failed, LogAlignment, Mirroring};
use doppel_runtime::Offset;

use super::cutting::cutting_state;
use super::{Action, EPOCH_MARGIN, Facts, IDLE, LogFacts, Machine};
use crate::source_view::{Lead, Whereabouts};
use crate::state::Failure;

/// How often a changed source end is stored: while the partition lags, and otherwise.
const NOTE_LAGGING_MS: i64 = 30_000;
const NOTE_CAUGHT_UP_MS: i64 = 3_600_000;

impl Machine {
    pub(super) fn fetch_began(&mut self) {
        (self.aligned, self.halted) = (false, false);
        (self.source_start, self.agreed_with, self.compacted) = (None, None, None);
    }

    pub(crate) fn aligned(&mut self) {
        self.aligned = true;
    }

    pub(super) fn next_while_mirroring(&self, facts: &Facts) -> Action {
        let (state, cut) = (self.state(), self.pending_cut(&facts.wanted));
        let lead = match facts.source {
            Whereabouts::Led(lead) => Some(lead),
            Whereabouts::Unknown(_) | Whereabouts::Replaced(_) | Whereabouts::Deleted => None,
        };
        let needed_epoch = lead.map_or(self.batch_epoch, |lead| lead.epoch.max(self.batch_epoch));
        let must_fence = needed_epoch > facts.leader_epoch;
        let skip = (facts.log.as_ref()).and_then(|log| facts.wanted.skip_from(log.end));
        let may_fetch = facts.fetching == lead
            && facts.log.is_some()
            && matches!(state, LogAlignment | Mirroring)
            && !(self.halted || must_fence || cut.is_some() || skip.is_some());
        if facts.fetching.is_some() && !may_fetch {
            return Action::StopFetching;
        }
        let Some(log) = &facts.log else {
            return IDLE;
        };

        if let Some(cut) = cut {
            return match state == cutting_state(cut) {
                true => self.carry_out(cut, facts, log, LogAlignment),
                false => self.enter(facts, cutting_state(cut)),
            };
        }
        match (state, skip) {
            (LogAlignment, Some(offset)) => return Action::SkipTo(offset),
            (LogAlignment | Mirroring | EpochFencing, None) => {}
            (Failed, None) if !self.recovering => return IDLE,
            _ => return self.enter(facts, LogAlignment),
        }
        if let Some(action) = self.report_compacted(facts, log) {
            return action;
        }
        if let Some(failure) = self.failure(facts) {
            return self.store(facts, Failed, |record| record.failure = Some(failure));
        }
        match (must_fence, state == EpochFencing) {
            (true, false) => self.enter(facts, EpochFencing),
            (true, true) => Action::RaiseLeaderEpoch(needed_epoch.raised_by(EPOCH_MARGIN)),
            (false, true) => self.enter(facts, LogAlignment),
            (false, false) => self.next_fetch(facts, log, lead),
        }
    }

    /// For a partition that has nothing else to do.
    fn next_fetch(&self, facts: &Facts, log: &LogFacts, lead: Option<Lead>) -> Action {
        if let Some(start) = self.source_start.filter(|&start| start > log.end) {
            return self.follow_start(facts, log, start);
        }
        if self.state() == LogAlignment && self.aligned && facts.fetching.is_some() {
            return self.enter(facts, Mirroring);
        }
        if self.should_note(facts, log.end) {
            return self.enter(facts, self.state());
        }
        let (Some(from), None) = (lead, facts.fetching) else {
            return IDLE;
        };
        if let Some(doubt) = &self.doubt {
            return match doubt.question {
                None => Action::Realign(self.questions + 1),
                Some(_) => IDLE,
            };
        }
        match self.retry_at(from, facts.now_ms) {
            None => Action::Fetch {
                from,
                compare: self.agreed_with != Some(from),
            },
            until_ms => Action::Wait { until_ms },
        }
    }

    fn failure(&self, facts: &Facts) -> Option<Failure> {
        let message = match facts.source {
            Whereabouts::Replaced(id) => format!(
                "the topic was deleted at the source and created again, with ID {id}. The records \
                 here are kept; `doppel mirror stop NAME --topics TOPIC` makes them writable"
            ),
            Whereabouts::Deleted => "the topic was deleted at the source. The records here are \
                 kept; `doppel mirror stop NAME --topics TOPIC` makes them writable, and `doppel \
                 mirror recover` goes on if the topic is back"
                .to_owned(),
            Whereabouts::Led(_) | Whereabouts::Unknown(_) => {
                return self.setback.as_ref()?.failure(self.policy);
            }
        };
        Some(Failure {
            message,
            attempts: 0,
        })
    }

    /// The last known lag must outlive a crash, without a write for every fetch.
    fn should_note(&self, facts: &Facts, end: Offset) -> bool {
        let stored = self.record().and_then(|record| record.source_end);
        let Some(heard) = facts.source_end.filter(|&heard| Some(heard) != stored) else {
            return false;
        };
        let Some(stored) = stored.filter(|_| !facts.source_end_is_final) else {
            return true;
        };
        let interval_ms = if heard.offset > end {
            NOTE_LAGGING_MS
        } else {
            NOTE_CAUGHT_UP_MS
        };
        heard.offset != stored.offset && heard.at_ms - stored.at_ms >= interval_ms
    }
}
