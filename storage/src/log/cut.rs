//! Cutting a log's end off, into `diverged/`.
//!
//! What goes of the last segment that stays is copied first. The cut takes effect when the log's
//! `history` names it, and from then on recovery can finish it, as often as need be.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use doppel_runtime::limits::BUFFER_BYTES;
use doppel_runtime::{Frozen, Offset, Open, align_down, align_up, yield_if_needed};
use serde::{Deserialize, Serialize};

use super::cleaning::Cleaning;
use super::cursor::Cursor;
use super::history::History;
use super::retention::START_EXTENSION;
use super::scan::{Trust, scan};
use super::swap::PROGRESS_FILE;
use super::truncate::DROPPED;
use super::{
    Head, Log, Rest, SEGMENT_EXTENSION, SNAPSHOT_FILE, State, base_offset_in, segment_path,
};
use crate::StorageError;
use crate::batch::HEADER_BYTES;
use crate::error::During;
use crate::summary::{Segment, Summary};

/// In a data folder. It has a folder for each log, and in that one for each cut.
pub const DIVERGED_FOLDER: &str = "diverged";
/// The copied part of a segment, until its cut has taken effect.
const REST_FILE: &str = "rest.tmp";

/// All that is needed to finish a cut.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Plan {
    pub(super) label: String,
    /// `None` if the whole log goes.
    pub(super) last: Option<LastSegment>,
    pub(super) snapshot: Vec<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct LastSegment {
    pub(super) base_offset: Offset,
    pub(super) bytes: u64,
    /// What stays of its last block, whose rewrite may tear.
    pub(super) last_block: Vec<u8>,
    /// The base offset of what goes of it.
    pub(super) rest: Option<Offset>,
}

impl Plan {
    /// Whether it names a folder of `diverged/`, and has just the bytes of its last block.
    pub(super) fn is_sound(&self) -> bool {
        let fits = |it: &LastSegment| it.last_block.len() as u64 == it.bytes - align_down(it.bytes);
        Path::new(&self.label).file_name() == Some(self.label.as_ref())
            && self.last.iter().all(fits)
    }
}

impl Log {
    /// Moves the batches from the one that holds `offset` on to `diverged/<log>/<label>/`, durably, and
    /// gives the offsets that went. `label` must be a plain name. It gets a number if an earlier cut has it.
    ///
    /// The whole log goes, and begins again at offset 0, if there is no `offset`, if nothing readable
    /// would stay, or if compaction has dropped records in favour of those that go.
    pub async fn cut(
        self: &Rc<Self>,
        offset: Option<Offset>,
        label: &str,
    ) -> Result<Range<Offset>, StorageError> {
        self.cut_and_count(None, offset, label).await
    }

    /// Like [`Self::cut`], for the one that the metadata has under `number`. The log counts it in the same
    /// step, even if nothing goes, and then never carries it out again.
    pub async fn cut_once(
        self: &Rc<Self>,
        number: u32,
        offset: Option<Offset>,
        label: &str,
    ) -> Result<Range<Offset>, StorageError> {
        if self.state.borrow().history.counted.has(number) {
            return self.check().map(|()| self.end_offset()..self.end_offset());
        }
        self.cut_and_count(Some(number), offset, label).await
    }

    async fn cut_and_count(
        self: &Rc<Self>,
        number: Option<u32>,
        offset: Option<Offset>,
        label: &str,
    ) -> Result<Range<Offset>, StorageError> {
        let end = self.end_offset();
        if offset.unwrap_or_default() >= end {
            if let Some(number) = number {
                self.count_cut(number).await?;
            }
            return self.check().map(|()| end..end);
        }
        let _still = self.hold_still().await;
        self.leave_journal().await?;
        let kept = match offset {
            Some(offset) => self.summary_before(offset, None).await?,
            None => None,
        };
        let gone = kept.as_ref().map_or(self.start_offset(), |it| it.end)..end;
        let summary = kept.unwrap_or_default();
        let plan = self.prepare(&summary, label).await?;
        let count =
            |history: &mut History| number.into_iter().for_each(|it| history.counted.add(it));
        self.take_effect(plan, summary, count).await?;
        Ok(gone)
    }

    /// A replay would put the bytes back.
    pub(super) async fn leave_journal(self: &Rc<Self>) -> Result<(), StorageError> {
        self.sync().await?;
        self.checkpoint(Rest::Trimmed).await?;
        let store = &self.store;
        store.drop_journal_up_to(store.journal.generation()).await?;
        store.confirm_old_journals_gone().await
    }

    /// Makes the log what `summary` says. `edit` has the last word on its history.
    pub(super) async fn take_effect(
        &self,
        plan: Plan,
        summary: Summary,
        edit: impl FnOnce(&mut History),
    ) -> Result<(), StorageError> {
        let _no_reads = self.exclude_reads().await;
        let _turn = self.head_turn.lock().await;
        let before = self.state.borrow().history.clone();
        let mut history = History {
            era: before.era + 1,
            hole: None,
            compacted_to: before.compacted_to.min(summary.end),
            cut: Some(plan),
            counted: before.counted,
        };
        edit(&mut history);
        let cut = async {
            self.store_history(&history).await?;
            self.finish_cut(history).await
        };
        let history = cut.await.map_err(|error| self.fail(error))?;
        self.go_on_from(summary, history).await;
        Ok(())
    }

    /// The log as it was before the batch that holds `offset`, unless that cannot be had. A `snapshot` of
    /// it may spare most of the reading.
    pub(super) async fn summary_before(
        &self,
        offset: Offset,
        snapshot: Option<Summary>,
    ) -> Result<Option<Summary>, StorageError> {
        let segments = {
            let summary = &self.state.borrow().summary;
            Vec::from_iter(
                summary
                    .sealed
                    .iter()
                    .copied()
                    .chain(summary.active_segment()),
            )
        };
        let Some((last, bytes)) = self.place_of(offset, &segments).await? else {
            return Ok(None);
        };
        // The transactions that are open in the last segment began after this.
        let (start, stable) = {
            let summary = &self.state.borrow().summary;
            (
                summary.start,
                summary.stable_before(segments[last].base_offset),
            )
        };
        // Compaction may have rewritten any segment but the active one.
        let active = self.state.borrow().summary.active_segment();
        let is_on_the_way = |snapshot: &Summary| {
            let reached = snapshot.active_segment().zip(active);
            reached.is_some_and(|(then, now)| {
                (then.base_offset, now) == (now.base_offset, segments[last]) && then.bytes <= bytes
            })
        };
        let (first, mut scanned) = match snapshot.filter(is_on_the_way) {
            Some(snapshot) => (last, snapshot),
            None => (
                segments[..last].partition_point(|it| it.next_offset <= stable),
                Summary::default(),
            ),
        };
        for (number, segment) in segments.iter().enumerate().take(last + 1).skip(first) {
            if number > first {
                scanned.seal();
            }
            let (base, to) = (
                segment.base_offset,
                if number == last { bytes } else { segment.bytes },
            );
            let mut cursor = Cursor::new(self, base, scanned.active_bytes()..to);
            let trust = Trust::Sealed(segment.next_offset);
            if let Some(cause) = scan(&mut cursor, &mut scanned, base, start, trust).await? {
                return Err(cursor.damaged(scanned.end, cause));
            }
        }
        let state = self.state.borrow();
        let compacted_to = state.cleaning.clean_to.max(state.history.compacted_to);
        let can_stay = scanned.end > start && offset >= compacted_to;
        Ok(can_stay.then(|| {
            state
                .summary
                .cut_to(scanned, last, segments[first].base_offset)
        }))
    }

    /// The segment with the last batch that ends by `offset`, and that batch's end in it.
    async fn place_of(
        &self,
        offset: Offset,
        segments: &[Segment],
    ) -> Result<Option<(usize, u64)>, StorageError> {
        let whole = segments.partition_point(|it| it.next_offset <= offset);
        if whole < segments.len() {
            let mut cursor = self.cursor_before(offset).await?;
            while let Some(header) = cursor.header(offset).await?
                && header.next_offset() <= offset
            {
                cursor.skip(header.size);
            }
            if cursor.position() > 0 {
                return Ok(Some((whole, cursor.position())));
            }
        }
        Ok(whole
            .checked_sub(1)
            .map(|last| (last, segments[last].bytes)))
    }

    fn diverged_folder(&self, label: &str) -> PathBuf {
        let root = &self.store.root;
        root.join(DIVERGED_FOLDER).join(&*self.name).join(label)
    }

    /// A topic that is deleted and mirrored again has the same ID, and counts its cuts anew.
    async fn free_label(&self, wanted: &str) -> Result<String, StorageError> {
        let (mut label, mut number) = (wanted.to_owned(), 1);
        loop {
            let names = self.store.list(&self.diverged_folder(&label)).await?;
            if names.iter().all(|name| name == REST_FILE) {
                return Ok(label);
            }
            number += 1;
            label = format!("{wanted}.{number}");
        }
    }

    /// Does all that changes nothing of the log.
    pub(super) async fn prepare(&self, kept: &Summary, label: &str) -> Result<Plan, StorageError> {
        // A log that has only ever skipped has no folder for its history.
        self.create_folder().await?;
        let label = self.free_label(label).await?;
        let copy = self.diverged_folder(&label).join(REST_FILE);
        self.store.remove_file(&copy).await?;
        let mut last = None;
        if let Some(active) = &kept.active {
            let (base_offset, bytes) = (active.base_offset, active.bytes);
            let size = self.state.borrow().summary.bytes_of(base_offset);
            let mut cursor = Cursor::new(self, base_offset, align_down(bytes)..size);
            let last_block = cursor
                .contiguous((bytes - align_down(bytes)) as usize)
                .await?;
            cursor.skip(last_block.len());
            let rest = cursor.header(kept.end).await?.map(|it| it.base_offset);
            if rest.is_some() {
                let folder = self.create_diverged_folder(&label).await?;
                self.copy_rest(cursor, &copy).await?;
                self.store.sync_folder(&folder).await?;
            }
            last = Some(LastSegment {
                base_offset,
                bytes,
                last_block: last_block.into(),
                rest,
            });
        }
        if self.size_bytes() > 0 {
            self.create_diverged_folder(&label).await?;
        }
        Ok(Plan {
            label,
            last,
            snapshot: kept.snapshot(),
        })
    }

    async fn create_diverged_folder(&self, label: &str) -> Result<PathBuf, StorageError> {
        let (store, folder) = (&self.store, self.diverged_folder(label));
        let levels = Vec::from_iter(folder.ancestors().take(4));
        for pair in levels.windows(2).rev() {
            store
                .disk
                .create_folder(pair[0])
                .await
                .during("create", pair[0])?;
            store.sync_folder(pair[1]).await?;
        }
        Ok(folder)
    }

    async fn copy_rest(&self, mut cursor: Cursor<'_>, path: &Path) -> Result<(), StorageError> {
        let (store, size) = (&self.store, cursor.left() as u64);
        let copied = async {
            store.files.close(path);
            drop(
                store
                    .files
                    .open(path, Open::Empty)
                    .await
                    .during("create", path)?,
            );
            for position in (0..size).step_by(BUFFER_BYTES) {
                let bytes = cursor.left().min(BUFFER_BYTES);
                cursor.read_ahead(bytes.max(HEADER_BYTES));
                let blocks = Frozen::padded_copy(&cursor.contiguous(bytes).await?);
                cursor.skip(bytes);
                let copy = store
                    .files
                    .open(path, Open::Existing)
                    .await
                    .during("open", path)?;
                copy.file
                    .write_at(blocks, position)
                    .await
                    .during("write", path)?;
                yield_if_needed().await;
            }
            let copy = store
                .files
                .open(path, Open::Existing)
                .await
                .during("open", path)?;
            copy.file.truncate(size).await.during("trim", path)?;
            copy.file.sync().await.during("sync", path)
        };
        let copied = copied.await;
        store.files.close(path);
        if copied.is_err() {
            // On a full disk it has taken the room that the other logs need.
            let _ = store.remove_file(path).await;
        }
        copied
    }

    /// Gives the files their places if `history` names a cut, and gives the history without it.
    pub(super) async fn finish_cut(&self, mut history: History) -> Result<History, StorageError> {
        let Some(plan) = history.cut.take() else {
            return Ok(history);
        };
        let store = &self.store;
        // After `kill -9` the history may be in place and still not durable.
        store.sync_folder(&self.folder).await?;
        if plan.label == DROPPED {
            self.drop_segments_of(&plan).await?;
        }
        let names = store.list(&self.folder).await?;
        let segments = names
            .iter()
            .filter_map(|it| base_offset_in(it, SEGMENT_EXTENSION));
        let last = plan.last.as_ref().map(|last| last.base_offset);
        let gone = Vec::from_iter(segments.filter(|&base_offset| Some(base_offset) > last));
        for &base_offset in last.iter().chain(&gone) {
            self.close_segment(base_offset);
            store.remove_file(&self.index_path(base_offset)).await?;
        }
        // What an earlier attempt has moved may not be durable yet.
        let there = store.list(&self.diverged_folder(&plan.label)).await?;
        if !gone.is_empty() || !there.is_empty() {
            let folder = self.create_diverged_folder(&plan.label).await?;
            let rest = plan.last.as_ref().and_then(|last| last.rest);
            let rest = rest.filter(|_| there.iter().any(|name| name == REST_FILE));
            let copied = rest.map(|base_offset| (folder.join(REST_FILE), base_offset));
            let whole = gone.into_iter().map(|it| (self.segment_path(it), it));
            for (from, base_offset) in whole.chain(copied) {
                let to = segment_path(&folder, base_offset);
                store.disk.rename(&from, &to).await.during("move", &from)?;
            }
            store.sync_folder(&folder).await?;
        }
        match &plan.last {
            Some(last) => self.shorten(last).await?,
            None => {
                let is_void = |name: &&String| {
                    *name == PROGRESS_FILE || base_offset_in(name, START_EXTENSION).is_some()
                };
                for name in names.iter().filter(is_void) {
                    store.remove_file(&self.folder.join(name)).await?;
                }
            }
        }
        // Its sync of the folder covers the moves and removals too.
        self.replace(&self.folder.join(SNAPSHOT_FILE), &plan.snapshot)
            .await?;
        self.store_history(&history).await?;
        Ok(history)
    }

    async fn shorten(&self, last: &LastSegment) -> Result<(), StorageError> {
        let (store, path) = (&self.store, self.segment_path(last.base_offset));
        let shorten = async || {
            let segment = store.files.open(&path, Open::Existing).await?;
            segment.file.truncate(align_up(last.bytes)).await?;
            if !last.last_block.is_empty() {
                let block = Frozen::padded_copy(&last.last_block);
                segment.file.write_at(block, align_down(last.bytes)).await?;
            }
            segment.file.sync().await
        };
        store.insist("shorten", &path, shorten).await
    }

    async fn go_on_from(&self, summary: Summary, history: History) {
        self.rebuild_turn.lock().await.take();
        *self.sync_turn.lock().await = Offset(0);
        {
            let state = &mut *self.state.borrow_mut();
            *state = State {
                head: Head {
                    file_bytes: align_up(summary.active_bytes()),
                    linked: summary.active.is_some(),
                    ..Head::default()
                },
                cleaning: Cleaning::up_to(state.cleaning.clean_to.min(summary.batches_end())),
                fault: state.fault.take(),
                summary,
                history,
                ..State::default()
            };
            state.readable = state.point();
            state.durable = state.synced_point(state.summary.end);
        }
        self.announce();
    }
}
