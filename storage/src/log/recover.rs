//! Opening a log after a shutdown, a crash or a power loss.
//!
//! The scan starts at the snapshot. Up to the synced point it reads only headers, and anything
//! wrong is damage, which takes the log offline. Past it every batch is checked, and the first that
//! is wrong starts the torn tail, which is erased.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use doppel_runtime::limits::SNAPSHOT_AFTER_BYTES;
use doppel_runtime::{Offset, Open, Signal};
use tokio::sync::Mutex;

use super::cursor::Cursor;
use super::scan::{Trust, scan};
use super::{Log, LogConfig, Rest, SEGMENT_EXTENSION, SNAPSHOT_FILE, is_folder_name, segment_path};
use crate::batch::HEADER_BYTES;
use crate::error::During;

use crate::journal::SyncedPoint;
use crate::summary::Summary;
use crate::{Released, StorageError, Store, read_file};

/// What is known of a log that is being opened.
#[derive(Clone, Copy, Debug)]
pub enum Past {
    /// It may have files, from before the node started.
    Stored,
    /// It has no folder, so the disk is not looked at.
    Fileless,
    /// Another shard had it until now.
    Released(Released),
}

impl Log {
    /// Opens or recovers the log of a partition. A log has no files until it has data.
    pub async fn open(
        store: &Rc<Store>,
        topic: &str,
        partition: i32,
        config: LogConfig,
        past: Past,
    ) -> Result<Rc<Self>, StorageError> {
        let name = format!("{topic}-{partition}");
        assert!(is_folder_name(&name), "topic names have been checked");
        let log = Rc::new(Self {
            folder: store.root.join(&name),
            has_folder: Cell::new(false),
            read_at_tick: Cell::new(None),
            name: name.into(),
            store: store.clone(),
            config: Cell::new(config),
            state: RefCell::default(),
            head_turn: Mutex::default(),
            sync_turn: Mutex::default(),
            rebuild_turn: Mutex::default(),
            changed: Signal::default(),
            on_change: OnceCell::new(),
        });
        let synced = match past {
            Past::Released(Released(point)) => point,
            Past::Stored | Past::Fileless => store.synced_points.of(&log.name),
        };
        // One that has been synced should have files, and recovery says so.
        if !matches!(past, Past::Fileless) || synced != SyncedPoint::default() {
            Box::pin(log.recover(synced)).await?;
        }
        Ok(log)
    }

    async fn recover(self: &Rc<Self>, synced: SyncedPoint) -> Result<(), StorageError> {
        let store = &self.store;
        let names = store
            .files
            .with_descriptor(store.disk.list(&self.folder))
            .await;
        let names = names.during("list", &self.folder)?;
        self.has_folder.set(!names.is_empty());
        let segments = Vec::from_iter(names.iter().filter_map(|name| base_offset_in(name)));
        let mut summary = match names.iter().any(|name| name == SNAPSHOT_FILE) {
            true => self.load_snapshot(&segments).await?,
            false => Summary::default(),
        };

        let (mut scanned_bytes, mut file_bytes, mut stop) = (0, 0, None);
        // Whether more than zeros follows the last batch.
        let mut is_torn = false;
        let unscanned = &segments[summary.sealed.len()..];
        for (number, &base_offset) in unscanned.iter().enumerate() {
            let is_last = number + 1 == unscanned.len();
            let trust = if is_last {
                Trust::Below(synced.end)
            } else {
                Trust::Sealed
            };
            file_bytes = self.segment_bytes(base_offset).await?;
            let from = summary.active_bytes();
            let mut cursor = Cursor::new(self, base_offset, from..file_bytes.max(from));
            if file_bytes < from {
                return Err(cursor.damaged(base_offset, "the file has been cut short"));
            }
            let cause = scan(&mut cursor, &mut summary, base_offset, synced.start, trust).await?;
            scanned_bytes += (cursor.position() - from) as usize;
            stop = cause.map(|cause| cursor.damaged(summary.end, cause));
            let rest = cursor.contiguous(cursor.left().min(HEADER_BYTES)).await?;
            is_torn = rest.iter().any(|&byte| byte != 0);
            if !is_last {
                stop.take().map_or(Ok(()), Err)?;
                if let Some((base_offset, index)) = summary.index_file() {
                    self.replace(&self.index_path(base_offset), &index).await?;
                }
                summary.seal();
            }
        }
        if summary.end.max(synced.start) < synced.end {
            let missing = format!(
                "the log ends there, but had been synced up to offset {}",
                synced.end
            );
            let last = segments.last().copied().unwrap_or(summary.end);
            let end = summary.active_bytes();
            return Err(stop.unwrap_or_else(|| {
                Cursor::new(self, last, end..end).damaged(summary.end, missing)
            }));
        }
        if is_torn {
            let (name, end) = (&self.name, summary.end);
            tracing::warn!(
                "{name} ends in a write that was never synced, at offset {end}; erasing it"
            );
        }
        if summary.end < synced.start {
            summary.skip_to(synced.start);
        }
        summary.start = summary.start.max(synced.start);

        if let (None, Some(&empty)) = (&summary.active, unscanned.last()) {
            let path = segment_path(&self.folder, empty);
            store.files.remove(&path).await.during("remove", &path)?;
            (file_bytes, stop) = (0, None);
        }
        // After `kill -9` anything may be in place and still not durable, so all is synced.
        if self.has_folder.get() {
            store.sync_folder(&self.folder).await?;
        }
        {
            let state = &mut *self.state.borrow_mut();
            state.head.file_bytes = file_bytes;
            state.head.changed = summary.active.is_some();
            state.head.linked = summary.active.is_some();
            state.summary = summary;
            state.readable = state.point();
            state.durable = synced;
            state.since_snapshot_bytes = scanned_bytes;
        }
        let _turn = self.head_turn.lock().await;
        self.settle(stop.map_or(Rest::Whole, |_| Rest::Trimmed))
            .await?;
        if scanned_bytes >= SNAPSHOT_AFTER_BYTES {
            self.snapshot().await?;
        }
        self.sync().await
    }

    /// The snapshot, or an empty summary if it cannot be read.
    async fn load_snapshot(&self, segments: &[Offset]) -> Result<Summary, StorageError> {
        let (store, path) = (&self.store, self.folder.join(SNAPSHOT_FILE));
        let file = store
            .files
            .with_descriptor(read_file(&*store.disk, &path))
            .await;
        let file = file.during("read", &path)?.unwrap_or_default();
        let Some(summary) = Summary::from_snapshot(&file) else {
            tracing::warn!("{path:?} is damaged, so the whole log is being read to rebuild it");
            return Ok(Summary::default());
        };
        let sealed = summary.sealed.iter().map(|segment| segment.base_offset);
        let covered = sealed.chain(summary.active.iter().map(|active| active.base_offset));
        for (number, base_offset) in covered.enumerate() {
            let cause = match segments.get(number) {
                Some(&found) if found == base_offset => continue,
                Some(&found) if found < base_offset => {
                    format!("segment {found} does not belong before it")
                }
                _ => "the file is missing".to_owned(),
            };
            return Err(Cursor::new(self, base_offset, 0..0).damaged(base_offset, cause));
        }
        Ok(summary)
    }

    async fn segment_bytes(&self, base_offset: Offset) -> Result<u64, StorageError> {
        let path = segment_path(&self.folder, base_offset);
        let size = async {
            self.store
                .files
                .open(&path, Open::Existing)
                .await?
                .file
                .size()
                .await
        };
        size.await.during("open", &path)
    }
}

fn base_offset_in(name: &str) -> Option<Offset> {
    let digits = name.strip_suffix(SEGMENT_EXTENSION)?.strip_suffix('.')?;
    let is_kafkas = digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| is_kafkas).map(Offset)
}
