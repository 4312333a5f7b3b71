//! Start-up: puts what the journals hold into the segments, before any partition is placed. The
//! shard count may change between boots, because no journal is left afterwards.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use doppel_runtime::limits::{BLOCK_BYTES, BUFFER_BYTES, LOGS_AT_ONCE};
use doppel_runtime::{Disk, Frozen, Offset, Open, align_down};
use futures::{StreamExt, TryStreamExt, stream};

use super::SyncedPoint;
use super::entry::{self, Entry};
use crate::error::During;
use crate::frames::FrameWriter;
use crate::log::segment_path;
use crate::sealed::{self, Kind};
use crate::whole_file::sync_parent;
use crate::{DeletedLogs, StorageError, read_file, read_sealed_file, replace_file};

const POINTS_FILE: &str = "synced-points";
const POINTS_KIND: Kind = *b"DPP\x01";
const BLOCK: u64 = BLOCK_BYTES as u64;

type Points = BTreeMap<String, SyncedPoint>;

/// How far each log was durable when the node last ran. Shards look at it only to open a log.
#[derive(Debug, Default)]
pub struct SyncedPoints {
    points: Mutex<Points>,
    /// Held while the file is replaced, which only the control core does.
    storing: tokio::sync::Mutex<()>,
}

impl SyncedPoints {
    pub(crate) fn of(&self, log: &str) -> SyncedPoint {
        self.points().get(log).copied().unwrap_or_default()
    }

    pub(crate) async fn store(&self, disk: &dyn Disk, root: &Path) -> Result<(), StorageError> {
        let _turn = self.storing.lock().await;
        let mut content = Vec::new();
        for (log, point) in self.points().iter() {
            entry::put_synced(&mut content, log, *point);
        }
        let path = entry::folder(root).join(POINTS_FILE);
        let stored = replace_file(disk, &path, &sealed::seal(POINTS_KIND, &content)).await;
        stored.during("write", &path)
    }

    /// Adds another data folder's points, since a log may have been taken from one to another.
    pub(crate) fn merge(&mut self, other: Self) {
        for (log, point) in other.points().iter() {
            self.raise(log.clone(), *point);
        }
    }

    /// Drops the points of deleted logs, here and in all of the node's data folders. One call at a
    /// time.
    pub async fn forget(
        &self,
        disk: &dyn Disk,
        roots: &[PathBuf],
        deleted: &DeletedLogs,
    ) -> Result<(), StorageError> {
        let before = self.points().len();
        self.points().retain(|log, _| !deleted.contains(log));
        if self.points().len() < before {
            for root in roots {
                self.store(disk, root).await?;
            }
        }
        Ok(())
    }

    /// Writes a data folder's file again if it is damaged, and says whether it was.
    pub async fn scrub(&self, disk: &dyn Disk, root: &Path) -> Result<bool, StorageError> {
        let (folder, path) = (entry::folder(root), entry::folder(root).join(POINTS_FILE));
        let names = disk.list(&folder).await.during("list", &folder)?;
        let file = read_sealed_file(disk, &path).await.during("read", &path)?;
        let is_there = names.iter().any(|name| name == POINTS_FILE);
        if !is_there || sealed::unseal(POINTS_KIND, &file).is_some() {
            return Ok(false);
        }
        self.store(disk, root).await?;
        tracing::warn!("{path:?} was damaged, and has been written again");
        Ok(true)
    }

    fn raise(&mut self, log: String, point: SyncedPoint) {
        self.points().entry(log).or_default().raise(point);
    }

    fn points(&self) -> MutexGuard<'_, Points> {
        self.points.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// By log and segment, then by block: where in the block each piece goes.
type Patches = BTreeMap<(String, Offset), BTreeMap<u64, Vec<(usize, Bytes)>>>;

/// Replays and removes every journal under `root`. A crash part-way is safe.
pub async fn replay_journals(disk: &dyn Disk, root: &Path) -> Result<SyncedPoints, StorageError> {
    let folder = entry::folder(root);
    disk.create_folder(&folder)
        .await
        .during("create", &folder)?;
    disk.sync_folder(root).await.during("sync", root)?;

    let points_path = folder.join(POINTS_FILE);
    let mut points = SyncedPoints::default();
    if let Some(file) = read_file(disk, &points_path)
        .await
        .during("read", &points_path)?
    {
        let content = sealed::unseal(POINTS_KIND, &file).ok_or_else(|| senseless(&points_path))?;
        let content = Bytes::copy_from_slice(content);
        gather(&points_path, content, &mut points, &mut Patches::new())?;
    }

    let names = disk.list(&folder).await.during("list", &folder)?;
    let mut files = Vec::from_iter(names.iter().filter_map(|name| entry::parse_file_name(name)));
    files.sort_unstable();
    let mut replayed = Vec::new();
    // A log's entries are all in one shard's files, so memory holds one shard's at a time.
    for of_shard in files.chunk_by(|a, b| a.0 == b.0) {
        let mut patches = Patches::new();
        for &(shard, generation) in of_shard {
            let path = entry::file(root, shard, generation);
            for frame in FrameWriter::open(disk, &path).await?.1 {
                gather(&path, frame, &mut points, &mut patches)?;
            }
            replayed.push(path);
        }
        let (shard, last) = of_shard[of_shard.len() - 1];
        let undo_path = entry::file(root, shard, last + 1);
        repair(disk, root, patches, &undo_path).await?;
        replayed.push(undo_path);
    }
    if replayed.is_empty() {
        // A start that was killed may have removed the journals, but not durably.
        disk.sync_folder(&folder).await.during("sync", &folder)?;
        return Ok(points);
    }

    disk.sync_folder(root).await.during("sync", root)?;
    points.store(disk, root).await?;
    for path in &replayed {
        disk.remove(path).await.during("remove", path)?;
    }
    disk.sync_folder(&folder).await.during("sync", &folder)?;
    Ok(points)
}

pub(super) fn senseless(path: &Path) -> StorageError {
    StorageError::Journal(format!(
        "{path:?} is damaged; check the disk, and restore the data folder from a backup"
    ))
}

fn gather(
    path: &Path,
    mut frame: Bytes,
    points: &mut SyncedPoints,
    patches: &mut Patches,
) -> Result<(), StorageError> {
    while !frame.is_empty() {
        match entry::take(&mut frame).ok_or_else(|| senseless(path))? {
            (log, Entry::Synced(point)) => points.raise(log, point),
            (
                log,
                Entry::Bytes {
                    segment,
                    mut position,
                    mut bytes,
                },
            ) => {
                let blocks = patches.entry((log, segment)).or_default();
                while !bytes.is_empty() {
                    let within = (position % BLOCK) as usize;
                    let piece = bytes.split_to(bytes.len().min(BLOCK_BYTES - within));
                    let block = blocks.entry(align_down(position)).or_default();
                    position += piece.len() as u64;
                    block.push((within, piece));
                }
            }
        }
    }
    Ok(())
}

/// The blocks of one segment that lack what the journal holds, as they should be.
struct Repair {
    path: PathBuf,
    blocks: Vec<(u64, Vec<u8>)>,
    /// Journal entries for those of the blocks that also hold bytes which the journal does not.
    protection: Vec<u8>,
}

async fn repair(
    disk: &dyn Disk,
    root: &Path,
    patches: Patches,
    undo_path: &Path,
) -> Result<(), StorageError> {
    let plans = patches.into_iter().map(async |((log, segment), blocks)| {
        let path = segment_path(&root.join(&log), segment);
        let repair = plan(disk, &path, &log, segment, blocks).await;
        repair.during("read", &path)
    });
    let repairs: Vec<Repair> = stream::iter(plans)
        .buffered(LOGS_AT_ONCE)
        .try_collect()
        .await?;

    // A write that tears would take the block's other bytes with it, so they are journaled first.
    let protection = Vec::from_iter(repairs.iter().map(|repair| &repair.protection[..])).concat();
    let protect = async {
        let mut journal = FrameWriter::create(disk, undo_path).await?;
        journal.append(&protection).await?;
        journal.sync().await
    };
    protect.await.during("write", undo_path)?;

    let writes = repairs.iter().map(async |repair| {
        let written = write(disk, repair).await;
        written.during("write", &repair.path)
    });
    stream::iter(writes)
        .buffered(LOGS_AT_ONCE)
        .try_collect()
        .await
}

/// Neighbouring blocks, as many as one read or write takes.
fn stretches<T>(blocks: &[(u64, T)]) -> impl Iterator<Item = &[(u64, T)]> {
    let neighbours = blocks.chunk_by(|a, b| a.0 + BLOCK == b.0);
    neighbours.flat_map(|stretch| stretch.chunks(BUFFER_BYTES / BLOCK_BYTES))
}

async fn plan(
    disk: &dyn Disk,
    path: &Path,
    log: &str,
    segment: Offset,
    patches: BTreeMap<u64, Vec<(usize, Bytes)>>,
) -> std::io::Result<Repair> {
    disk.create_folder(path.parent().unwrap_or(path)).await?;
    let file = disk.open(path, Open::Create).await?;
    let (mut blocks, mut protection) = (Vec::new(), Vec::new());
    for stretch in stretches(&Vec::from_iter(patches)) {
        let stored = file
            .read_at(stretch[0].0, stretch.len() * BLOCK_BYTES)
            .await?;
        let mut stored_blocks = stored.chunks(BLOCK_BYTES);
        for (position, pieces) in stretch {
            let stored = stored_blocks.next().unwrap_or_default();
            let mut block = stored.to_vec();
            for (within, piece) in pieces {
                block.resize(block.len().max(within + piece.len()), 0);
                block[*within..][..piece.len()].copy_from_slice(piece);
            }
            if block != stored {
                if !stored.is_empty() {
                    entry::put_bytes(&mut protection, log, segment, *position, &block);
                }
                block.resize(BLOCK_BYTES, 0);
                blocks.push((*position, block));
            }
        }
    }
    Ok(Repair {
        path: path.to_owned(),
        blocks,
        protection,
    })
}

/// Syncs even where nothing differed: after `kill -9` a block can be right and not yet durable.
async fn write(disk: &dyn Disk, repair: &Repair) -> std::io::Result<()> {
    let file = disk.open(&repair.path, Open::Existing).await?;
    for stretch in stretches(&repair.blocks) {
        let bytes = Vec::from_iter(stretch.iter().map(|(_, block)| &block[..])).concat();
        file.write_at(Frozen::padded_copy(&bytes), stretch[0].0)
            .await?;
    }
    file.sync().await?;
    drop(file);
    sync_parent(disk, &repair.path).await
}
