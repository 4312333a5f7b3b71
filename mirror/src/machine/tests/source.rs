//! What lies around a simulated partition: a source, a fetcher, and the control core's comparison.

use doppel_cluster::CutCause;
use doppel_replica::fetcher::Halt;
use doppel_runtime::{LeaderEpoch, NodeId, Offset};

use super::world::World;
use crate::Realigned;
use crate::machine::Scene;
use crate::source_view::{Lead, Whereabouts};
use crate::state::SourceEnd;

/// A batch of one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Batch {
    /// No two batches share one.
    pub(super) id: u32,
    pub(super) epoch: LeaderEpoch,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Plain,
    Transactional,
    Marker,
    Reset,
}

#[derive(Clone, Debug)]
pub(super) struct Source {
    /// By offset. It serves those from `start` on; the others stand for its epoch history.
    pub(super) batches: Vec<Batch>,
    pub(super) start: usize,
    pub(super) lead: Lead,
    pub(super) is_reachable: bool,
    /// What is seen in place of the leader.
    pub(super) fate: Option<Whereabouts>,
}

pub(super) fn lead(broker: i32, epoch: i32) -> Lead {
    let (broker, epoch) = (NodeId(broker), LeaderEpoch(epoch));
    Lead { broker, epoch }
}

pub(super) fn offset(index: usize) -> Offset {
    Offset(index as i64)
}

impl World {
    pub(super) fn write_at_source(&mut self, kind: Kind, count: usize) {
        for _ in 0..count {
            let batch = self.batch(kind, self.source.lead.epoch);
            self.source.batches.push(batch);
        }
    }

    /// The new leader lacks the last `lost` batches.
    pub(super) fn elect(&mut self, step: i32, lost: usize) {
        let source = &mut self.source;
        source.lead = lead(3 - source.lead.broker.0, source.lead.epoch.0 + step);
        let kept = source.batches.len().saturating_sub(lost);
        source.batches.truncate(kept.max(source.start));
    }

    pub(super) fn whereabouts(&self) -> Whereabouts {
        match (&self.source.fate, self.source.is_reachable) {
            (Some(fate), _) => fate.clone(),
            (None, true) => Whereabouts::Led(self.source.lead),
            (None, false) => Whereabouts::Unknown(None),
        }
    }

    /// The first offset at which the local log has another batch than the source.
    pub(super) fn divergence(&self) -> Option<usize> {
        let shared = self.log.start..self.log.batches.len().min(self.source.batches.len());
        let differs = |&at: &usize| self.log.batches[at] != Some(self.source.batches[at]);
        shared.into_iter().find(differs)
    }

    /// One answer to the fetcher, with at most `most` batches.
    pub(super) fn fetch(&mut self, most: usize) {
        let Some(fetch) = self.fetch.filter(|it| !it.is_halted) else {
            return;
        };
        if self.whereabouts() != Whereabouts::Led(fetch.lead) {
            return;
        }
        let (end, there) = (self.log.batches.len(), self.source.batches.len());
        let compared = fetch.compare && self.log.batches.last().is_some_and(Option::is_some);
        let from = end - usize::from(compared);
        if from < self.source.start {
            let (offset, source_start) = (offset(from), offset(self.source.start));
            return self.halt(Halt::OutOfRange {
                offset,
                source_start,
            });
        } else if there < end {
            return self.halt(Halt::Shorter);
        } else if compared && self.log.batches[from] != Some(self.source.batches[from]) {
            return self.halt(Halt::Diverged(offset(from)));
        }
        for at in end..there.min(end + most) {
            let batch = self.source.batches[at];
            if batch.epoch > self.leader_epoch {
                return self.halt(Halt::EpochAhead(batch.epoch));
            }
            self.append(batch);
        }
        self.heard = Some(SourceEnd {
            offset: offset(there),
            at_ms: self.now_ms,
        });
        self.machine.aligned();
        self.machine.progressed(self.log.end());
    }

    pub(super) fn halt(&mut self, halt: Halt) {
        let Some(fetch) = self.fetch.as_mut().filter(|it| !it.is_halted) else {
            return;
        };
        fetch.is_halted = true;
        let scene = Scene {
            lead: fetch.lead,
            start: offset(self.log.start),
            end: self.log.end(),
        };
        self.machine.halted(halt, scene, self.now_ms);
    }

    /// Answers the oldest question with what the logs say now.
    pub(super) fn compare(&mut self) {
        let may_cut = self.wanted.desired != doppel_cluster::Desired::Stopped
            && self.machine.pending_cut(&self.wanted).is_none();
        let outcome = match self.divergence() {
            _ if self.questions.is_empty() => return,
            _ if !self.source.is_reachable || !may_cut => Realigned::Undecided("not now".into()),
            None => Realigned::Agrees,
            Some(at) => {
                self.order_cut(Some(at), CutCause::UncleanElection);
                Realigned::Cut
            }
        };
        self.answer(outcome);
    }

    pub(super) fn answer(&mut self, outcome: Realigned) {
        let question = self.questions.remove(0);
        self.machine.realigned(question, outcome, self.now_ms);
    }
}
