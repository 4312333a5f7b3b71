//! The types that openraft is given, and the network of a cluster of one.

use std::io::{self, Cursor};
use std::sync::Arc;

use openraft::error::{InstallSnapshotError, RPCError, RaftError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, InstallSnapshotRequest, InstallSnapshotResponse,
    VoteRequest, VoteResponse,
};
use openraft::{AnyError, BasicNode, RaftNetwork, RaftNetworkFactory, StorageIOError};

use super::LogError;
use crate::{Applied, Record, Refusal};

openraft::declare_raft_types!(
    pub(super) Types:
        D = Arc<Vec<Record>>,
        R = Vec<Result<Applied, Refusal>>,
);

pub(super) type Entry = openraft::Entry<Types>;
pub(super) type LogId = openraft::LogId<u64>;
pub(super) type Vote = openraft::Vote<u64>;
pub(super) type Membership = openraft::StoredMembership<u64, BasicNode>;
pub(super) type SnapshotMeta = openraft::SnapshotMeta<u64, BasicNode>;
/// Any error of this type ends Raft.
pub(super) type StorageError = openraft::StorageError<u64>;

impl From<LogError> for StorageError {
    fn from(error: LogError) -> Self {
        StorageIOError::write(AnyError::error(error)).into()
    }
}

/// The only voter is this node, so there is nobody to reach.
pub(super) struct NoPeers;

type Answer<T, E = RaftError<u64>> = Result<T, RPCError<u64, BasicNode, E>>;

fn unreachable_peer() -> Unreachable {
    Unreachable::new(&io::Error::other("this cluster has one node"))
}

impl RaftNetworkFactory<Types> for NoPeers {
    type Network = Self;

    async fn new_client(&mut self, _: u64, _: &BasicNode) -> Self {
        Self
    }
}

impl RaftNetwork<Types> for NoPeers {
    async fn append_entries(
        &mut self,
        _: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Answer<AppendEntriesResponse<u64>> {
        Err(unreachable_peer().into())
    }

    async fn install_snapshot(
        &mut self,
        _: InstallSnapshotRequest<Types>,
        _: RPCOption,
    ) -> Answer<InstallSnapshotResponse<u64>, RaftError<u64, InstallSnapshotError>> {
        Err(unreachable_peer().into())
    }

    async fn vote(&mut self, _: VoteRequest<u64>, _: RPCOption) -> Answer<VoteResponse<u64>> {
        Err(unreachable_peer().into())
    }
}
