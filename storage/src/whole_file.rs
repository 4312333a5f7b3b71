//! Small files that are read whole and replaced whole.

use std::io;
use std::path::Path;

use doppel_runtime::limits::BUFFER_BYTES;
use doppel_runtime::{Disk, File, Frozen, Open};

use crate::error::is_bad_medium;

/// The file's bytes, or `None` if it does not exist.
pub async fn read_file(disk: &dyn Disk, path: &Path) -> io::Result<Option<Vec<u8>>> {
    match disk.open(path, Open::Existing).await {
        Ok(file) => read_all(&*file).await.map(Some),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// For a file that has a checksum. One that is missing, or that the disk cannot read, is as good as empty.
pub async fn read_sealed_file(disk: &dyn Disk, path: &Path) -> io::Result<Vec<u8>> {
    match read_file(disk, path).await {
        Err(error) if is_bad_medium(&error) => Ok(Vec::new()),
        file => Ok(file?.unwrap_or_default()),
    }
}

pub(crate) async fn read_all(file: &dyn File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        let piece = file.read_at(bytes.len() as u64, BUFFER_BYTES).await?;
        bytes.extend_from_slice(&piece);
        if piece.len() < BUFFER_BYTES {
            return Ok(bytes);
        }
    }
}

/// Gives the file this content, durably. A crash leaves the old content or the new.
pub async fn replace_file(disk: &dyn Disk, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("tmp");
    let file = disk.open(&draft, Open::Empty).await?;
    if !bytes.is_empty() {
        file.write_at(Frozen::padded_copy(bytes), 0).await?;
    }
    file.truncate(bytes.len() as u64).await?;
    file.sync().await?;
    drop(file);
    disk.rename(&draft, path).await?;
    sync_parent(disk, path).await
}

/// Makes the entry of `path` in its folder durable.
pub(crate) async fn sync_parent(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    disk.sync_folder(path.parent().unwrap_or(path)).await
}
