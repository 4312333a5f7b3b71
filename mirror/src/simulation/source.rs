//! A model of the mirror's source: one partition, which loses records only in its elections.

use doppel_runtime::{LeaderEpoch, NodeId};
use fastrand::Rng;

use super::log::{Entry, Log};
use crate::source_view::Lead;

const ENTRIES_A_REPLY: usize = 24;

#[derive(Default)]
pub(super) struct Source {
    pub(super) log: Log,
    epoch: LeaderEpoch,
}

/// What a fetcher makes of an answer.
#[derive(Clone, Debug)]
pub(super) enum Reply {
    Entries(Vec<Entry>),
    Fenced,
    Shorter,
    Diverged,
}

impl Source {
    pub(super) fn lead(&self) -> Lead {
        let (broker, epoch) = (NodeId(1), self.epoch);
        Lead { broker, epoch }
    }

    pub(super) fn write(&mut self, rng: &mut Rng) {
        self.log.push(self.epoch, rng.u64(1..));
    }

    /// Most are unclean.
    pub(super) fn hold_election(&mut self, rng: &mut Rng) {
        self.epoch = self.epoch.raised_by(rng.i32(1..8));
        let lost = rng.usize(..30).saturating_sub(10);
        self.log
            .truncate(self.log.entries.len().saturating_sub(lost));
    }

    /// For a fetch at the end of `log`, with or without a look at its last entry.
    pub(super) fn reply(&self, lead: Lead, log: &Log, compares: bool) -> Reply {
        let Some((before, rest)) = self.log.entries.split_at_checked(log.entries.len()) else {
            return Reply::Shorter;
        };
        let last = |entries: &[Entry]| entries.last().map(|it| (it.epoch, it.value));
        if lead != self.lead() {
            Reply::Fenced
        } else if compares && last(before) != last(&log.entries) {
            Reply::Diverged
        } else {
            Reply::Entries(rest[..rest.len().min(ENTRIES_A_REPLY)].to_vec())
        }
    }

    /// How many entries of `log` the source has too.
    pub(super) fn shares(&self, log: &Log) -> usize {
        let pairs = log.entries.iter().zip(&self.log.entries);
        pairs.take_while(|(ours, theirs)| ours == theirs).count()
    }
}
