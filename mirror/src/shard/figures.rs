//! What a shard's mirrors tell the metrics.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::hint::black_box;
use std::ops::{AddAssign, RangeInclusive};
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::Desired;
use doppel_net::admin::PartitionState;
use doppel_replica::fetcher::FetchFigures;
use doppel_runtime::{PartitionId, now_ms};

use super::ShardMirrors;
use super::driver::Mirrored;
use super::source::Source;

/// What has happened to one mirror on this shard.
#[derive(Default)]
pub(super) struct Counts {
    pub(super) bytes: Cell<u64>,
    pub(super) misses: Cell<u64>,
    cuts: Cell<u64>,
    cut_offsets: Cell<i64>,
}

impl Counts {
    pub(super) fn note_cut(&self, offsets: i64) {
        self.cuts.update(|cuts| cuts + 1);
        self.cut_offsets.update(|all| all.saturating_add(offsets));
    }
}

/// One mirror, on one shard or summed over several. The counts begin with the process.
#[derive(Default)]
pub struct MirrorFigures {
    pub bytes: u64,
    pub misses: u64,
    pub cuts: u64,
    pub cut_offsets: i64,
    pub fetches: FetchFigures,
    pub standings: Standings,
    /// Those that have not stopped, if they were asked for.
    pub partitions: Vec<PartitionLag>,
}

/// Over the partitions that are led here. Only the states and what was missed count the stopped ones.
#[derive(Default)]
pub struct Standings {
    pub states: BTreeMap<PartitionState, usize>,
    /// Those that should be fetching, and do not hear from the source.
    pub stalled: usize,
    pub open_transactions: usize,
    pub missed_ranges: usize,
    pub missed_offsets: i64,
    last_known_lag: i64,
    lag: i64,
    has_unknown_lag: bool,
    lag_ms: Option<i64>,
    has_unheard: bool,
}

pub struct PartitionLag {
    pub topic: Arc<str>,
    pub index: i32,
    pub state: PartitionState,
    pub lag: Option<i64>,
    /// Unlike a status's, it is unknown only until the source has first been heard.
    pub lag_ms: Option<i64>,
}

impl Standings {
    /// The sum. It is unknown if any partition's is.
    pub fn lag(&self) -> Option<i64> {
        (!self.has_unknown_lag).then_some(self.lag)
    }

    /// It is unknown if any partition has never heard from the source.
    pub fn last_known_lag(&self) -> Option<i64> {
        (!self.has_unheard).then_some(self.last_known_lag)
    }

    /// The longest. A partition that has never heard from the source must not hide the others'.
    pub fn lag_ms(&self) -> Option<i64> {
        self.lag_ms.or((!self.has_unheard).then_some(0))
    }
}

impl MirrorFigures {
    fn add(&mut self, mirrored: &Mirrored, now_ms: i64, patience_ms: i64, is_listed: bool) {
        let (all, standing) = (&mut self.standings, mirrored.standing(now_ms, patience_ms));
        *all.states.entry(standing.state).or_default() += 1;
        let machine = mirrored.machine.borrow();
        for range in machine.record().iter().flat_map(|it| &it.missed_ranges) {
            all.missed_ranges += 1;
            all.missed_offsets = all.missed_offsets.saturating_add(range.to - range.from);
        }
        if standing.state == PartitionState::Stopped {
            return;
        }
        let (lag, lag_ms) = (standing.lag, mirrored.unprotected_ms(&standing, now_ms));
        all.stalled += usize::from(lag.is_none() && mirrored.desired() == Desired::Mirroring);
        all.lag = all.lag.saturating_add(lag.unwrap_or(0));
        all.has_unknown_lag |= lag.is_none();
        all.lag_ms = all.lag_ms.max(lag_ms);
        all.has_unheard |= standing.last_known_lag.is_none();
        all.last_known_lag =
            (all.last_known_lag).saturating_add(standing.last_known_lag.unwrap_or(0));
        if let Ok(log) = mirrored.partition.log() {
            all.open_transactions += log.producers().open_transactions().count();
        }
        if is_listed {
            self.partitions.push(PartitionLag {
                topic: mirrored.partition.topic.clone(),
                index: mirrored.partition.id.index,
                state: standing.state,
                lag,
                lag_ms,
            });
        }
    }
}

impl AddAssign for MirrorFigures {
    fn add_assign(&mut self, mut other: Self) {
        self.bytes += other.bytes;
        self.misses += other.misses;
        self.cuts += other.cuts;
        self.cut_offsets = self.cut_offsets.saturating_add(other.cut_offsets);
        self.fetches += other.fetches;
        match self.partitions.is_empty() {
            true => self.partitions = other.partitions,
            false => self.partitions.append(&mut other.partitions),
        }
        let (own, other) = (&mut self.standings, other.standings);
        for (state, count) in other.states {
            *own.states.entry(state).or_default() += count;
        }
        own.stalled += other.stalled;
        own.last_known_lag = own.last_known_lag.saturating_add(other.last_known_lag);
        own.open_transactions += other.open_transactions;
        own.missed_ranges += other.missed_ranges;
        own.missed_offsets = own.missed_offsets.saturating_add(other.missed_offsets);
        own.lag = own.lag.saturating_add(other.lag);
        own.has_unknown_lag |= other.has_unknown_lag;
        own.lag_ms = own.lag_ms.max(other.lag_ms);
        own.has_unheard |= other.has_unheard;
    }
}

/// Gathers a shard's figures a few partitions at a time, so that its other work can go on in between.
pub struct FigureRound {
    mirrors: Vec<(Rc<Source>, MirrorFigures)>,
    lists_partitions: bool,
}

impl ShardMirrors {
    pub fn begin_figures(&self, lists_partitions: bool) -> FigureRound {
        let begin = |source: &Rc<Source>| {
            let listed = source.partitions.borrow().len() * usize::from(lists_partitions);
            let figures = MirrorFigures {
                bytes: source.counts.bytes.get(),
                misses: source.counts.misses.get(),
                cuts: source.counts.cuts.get(),
                cut_offsets: source.counts.cut_offsets.get(),
                fetches: source.fetch_tally.figures(),
                standings: Standings::default(),
                partitions: Vec::with_capacity(listed),
            };
            (source.clone(), figures)
        };
        FigureRound {
            mirrors: self.sources.borrow().values().map(begin).collect(),
            lists_partitions,
        }
    }
}

impl FigureRound {
    pub fn read(&mut self, ids: &RangeInclusive<PartitionId>) {
        let now_ms = now_ms();
        for (source, figures) in &mut self.mirrors {
            let (partitions, patience_ms) =
                (source.partitions.borrow(), source.longest_silence_ms());
            let some = Vec::from_iter(partitions.range(ids.clone()).map(|it| &**it.1));
            // An idle partition's state has left the CPU's caches. In short loops the misses overlap.
            for it in &some {
                black_box((
                    it.machine.borrow().state(),
                    it.desired(),
                    it.uncommitted.get(),
                ));
            }
            for it in &some {
                black_box(it.heard());
            }
            for mirrored in some {
                figures.add(mirrored, now_ms, patience_ms, self.lists_partitions);
            }
        }
    }

    /// Each mirror's, by its name.
    pub fn finish(self) -> Vec<(String, MirrorFigures)> {
        let mirrors = self.mirrors.into_iter();
        Vec::from_iter(mirrors.map(|(source, figures)| (source.name.to_string(), figures)))
    }
}
