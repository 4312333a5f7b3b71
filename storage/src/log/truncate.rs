//! What a follower does to a log that disagrees with its leader's. Each is a cut, and as safe in a crash,
//! but the log never falls back behind its start, and what goes need not be kept.

use std::ops::Range;
use std::rc::Rc;

use doppel_runtime::{Offset, align_down};

use super::cursor::Cursor;
use super::cut::{LastSegment, Plan};
use super::history::History;
use super::scrub::Patch;
use super::{Log, SEGMENT_EXTENSION, SNAPSHOT_FILE, base_offset_in};
use crate::StorageError;
use crate::journal::SyncedPoint;
use crate::summary::Summary;

/// In a plan, for one that keeps nothing. No folder has this name.
pub(super) const DROPPED: &str = "dropped";
/// How the label of a damaged log begins.
pub(super) const SET_ASIDE: &str = "0-damaged-";

impl Log {
    /// The start and the end that would survive a power loss.
    pub fn durable_offsets(&self) -> Range<Offset> {
        let state = self.state.borrow();
        state.durable.start..state.durable.end.min(state.readable.end)
    }

    /// Removes the batches from the one that holds `offset` on, durably, and gives the offsets that went.
    /// With a `label` they go to `diverged/`, as in [`Self::cut`].
    ///
    /// If nothing readable can stay, the log goes on from its start, or from `offset` if that is lower.
    pub async fn truncate(
        self: &Rc<Self>,
        offset: Offset,
        label: Option<&str>,
    ) -> Result<Range<Offset>, StorageError> {
        let (start, end) = (self.start_offset(), self.end_offset());
        if offset >= end {
            return self.check().map(|()| end..end);
        }
        let hole = self.state.borrow().history.hole;
        let _still = self.hold_still().await;
        // The checkpoint may replace it with one of the whole log.
        let snapshot = self.stored_summary().await;
        self.leave_journal().await?;
        let Some(kept) = self.summary_before(offset, snapshot).await? else {
            self.drop_all(start.min(offset), label).await?;
            return Ok(start..end);
        };
        let plan = self.plan_for(&kept, label).await?;
        self.take_effect(plan, kept, |_| {}).await?;
        if let Some(hole) = hole.filter(|&it| it > self.end_offset() && it <= offset) {
            self.advance_to(hole).await?;
        }
        Ok(self.end_offset()..end)
    }

    /// Removes all batches, and forgets their producers and epochs. The log goes on from `offset`, durably.
    pub async fn restart_at(
        self: &Rc<Self>,
        offset: Offset,
        label: Option<&str>,
    ) -> Result<(), StorageError> {
        if self.end_offset() == Offset(0) && offset > Offset(0) {
            return self.skip_to(offset).await;
        }
        let _still = self.hold_still().await;
        self.leave_journal().await?;
        self.drop_all(offset, label).await
    }

    async fn drop_all(&self, offset: Offset, label: Option<&str>) -> Result<(), StorageError> {
        let mut kept = Summary::default();
        kept.skip_to(offset);
        let plan = self.plan_for(&kept, label).await?;
        // Unlike the snapshot, the history cannot be lost.
        let edit = |history: &mut History| {
            (history.hole, history.compacted_to) = (Some(offset), Offset(0))
        };
        self.take_effect(plan, kept, edit).await
    }

    async fn plan_for(&self, kept: &Summary, label: Option<&str>) -> Result<Plan, StorageError> {
        if let Some(label) = label {
            return self.prepare(kept, label).await;
        }
        self.create_folder().await?;
        let mut last = None;
        if let Some(active) = &kept.active {
            let (base_offset, bytes) = (active.base_offset, active.bytes);
            let mut cursor = Cursor::new(self, base_offset, align_down(bytes)..bytes);
            last = Some(LastSegment {
                base_offset,
                bytes,
                last_block: cursor.contiguous(cursor.left()).await?.into(),
                rest: None,
            });
        }
        Ok(Plan {
            label: DROPPED.to_owned(),
            last,
            snapshot: kept.snapshot(),
        })
    }

    async fn stored_summary(&self) -> Option<Summary> {
        let (store, path) = (&self.store, self.folder.join(SNAPSHOT_FILE));
        Summary::from_snapshot(&store.read_sealed(&path).await.ok()?)
    }

    /// The first step of finishing a cut that keeps nothing. It is durable with the others.
    pub(super) async fn drop_segments_of(&self, plan: &Plan) -> Result<(), StorageError> {
        let last = plan.last.as_ref().map(|last| last.base_offset);
        for name in self.store.list(&self.folder).await? {
            let base_offset = base_offset_in(&name, SEGMENT_EXTENSION);
            if let Some(base_offset) = base_offset.filter(|_| base_offset > last) {
                self.close_segment(base_offset);
                self.remove_segment(base_offset).await?;
            }
        }
        Ok(())
    }

    /// For a log that recovery has found damaged: names a cut of all of it, for recovery to finish.
    pub(super) async fn give_up(
        &self,
        synced: SyncedPoint,
        at_ms: i64,
    ) -> Result<(), StorageError> {
        self.create_folder().await?;
        // Recovery would first try to write it, which may be what has failed.
        Patch::discard(&self.store, &self.folder).await?;
        let history = History {
            era: synced.era + 1,
            cut: Some(Plan {
                label: format!("{SET_ASIDE}{at_ms}"),
                last: None,
                snapshot: Summary::default().snapshot(),
            }),
            ..History::default()
        };
        self.store_history(&history).await
    }
}
