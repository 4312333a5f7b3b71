//! The types that openraft is given.

use doppel_runtime::NodeId;
use openraft::{AnyError, StorageIOError};
use serde::{Deserialize, Serialize};

use super::LogError;
use super::proposal::Proposal;
use super::snapshot_file::SnapshotFile;
use crate::{Applied, Refusal};

openraft::declare_raft_types!(
    pub(super) Types:
        D = Proposal,
        R = Outcomes,
        Node = Seat,
        SnapshotData = SnapshotFile,
);

/// A node's ID in the low half, and in the high half a number that is drawn with each new metadata
/// log. So a node that has lost its log is a stranger to Raft, and no promise of its old self counts
/// as its own.
pub(super) type RaftId = u64;

pub(super) fn raft_id(node: NodeId, incarnation: u32) -> RaftId {
    u64::from(incarnation) << 32 | u64::from(node.0.cast_unsigned())
}

pub(super) fn node_of(id: RaftId) -> NodeId {
    NodeId(id as i32)
}

/// What the log says of one of its members.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Seat {
    /// The peer port, as `host:port`. It is empty for a node that has always run alone.
    pub addr: String,
    /// A learner that becomes a voter once it has caught up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_vote: bool,
}

pub(super) type Outcomes = Vec<Result<Applied, Refusal>>;
pub(super) type Raft = openraft::Raft<Types>;
pub(super) type Entry = openraft::Entry<Types>;
pub(super) type LogId = openraft::LogId<RaftId>;
/// Names one leadership. Several may share a term.
pub(super) type LeaderId = openraft::LeaderId<RaftId>;
pub(super) type Vote = openraft::Vote<RaftId>;
pub(super) type Roster = openraft::Membership<RaftId, Seat>;
pub(super) type Membership = openraft::StoredMembership<RaftId, Seat>;
pub(super) type SnapshotMeta = openraft::SnapshotMeta<RaftId, Seat>;
/// Any error of this type ends Raft.
pub(super) type StorageError = openraft::StorageError<RaftId>;

impl From<LogError> for StorageError {
    fn from(error: LogError) -> Self {
        StorageIOError::write(AnyError::error(error)).into()
    }
}
