//! A node's data folders. One is the main folder, with the metadata log. It lists the others, so
//! that a disk which is not mounted cannot pass for an empty one.

mod adopt;
mod inspect;
mod meta;

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use doppel_runtime::{Disk, FileSystem, NodeId, random_cluster_id};

pub use self::inspect::Inspected;
use self::meta::{FORMAT_VERSION, META, Meta};
use crate::log::is_folder_name;
use crate::{StorageError, SyncedPoints, replay_journals};

const LOCK: &str = ".lock";
/// What a folder may hold before its first start. The last is the draft of a start that crashed.
const HARMLESS: [&str; 3] = [LOCK, "lost+found", "meta.properties.tmp"];

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error(
        "cannot use the data folder {0:?}: {1}. See that it has room and that this user can write all in it (`chown -R`, if another has run a node there), or set log.dirs to another folder"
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
    #[error(
        "{META} in {0:?} is damaged or has been edited: its IDs do not match its ids.crc. Restore it \
         from a backup, or delete that line if the IDs are right"
    )]
    Changed(PathBuf),
    #[error("log.dirs names {0:?} and {1:?}, and one is or holds the other. Name separate folders")]
    Overlapping(PathBuf, PathBuf),
    #[error(
        "the data folders {0:?} and {1:?} were not written by one node, or one is a copy of the \
         other. Take one out of log.dirs"
    )]
    Mismatched(PathBuf, PathBuf),
    #[error(
        "the data folder {0:?} is one of several, and the one with the node's metadata is missing. \
         Mount its disk, and name it in log.dirs. If that disk is lost and the node is one of a cluster, \
         empty all its folders"
    )]
    MainMissing(PathBuf),
    #[error(
        "the data folder that was at {seen_at} is missing from log.dirs, or is empty. Name it there, \
         and mount its disk. To go on without it, delete the line with {id} from {meta:?}; any \
         partition that was still in it will then be offline. A node of a cluster must instead have all its \
         folders emptied, and then copies its replicas again"
    )]
    Missing {
        seen_at: String,
        id: String,
        meta: PathBuf,
    },
    #[error("partition {0} is in both {1:?} and {2:?}. Move the copy that is out of date away")]
    Twice(String, PathBuf, PathBuf),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// The folders of `log.dirs`, which this process alone uses for as long as this lives.
pub struct DataFolders {
    pub paths: Vec<PathBuf>,
    pub main: PathBuf,
    pub cluster_id: String,
    pub synced_points: Arc<SyncedPoints>,
    /// Which folder each log that had files at the start is in.
    found: HashMap<String, usize>,
    _locks: Vec<fs::File>,
}

impl DataFolders {
    /// Locks the folders, sets up those that are new, and replays their journals.
    pub async fn open(
        disk: &dyn Disk,
        named: &[PathBuf],
        node: NodeId,
    ) -> Result<Self, FolderError> {
        let paths = resolve(named, |path| {
            fs::create_dir_all(path).and_then(|()| fs::canonicalize(path))
        })?;
        let (mut locks, mut metas) = (Vec::new(), Vec::new());
        for path in &paths {
            locks.push(lock(disk, path, node).await?);
            metas.push(Meta::read(disk, path, node).await?);
        }
        adopt::finish(disk, &paths, &mut metas).await?;
        let (main, cluster_id) = enrol(disk, &paths, metas, node).await?;

        let (mut synced_points, mut found) = (SyncedPoints::default(), HashMap::new());
        for (number, path) in paths.iter().enumerate() {
            synced_points.merge(replay_journals(disk, path).await?);
            let names = disk.list(path).await;
            let names = names.map_err(|error| FolderError::Io(path.clone(), error))?;
            for name in names.into_iter().filter(|name| is_folder_name(name)) {
                if let Some(first) = found.insert(name.clone(), number) {
                    return Err(FolderError::Twice(name, paths[first].clone(), path.clone()));
                }
            }
        }
        Ok(Self {
            main: paths[main].clone(),
            paths,
            cluster_id,
            synced_points: Arc::new(synced_points),
            found,
            _locks: locks,
        })
    }

    /// Once all stores have closed, tells every folder how far every log is durable. Without that,
    /// a partition taken by hand to another folder would have a hole in its offsets mistaken for a
    /// torn write.
    pub async fn share_synced_points(&self, disk: &dyn Disk) -> Result<(), StorageError> {
        if self.paths.len() == 1 {
            return Ok(());
        }
        let mut points = SyncedPoints::default();
        for path in &self.paths {
            points.merge(replay_journals(disk, path).await?);
        }
        for path in &self.paths {
            points.store(disk, path).await?;
        }
        Ok(())
    }

    /// The index of the folder in which a partition had files at the start.
    pub fn folder_of(&self, topic: &str, partition: i32) -> Option<usize> {
        self.found.get(&format!("{topic}-{partition}")).copied()
    }
}

/// `locate` gives a folder's canonical path.
fn resolve(
    named: &[PathBuf],
    locate: impl Fn(&Path) -> io::Result<PathBuf>,
) -> Result<Vec<PathBuf>, FolderError> {
    let mut paths: Vec<PathBuf> = Vec::new();
    for path in named {
        // Before it is made too, or the refusal would leave a stray folder in a data folder.
        let check = |path: &Path| {
            let overlaps = |other: &&PathBuf| other.starts_with(path) || path.starts_with(other);
            let other = paths.iter().find(overlaps);
            other.map_or(Ok(()), |it| {
                Err(FolderError::Overlapping(it.clone(), path.to_owned()))
            })
        };
        let failed = |error| FolderError::Io(path.clone(), error);
        check(&std::path::absolute(path).map_err(failed)?)?;
        let path = locate(path).map_err(failed)?;
        check(&path)?;
        paths.push(path);
    }
    Ok(paths)
}

/// Gives its `meta.properties`, unless it is new.
async fn check_usable(
    disk: &dyn Disk,
    path: &Path,
    node: NodeId,
) -> Result<Option<Meta>, FolderError> {
    let failed = |error| FolderError::Io(path.to_owned(), error);
    let names = disk.list(path).await.map_err(failed)?;
    let mut meta = None;
    if names.iter().any(|name| name == META) {
        meta = Meta::read(disk, path, node).await?;
    } else if let Some(name) = names.iter().find(|name| !HARMLESS.contains(&name.as_str())) {
        return Err(FolderError::Foreign(path.to_owned(), name.clone()));
    }
    FileSystem::check_writable(path).map_err(failed)?;
    Ok(meta)
}

async fn lock(disk: &dyn Disk, path: &Path, node: NodeId) -> Result<fs::File, FolderError> {
    let failed = |error| FolderError::Io(path.to_owned(), error);
    // Before the lock, so that another program's folder is left as it was.
    check_usable(disk, path, node).await?;
    let mut options = fs::File::options();
    let lock = options.create(true).append(true).open(path.join(LOCK));
    let lock = lock.map_err(failed)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(FolderError::Locked(path.to_owned())),
        Err(TryLockError::Error(error)) => Err(failed(error)),
    }
}

/// Checks that the folders are one node's and that none is missing. Gives the main one with its index,
/// unless all are new.
fn find_main<'a>(
    paths: &[PathBuf],
    metas: &'a [Option<Meta>],
) -> Result<Option<(usize, &'a Meta)>, FolderError> {
    let mut by_id: BTreeMap<Option<&str>, (usize, &Meta)> = BTreeMap::new();
    for (number, meta) in metas.iter().enumerate() {
        let Some(meta) = meta else { continue };
        let clashes = |(_, it): &&(usize, &Meta)| {
            it.cluster_id != meta.cluster_id || it.folder_id == meta.folder_id
        };
        if let Some(&(other, _)) = by_id.values().find(clashes) {
            return Err(FolderError::Mismatched(
                paths[other].clone(),
                paths[number].clone(),
            ));
        }
        by_id.insert(meta.folder_id.as_deref(), (number, meta));
    }
    let (main, stored) = match by_id.first_key_value() {
        Some((None, &main)) => main,
        Some((Some(_), &(number, _))) => {
            return Err(FolderError::MainMissing(paths[number].clone()));
        }
        None => return Ok(None),
    };
    let is_missing = |(id, _): &(&String, _)| !by_id.contains_key(&Some(id.as_str()));
    match stored.others.iter().find(is_missing) {
        Some((id, seen_at)) => Err(FolderError::Missing {
            seen_at: seen_at.clone(),
            id: id.clone(),
            meta: paths[main].join(META),
        }),
        None => Ok(Some((main, stored))),
    }
}

/// Takes the new folders in. Gives the index of the main one, and the cluster ID.
async fn enrol(
    disk: &dyn Disk,
    paths: &[PathBuf],
    metas: Vec<Option<Meta>>,
    node: NodeId,
) -> Result<(usize, String), FolderError> {
    let (main, stored) = match find_main(paths, &metas)? {
        Some((number, meta)) => (number, meta.clone()),
        None => {
            let meta = Meta {
                version: FORMAT_VERSION,
                cluster_id: random_cluster_id(),
                former_cluster_id: None,
                node,
                folder_id: None,
                others: BTreeMap::new(),
                has_checksum: true,
            };
            meta.write(disk, &paths[0]).await?;
            (0, meta)
        }
    };

    // A new folder is set up before it is listed, so a crash in between loses nothing.
    let mut others = BTreeMap::new();
    for (number, path) in paths.iter().enumerate().filter(|it| it.0 != main) {
        let known = metas[number]
            .as_ref()
            .and_then(|meta| meta.folder_id.clone());
        let id = known.unwrap_or_else(random_cluster_id);
        if metas[number].is_none() {
            let meta = Meta {
                version: FORMAT_VERSION,
                folder_id: Some(id.clone()),
                others: BTreeMap::new(),
                ..stored.clone()
            };
            meta.write(disk, path).await?;
        }
        others.insert(id, format!("{path:?}"));
    }
    let current = Meta {
        version: FORMAT_VERSION,
        others,
        ..stored.clone()
    };
    if current != stored {
        current.write(disk, &paths[main]).await?;
    } else if !current.has_checksum {
        // The next start tries again.
        let _ = current.write(disk, &paths[main]).await;
    }
    Ok((main, stored.cluster_id))
}
