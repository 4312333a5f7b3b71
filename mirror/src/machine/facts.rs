//! What a machine is told of the world.

use doppel_cluster::{Cut, Desired, Topic};
use doppel_net::admin::FailoverAbort;
use doppel_runtime::{LeaderEpoch, NodeId, Offset};

use crate::source_view::{Lead, Whereabouts};
use crate::state::SourceEnd;

/// What the metadata asks of a partition, and says of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Wanted {
    pub(crate) desired: Desired,
    pub(crate) run: u32,
    /// The latest, oldest first, whether or not they have been carried out.
    pub(crate) cuts: Vec<Cut>,
    pub(crate) mirror_from: Option<Offset>,
    pub(crate) created_in: u64,
    pub(crate) out_of_sync: Vec<NodeId>,
    /// The leader epoch of the last unclean election here.
    pub(crate) unclean_in: Option<LeaderEpoch>,
}

impl Wanted {
    pub(crate) fn of(topic: &Topic, index: i32) -> Self {
        let partition = topic.partition(index).expect("it is the topic's");
        Self {
            desired: topic.mirror.as_ref().expect("it has a mirror").desired,
            run: topic.run.number,
            cuts: partition.cuts.clone(),
            mirror_from: partition.mirror_from,
            created_in: topic.created_in,
            out_of_sync: partition.out_of_sync.clone(),
            unclean_in: partition.unclean_in,
        }
    }

    /// The part that commands set.
    pub(crate) fn order(&self) -> (Desired, u32, &[Cut], Option<Offset>) {
        (self.desired, self.run, &self.cuts, self.mirror_from)
    }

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
    /// The replicas that have not shown, under this leader epoch, that their logs agree with this one.
    pub(crate) unheard: Vec<NodeId>,
    /// `None` if the log is offline.
    pub(crate) log: Option<LogFacts>,
}

#[derive(Clone, Debug)]
pub(crate) struct LogFacts {
    pub(crate) start: Offset,
    pub(crate) end: Offset,
    pub(crate) high_watermark: Offset,
    pub(crate) last_epoch: LeaderEpoch,
    /// Where the batches end that are older than the stored failover's writable epoch, and the last one's
    /// epoch. Without a failover that is all of them.
    pub(crate) mirrored_end: Offset,
    pub(crate) mirrored_epoch: LeaderEpoch,
    pub(crate) is_durable: bool,
    pub(crate) in_transaction: bool,
    pub(crate) last_reset: Option<Offset>,
    /// Up to where the batches still to come were written during a long absence.
    pub(crate) unseen_to: Option<Offset>,
    /// Needed only for a failover.
    pub(crate) open_transactions: Vec<FailoverAbort>,
}

impl LogFacts {
    pub(super) fn is_empty(&self) -> bool {
        self.start == self.end
    }
}
