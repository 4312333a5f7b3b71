//! The data folder: its lock, and the file that says whose it is and in which format.

use std::fs::{self, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use doppel_runtime::{Disk, NodeId, random_cluster_id};

use crate::whole_file::sync_parent;
use crate::{read_file, replace_file};

/// Covers every file in the folder. A release that writes anything that the one before cannot read
/// raises it.
const FORMAT_VERSION: u32 = 1;
const META: &str = "meta.properties";
const LOCK: &str = ".lock";
/// What a folder may hold before its first start. The last is the draft of a start that crashed.
const HARMLESS: [&str; 3] = [LOCK, "lost+found", "meta.properties.tmp"];

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error(
        "cannot use the data folder {0:?}: {1}. Set log.dirs to a folder that this user can write"
    )]
    Io(PathBuf, io::Error),
    #[error(
        "the data folder {0:?} is locked by another running node. Stop that one, or set log.dirs to another folder"
    )]
    Locked(PathBuf),
    #[error(
        "the data folder {0:?} has format version {1}, and this doppel reads up to \
         {FORMAT_VERSION}. Run the newer doppel that wrote it"
    )]
    Newer(PathBuf, u32),
    #[error(
        "the data folder {0:?} belongs to node {1}, not node {2}. Set node.id={1}, or set log.dirs to another folder"
    )]
    OtherNode(PathBuf, NodeId, NodeId),
    #[error(
        "the data folder {0:?} holds {1:?} but no {META}, so it may be another \
         program's. Set log.dirs to a new or empty folder"
    )]
    Foreign(PathBuf, String),
    #[error(
        "{0:?} is a Kafka broker's data folder, which doppel does not take over. Set log.dirs to a new or empty folder"
    )]
    Kafkas(PathBuf),
    #[error(
        "{META} in {0:?} lacks format.version, cluster.id or node.id. Restore it from a backup"
    )]
    Unreadable(PathBuf),
}

/// A data folder that this process alone uses, for as long as this lives.
pub struct DataFolder {
    pub path: PathBuf,
    pub cluster_id: String,
    _lock: fs::File,
}

impl DataFolder {
    /// Locks the folder, and sets it up if it is new.
    pub async fn open(disk: &dyn Disk, path: &Path, node: NodeId) -> Result<Self, FolderError> {
        let failed = |error| FolderError::Io(path.to_owned(), error);
        fs::create_dir_all(path).map_err(failed)?;
        let path = fs::canonicalize(path).map_err(failed)?;
        // Before the lock, so that another program's folder is left as it was.
        let names = disk.list(&path).await.map_err(failed)?;
        if names.iter().any(|name| name == META) {
            read_meta(disk, &path, node).await?;
        } else if let Some(name) = names.iter().find(|name| !HARMLESS.contains(&name.as_str())) {
            return Err(FolderError::Foreign(path, name.clone()));
        }
        let mut options = fs::File::options();
        let lock = options.create(true).append(true).open(path.join(LOCK));
        let lock = lock.map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(FolderError::Locked(path)),
            Err(TryLockError::Error(error)) => return Err(failed(error)),
        }

        let cluster_id = match read_meta(disk, &path, node).await? {
            Some(cluster_id) => cluster_id,
            None => format(disk, &path, node).await.map_err(failed)?,
        };
        Ok(Self {
            path,
            cluster_id,
            _lock: lock,
        })
    }
}

async fn format(disk: &dyn Disk, path: &Path, node: NodeId) -> io::Result<String> {
    let cluster_id = random_cluster_id();
    let meta =
        format!("format.version={FORMAT_VERSION}\ncluster.id={cluster_id}\nnode.id={node}\n");
    // Any of the folders above may be new. One that this user cannot read is not.
    for folder in path.ancestors() {
        match sync_parent(disk, folder).await {
            Err(error) if folder == path && error.kind() != io::ErrorKind::PermissionDenied => {
                return Err(error);
            }
            _ => {}
        }
    }
    replace_file(disk, &path.join(META), meta.as_bytes()).await?;
    Ok(cluster_id)
}

/// Gives the cluster ID, unless the folder is new.
async fn read_meta(
    disk: &dyn Disk,
    path: &Path,
    node: NodeId,
) -> Result<Option<String>, FolderError> {
    let path = path.to_owned();
    let meta = match read_file(disk, &path.join(META)).await {
        Ok(Some(meta)) => String::from_utf8_lossy(&meta).into_owned(),
        Ok(None) => return Ok(None),
        Err(error) => return Err(FolderError::Io(path, error)),
    };
    let value = |key: &str| {
        let pairs = meta.trim_start_matches('\u{feff}').lines();
        let mut pairs = pairs.filter_map(|line| line.split_once('='));
        pairs.find_map(|(name, value)| (name.trim() == key).then(|| value.trim()))
    };
    let version = value("format.version").and_then(|text| text.parse().ok());
    let owner = value("node.id").and_then(|text| text.parse().ok());
    match (version, owner.map(NodeId), value("cluster.id")) {
        (Some(version), ..) if version > FORMAT_VERSION => Err(FolderError::Newer(path, version)),
        (Some(_), Some(owner), Some(_)) if owner != node => {
            Err(FolderError::OtherNode(path, owner, node))
        }
        (Some(_), Some(_), Some(cluster_id)) if !cluster_id.is_empty() => {
            Ok(Some(cluster_id.to_owned()))
        }
        (None, ..) if value("version").is_some() => Err(FolderError::Kafkas(path)),
        _ => Err(FolderError::Unreadable(path)),
    }
}
