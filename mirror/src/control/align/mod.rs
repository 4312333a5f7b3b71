//! Alignment: where a local log and its source's part, and whether the local one may be cut there.
//!
//! - `search` finds the last batch that both logs have.
//! - `start_rules` and `election_rules` decide, for a topic that is writable and one that is mirrored.
//! - `again` and `realign` put their decisions into the metadata. The shards carry the cuts out.
//! - `survey` and `reader` fetch what all of those look at, and `history` is the source's side of that.
//!
//! Batches decide. Epochs and failover offsets only say where to look first, except where retention or
//! compaction has left no batch to compare.

mod again;
mod candidate;
mod election_rules;
mod history;
mod outline;
mod reader;
mod realign;
mod search;
mod start_rules;
mod survey;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use doppel_runtime::{Offset, PartitionId};

pub use self::outline::LogOutline;

/// Why a topic is refused that the source is mirroring from this cluster.
pub(super) const MIRRORED_BACK: &str = "the source is mirroring it from this cluster, and a topic \
    cannot be mirrored back; to change the direction, run `doppel mirror reverse NAME --topics TOPIC` there";

/// The logs are those of the partitions' leaders, on whichever node. No answer comes from an earlier leader
/// than the image had at the call.
#[expect(async_fn_in_trait, reason = "no future here needs to be Send")]
pub trait AlignHost {
    /// One for each partition, once the append under way has ended. All that an outline covers is readable,
    /// though it may not be committed.
    async fn outlines(&self, partitions: &[PartitionId]) -> Vec<Result<LogOutline, String>>;

    /// The batch that holds `offset` or else the next, unchecked. Empty if there is none.
    async fn local_batch(&self, partition: PartitionId, offset: Offset) -> Result<Bytes, String>;
}

/// What a comparison of a mirrored partition with its source has come to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Realigned {
    /// Nothing contradicts the local log, though the source may be behind it.
    Agrees,
    /// A cut has been ordered, and every shard has the metadata with it.
    Cut,
    /// A log could not be read, or the metadata has changed meanwhile.
    Undecided(String),
    /// The logs differ, and nothing may be cut. It gives the cause and the remedy.
    Refused(String),
}

/// How [`super::MirrorControl::mirror_again`] goes about it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Again {
    pub(super) truncate: bool,
    pub(super) dry_run: bool,
}
