//! A partition that does what its machine says, and checks each action against the rules.

use std::time::Duration;

use doppel_cluster::{Cut, CutCause, Desired};
use doppel_net::admin::PartitionState;
use doppel_runtime::{LeaderEpoch, NodeId, Offset, PartitionId, TopicId};

use super::log::Log;
use super::replicas::Follower;
use super::source::{Batch, Kind, Source, lead, offset};
use crate::machine::{Action, Facts, Machine, RetryPolicy, Wanted};
use crate::source_view::Lead;
use crate::state::{Admitted, Failover, SourceEnd, StateRecord, StateTable, Tenure};

const POLICY: RetryPolicy = RetryPolicy {
    first_backoff: Duration::from_millis(100),
    longest_backoff: Duration::from_millis(300),
    attempts: 3,
};
/// Few, so that a partition gets to miss some.
const REMEMBERED_CUTS: usize = 2;

fn partition() -> PartitionId {
    let topic = TopicId::default();
    PartitionId { topic, index: 0 }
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
    /// The leader, and its log.
    pub(super) node: NodeId,
    pub(super) log: Log,
    pub(super) followers: Vec<Follower>,
    /// Whether this run has had an unclean election here.
    pub(super) has_lost_commits: bool,
    /// Whether a leader with followers has skipped in this run, which its successor may not have.
    has_skipped: bool,
    elected_in: LeaderEpoch,
    /// A group's.
    pub(super) position: Offset,
    pub(super) fetch: Option<Fetch>,
    pub(super) heard: Option<SourceEnd>,
    pub(super) source_end_is_final: bool,
    /// The comparisons that have not been answered.
    pub(super) questions: Vec<u64>,
    /// Those stored so far.
    pub(super) states: Vec<PartitionState>,
    table: StateTable,
    /// What the load under way has found.
    read: Option<StateRecord>,
    /// The last cut that was made, and whether anything has been appended since.
    last_cut: (u32, bool),
    batches: u32,
}

impl World {
    /// A partition that is yet to be mirrored from an empty source.
    pub(super) fn new() -> Self {
        Self {
            machine: Machine::new(POLICY),
            now_ms: 0,
            wanted: Wanted {
                desired: Desired::Mirroring,
                run: 0,
                cuts: Vec::new(),
                mirror_from: None,
                created_in: 0,
                out_of_sync: Vec::new(),
                unclean_in: None,
            },
            leader_epoch: LeaderEpoch(12),
            source: Source {
                batches: Vec::new(),
                start: 0,
                lead: lead(1, 2),
                is_reachable: true,
                fate: None,
            },
            node: NodeId(1),
            log: Log::default(),
            followers: Vec::new(),
            has_lost_commits: false,
            has_skipped: false,
            elected_in: LeaderEpoch(0),
            position: Offset(0),
            fetch: None,
            heard: None,
            source_end_is_final: false,
            questions: Vec::new(),
            states: Vec::new(),
            table: StateTable::default(),
            read: None,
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
        self.stored().unwrap()
    }

    fn stored(&self) -> Option<&StateRecord> {
        let (asker, current) = (
            Self::tenure(self.leader_epoch),
            Self::tenure(self.elected_in),
        );
        let found = self.table.load(partition(), asker, Some(current)).unwrap();
        found.map(|it| &it.0)
    }

    fn cuts_ordered(&self) -> u32 {
        self.wanted.cuts.last().map_or(0, |it| it.number)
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
        if !self.followers.is_empty() {
            self.leader_epoch = self.leader_epoch.raised_by(1);
        }
    }

    /// As `start --truncate` does it.
    pub(super) fn start_again(&mut self) {
        let own = self.record().failover.as_ref().unwrap().offset.0 as usize;
        self.order_cut(self.divergence().or(Some(own)), CutCause::Truncate);
        (self.wanted.desired, self.wanted.run) = (Desired::Mirroring, self.wanted.run + 1);
        (self.has_lost_commits, self.has_skipped) = (false, false);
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
            unheard: self.unheard(),
            log: Some(
                self.log
                    .facts(self.high_watermark(), self.machine.failover()),
            ),
        })
    }

    /// The action's effect, of which the machine is not told yet.
    pub(super) fn perform(&mut self, action: &Action) {
        match *action {
            Action::Load => self.read = self.stored().cloned(),
            Action::Store(ref record) => {
                self.check(record);
                self.land(record);
            }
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
                self.log.skip_to(to.0 as usize);
                self.has_skipped = !self.followers.is_empty();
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
            Action::AwaitCommit(_) | Action::AwaitReplicas(_) | Action::Wait { .. } => {}
        }
    }

    fn cut(&mut self, cut: Cut) {
        assert_eq!(self.fetch, None);
        let is_late = self.last_cut == (cut.number, true) || self.last_cut.0 > cut.number;
        assert!(!is_late, "a cut is repeated after an append");
        self.last_cut = (cut.number, false);
        self.log.cut_once(cut);
    }

    fn assert_all_cuts_noted(&self, record: &StateRecord) {
        assert_eq!(record.cut, self.cuts_ordered());
    }

    /// The rules for a record that the machine wants stored, whether or not it gets there.
    pub(super) fn check(&self, record: &StateRecord) {
        use PartitionState::{Paused, Stopped, UleRecovery};
        if let Some(last) = self.machine.record() {
            let has_moved = !record.failovers().starts_with(&last.failovers()) && record.run <= 16;
            assert!(!has_moved || self.has_lost_commits || self.has_skipped);
            if record.cut != last.cut {
                assert_eq!(self.last_cut, (record.cut, false));
                assert!(self.position <= self.log.end());
                let goes_on = last.state == UleRecovery && record.cut == self.cuts_ordered();
                assert!(
                    !goes_on
                        || self
                            .followers
                            .iter()
                            .all(|it| it.log.cuts_made == record.cut)
                );
            }
            if last.failover.is_none() && record.failover.is_some() {
                // An earlier leader may have given a follower a later start than this one has.
                let has_it = |it: &Follower| {
                    let from = self.log.start.max(it.log.start);
                    let [theirs, own] = [&it.log, &self.log].map(|log| log.batches.get(from..));
                    theirs.unwrap_or_default() == own.unwrap_or_default()
                };
                assert!(self.in_sync().all(has_it));
            }
        }
        if matches!(record.state, Paused | Stopped) {
            assert!(self.fetch.is_none() && self.log.durable == self.log.batches.len());
            self.assert_all_cuts_noted(record);
        }
        if record.state == Stopped {
            self.check_failover(record.failover.as_ref().unwrap());
        }
    }

    fn check_failover(&self, failover: &Failover) {
        let is_own = |it: &&Batch| it.epoch >= failover.writable_epoch;
        let (before, after) = self.log.batches.split_at(failover.offset.0 as usize);
        let own = after.iter().flatten().filter(is_own);
        let own = Vec::from_iter(own.map(|batch| batch.kind));
        assert_eq!(before.iter().flatten().find(is_own), None);
        // A replica may be elected with another leader's failover.
        if self.has_lost_commits {
            return assert!(own.contains(&Kind::Reset) || self.log.start == self.log.batches.len());
        }
        let markers = vec![Kind::Marker; failover.aborted.len()];
        assert_eq!(
            (own.len(), own),
            (after.len(), [markers, vec![Kind::Reset]].concat())
        );
        assert!(self.position <= failover.offset);
        assert!(
            self.in_sync()
                .all(|it| it.log.batches.last() == self.log.batches.last())
        );
    }

    fn tenure(leader_epoch: LeaderEpoch) -> Tenure {
        Tenure {
            created_in: 0,
            leader_epoch,
        }
    }

    /// Takes a record to `__mirror_state`. Says whether it is there now.
    pub(super) fn land(&mut self, record: &StateRecord) -> bool {
        let admitted = (self.table).admit(partition(), record, Some(Self::tenure(self.elected_in)));
        if let Ok(Admitted::Append { .. }) = admitted {
            assert!(record.leader_epoch >= self.elected_in);
            self.states.push(record.state);
            self.table.put(partition(), record.clone(), Offset(0));
        }
        admitted.is_ok()
    }

    pub(super) fn finish(&mut self, action: Action) {
        let before = self.machine.record().cloned();
        match action {
            Action::Load => self.machine.loaded(self.read.take()),
            Action::Store(ref record) if self.stored() != Some(record) => {
                self.machine.store_failed()
            }
            action => self.machine.done(action, self.leader_epoch),
        }
        let news = self
            .machine
            .record()
            .filter(|&it| Some(it) != before.as_ref());
        if news.is_some_and(|record| record.source_end.is_none()) {
            self.heard = None;
        }
    }

    pub(super) fn step(&mut self) -> Action {
        let action = self.next();
        self.perform(&action);
        self.finish(action.clone());
        action
    }

    /// Steps until the machine waits for more than the followers that are up, and gives until when.
    pub(super) fn settle(&mut self) -> Option<i64> {
        for _ in 0..60 {
            match self.step() {
                Action::Wait { until_ms } => return until_ms,
                wait @ (Action::AwaitCommit(_) | Action::AwaitReplicas(_)) => {
                    self.replicate();
                    if self.next() == wait {
                        return None;
                    }
                }
                _ => {}
            }
        }
        panic!("the machine does not come to rest")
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

    /// The disk keeps this many of the batches that were not synced. With followers it is elected again.
    pub(super) fn crash(&mut self, kept: usize) {
        self.machine = Machine::new(POLICY);
        if !self.followers.is_empty() {
            self.leader_epoch = self.leader_epoch.raised_by(1);
            self.elected_in = self.leader_epoch;
        }
        (self.fetch, self.heard) = (None, None);
        self.questions.clear();
        (self.log.batches).truncate(self.log.durable.saturating_add(kept));
        self.log.durable = self.log.batches.len();
    }
}
