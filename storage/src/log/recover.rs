//! Opening a log after a shutdown, a crash or a power loss.
//!
//! The scan starts at the snapshot. Up to the synced point anything wrong is damage, and damage to a
//! header takes the log offline. Past it the first batch that is wrong starts the torn tail, which is
//! erased.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use doppel_runtime::limits::SNAPSHOT_AFTER_BYTES;
use doppel_runtime::{Offset, Open, Signal};
use tokio::sync::Mutex;

use super::cursor::Cursor;
use super::scan::{Trust, scan};
use super::scrub::resume_patch;
use super::sealed_sizes::SealedSizes;
use super::swap::{DRAFT_EXTENSION, Swap};
use super::{
    INDEX_EXTENSION, Log, LogConfig, Rest, SEGMENT_EXTENSION, SNAPSHOT_FILE, base_offset_in,
    is_folder_name, segment_path,
};
use crate::batch::HEADER_BYTES;
use crate::error::During;

use crate::journal::SyncedPoint;
use crate::summary::Summary;
use crate::{Released, StorageError, Store};

/// What is known of a log that is being opened.
#[derive(Clone, Copy, Debug)]
pub enum Past {
    /// It may have files, from before the node started.
    Stored,
    /// It has no folder, so the disk is not looked at.
    Fileless,
    /// Another shard had it until now.
    Released(Released),
    /// Recovery has just found it damaged, and another node has a sound copy. Its segments go to
    /// `diverged/`, under this time, and it begins anew.
    Damaged { at_ms: i64 },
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
            watermark: RefCell::default(),
            findings: RefCell::default(),
            head_turn: Mutex::default(),
            sync_turn: Mutex::default(),
            rebuild_turn: Mutex::default(),
            reads: Arc::default(),
            ahead: RefCell::default(),
            cleaning_turn: Mutex::default(),
            interruptions: Cell::new(0),
            runs: Cell::new(0),
            changed: Signal::default(),
            on_change: OnceCell::new(),
        });
        let synced = match past {
            Past::Released(Released(point)) => point,
            Past::Stored | Past::Fileless | Past::Damaged { .. } => {
                store.synced_points.of(&log.name)
            }
        };
        let opened = async {
            if let Past::Damaged { at_ms } = past {
                Box::pin(log.give_up(synced, at_ms)).await?;
            }
            // One that has been synced should have files, and recovery says so.
            if !matches!(past, Past::Fileless) || synced != SyncedPoint::default() {
                Box::pin(log.recover(synced)).await?;
            }
            Ok(())
        };
        if let Err(error) = opened.await {
            // Or the next log of this name would write to files that have been removed.
            store.forget(&[log]);
            return Err(error);
        }
        Ok(log)
    }

    async fn recover(self: &Rc<Self>, synced: SyncedPoint) -> Result<(), StorageError> {
        let store = &self.store;
        let mut names = store.list(&self.folder).await?;
        self.has_folder.set(!names.is_empty());
        Box::pin(resume_patch(store, &self.folder, &names)).await?;
        let mut history = self.load_history(&names).await?;
        if history.cut.is_some() {
            history = self.finish_cut(history).await?;
            names = store.list(&self.folder).await?;
        }
        let mut synced = synced;
        synced.raise(SyncedPoint {
            era: history.era,
            ..SyncedPoint::default()
        });
        history.era = synced.era;
        let progress = self.resume_swap(&names).await?;
        if progress.swap.is_some() {
            names = store.list(&self.folder).await?;
        }
        let removed_to = self.resume_removal(&mut names).await?;
        let start = synced.start.max(removed_to);
        let segments = names
            .iter()
            .filter_map(|it| base_offset_in(it, SEGMENT_EXTENSION));
        let segments = Vec::from_iter(segments);
        let snapshot = match names.iter().any(|name| name == SNAPSHOT_FILE) {
            true => self.load_snapshot(&segments, start, progress.swap).await?,
            false => None,
        };
        let hole = history.hole.unwrap_or_default();
        let (mut summary, sizes) = match snapshot {
            Some(summary) => (summary, SealedSizes::default()),
            None => {
                let sealed = removed_to..segments.last().map_or(hole, |&last| last.max(hole));
                let sizes = self.sealed_sizes(&names, &segments, sealed, start, progress.swap);
                (Summary::default(), Box::pin(sizes).await?)
            }
        };

        let (mut scanned_bytes, mut file_bytes, mut stop) = (0, 0, None);
        // Whether more than zeros follows the last batch.
        let mut is_torn = false;
        let unscanned = &segments[summary.sealed.len()..];
        for (number, &base_offset) in unscanned.iter().enumerate() {
            let is_last = number + 1 == unscanned.len();
            let trust = match unscanned.get(number + 1) {
                Some(&next) => Trust::Sealed(next),
                None => Trust::Below(synced.end),
            };
            file_bytes = self.segment_bytes(base_offset).await?;
            let from = summary.active_bytes();
            let mut cursor = Cursor::new(self, base_offset, from..file_bytes.max(from));
            if file_bytes < from {
                return Err(cursor.damaged(base_offset, "the file has been cut short"));
            }
            let cause = scan(&mut cursor, &mut summary, base_offset, start, trust).await?;
            scanned_bytes += (cursor.position() - from) as usize;
            stop = cause.map(|cause| cursor.damaged(summary.end, cause));
            if let Some(cause) = sizes.shortfall(base_offset, cursor.position()) {
                return Err(stop.unwrap_or_else(|| cursor.damaged(summary.end, cause)));
            }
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
        // A segment before a hole had been sealed, so it has no torn tail. The synced point cannot tell,
        // since the hole alone reaches that.
        let is_before_hole = unscanned.last().is_some_and(|&it| it < hole)
            && summary.end.max(summary.start).max(start) < hole;
        if is_before_hole {
            stop.take().map_or(Ok(()), Err)?;
        }
        summary.end = summary.end.max(hole);
        if summary.end.max(start) < synced.end {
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
        if summary.end < start {
            summary.skip_to(start);
        }
        summary.start = summary.start.max(start);
        summary.removed_to = removed_to;

        if let (None, Some(&empty)) = (&summary.active, unscanned.last()) {
            let path = segment_path(&self.folder, empty);
            store.files.remove(&path).await.during("remove", &path)?;
            (file_bytes, stop) = (0, None);
        }
        let is_left_over = |name: &&String| match base_offset_in(name, INDEX_EXTENSION) {
            Some(base_offset) => segments.binary_search(&base_offset).is_err(),
            None => name.trim_end_matches(".tmp").ends_with(DRAFT_EXTENSION),
        };
        for name in names.iter().filter(is_left_over) {
            store.remove_file(&self.folder.join(name)).await?;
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
            state.cleaning.clean_to = progress.clean_to.min(summary.end);
            (state.summary, state.history) = (summary, history);
            state.readable = state.point();
            state.durable = synced;
            state.since_snapshot_bytes = scanned_bytes;
        }
        let _turn = self.head_turn.lock().await;
        self.settle(stop.map_or(Rest::Whole, |_| Rest::Trimmed))
            .await?;
        if is_before_hole {
            self.roll().await?;
        }
        // Cleaning relies on a snapshot that lists every sealed segment.
        let is_outdated = unscanned.len() > 1 || progress.swap.is_some();
        if is_outdated || scanned_bytes >= SNAPSHOT_AFTER_BYTES {
            self.snapshot().await?;
        }
        if progress.swap.is_some() {
            self.store_progress(None).await?;
        }
        self.sync().await
    }

    /// `None` if it cannot be read.
    async fn load_snapshot(
        &self,
        segments: &[Offset],
        start: Offset,
        swap: Option<Swap>,
    ) -> Result<Option<Summary>, StorageError> {
        let (store, path) = (&self.store, self.folder.join(SNAPSHOT_FILE));
        let file = store.read_sealed(&path).await?;
        let swapped = Summary::from_snapshot(&file).map(|mut summary| {
            swap.inspect(|it| it.apply(&mut summary));
            summary
        });
        let Some(mut summary) = swapped.filter(|it| swap.is_none() || it.is_sound()) else {
            tracing::warn!("{path:?} is damaged, so the whole log is being read to rebuild it");
            return Ok(None);
        };
        let start = start.max(summary.start);
        summary.sealed.retain(|segment| {
            segment.next_offset > start || segments.binary_search(&segment.base_offset).is_ok()
        });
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
        Ok(Some(summary))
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
