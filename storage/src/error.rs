//! What can go wrong with a log.

use std::io;
use std::path::{Path, PathBuf};

use doppel_runtime::Offset;

use crate::frames::FrameError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StorageError {
    /// The only one that passes by itself.
    #[error("writes have stopped: {cause} at {path:?}. They resume once there is room")]
    Full { path: PathBuf, cause: String },
    #[error(
        "cannot {action} {path:?}: {cause}. Check the disk and its free space, then restart the node"
    )]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: String,
    },
    #[error(
        "{path:?} is damaged at byte {position}, at or after offset {offset}: {cause}. Nothing was \
         cut; check the disk. Unless the scrub repairs it from another copy, restore the file from a backup"
    )]
    Damaged {
        path: PathBuf,
        position: u64,
        offset: Offset,
        cause: String,
    },
    #[error("{0}")]
    Journal(String),
    #[error("the topic has been deleted")]
    Deleted,
}

impl From<FrameError> for StorageError {
    fn from(error: FrameError) -> Self {
        Self::Journal(error.to_string())
    }
}

/// Whether a read has failed because of what is stored, and would fail again.
pub(crate) fn is_bad_medium(error: &io::Error) -> bool {
    // EIO, ENODATA, EBADMSG, EILSEQ and EUCLEAN, which have no kinds of their own.
    matches!(error.raw_os_error(), Some(5 | 61 | 74 | 84 | 117))
}

/// Says which action on which path an I/O error came from.
pub(crate) trait During<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, StorageError>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, StorageError> {
        self.map_err(|error| StorageError::Io {
            action,
            path: path.to_owned(),
            cause: error.to_string(),
        })
    }
}
