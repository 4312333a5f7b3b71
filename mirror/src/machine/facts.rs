//! What a machine is told of the world.

use doppel_cluster::{Cut, Desired};
use doppel_net::admin::FailoverAbort;
use doppel_runtime::{LeaderEpoch, Offset};

use crate::source_view::{Lead, Whereabouts};
use crate::state::SourceEnd;

/// What the metadata asks of a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Wanted {
    pub(crate) desired: Desired,
    pub(crate) run: u32,
    /// The latest, oldest first, whether or not they have been carried out.
    pub(crate) cuts: Vec<Cut>,
    pub(crate) mirror_from: Option<Offset>,
}

impl Wanted {
    /// Where a log that ends at `end` must skip to.
    pub(super) fn skip_from(&self, end: Offset) -> Option<Offset> {
        self.mirror_from.filter(|&from| from > end)
    }
}

/// The world as the partition's driver sees it.
#[derive(Clone, Debug)]
pub(crate) struct Facts {
    pub(crate) now_ms: i64,
    pub(crate) wanted: Wanted,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) source: Whereabouts,
    /// Where it is being fetched from. It stays set after a halt, until the fetching is stopped.
    pub(crate) fetching: Option<Lead>,
    /// The driver forgets it when it has stored a record without one.
    pub(crate) source_end: Option<SourceEnd>,
    /// Whether `source_end` will not be heard again soon.
    pub(crate) source_end_is_final: bool,
    /// `None` if the log is offline.
    pub(crate) log: Option<LogFacts>,
}

#[derive(Clone, Debug)]
pub(crate) struct LogFacts {
    pub(crate) start: Offset,
    pub(crate) end: Offset,
    pub(crate) last_epoch: LeaderEpoch,
    pub(crate) is_durable: bool,
    pub(crate) in_transaction: bool,
    pub(crate) last_reset: Option<Offset>,
    /// Up to where the batches still to come were written during a long absence.
    pub(crate) unseen_to: Option<Offset>,
    /// Needed only for a failover.
    pub(crate) open_transactions: Vec<FailoverAbort>,
}
