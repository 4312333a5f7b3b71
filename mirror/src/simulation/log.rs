//! A model of a log. An entry stands for a batch of one record.

use doppel_cluster::{Cut, Partition};
use doppel_runtime::{LeaderEpoch, Offset};

/// The value of a failover's reset record.
pub(super) const RESET: u64 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) epoch: LeaderEpoch,
    pub(super) value: u64,
    /// A checksum of its log up to here, so that two logs are compared in one step.
    pub(super) sum: u64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Log {
    pub(super) entries: Vec<Entry>,
    /// How many a crash is sure to leave.
    pub(super) durable: usize,
    pub(super) cuts_made: u32,
}

/// A log's end, and the epoch before it.
pub(super) type Tip = (usize, LeaderEpoch);

/// Whether both have `count` entries, and the same.
pub(super) fn agree(one: &[Entry], other: &[Entry], count: usize) -> bool {
    count == 0
        || (count <= one.len().min(other.len()) && one[count - 1].sum == other[count - 1].sum)
}

pub(super) fn are_equal(one: &[Entry], other: &[Entry]) -> bool {
    agree(one, other, one.len().max(other.len()))
}

/// How many entries a cut leaves at most.
pub(super) fn kept_by(cut: &Cut) -> usize {
    cut.offset.map_or(0, |it| it.0 as usize)
}

impl Log {
    /// Gives the new checksum.
    pub(super) fn push(&mut self, epoch: LeaderEpoch, value: u64) -> u64 {
        let before = self.entries.last().map_or(1, |it| it.sum);
        let mixed = before.rotate_left(23) ^ value ^ ((epoch.0 as u64) << 32);
        let sum = mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.entries.push(Entry { epoch, value, sum });
        sum
    }

    pub(super) fn synced(&self) -> &[Entry] {
        &self.entries[..self.durable]
    }

    pub(super) fn end(&self) -> Offset {
        Offset(self.entries.len() as i64)
    }

    pub(super) fn tip(&self) -> Tip {
        let last = self.entries.last();
        (
            self.entries.len(),
            last.map_or(LeaderEpoch::NONE, |it| it.epoch),
        )
    }

    pub(super) fn tip_of(&self, epoch: LeaderEpoch) -> Tip {
        let tip = self.tip();
        if tip.1 <= epoch {
            return tip;
        }
        let end = self.entries.partition_point(|it| it.epoch <= epoch);
        let last = self.entries[..end].last();
        (end, last.map_or(LeaderEpoch::NONE, |it| it.epoch))
    }

    pub(super) fn diverges_from(&self, (end, epoch): Tip) -> Option<Tip> {
        let own = self.tip_of(epoch);
        (own.0 < end || own.1 < epoch).then_some(own)
    }

    pub(super) fn truncate(&mut self, end: usize) {
        self.entries.truncate(end);
        self.durable = self.durable.min(end);
    }

    /// The oldest that it lacks. That takes the whole log if the metadata has forgotten one before it.
    pub(super) fn missed_cut(&self, metadata: &Partition) -> Option<Cut> {
        if metadata.cuts.last()?.number <= self.cuts_made {
            return None;
        }
        let next = *metadata.cuts.iter().find(|it| it.number > self.cuts_made)?;
        let offset = next.offset.filter(|_| next.number == self.cuts_made + 1);
        Some(Cut { offset, ..next })
    }

    /// Says whether anything went.
    pub(super) fn cut_once(&mut self, cut: Cut) -> bool {
        let removes = cut.number > self.cuts_made && kept_by(&cut) < self.entries.len();
        self.cuts_made = self.cuts_made.max(cut.number);
        if removes {
            self.entries.truncate(kept_by(&cut));
            self.durable = self.entries.len();
        }
        removes
    }
}
