//! Finds the batches for a read, and keeps damage from passing for something else.
//!
//! Readers check CRCs themselves, so a read checks only what they cannot: a damaged header must not look like
//! a hole, or move a batch to other offsets. It also checks the first batch of a reader that has come back for
//! the same bytes. That is how a follower or a mirror which has refused a batch gets it repaired.

use std::ops::Range;

use bytes::Bytes;
use doppel_runtime::Offset;
use doppel_runtime::limits::INDEX_INTERVAL_BYTES;

use super::Log;
use super::cursor::Cursor;
use crate::StorageError;
use crate::batch::{Checker, HEADER_BYTES, Header};

/// From a batch to the end of what is readable in its segment.
pub(super) struct Place {
    pub(super) segment: Offset,
    pub(super) bytes: Range<u64>,
    /// The batches lie within these, and the last ends with them.
    pub(super) offsets: Range<Offset>,
}

impl Log {
    /// The caller holds `reads`.
    pub(super) async fn read_batches(
        &self,
        offsets: Range<Offset>,
        enough: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<(Vec<Bytes>, Offset), StorageError> {
        self.check()?;
        self.read_at_tick.set(Some(self.store.ticks.get()));
        let offsets = offsets.start.max(self.start_offset())..offsets.end;
        let mut next = offsets.start;
        if next >= offsets.end.min(self.readable_offset()) || (max_bytes == 0 && !at_least_one) {
            return Ok((Vec::new(), next));
        }
        let mut place = self.place_before(next).await?;
        let withheld = self.avoid_damage(next, &mut place);
        let mut cursor = Cursor::new(self, place.segment, place.bytes.clone());
        cursor.set_offset(next);
        let is_resumed = match self.take_ahead(next) {
            Some(ahead) => cursor.resume(&ahead).await,
            None => false,
        };
        cursor.read_ahead(max_bytes.saturating_add(INDEX_INTERVAL_BYTES));
        let mut floor = self.seek(&mut cursor, &place, next).await?;
        if cursor.left() == 0 && next < place.offsets.end {
            return Err(withheld.unwrap_or_else(|| cursor.damaged(next, "no batch holds it")));
        }

        cursor.read_ahead(max_bytes.saturating_add(HEADER_BYTES));
        let (mut bytes, mut is_stopped) = (0, false);
        while cursor.left() > bytes {
            let fits = |it: &Header| bytes + it.size <= max_bytes || (bytes == 0 && at_least_one);
            let header = match cursor.peek(bytes).await {
                Ok(Some(Ok(header))) => header,
                // What comes before damage is served, and the next read reports it.
                Ok(_) | Err(StorageError::Damaged { .. }) => {
                    is_stopped = true;
                    break;
                }
                Err(error) => return Err(error),
            };
            let is_past = header.base_offset >= offsets.end;
            if !is_past && (!fits(&header) || (bytes > 0 && header.base_offset >= enough)) {
                is_stopped = header.base_offset < floor;
                break;
            }
            if is_past && next >= offsets.end {
                break;
            }
            if !(cursor.is_in_order(bytes, &header, floor..place.offsets.end)).await {
                if bytes == 0 {
                    return Err(misplaced(&cursor, next, &header));
                }
                is_stopped = true;
                break;
            }
            if is_past {
                // What is left of `offsets` is a hole.
                next = offsets.end;
                break;
            }
            match cursor.load(bytes + header.size).await {
                Err(StorageError::Damaged { .. }) if bytes > 0 => break,
                loaded => loaded?,
            }
            if bytes == 0 && !is_resumed && cursor.is_on_disk() {
                check_crc(&mut cursor, &header, next).await?;
            }
            (bytes, next) = (bytes + header.size, header.next_offset());
            floor = next;
        }
        let pieces = cursor.pieces(bytes).await?;
        if !is_stopped {
            // The next read will look at the header after its last batch too.
            let ahead = max_bytes.saturating_add(HEADER_BYTES);
            let goes_on = is_resumed && next < offsets.end;
            cursor.leave(next, bytes, if goes_on { ahead } else { 0 });
        }
        // A write that has failed meanwhile may have left a gap in what was read.
        self.check().map(|()| (pieces, next))
    }

    /// Passes the batches that end by `offset`, and gives the offset before which the next cannot start.
    async fn seek(
        &self,
        cursor: &mut Cursor<'_>,
        place: &Place,
        offset: Offset,
    ) -> Result<Offset, StorageError> {
        let (mut floor, mut passed) = (place.offsets.start, None);
        while let Some(header) = cursor.header(offset).await? {
            if header.base_offset < floor {
                return Err(misplaced(cursor, offset, &header));
            }
            if header.next_offset() <= offset {
                (floor, passed) = (header.next_offset(), Some((cursor.position(), header)));
                cursor.skip(header.size);
                continue;
            }
            // A wrong length or count of offsets in the batch before would also leave a hole here.
            let is_in_hole = header.base_offset > offset && cursor.is_on_disk();
            if let Some((position, last)) = passed.filter(|_| is_in_hole) {
                let mut before = Cursor::new(self, place.segment, position..cursor.position());
                check_crc(&mut before, &last, last.base_offset).await?;
            }
            break;
        }
        Ok(floor)
    }

    /// A cursor at or a little before the first batch that ends after `offset`, which is readable.
    pub(super) async fn cursor_before(&self, offset: Offset) -> Result<Cursor<'_>, StorageError> {
        let place = self.place_before(offset).await?;
        Ok(Cursor::new(self, place.segment, place.bytes))
    }

    pub(super) async fn place_before(&self, offset: Offset) -> Result<Place, StorageError> {
        let sealed = {
            let sealed = &self.state.borrow().summary.sealed;
            (sealed.get(sealed.partition_point(|it| it.next_offset <= offset))).copied()
        };
        let Some(segment) = sealed else {
            return Ok(self.place_in_active(offset));
        };
        let index = self.sealed_index(&segment).await?;
        let anchor = index.view().anchor_before(segment.base_offset, offset);
        Ok(Place {
            segment: segment.base_offset,
            bytes: anchor.position.min(segment.bytes)..segment.bytes,
            offsets: anchor.offset..segment.next_offset,
        })
    }

    fn place_in_active(&self, offset: Offset) -> Place {
        let state = self.state.borrow();
        let Some(active) = (state.summary.active.as_ref()).filter(|_| state.readable.position > 0)
        else {
            return Place {
                segment: offset,
                bytes: 0..0,
                offsets: offset..offset,
            };
        };
        let mut recent = state.head.recent_appends.iter().rev();
        let recent = recent.find(|(first_offset, _)| *first_offset <= offset);
        let mut anchor = (active.index.view()).anchor_before(active.base_offset, offset);
        if let Some(&(first_offset, position)) = recent.filter(|it| it.1 > anchor.position) {
            anchor.position = position;
            // A log may go on from a start that lies inside a batch.
            if first_offset > state.summary.start {
                anchor.offset = first_offset;
            }
        }
        let end = state.readable.position;
        Place {
            segment: active.base_offset,
            bytes: anchor.position.min(end)..end,
            offsets: anchor.offset..active.next_offset.min(state.readable.end),
        }
    }
}

pub(super) fn misplaced(cursor: &Cursor<'_>, offset: Offset, header: &Header) -> StorageError {
    let claimed = header.base_offset;
    cursor.damaged(offset, format!("a batch claims offset {claimed}"))
}

/// Of the batch at the cursor. `offset` is for the error.
async fn check_crc(
    cursor: &mut Cursor<'_>,
    header: &Header,
    offset: Offset,
) -> Result<(), StorageError> {
    let (mut checker, mut checked) = (Checker::new(header.base_offset), Vec::new());
    let pieces = cursor.pieces(header.size).await?;
    let fed = (pieces.iter()).try_for_each(|piece| checker.feed(piece, &mut checked));
    fed.map_err(|cause| cursor.damaged(offset, cause))
}
