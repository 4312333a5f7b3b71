//! Writing blocks of a segment in place. A write that tears would harm the sound batches that share them,
//! so they are first whole and durable in the file `patch`, from which recovery writes them again.
//!
//! Nothing else changes the segment from before that file exists until it is durably gone.

use std::io;
use std::path::Path;

use doppel_runtime::limits::BUFFER_BYTES;
use doppel_runtime::{Frozen, Offset, Open, align_down, align_up};
use serde::{Deserialize, Serialize};

use super::stretch::{Stretch, file_bytes};
use crate::error::During;
use crate::log::segment_path;
use crate::sealed::{self, Kind};
use crate::{StorageError, Store, replace_file};

const PATCH_FILE: &str = "patch";
const DRAFT_FILE: &str = "patch.tmp";
const KIND: Kind = *b"DPR\x01";

#[derive(Serialize, Deserialize)]
pub(in crate::log) struct Patch {
    segment: Offset,
    /// At a block.
    position: u64,
    /// Whole blocks, unless the file ends with them.
    bytes: Vec<u8>,
}

impl Patch {
    /// Puts `new` at `position`, with what the file has in the rest of its first and last blocks.
    pub(super) async fn around(
        store: &Store,
        path: &Path,
        segment: Offset,
        position: u64,
        new: &[u8],
    ) -> Result<Self, StorageError> {
        let size = file_bytes(store, path).await?;
        let size = size.ok_or(io::ErrorKind::NotFound.into());
        let (size, end) = (size.during("open", path)?, position + new.len() as u64);
        let edge = async |range| {
            let edge = Stretch::read(store, path, range).await?;
            match edge.is_readable(0..edge.bytes.len()) {
                true => Ok(edge.bytes),
                false => Err(io::Error::other("a block that it shares is unreadable")),
            }
            .during("mend", path)
        };
        let before = edge(align_down(position)..position).await?;
        let after = edge(end..size.clamp(end, align_up(end))).await?;
        Ok(Self {
            segment,
            position: align_down(position),
            bytes: [&before, new, &after].concat(),
        })
    }

    /// Nobody waits for it, so on a full disk it is given up.
    pub(super) async fn store(&self, store: &Store, folder: &Path) -> Result<(), StorageError> {
        let content = postcard::to_stdvec(self).expect("it is plain data");
        let (path, file) = (folder.join(PATCH_FILE), sealed::seal(KIND, &content));
        let stored = replace_file(&*store.disk, &path, &file);
        let stored = store.files.with_descriptor(stored).await;
        stored.during("write", &path)
    }

    pub(super) async fn apply(&self, store: &Store, folder: &Path) -> Result<(), StorageError> {
        let path = segment_path(folder, self.segment);
        let end = self.position + self.bytes.len() as u64;
        let write = async || {
            let segment = store.files.open(&path, Open::Existing).await?;
            let positions = (self.position..).step_by(BUFFER_BYTES);
            for (position, piece) in positions.zip(self.bytes.chunks(BUFFER_BYTES)) {
                (segment.file.write_at(Frozen::padded_copy(piece), position)).await?;
            }
            if end < align_up(end) {
                segment.file.truncate(end).await?;
            }
            segment.file.sync().await
        };
        store.insist("mend", &path, write).await?;
        Self::discard(store, folder).await
    }

    /// Durably.
    pub(in crate::log) async fn discard(store: &Store, folder: &Path) -> Result<(), StorageError> {
        for name in [DRAFT_FILE, PATCH_FILE] {
            store.remove_file(&folder.join(name)).await?;
        }
        store.sync_folder(folder).await
    }

    fn from_file(file: &[u8]) -> Option<Self> {
        postcard::from_bytes(sealed::unseal(KIND, file)?).ok()
    }

    fn fits(&self, file_bytes: u64) -> bool {
        if self.position > file_bytes || self.position != align_down(self.position) {
            return false;
        }
        let end = self.position + self.bytes.len() as u64;
        end == align_up(end) || align_up(end) >= file_bytes
    }
}

/// For recovery: finishes a repair that was under way. `names` are the folder's.
pub(in crate::log) async fn resume_patch(
    store: &Store,
    folder: &Path,
    names: &[String],
) -> Result<(), StorageError> {
    if !(names.iter()).any(|name| name == PATCH_FILE || name == DRAFT_FILE) {
        return Ok(());
    }
    let path = folder.join(PATCH_FILE);
    if let Some(patch) = Patch::from_file(&store.read_sealed(&path).await?) {
        let size = file_bytes(store, &segment_path(folder, patch.segment)).await?;
        if size.is_some_and(|size| patch.fits(size)) {
            // After `kill -9` the file may be in place and still not durable.
            store.sync_folder(folder).await?;
            let stuck = |error| StorageError::Damaged {
                path,
                position: 0,
                offset: patch.segment,
                cause: format!("the repair that it holds cannot be written ({error})"),
            };
            return patch.apply(store, folder).await.map_err(stuck);
        }
    }
    if names.iter().any(|name| name == PATCH_FILE) {
        tracing::warn!("{path:?} is damaged, so the scrub will make that repair again");
    }
    Patch::discard(store, folder).await
}

#[test]
fn a_patch_of_version_1_is_read() {
    let patch = Patch::from_file(b"DPR\x01\x52\x50\xdf\x93\x0e\x80\x20\x03new").unwrap();
    assert_eq!((patch.segment, patch.position), (Offset(7), 4096));
    assert_eq!(patch.bytes, b"new");
}
