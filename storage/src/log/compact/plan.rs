//! Which part of a log may be compacted, and whether it is time.

use doppel_runtime::Offset;

use crate::StorageError;
use crate::log::cursor::Cursor;
use crate::log::{Compaction, Log};
use crate::summary::Segment;

pub(super) struct Plan {
    pub(super) settings: Compaction,
    /// The log's first segments: the clean ones, then at least one dirty one.
    pub(super) segments: Vec<Segment>,
    clean_count: usize,
    /// The keys before this have been mapped by an earlier pass, or are before the log's start.
    pub(super) first_dirty: Offset,
}

impl Plan {
    pub(super) fn dirty(&self) -> &[Segment] {
        &self.segments[self.clean_count..]
    }

    pub(super) fn end(&self) -> Offset {
        self.segments[self.segments.len() - 1].next_offset
    }

    fn dirty_ratio(&self) -> f64 {
        let bytes = |segments: &[Segment]| segments.iter().map(|it| it.bytes).sum::<u64>() as f64;
        bytes(self.dirty()) / bytes(&self.segments)
    }
}

impl Log {
    /// The dirty share of what may be compacted, if that is due.
    pub async fn compaction_due(&self, now_ms: i64) -> Result<Option<f64>, StorageError> {
        let (Some(plan), Some(_turn)) = (self.plan(now_ms), self.try_cleaning_turn()) else {
            return Ok(None);
        };
        let (ratio, settings) = (plan.dirty_ratio(), plan.settings);
        let mut is_due = ratio > settings.min_dirty_ratio;
        if !is_due && settings.max_lag_ms < i64::MAX {
            let since_ms = self.opening_timestamp(&plan.dirty()[0]).await?;
            is_due = since_ms > 0 && now_ms.saturating_sub(since_ms) > settings.max_lag_ms;
        }
        Ok(is_due.then_some(ratio))
    }

    /// It covers whole sealed segments, and stops at an open transaction and at records that are
    /// younger than `min.compaction.lag.ms`.
    pub(super) fn plan(&self, now_ms: i64) -> Option<Plan> {
        let settings = self.config.get().compaction?;
        let stable = self.last_stable_offset();
        let state = &mut *self.state.borrow_mut();
        let (summary, cleaning) = (&state.summary, &mut state.cleaning);
        let first_dirty = cleaning.clean_to.max(summary.start);
        let clean_count = summary
            .sealed
            .partition_point(|it| it.next_offset <= first_dirty);
        let dirty = &summary.sealed[clean_count..];
        let seen = &mut cleaning.seen_by_compaction;
        seen.cover(dirty.first()?, summary.end, now_ms);
        let is_ready = |segment: &&Segment| {
            let is_old =
                settings.min_lag_ms == 0 || seen.age_ms(segment, now_ms) >= settings.min_lag_ms;
            is_old && segment.next_offset <= stable
        };
        let ready = dirty.iter().take_while(is_ready).count();
        (ready > 0).then(|| Plan {
            settings,
            segments: summary.sealed[..clean_count + ready].to_vec(),
            clean_count,
            first_dirty,
        })
    }

    async fn opening_timestamp(&self, segment: &Segment) -> Result<i64, StorageError> {
        let base_offset = segment.base_offset;
        let known = self.state.borrow().cleaning.dirty_since;
        if let Some((_, timestamp)) = known.filter(|it| it.0 == base_offset) {
            return Ok(timestamp);
        }
        let mut cursor = Cursor::new(self, base_offset, 0..segment.bytes);
        cursor.read_ahead(0);
        let first = cursor.header(base_offset).await?;
        let timestamp = first.map_or(-1, |header| header.max_timestamp);
        self.state.borrow_mut().cleaning.dirty_since = Some((base_offset, timestamp));
        Ok(timestamp)
    }
}
