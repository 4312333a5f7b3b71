//! One mirrored partition's state machine, without I/O.
//!
//! [`Machine::next`] looks at the stored record and at facts about the log, and names one action.
//! A state is stored before it is acted on, and each action can be repeated, so a crash anywhere
//! leads back to the same next action.

mod failover;
mod missed;
mod setback;
#[cfg(test)]
mod tests;

use std::time::Duration;

use doppel_cluster::Desired;
use doppel_net::admin::{FailoverAbort, OffsetRange, PartitionState};
use doppel_runtime::{LeaderEpoch, Offset};

pub(crate) use self::missed::COPY_AFRESH;
use self::setback::Setback;
use crate::source_view::{Lead, Whereabouts};
use crate::state::{Failure, SourceEnd, StateRecord};

/// The leader epoch goes this far past the source's, so that it seldom has to be raised.
pub(crate) const EPOCH_MARGIN: i32 = 10;
/// How often a changed source end is stored: while the partition lags, and otherwise.
const NOTE_LAGGING_MS: i64 = 30_000;
const NOTE_CAUGHT_UP_MS: i64 = 3_600_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct RetryPolicy {
    pub(crate) first_backoff: Duration,
    pub(crate) longest_backoff: Duration,
    pub(crate) attempts: u32,
}

/// The world as the partition's driver sees it.
#[derive(Clone, Debug)]
pub(crate) struct Facts {
    pub(crate) now_ms: i64,
    pub(crate) desired: Desired,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) source: Whereabouts,
    /// Where it is being fetched from. It stays set after a halt, until [`Action::StopFetching`].
    pub(crate) fetching: Option<Lead>,
    pub(crate) source_end: Option<SourceEnd>,
    /// Whether `source_end` will not be heard again soon.
    pub(crate) source_end_is_final: bool,
    /// `None` if the log is offline.
    pub(crate) log: Option<LogFacts>,
}

#[derive(Clone, Debug)]
pub(crate) struct LogFacts {
    pub(crate) end: Offset,
    pub(crate) last_epoch: LeaderEpoch,
    pub(crate) is_durable: bool,
    pub(crate) in_transaction: bool,
    pub(crate) last_reset: Option<Offset>,
    /// Needed only for a failover.
    pub(crate) open_transactions: Vec<FailoverAbort>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Then call [`Machine::stored`].
    Store(StateRecord),
    RaiseLeaderEpoch(LeaderEpoch),
    Fetch {
        from: Lead,
        compare: bool,
    },
    /// Once it is done, the fetcher appends nothing more.
    StopFetching,
    SkipTo(Offset),
    Sync,
    /// An abort marker for each open transaction, then the producer reset.
    EndProducers,
    /// Until this time, or until something changes.
    Wait {
        until_ms: Option<i64>,
    },
}

#[derive(Clone)]
pub(crate) struct Machine {
    policy: RetryPolicy,
    record: Option<StateRecord>,
    /// Whether the current fetch has been answered, or halted.
    aligned: bool,
    halted: bool,
    setback: Option<Setback>,
    /// The highest epoch that a batch has been held back for.
    batch_epoch: LeaderEpoch,
    /// The source's log start, if the last batch here is before it.
    source_start: Option<Offset>,
    /// What the source has compacted during a long absence, until the next fetch.
    compacted: Option<OffsetRange>,
    recovering: bool,
}

impl Machine {
    pub(crate) fn new(record: Option<StateRecord>, policy: RetryPolicy) -> Self {
        Self {
            policy,
            record,
            aligned: false,
            halted: false,
            setback: None,
            batch_epoch: LeaderEpoch::NONE,
            source_start: None,
            compacted: None,
            recovering: false,
        }
    }

    pub(crate) fn record(&self) -> Option<&StateRecord> {
        self.record.as_ref()
    }

    pub(crate) fn state(&self) -> PartitionState {
        self.record()
            .map_or(PartitionState::LogAlignment, |record| record.state)
    }

    pub(crate) fn stored(&mut self, record: StateRecord) {
        if record.state == PartitionState::Failed {
            (self.setback, self.compacted) = (None, None);
        } else {
            self.recovering = false;
        }
        self.record = Some(record);
    }

    pub(crate) fn fetch_began(&mut self) {
        (self.aligned, self.halted, self.source_start) = (false, false, None);
        self.compacted = None;
    }

    pub(crate) fn aligned(&mut self) {
        self.aligned = true;
    }

    /// Asks a failed partition to try again. Says whether it had failed.
    pub(crate) fn recover(&mut self) -> bool {
        self.recovering = self.state() == PartitionState::Failed;
        self.recovering
    }

    pub(crate) fn is_recovering(&self) -> bool {
        self.recovering
    }

    pub(crate) fn next(&self, facts: &Facts) -> Action {
        match facts.desired {
            Desired::Stopped => self.next_towards_stopped(facts),
            Desired::Mirroring | Desired::Paused => self.next_while_mirroring(facts),
        }
    }

    fn next_while_mirroring(&self, facts: &Facts) -> Action {
        use PartitionState::{EpochFencing, Failed, LogAlignment, Mirroring};
        let state = self.state();
        if self.record.is_none() || (state == Failed && self.recovering) {
            return self.store(facts, LogAlignment, |record| record.failure = None);
        }
        let lead = match facts.source {
            Whereabouts::Led(lead) => Some(lead),
            Whereabouts::Unknown(_) | Whereabouts::Replaced(_) | Whereabouts::Deleted => None,
        };
        let needed_epoch = lead.map_or(self.batch_epoch, |lead| lead.epoch.max(self.batch_epoch));
        let must_fence = needed_epoch > facts.leader_epoch;
        let log = facts
            .log
            .as_ref()
            .filter(|_| matches!(state, LogAlignment | Mirroring | EpochFencing));
        if facts.fetching.is_some()
            && (facts.fetching != lead || self.halted || must_fence || log.is_none())
        {
            return Action::StopFetching;
        }
        let Some(log) = log else {
            return Action::Wait { until_ms: None };
        };

        if let Some(action) = self.report_compacted(facts, log) {
            return action;
        }
        if let Some(failure) = self.failure(facts) {
            return self.store(facts, Failed, |record| record.failure = Some(failure));
        }
        match (must_fence, state == EpochFencing) {
            (true, false) => return self.store(facts, EpochFencing, |_| {}),
            (true, true) => return Action::RaiseLeaderEpoch(needed_epoch.raised_by(EPOCH_MARGIN)),
            (false, true) => return self.store(facts, LogAlignment, |_| {}),
            (false, false) => {}
        }
        if let Some(start) = self.source_start.filter(|&start| start > log.end) {
            return self.follow_start(facts, log.end, start);
        }
        if state == LogAlignment && self.aligned && facts.fetching.is_some() {
            return self.store(facts, Mirroring, |_| {});
        }
        if self.should_note(facts, log.end) {
            return self.store(facts, state, |_| {});
        }
        match (lead, facts.fetching) {
            (Some(from), None) => match self.retry_at(from).filter(|&at_ms| at_ms > facts.now_ms) {
                None => Action::Fetch {
                    from,
                    compare: self.source_start.is_none(),
                },
                until_ms => Action::Wait { until_ms },
            },
            _ => Action::Wait { until_ms: None },
        }
    }

    fn failure(&self, facts: &Facts) -> Option<Failure> {
        let Whereabouts::Replaced(id) = facts.source else {
            return self.setback.as_ref()?.failure(self.policy);
        };
        let message = format!(
            "the topic was deleted at the source and created again, with ID {id}. The records here \
             are kept; `doppel mirror stop` makes them writable"
        );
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

    /// Stores the next record, which is the last one with `state` and `change`.
    fn store(
        &self,
        facts: &Facts,
        state: PartitionState,
        change: impl FnOnce(&mut StateRecord),
    ) -> Action {
        let last = self.record();
        let mut record = StateRecord {
            state,
            leader_epoch: facts.leader_epoch,
            state_epoch: last.map_or(0, |last| last.state_epoch + 1),
            source_end: facts.source_end.or(last.and_then(|last| last.source_end)),
            missed_ranges: last
                .map(|last| last.missed_ranges.clone())
                .unwrap_or_default(),
            failure: last.and_then(|last| last.failure.clone()),
            failover: last.and_then(|last| last.failover.clone()),
        };
        change(&mut record);
        Action::Store(record)
    }
}
