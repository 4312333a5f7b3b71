//! A partition that does what its machine says, and checks each action against the rules.

use std::time::Duration;

use doppel_cluster::{Cut, CutCause, Desired};
use doppel_net::admin::{FailoverAbort, PartitionState};
use doppel_runtime::{LeaderEpoch, Offset, ProducerId};

use super::source::{Batch, Kind, Source, lead, offset};
use crate::machine::{Action, Facts, LogFacts, Machine, RetryPolicy, Wanted};
use crate::source_view::Lead;
use crate::state::{SourceEnd, StateRecord};

const POLICY: RetryPolicy = RetryPolicy {
    first_backoff: Duration::from_millis(100),
    longest_backoff: Duration::from_millis(300),
    attempts: 3,
};
/// Few, so that a partition gets to miss some.
const REMEMBERED_CUTS: usize = 2;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Log {
    /// By offset. `None` where the log has skipped.
    pub(super) batches: Vec<Option<Batch>>,
    pub(super) start: usize,
    pub(super) durable: usize,
    pub(super) diverged: Vec<Batch>,
}

impl Log {
    pub(super) fn end(&self) -> Offset {
        offset(self.batches.len())
    }

    /// Where the one transactional producer's open transaction begins.
    pub(super) fn open_since(&self) -> Option<usize> {
        let kind = |at: usize| self.batches[at].map(|batch| batch.kind);
        let since_marker = (0..self.batches.len())
            .rev()
            .take_while(|&at| matches!(kind(at), Some(Kind::Plain | Kind::Transactional)));
        since_marker
            .filter(|&at| kind(at) == Some(Kind::Transactional))
            .last()
    }

    fn facts(&self) -> LogFacts {
        let is_reset = |batch: &Option<Batch>| batch.is_some_and(|it| it.kind == Kind::Reset);
        let open = self.open_since().map(|at| FailoverAbort {
            producer_id: ProducerId(7),
            producer_epoch: 0,
            first_offset: offset(at),
        });
        let last = self.batches.iter().flatten().next_back();
        LogFacts {
            start: offset(self.start),
            end: self.end(),
            last_epoch: last.map_or(LeaderEpoch::NONE, |it| it.epoch),
            is_durable: self.durable == self.batches.len(),
            in_transaction: open.is_some(),
            last_reset: self.batches.iter().rposition(is_reset).map(offset),
            unseen_to: None,
            open_transactions: open.into_iter().collect(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fetch {
    pub(super) lead: Lead,
    pub(super) compare: bool,
    pub(super) is_halted: bool,
}

#[derive(Clone)]
pub(super) struct World {
    pub(super) machine: Machine,
    pub(super) now_ms: i64,
    pub(super) wanted: Wanted,
    pub(super) leader_epoch: LeaderEpoch,
    pub(super) source: Source,
    pub(super) log: Log,
    /// A group's.
    pub(super) position: Offset,
    pub(super) fetch: Option<Fetch>,
    pub(super) heard: Option<SourceEnd>,
    pub(super) source_end_is_final: bool,
    /// The comparisons that have not been answered.
    pub(super) questions: Vec<u64>,
    /// Those stored so far.
    pub(super) states: Vec<PartitionState>,
    stored: Option<StateRecord>,
    /// The last cut that was made, and whether anything has been appended since.
    last_cut: (u32, bool),
    batches: u32,
}

impl World {
    /// A partition that is yet to be mirrored from an empty source.
    pub(super) fn new() -> Self {
        Self {
            machine: Machine::new(None, POLICY),
            now_ms: 0,
            wanted: Wanted {
                desired: Desired::Mirroring,
                run: 0,
                cuts: Vec::new(),
                mirror_from: None,
            },
            leader_epoch: LeaderEpoch(12),
            source: Source {
                batches: Vec::new(),
                start: 0,
                lead: lead(1, 2),
                is_reachable: true,
                fate: None,
            },
            log: Log::default(),
            position: Offset(0),
            fetch: None,
            heard: None,
            source_end_is_final: false,
            questions: Vec::new(),
            states: Vec::new(),
            stored: None,
            last_cut: (0, false),
            batches: 0,
        }
    }

    /// `MIRRORING`, with 100 of the source's 150 records, of which 60 are durable. A transaction is
    /// open from offset 50 on.
    pub(super) fn mirroring() -> Self {
        let mut world = Self::new();
        world.write_at_source(Kind::Plain, 50);
        world.write_at_source(Kind::Transactional, 100);
        world.settle();
        world.fetch(100);
        world.settle();
        let states = [PartitionState::LogAlignment, PartitionState::Mirroring];
        assert_eq!(std::mem::take(&mut world.states), states);
        world.log.durable = 60;
        world
    }

    pub(super) fn record(&self) -> &StateRecord {
        self.stored.as_ref().unwrap()
    }

    pub(super) fn state(&self) -> PartitionState {
        (self.machine).shown_state(&self.wanted, Some(self.log.end()))
    }

    pub(super) fn batch(&mut self, kind: Kind, epoch: LeaderEpoch) -> Batch {
        self.batches += 1;
        let id = self.batches;
        Batch { id, epoch, kind }
    }

    pub(super) fn append(&mut self, batch: Batch) {
        assert!(batch.epoch <= self.leader_epoch);
        assert_ne!(self.record().state, PartitionState::Paused);
        self.log.batches.push(Some(batch));
        self.last_cut.1 = true;
    }

    pub(super) fn append_own(&mut self, kind: Kind) {
        assert_eq!(self.fetch, None);
        let batch = self.batch(kind, self.leader_epoch);
        self.append(batch);
    }

    pub(super) fn order_cut(&mut self, at: Option<usize>, cause: CutCause) {
        let cuts = &mut self.wanted.cuts;
        cuts.push(Cut {
            number: cuts.last().map_or(1, |last| last.number + 1),
            offset: at.map(offset),
            cause,
        });
        cuts.drain(..cuts.len().saturating_sub(REMEMBERED_CUTS));
    }

    /// As `start --truncate` does it.
    pub(super) fn start_again(&mut self) {
        let own = self.record().failover.as_ref().unwrap().offset.0 as usize;
        self.order_cut(self.divergence().or(Some(own)), CutCause::Truncate);
        (self.wanted.desired, self.wanted.run) = (Desired::Mirroring, self.wanted.run + 1);
    }

    pub(super) fn next(&self) -> Action {
        self.machine.next(&Facts {
            now_ms: self.now_ms,
            wanted: self.wanted.clone(),
            leader_epoch: self.leader_epoch,
            source: self.whereabouts(),
            fetching: self.fetch.map(|fetch| fetch.lead),
            source_end: self.heard,
            source_end_is_final: self.source_end_is_final,
            log: Some(self.log.facts()),
        })
    }

    /// The action's effect, of which the machine is not told yet.
    pub(super) fn perform(&mut self, action: &Action) {
        match *action {
            Action::Store(ref record) => self.store(record),
            Action::RaiseLeaderEpoch(epoch) => {
                assert!(self.fetch.is_none() && epoch > self.leader_epoch);
                self.leader_epoch = epoch;
            }
            Action::Fetch { from, compare } => {
                assert!(self.fetch.is_none() && from.epoch <= self.leader_epoch);
                assert_eq!(self.wanted.desired, Desired::Mirroring);
                self.assert_all_cuts_noted(self.record());
                self.fetch = Some(Fetch {
                    lead: from,
                    compare,
                    is_halted: false,
                });
            }
            Action::StopFetching => self.fetch = None,
            Action::Realign(question) => self.questions.push(question),
            Action::SkipTo(to) => {
                assert!(self.fetch.is_none() && to > self.log.end());
                let missed = self.record().missed_ranges.last();
                let is_known = self.wanted.mirror_from == Some(to)
                    || self.log.start == self.log.batches.len()
                    || missed.is_some_and(|it| it.from <= self.log.end() && it.to >= to);
                assert!(is_known, "records are missed in silence");
                self.log.batches.resize(to.0 as usize, None);
                (self.log.start, self.log.durable) = (to.0 as usize, to.0 as usize);
            }
            Action::Cut(cut) => self.cut(cut),
            Action::PullBack { end, .. } => {
                assert!(self.record().state != PartitionState::Stopped);
                self.position = self.position.min(end);
            }
            Action::Sync => self.log.durable = self.log.batches.len(),
            Action::EndProducers => {
                let failover = self.record().failover.as_ref().unwrap();
                assert!(self.leader_epoch >= failover.writable_epoch);
                if self.log.open_since().is_some() {
                    self.append_own(Kind::Marker);
                }
                self.append_own(Kind::Reset);
            }
            Action::Wait { .. } => {}
        }
    }

    fn cut(&mut self, cut: Cut) {
        assert_eq!(self.fetch, None);
        let is_late = self.last_cut == (cut.number, true) || self.last_cut.0 > cut.number;
        assert!(!is_late, "a cut is repeated after an append");
        self.last_cut = (cut.number, false);
        let (log, at) = (&mut self.log, cut.offset.unwrap_or_default().0 as usize);
        if at < log.batches.len() {
            let at = if at > log.start { at } else { 0 };
            log.diverged.extend(log.batches.drain(at..).flatten());
            (log.start, log.durable) = (log.start.min(at), at);
        }
    }

    fn assert_all_cuts_noted(&self, record: &StateRecord) {
        assert_eq!(
            record.cut,
            self.wanted.cuts.last().map_or(0, |it| it.number)
        );
    }

    fn store(&mut self, record: &StateRecord) {
        if let Some(last) = &self.stored {
            assert!(record.state_epoch > last.state_epoch);
            assert!(record.leader_epoch >= last.leader_epoch);
            assert!(record.failovers().starts_with(&last.failovers()) || record.run > 16);
            if record.cut != last.cut {
                assert_eq!(self.last_cut, (record.cut, false));
                assert!(self.position <= self.log.end());
            }
        }
        if matches!(
            record.state,
            PartitionState::Paused | PartitionState::Stopped
        ) {
            assert!(self.fetch.is_none() && self.log.facts().is_durable);
            self.assert_all_cuts_noted(record);
        }
        if record.state == PartitionState::Stopped {
            let failover = record.failover.as_ref().unwrap();
            let own = self.log.batches[failover.offset.0 as usize..].iter();
            let own = Vec::from_iter(own.flatten().map(|batch| batch.kind));
            let markers = vec![Kind::Marker; failover.aborted.len()];
            assert_eq!(own, [markers, vec![Kind::Reset]].concat());
            assert!(self.position <= failover.offset);
        }
        self.states.push(record.state);
        self.stored = Some(record.clone());
    }

    pub(super) fn finish(&mut self, action: Action) {
        if matches!(&action, Action::Store(record) if record.source_end.is_none()) {
            self.heard = None;
        }
        self.machine.done(action, self.leader_epoch);
    }

    pub(super) fn step(&mut self) -> Action {
        let action = self.next();
        self.perform(&action);
        self.finish(action.clone());
        action
    }

    /// Steps until the machine waits, and gives until when.
    pub(super) fn settle(&mut self) -> Option<i64> {
        let mut actions = std::iter::repeat_with(|| self.step()).take(40);
        let wait = actions.find_map(|action| match action {
            Action::Wait { until_ms } => Some(until_ms),
            _ => None,
        });
        wait.expect("the machine comes to rest")
    }

    /// Lets the machine, the fetcher and the comparisons go on for long enough.
    pub(super) fn run(&mut self) {
        for _ in 0..12 {
            self.now_ms = self.settle().unwrap_or(self.now_ms);
            self.fetch(1000);
            self.compare();
        }
        self.settle();
    }

    /// The disk keeps this many of the batches that were not synced.
    pub(super) fn crash(&mut self, kept: usize) {
        self.machine = Machine::new(self.stored.clone(), POLICY);
        (self.fetch, self.heard) = (None, None);
        self.questions.clear();
        (self.log.batches).truncate(self.log.durable.saturating_add(kept));
        self.log.durable = self.log.batches.len();
    }
}
