//! The file `log`: frames that each hold a format version byte, then a JSON array of steps.
//!
//! An empty frame follows each sync. It records that the frame before it had been synced, so that
//! damage to the newest entry is not mistaken for a torn tail and dropped.

use std::cell::Cell;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use doppel_runtime::Disk;
use doppel_runtime::limits::BLOCK_BYTES;
use doppel_storage::frames::FrameWriter;
use serde::{Deserialize, Serialize};

use super::LogError;
use super::error::is_full;
use super::raft_types::{Entry, LogId, Vote};

/// Version 2 adds the record `AlterSettings`.
/// Version 3 adds deleted topics, added partitions, client quotas and groups' settings.
/// Version 4 adds pauses, runs, cuts, hand-overs and deleted mirrors.
/// Version 5 adds nodes, in-sync replicas, reassignments, tickets and the incarnation.
const VERSION: u8 = 5;
/// Room for what goes with a proposal's records: its log ID, padding and the empty frame.
const OVERHEAD_BYTES: u64 = 3 * BLOCK_BYTES as u64;
const RESERVE_STEP_BYTES: u64 = 64 * 1024;
const SPACE_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// One change to what Raft stores.
#[derive(Serialize, Deserialize)]
pub(super) enum Step {
    /// The first step of a new log. See `RaftId`.
    Incarnation(u32),
    Vote(Vote),
    Append(Entry),
    /// Drops the entries from this index on.
    Truncate(u64),
    /// Drops the entries up to and including this one.
    Purge(LogId),
}

pub(super) struct LogFile {
    disk: Rc<dyn Disk>,
    path: PathBuf,
    /// `None` once closed, and after any failure, so that a failed sync is never tried again.
    writer: Option<FrameWriter>,
    reserved_bytes: u64,
}

impl LogFile {
    pub(super) async fn open(
        disk: Rc<dyn Disk>,
        path: PathBuf,
    ) -> Result<(Self, Vec<Step>), LogError> {
        let (writer, frames) = FrameWriter::open(&*disk, &path).await?;
        let mut steps = Vec::new();
        for frame in &frames {
            steps.extend(decode(&path, frame)?);
        }
        Ok((
            Self {
                disk,
                path,
                writer: Some(writer),
                reserved_bytes: 0,
            },
            steps,
        ))
    }

    /// Stores the steps durably, all or none. While `waits_for_space` is set, a full disk only delays that.
    pub(super) async fn write(
        &mut self,
        steps: &[Step],
        waits_for_space: &Cell<bool>,
    ) -> Result<(), LogError> {
        let mut writer = self.take_writer()?;
        let written = async {
            let (payload, mut has_warned) = (encode(steps)?, false);
            while let Err(error) = writer.append(&payload).await {
                if !is_full(&error) || !waits_for_space.get() {
                    return Err(error);
                }
                if !std::mem::replace(&mut has_warned, true) {
                    let path = &self.path;
                    tracing::warn!("the disk that holds {path:?} is full; free some space");
                }
                tokio::time::sleep(SPACE_CHECK_INTERVAL).await;
            }
            seal(&mut writer).await
        };
        written.await.map_err(LogError::io(&self.path))?;
        self.writer = Some(writer);
        Ok(())
    }

    /// Replaces the file with one that holds only these steps. On a full disk the old file stays,
    /// which is safe because it differs only in entries that a snapshot covers.
    pub(super) async fn rewrite(&mut self, steps: &[Step]) -> Result<(), LogError> {
        let old = self.take_writer()?;
        let headroom = self.reserved_bytes.saturating_sub(old.size());
        let draft = self.path.with_added_extension("tmp");
        let replaced = async {
            let mut writer = FrameWriter::create(&*self.disk, &draft).await?;
            writer.append(&encode(steps)?).await?;
            seal(&mut writer).await?;
            // A proposal may be on its way with a reservation in the old file.
            reserve(&writer, writer.size() + headroom).await?;
            self.disk.rename(&draft, &self.path).await?;
            Ok(writer)
        };
        let writer = match replaced.await {
            Ok(writer) => {
                let folder = self.path.parent().unwrap_or(&self.path);
                self.disk
                    .sync_folder(folder)
                    .await
                    .map_err(LogError::io(folder))?;
                self.reserved_bytes = writer.size() + headroom;
                writer
            }
            Err(error) if is_full(&error) => old,
            Err(error) => return Err(LogError::io(&draft)(error)),
        };
        self.writer = Some(writer);
        Ok(())
    }

    /// Sets aside the space for a proposal of this size.
    pub(super) async fn reserve(&mut self, bytes: usize) -> Result<(), LogError> {
        // Without a writer, Raft has stopped and can say why.
        let Some(writer) = &self.writer else {
            return Ok(());
        };
        let needed = writer.size() + bytes as u64 + OVERHEAD_BYTES;
        if needed > self.reserved_bytes {
            let size = needed.next_multiple_of(RESERVE_STEP_BYTES);
            reserve(writer, size)
                .await
                .map_err(|_| LogError::DiskFull {
                    path: self.path.clone(),
                })?;
            self.reserved_bytes = size;
        }
        Ok(())
    }

    /// Writes the file again with `steps` if it is damaged, and says whether that has mended it.
    pub(super) async fn scrub(&mut self, steps: &[Step]) -> Result<bool, LogError> {
        if self.is_intact().await? {
            return Ok(false);
        }
        let path = self.path.clone();
        tracing::warn!("{path:?} is damaged, and is being written again");
        self.rewrite(steps).await?;
        self.is_intact().await
    }

    async fn is_intact(&self) -> Result<bool, LogError> {
        let Some(writer) = &self.writer else {
            return Ok(true);
        };
        let is_intact = writer.is_intact(&*self.disk, &self.path).await;
        is_intact.map_err(LogError::io(&self.path))
    }

    pub(super) fn bytes(&self) -> u64 {
        self.writer.as_ref().map_or(0, FrameWriter::size)
    }

    pub(super) fn close(&mut self) {
        self.writer = None;
    }

    fn take_writer(&mut self) -> Result<FrameWriter, LogError> {
        self.writer
            .take()
            .ok_or_else(|| LogError::stopped("its file is closed"))
    }
}

/// Fails only on a full disk. Some file systems cannot preallocate, and any other trouble will
/// show in the write.
async fn reserve(writer: &FrameWriter, size: u64) -> io::Result<()> {
    match writer.preallocate(size).await {
        Err(error) if is_full(&error) => Err(error),
        _ => Ok(()),
    }
}

fn encode(steps: &[Step]) -> io::Result<Vec<u8>> {
    let mut payload = vec![VERSION];
    serde_json::to_writer(&mut payload, steps)?;
    Ok(payload)
}

async fn seal(writer: &mut FrameWriter) -> io::Result<()> {
    writer.sync().await?;
    // The steps are durable with or without this frame, and the next one can take its place.
    _ = writer.append(&[]).await;
    Ok(())
}

fn decode(path: &Path, frame: &[u8]) -> Result<Vec<Step>, LogError> {
    match *frame {
        [] => Ok(Vec::new()),
        [version, ..] if version > VERSION => Err(LogError::Newer {
            path: path.to_owned(),
            version,
        }),
        [_, ref json @ ..] => serde_json::from_slice(json).map_err(|e| LogError::damaged(path, e)),
    }
}
