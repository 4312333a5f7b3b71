//! One mirrored partition's state machine, without I/O.
//!
//! [`Machine::next`] looks at the stored record and at facts about the log, and names one action.
//! A state is stored before it is acted on, and each action can be repeated, so a crash anywhere
//! leads back to the same result. An election is such a crash, after which the log may be another replica's.

mod cutting;
mod facts;
mod failover;
mod fetching;
mod missed;
mod pausing;
mod setback;
#[cfg(test)]
mod tests;

use std::time::Duration;

use doppel_cluster::{Cut, Desired};
use doppel_net::admin::{OffsetRange, PartitionState};
use doppel_runtime::limits::EARLIER_FAILOVERS;
use doppel_runtime::{LeaderEpoch, NodeId, Offset};

use self::cutting::{CutMade, cutting_state};
pub(crate) use self::facts::{Facts, LogFacts, Wanted};
pub(crate) use self::missed::COPY_AFRESH;
pub(crate) use self::setback::Scene;
use self::setback::{Doubt, Setback};
use crate::source_view::Lead;
use crate::state::StateRecord;

/// The leader epoch goes this far past the source's, so that it seldom has to be raised.
pub(crate) const EPOCH_MARGIN: i32 = 10;
pub(crate) const IDLE: Action = Action::Wait { until_ms: None };

#[derive(Clone, Copy, Debug)]
pub(crate) struct RetryPolicy {
    pub(crate) first_backoff: Duration,
    pub(crate) longest_backoff: Duration,
    pub(crate) attempts: u32,
}

/// Each that has succeeded is reported to [`Machine::done`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Reads the stored record, for [`Machine::loaded`].
    Load,
    /// If it fails, [`Machine::store_failed`] must be told.
    Store(Box<StateRecord>),
    RaiseLeaderEpoch(LeaderEpoch),
    Fetch {
        from: Lead,
        compare: bool,
    },
    /// Once it is done, the fetcher appends nothing more.
    StopFetching,
    /// Has the two logs compared. It is done once asked, so that nothing waits for the source. The
    /// answer goes to [`Machine::realigned`] with this number.
    Realign(u64),
    SkipTo(Offset),
    Cut(Cut),
    /// No group's position may be past `end`. `epoch` is that of the batch before it.
    PullBack {
        end: Offset,
        epoch: LeaderEpoch,
        /// Whether the log may once have ended later, so that synced positions may be past `end`.
        is_shortened: bool,
    },
    Sync,
    /// An abort marker for each open transaction, then the producer reset.
    EndProducers,
    /// Until the high watermark is here. This and the next two end early if anything changes.
    AwaitCommit(Offset),
    /// Until these are no longer unheard.
    AwaitReplicas(Vec<NodeId>),
    Wait {
        until_ms: Option<i64>,
    },
}

/// How a machine's record stands to the stored one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Knowledge {
    Unread,
    Current,
    /// A store has been refused, or may have got in after all.
    Unsure,
}

#[derive(Clone)]
pub(crate) struct Machine {
    policy: RetryPolicy,
    record: Option<StateRecord>,
    knowledge: Knowledge,
    /// Whether the current fetch has been answered, or halted.
    aligned: bool,
    halted: bool,
    setback: Option<Setback>,
    doubt: Option<Doubt>,
    /// Counts the comparisons asked for, so that a late answer is not taken for the next one's.
    questions: u64,
    /// The highest epoch that a batch has been held back for.
    batch_epoch: LeaderEpoch,
    /// The source's log start, if the last batch here is before it.
    source_start: Option<Offset>,
    /// The leader whose log has been found to agree with this one, until the next fetch.
    agreed_with: Option<Lead>,
    /// What the source has compacted during a long absence, until the next fetch.
    compacted: Option<OffsetRange>,
    recovering: bool,
    /// The steps since the last record that leave no trace in the facts. A crash has them repeated.
    cut_made: Option<CutMade>,
    pulled_back: bool,
}

impl Machine {
    pub(crate) fn new(policy: RetryPolicy) -> Self {
        Self {
            policy,
            record: None,
            knowledge: Knowledge::Unread,
            aligned: false,
            halted: false,
            setback: None,
            doubt: None,
            questions: 0,
            batch_epoch: LeaderEpoch::NONE,
            source_start: None,
            agreed_with: None,
            compacted: None,
            recovering: false,
            cut_made: None,
            pulled_back: false,
        }
    }

    pub(crate) fn is_unread(&self) -> bool {
        self.knowledge == Knowledge::Unread
    }

    /// An older record than its own shows that `__mirror_state` has lost some. The next store mends that.
    pub(crate) fn is_news(&self, record: &StateRecord) -> bool {
        (self.record()).is_none_or(|own| own.state_epoch < record.state_epoch)
    }

    pub(crate) fn loaded(&mut self, record: Option<StateRecord>) {
        self.knowledge = Knowledge::Current;
        if let Some(record) = record.filter(|it| self.is_news(it)) {
            self.stored(record);
        }
    }

    pub(crate) fn store_failed(&mut self) {
        self.knowledge = Knowledge::Unsure;
    }

    pub(crate) fn record(&self) -> Option<&StateRecord> {
        self.record.as_ref()
    }

    /// The record, unless it is an earlier run's.
    pub(crate) fn record_in(&self, wanted: &Wanted) -> Option<&StateRecord> {
        self.record().filter(|record| record.run == wanted.run)
    }

    pub(crate) fn state(&self) -> PartitionState {
        self.record()
            .map_or(PartitionState::LogAlignment, |record| record.state)
    }

    pub(crate) fn is_writable(&self, wanted: &Wanted) -> bool {
        let state = self.record_in(wanted).map(|record| record.state);
        wanted.desired == Desired::Stopped
            && state == Some(PartitionState::Stopped)
            && !self.has_had_unclean_election(wanted)
    }

    /// The stored state, or the one that is about to be stored. Whoever waits for the effect of a
    /// command must never take the state from before it for that.
    pub(crate) fn shown_state(&self, wanted: &Wanted, end: Option<Offset>) -> PartitionState {
        use PartitionState::{Failed, LogAlignment, Paused, Pausing, Stopped, Stopping};
        let stored = self.record_in(wanted).map(|record| record.state);
        let must_skip = end.is_some_and(|end| wanted.skip_from(end).is_some());
        match (wanted.desired, stored, self.pending_cut(wanted)) {
            (Desired::Stopped, ..) if self.is_writable(wanted) => Stopped,
            (Desired::Stopped, ..) => Stopping,
            (Desired::Paused, Some(state @ (Paused | Failed)), None) => state,
            (Desired::Paused, ..) => Pausing,
            // The cuts may all have been carried out long ago.
            (Desired::Mirroring, ..) if self.is_unread() => LogAlignment,
            (Desired::Mirroring, _, Some(cut)) => cutting_state(cut),
            (Desired::Mirroring, None | Some(Pausing | Paused), _) => LogAlignment,
            (Desired::Mirroring, ..) if self.recovering || must_skip => LogAlignment,
            (Desired::Mirroring, Some(state), _) => state,
        }
    }

    /// Asks a failed partition to try again. Says whether it had failed.
    pub(crate) fn recover(&mut self) -> bool {
        self.recovering = self.state() == PartitionState::Failed;
        self.recovering
    }

    pub(crate) fn next(&self, facts: &Facts) -> Action {
        match self.knowledge {
            Knowledge::Current => self.next_from_record(facts),
            Knowledge::Unsure if self.next_from_record(facts) == Action::StopFetching => {
                Action::StopFetching
            }
            Knowledge::Unread | Knowledge::Unsure => Action::Load,
        }
    }

    fn next_from_record(&self, facts: &Facts) -> Action {
        if self.record_in(&facts.wanted).is_none() {
            return self.begin_run(facts);
        }
        match facts.wanted.desired {
            Desired::Mirroring => self.next_while_mirroring(facts),
            Desired::Paused => self.next_towards_paused(facts),
            Desired::Stopped => self.next_towards_stopped(facts),
        }
    }

    /// `leader_epoch` is the partition's, now that the action has succeeded.
    pub(crate) fn done(&mut self, action: Action, leader_epoch: LeaderEpoch) {
        match action {
            Action::Store(record) => self.stored(*record),
            Action::Fetch { .. } => self.fetch_began(),
            Action::Realign(number) => self.asked(number),
            Action::Cut(cut) => {
                self.cut_made = Some(CutMade::new(cut, leader_epoch));
                self.pulled_back = false;
            }
            Action::PullBack { .. } => self.pulled_back = true,
            Action::Load
            | Action::AwaitCommit(_)
            | Action::AwaitReplicas(_)
            | Action::RaiseLeaderEpoch(_)
            | Action::StopFetching
            | Action::SkipTo(_)
            | Action::Sync
            | Action::EndProducers
            | Action::Wait { .. } => {}
        }
    }

    fn stored(&mut self, record: StateRecord) {
        use PartitionState::{Failed, Paused, Stopping};
        let history = |record: &StateRecord| (record.run, record.cut);
        let begins_anew = self.record().map(history) != Some(history(&record));
        // What the fetches so far have found says nothing about those after a break.
        if begins_anew || matches!(record.state, Failed | Paused | Stopping) {
            (self.setback, self.doubt) = (None, None);
            (self.source_start, self.agreed_with, self.compacted) = (None, None, None);
        }
        self.recovering &= record.state == Failed;
        (self.cut_made, self.pulled_back) = (None, false);
        self.record = Some(record);
    }

    fn begin_run(&self, facts: &Facts) -> Action {
        if facts.fetching.is_some() {
            return Action::StopFetching;
        }
        let state = match facts.wanted.desired {
            Desired::Mirroring => PartitionState::LogAlignment,
            Desired::Paused => PartitionState::Pausing,
            Desired::Stopped => PartitionState::Stopping,
        };
        self.store(facts, state, |record| {
            let mut earlier = record.failovers();
            earlier.drain(..earlier.len().saturating_sub(EARLIER_FAILOVERS));
            (record.run, record.earlier_failovers) = (facts.wanted.run, earlier);
            (record.failover, record.failure, record.unseen_to) = (None, None, None);
            (record.source_end, record.heard_at_ms, record.began_at) = (None, None, None);
        })
    }

    /// Stores the next record, which is the last one with `state` and `change`.
    fn store(
        &self,
        facts: &Facts,
        state: PartitionState,
        change: impl FnOnce(&mut StateRecord),
    ) -> Action {
        let mut record = match self.record() {
            Some(last) => StateRecord {
                state_epoch: last.state_epoch + 1,
                ..last.clone()
            },
            None => StateRecord::blank(facts.wanted.created_in, facts.wanted.run),
        };
        (record.state, record.leader_epoch) = (state, facts.leader_epoch);
        if record.source_end.is_none() && facts.source_end.is_some() {
            let start = facts.log.as_ref().map(|log| log.start);
            record.began_at = start.filter(|&start| start > Offset(0));
        }
        record.source_end = facts.source_end.or(record.source_end);
        record.unseen_to = (facts.log.as_ref()).map_or(record.unseen_to, |log| log.unseen_to);
        record.failure.take_if(|_| state != PartitionState::Failed);
        change(&mut record);
        Action::Store(Box::new(record))
    }

    fn enter(&self, facts: &Facts, state: PartitionState) -> Action {
        self.store(facts, state, |_| {})
    }
}
