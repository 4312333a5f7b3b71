//! What [`DataFolders::open`] would say of some folders, found without changing them.

use std::fs::{self, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use doppel_runtime::{Disk, FileSystem, NodeId};

use super::{DataFolders, FolderError, LOCK, check_usable, find_main, resolve};

pub struct Inspected {
    pub path: PathBuf,
    /// The folder itself, or the one in which it would be made.
    pub existing: PathBuf,
    /// Whether a node has set it up.
    pub is_set_up: bool,
    pub is_locked: bool,
}

impl DataFolders {
    pub async fn inspect(
        disk: &dyn Disk,
        named: &[PathBuf],
        node: NodeId,
    ) -> Result<Vec<Inspected>, FolderError> {
        let paths = resolve(named, |path| Ok(locate(path)?.1))?;
        let (mut inspected, mut metas) = (Vec::new(), Vec::new());
        for path in &paths {
            let failed = |error| FolderError::Io(path.clone(), error);
            let (existing, _) = locate(path).map_err(failed)?;
            let meta = match existing == *path {
                true => check_usable(disk, path, node).await?,
                false => FileSystem::check_writable(&existing)
                    .map(|()| None)
                    .map_err(failed)?,
            };
            // One that has been set up opens on a full disk too.
            if meta.is_none() {
                FileSystem::check_room(&existing).map_err(failed)?;
            }
            inspected.push(Inspected {
                path: path.clone(),
                existing,
                is_set_up: meta.is_some(),
                is_locked: is_locked(path).map_err(failed)?,
            });
            metas.push(meta);
        }
        // Until a start has finished the change of the cluster's ID, the folders disagree.
        if !(metas.iter().flatten()).any(|it| it.former_cluster_id.is_some()) {
            find_main(&paths, &metas)?;
        }
        Ok(inspected)
    }
}

/// The deepest folder on the way to `path` that exists, and the canonical path that it would have.
fn locate(path: &Path) -> io::Result<(PathBuf, PathBuf)> {
    let path = std::path::absolute(path)?;
    for folder in path.ancestors() {
        match fs::canonicalize(folder) {
            Ok(existing) if !existing.is_dir() => return Err(io::ErrorKind::NotADirectory.into()),
            Ok(existing) => {
                let rest = path.components().skip(folder.components().count());
                let whole = PathBuf::from_iter(existing.components().chain(rest));
                return Ok((existing, whole));
            }
            // A link that leads nowhere is in the way of the folder.
            Err(error) if error.kind() != io::ErrorKind::NotFound || folder.is_symlink() => {
                return Err(error);
            }
            Err(_) => {}
        }
    }
    Err(io::ErrorKind::NotFound.into())
}

fn is_locked(folder: &Path) -> io::Result<bool> {
    let lock = match fs::File::options().append(true).open(folder.join(LOCK)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        opened => opened?,
    };
    match lock.try_lock() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
