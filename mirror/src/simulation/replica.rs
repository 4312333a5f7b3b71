//! A model of a log, and of the fetches that copy it.

use doppel_cluster::{Leadership, NodeEpoch};
use doppel_runtime::{LeaderEpoch, Offset};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) epoch: LeaderEpoch,
    pub(super) value: u64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Log {
    pub(super) entries: Vec<Entry>,
    /// How many a crash is sure to leave.
    pub(super) durable: usize,
}

/// What a process keeps of a partition in memory.
#[derive(Default)]
pub(super) struct Replica {
    pub(super) leadership: Option<Leadership>,
    pub(super) high_watermark: Offset,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Fetch {
    pub(super) index: usize,
    pub(super) leader_epoch: LeaderEpoch,
    pub(super) node_epoch: NodeEpoch,
    pub(super) tip: Tip,
    pub(super) durable: usize,
}

/// A log's end, and the epoch before it.
pub(super) type Tip = (usize, LeaderEpoch);

#[derive(Clone, Debug)]
pub(super) struct Answer {
    pub(super) to: Fetch,
    pub(super) body: Body,
}

#[derive(Clone, Debug)]
pub(super) enum Body {
    /// Where the leader ends the highest of its epochs that is not above the follower's.
    Diverging(Tip),
    Entries(Vec<Entry>, Offset),
}

impl Log {
    pub(super) fn end(&self) -> Offset {
        Offset(self.entries.len() as i64)
    }

    pub(super) fn tip(&self) -> Tip {
        self.tip_of(LeaderEpoch(i32::MAX))
    }

    pub(super) fn tip_of(&self, epoch: LeaderEpoch) -> Tip {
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
}
