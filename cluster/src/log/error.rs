//! Why the metadata log cannot open, or cannot take a proposal.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use doppel_runtime::NodeId;
use doppel_storage::frames::FrameError;

use super::PROPOSAL_BYTES;

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("cannot use {path:?}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Frames(#[from] FrameError),
    #[error(
        "{path:?} is damaged: {problem}; check the disk, and restore the data folder from a backup"
    )]
    Damaged { path: PathBuf, problem: String },
    #[error("{path:?} has format version {version}; run the newer doppel that wrote it")]
    Newer { path: PathBuf, version: u8 },
    #[error(
        "the metadata in {folder:?} belongs to node {owner}, not to node {node}; check node.id and log.dirs"
    )]
    OtherNode {
        folder: PathBuf,
        owner: NodeId,
        node: NodeId,
    },
    #[error(
        "the metadata in {folder:?} belongs to a cluster of several nodes, and cannot be used alone; set \
         controller.quorum.voters={voters}, or set log.dirs to an empty folder"
    )]
    Clustered { folder: PathBuf, voters: String },
    /// The text has the cause and the remedy.
    #[error("this node cannot be part of the cluster: {0}")]
    Expelled(String),
    /// Nothing was stored, and the log goes on.
    #[error(
        "the metadata was not changed, since its quorum has had no leader that this node could reach for \
         {waited:?}. Make sure that a majority of the voters ({voters}) run and can reach each other"
    )]
    NoQuorum { waited: Duration, voters: String },
    /// The log goes on.
    #[error(
        "the metadata change was not confirmed in {waited:?}, and may still take effect. Make sure that a \
         majority of the voters ({voters}) run and can reach each other, then check whether it has"
    )]
    Unknown { waited: Duration, voters: String },
    /// The log goes on.
    #[error(
        "the metadata change is stored, but has not reached this node in {waited:?}; see this node's log, \
         and use another meanwhile"
    )]
    Behind { waited: Duration },
    /// Nothing was stored, and the log goes on.
    #[error("this node does not lead the metadata log")]
    NotLeader,
    /// Nothing was stored, and the log goes on.
    #[error("node {node}, which leads the metadata log, cannot store the change: {cause}")]
    Declined { node: NodeId, cause: String },
    /// Nothing was stored, and the log goes on.
    #[error(
        "the metadata change takes {bytes} bytes, and the limit is {PROPOSAL_BYTES}; make it in parts"
    )]
    TooLarge { bytes: usize },
    /// Nothing was stored, and the log goes on.
    #[error("the disk that holds {path:?} is full; free some space and try again")]
    DiskFull { path: PathBuf },
    /// The log was shut down, or a write or sync failed. It takes no more proposals, and whether
    /// this one was stored shows only at the next start.
    #[error("the metadata log has stopped, and the node must be restarted: {0}")]
    Stopped(String),
}

impl LogError {
    /// Whether the same proposal may succeed later.
    pub fn is_passing(&self) -> bool {
        matches!(
            self,
            Self::NoQuorum { .. }
                | Self::Unknown { .. }
                | Self::Behind { .. }
                | Self::NotLeader
                | Self::Declined { .. }
                | Self::DiskFull { .. }
        )
    }

    pub(super) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io {
            path: path.to_owned(),
            cause,
        }
    }

    pub(super) fn damaged(path: &Path, problem: impl ToString) -> Self {
        Self::Damaged {
            path: path.to_owned(),
            problem: problem.to_string(),
        }
    }

    pub(super) fn stopped(cause: impl ToString) -> Self {
        Self::Stopped(cause.to_string())
    }
}

pub(super) fn is_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    )
}
