//! A simulated replica's log.

use doppel_cluster::Cut;
use doppel_net::admin::FailoverAbort;
use doppel_runtime::{LeaderEpoch, Offset, ProducerId};

use super::source::{Batch, Kind, offset};
use crate::machine::LogFacts;
use crate::state::Failover;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Log {
    /// By offset. `None` where the log has skipped.
    pub(super) batches: Vec<Option<Batch>>,
    pub(super) start: usize,
    pub(super) durable: usize,
    /// As far as this replica knows. A sole one does not use it.
    pub(super) committed: usize,
    pub(super) cuts_made: u32,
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

    pub(super) fn skip_to(&mut self, to: usize) {
        self.batches.resize(to, None);
        (self.start, self.durable) = (to, to);
    }

    pub(super) fn cut_at(&mut self, at: usize) {
        if at < self.batches.len() {
            let at = if at > self.start { at } else { 0 };
            self.diverged.extend(self.batches.drain(at..).flatten());
            (self.start, self.durable) = (self.start.min(at), at);
            self.committed = self.committed.min(at);
        }
    }

    pub(super) fn cut_once(&mut self, cut: Cut) {
        if cut.number > self.cuts_made {
            self.cuts_made = cut.number;
            self.cut_at(cut.offset.unwrap_or_default().0 as usize);
        }
    }

    pub(super) fn make_missed_cuts(&mut self, cuts: &[Cut]) {
        for &cut in cuts {
            let offset = cut.offset.filter(|_| cut.number == self.cuts_made + 1);
            self.cut_once(Cut { offset, ..cut });
        }
    }

    pub(super) fn facts(&self, high_watermark: Offset, failover: Option<&Failover>) -> LogFacts {
        let is_reset = |batch: &Option<Batch>| batch.is_some_and(|it| it.kind == Kind::Reset);
        let open = self.open_since().map(|at| FailoverAbort {
            producer_id: ProducerId(7),
            producer_epoch: 0,
            first_offset: offset(at),
        });
        let epoch_before = |end: usize| {
            let last = self.batches[..end].iter().flatten().next_back();
            last.map_or(LeaderEpoch::NONE, |it| it.epoch)
        };
        let is_own = |batch: &Option<Batch>| {
            (batch.zip(failover)).is_some_and(|(batch, it)| batch.epoch >= it.writable_epoch)
        };
        let mirrored_end = (self.batches.iter().position(is_own)).unwrap_or(self.batches.len());
        LogFacts {
            start: offset(self.start),
            end: self.end(),
            high_watermark,
            last_epoch: epoch_before(self.batches.len()),
            mirrored_end: offset(mirrored_end),
            mirrored_epoch: epoch_before(mirrored_end),
            is_durable: self.durable == self.batches.len(),
            in_transaction: open.is_some(),
            last_reset: self.batches.iter().rposition(is_reset).map(offset),
            unseen_to: None,
            open_transactions: open.into_iter().collect(),
        }
    }
}
