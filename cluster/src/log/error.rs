//! Why the metadata log cannot open, or cannot take a proposal.

use std::io;
use std::path::{Path, PathBuf};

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
        "the metadata in {folder:?} belongs to nodes {voters:?}, not to node {node} alone; check node.id and log.dirs"
    )]
    OtherVoters {
        folder: PathBuf,
        voters: Vec<u64>,
        node: u64,
    },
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
