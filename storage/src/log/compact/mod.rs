//! Compaction. A pass maps the keys of the dirty segments, as many as fit, and then copies the log up
//! to there without the records that later ones replace.
//!
//! Segments are swapped oldest first, so a tombstone or a marker never goes before what it ends.

mod draft;
mod filter;
mod key_map;
mod plan;

use std::collections::HashSet;
use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;
use doppel_runtime::limits::{LARGE_APPEND_BYTES, MERGED_SEGMENTS, SEGMENT_ABORTS};
use doppel_runtime::{Offset, yield_if_needed};
use futures::future::select;

use self::draft::Draft;
use self::filter::{Aborts, Filter, Verdict};
use self::key_map::KeyMap;
use self::plan::Plan;
use super::Log;
use super::batches::{Place, misplaced};
use super::cleaning::Turn;
use super::cursor::Cursor;
use super::swap::Swap;
use crate::StorageError;
use crate::batch::filter::Unpacked;
use crate::batch::{self, Checked};
use crate::summary::Segment;

const RECORDS_A_TURN: usize = 256;

enum Stop {
    Interrupted,
    Failed(StorageError),
}

impl From<StorageError> for Stop {
    fn from(error: StorageError) -> Self {
        Self::Failed(error)
    }
}

impl Log {
    /// Makes one pass, due or not. It awaits `pace` with the bytes that it has read and written. Says
    /// whether it got to its end: it does not if the log is busy, or is wanted elsewhere.
    pub async fn compact(
        self: &Rc<Self>,
        now_ms: i64,
        key_map_bytes: usize,
        pace: impl AsyncFn(usize),
    ) -> Result<bool, StorageError> {
        let (Some(plan), Some(turn)) = (self.plan(now_ms), self.try_cleaning_turn()) else {
            return Ok(false);
        };
        let mut pass = Pass {
            log: self,
            turn,
            pace,
            unpaced_bytes: 0,
        };
        let outcome = pass.run(&plan, now_ms, key_map_bytes).await;
        // A swap that fails takes the log offline, and recovery needs its drafts.
        if outcome.is_err() && self.check().is_ok() {
            Draft::discard(self).await?;
        }
        match outcome {
            Ok(()) => Ok(true),
            Err(Stop::Interrupted) => Ok(false),
            Err(Stop::Failed(error)) => Err(error),
        }
    }
}

struct Pass<'a, P> {
    log: &'a Rc<Log>,
    turn: Turn<'a>,
    pace: P,
    unpaced_bytes: usize,
}

impl<P: AsyncFn(usize)> Pass<'_, P> {
    async fn run(&mut self, plan: &Plan, now_ms: i64, key_map_bytes: usize) -> Result<(), Stop> {
        let log = self.log;
        // The markers that have decided the plan's transactions must outlive a power loss.
        log.sync().await?;
        self.turn.leave_journal(plan.end()).await?;
        log.note_compaction(plan.end()).await?;
        let mut keys = KeyMap::new(key_map_bytes, (plan.end() - plan.first_dirty) as usize);
        let mapped_to = self.map_keys(plan, &mut keys).await?;
        let mut filter = Filter {
            keys,
            mapped_to,
            end: plan.end(),
            now_ms,
            delete_retention_ms: plan.settings.delete_retention_ms,
            producers: log.producers().describe().map(|it| (it.id, it)).collect(),
            in_transaction: HashSet::new(),
        };
        let covered = plan
            .segments
            .partition_point(|it| it.base_offset < mapped_to);
        let mut segments = &plan.segments[..covered];
        while !segments.is_empty() {
            segments = &segments[self.merge(segments, &mut filter).await?..];
        }
        log.state.borrow_mut().cleaning.clean_to = mapped_to;
        log.store_progress(None).await?;
        tracing::debug!("{} is compacted up to offset {mapped_to}", log.name);
        Ok(())
    }

    /// Gives the offset of the first record that did not fit, or else the plan's end.
    async fn map_keys(&mut self, plan: &Plan, keys: &mut KeyMap) -> Result<Offset, Stop> {
        let log = self.log;
        for segment in plan.dirty() {
            let aborts = self.aborts_in(segment).await?;
            let index = log.sealed_index(segment).await?;
            let from = (index.view()).anchor_before(segment.base_offset, plan.first_dirty);
            let mut cursor = Cursor::new(log, segment.base_offset, from.position..segment.bytes);
            cursor.set_offset(from.offset);
            while let Some((Checked { header, .. }, bytes)) =
                self.peek(&mut cursor, segment).await?
            {
                let counts = !header.is_control() && aborts.of(&header).is_none();
                if counts && header.next_offset() > plan.first_dirty {
                    let batch = Unpacked::new(header, &bytes);
                    let batch = batch.map_err(|cause| cursor.damaged(header.base_offset, cause))?;
                    for (number, record) in batch.records().enumerate() {
                        let offset = header.base_offset + i64::from(record.offset_delta);
                        let key = record.key.filter(|_| offset >= plan.first_dirty);
                        if key.is_some_and(|key| !keys.put(key, offset)) {
                            return Ok(offset);
                        }
                        if (number + 1).is_multiple_of(RECORDS_A_TURN) {
                            yield_if_needed().await;
                        }
                    }
                }
                cursor.skip(header.size);
            }
        }
        Ok(plan.end())
    }

    /// Turns as many of the first segments into one as `segment.bytes` has room for. Gives their count.
    async fn merge(&mut self, segments: &[Segment], filter: &mut Filter) -> Result<usize, Stop> {
        let log = self.log;
        Draft::discard(log).await?;
        let (mut draft, mut count, mut bytes, mut differs) = (Draft::new(log), 0, 0, false);
        for segment in segments.iter().take(MERGED_SEGMENTS) {
            bytes += segment.bytes;
            let is_full = bytes > log.config.get().segment_bytes
                || draft.index.abort_count() >= SEGMENT_ABORTS;
            if count > 0 && is_full {
                break;
            }
            differs |= self.copy(segment, filter, &mut draft).await?;
            count += 1;
        }
        let old = &segments[..count];
        if differs || count > 1 {
            let swap = Swap {
                from: old[0].base_offset,
                to: old[count - 1].next_offset,
                segment: draft.finish().await?,
            };
            log.swap(swap, old).await?;
        } else {
            Draft::discard(log).await?;
        }
        Ok(count)
    }

    /// Says whether the copy differs.
    async fn copy(
        &mut self,
        segment: &Segment,
        filter: &mut Filter,
        draft: &mut Draft<'_>,
    ) -> Result<bool, Stop> {
        let (log, aborts, mut differs) = (self.log, self.aborts_in(segment).await?, false);
        let mut cursor = Cursor::new(log, segment.base_offset, 0..segment.bytes);
        while let Some((batch, bytes)) = self.peek(&mut cursor, segment).await? {
            let judged = filter.judge(&batch, &bytes, &aborts).await;
            let (verdict, aborted) =
                judged.map_err(|cause| cursor.damaged(batch.header.base_offset, cause))?;
            differs |= !matches!(verdict, Verdict::Keep);
            let kept = match verdict {
                Verdict::Keep => Some(bytes),
                Verdict::Replace(new) => Some(new),
                Verdict::Drop => None,
            };
            if let Some(kept) = kept {
                draft.push(&kept).await?;
                self.unpaced_bytes += kept.len();
            }
            if let Some(aborted) = &aborted {
                draft.index.note_abort(aborted);
            }
            cursor.skip(batch.header.size);
        }
        Ok(differs)
    }

    async fn aborts_in(&self, segment: &Segment) -> Result<Aborts, StorageError> {
        let found = self
            .log
            .find_aborted(segment.base_offset..segment.next_offset);
        Ok(Aborts::new(found.await?))
    }

    /// The next batch. Its CRC and its offset are checked, so that a rewrite cannot make damage look sound.
    async fn peek(
        &mut self,
        cursor: &mut Cursor<'_>,
        segment: &Segment,
    ) -> Result<Option<(Checked, Bytes)>, Stop> {
        if self.unpaced_bytes >= LARGE_APPEND_BYTES || cursor.left() == 0 {
            let paced = (self.pace)(std::mem::take(&mut self.unpaced_bytes));
            let interrupted = self.log.store.changed.until(|| self.turn.is_interrupted());
            select(pin!(paced), pin!(interrupted)).await;
        }
        yield_if_needed().await;
        if self.turn.is_interrupted() {
            return Err(Stop::Interrupted);
        }
        let (floor, position) = (cursor.offset(), cursor.position());
        let Some(header) = cursor.header(floor).await? else {
            return Ok(None);
        };
        let mut place = Place {
            segment: segment.base_offset,
            bytes: position..position + header.size as u64,
            offsets: floor..segment.next_offset,
        };
        let is_in_order = (position > 0 || header.base_offset == floor)
            && (cursor.is_in_order(0, &header, place.offsets.clone())).await;
        if !is_in_order {
            return Err(misplaced(cursor, floor, &header).into());
        }
        if let Some(known) = self.log.avoid_damage(floor, &mut place) {
            return Err(known.into());
        }
        let bytes = cursor.contiguous(header.size).await?;
        let batch = batch::check(&bytes).map_err(|it| cursor.damaged(header.base_offset, it))?;
        cursor.set_offset(header.next_offset());
        self.unpaced_bytes += header.size;
        Ok(Some((batch, bytes)))
    }
}
