//! Reading a segment back into a summary: for recovery, and to rebuild a lost index.

use doppel_runtime::{Offset, align_up};

use super::Log;
use super::cursor::Cursor;
use super::vet::vet_synced;
use crate::StorageError;
use crate::batch::{Checked, Checker, Header};
use crate::index::SealedIndex;
use crate::summary::{Segment, Summary};

/// Where the trustworthy part of a segment ends.
#[derive(Clone, Copy)]
pub(super) enum Trust {
    /// All of it, and no batch ends after this.
    Sealed(Offset),
    Below(Offset),
}

impl Log {
    /// Reads the log from its start, since a transaction that is aborted in this segment may have
    /// begun in any before it. Other lost indexes are written on the way, and the next rebuild goes
    /// on from here, so all of them together read the log once.
    pub(super) async fn rebuild_index(
        &self,
        wanted: &Segment,
    ) -> Result<SealedIndex, StorageError> {
        let mut progress = self.rebuild_turn.lock().await;
        // Another reader may have been at it already.
        if let Some(index) = self.map_index(wanted).await? {
            return Ok(index);
        }
        let earlier = progress
            .take()
            .filter(|summary| summary.end <= wanted.base_offset);
        let mut summary = earlier.unwrap_or_default();
        let segments = {
            let all = &self.state.borrow().summary;
            // Those before the start may be on their way out.
            let from = summary.end.max(all.start.min(wanted.base_offset));
            let unread = all.sealed.iter().filter(|s| s.next_offset > from);
            Vec::from_iter(
                unread
                    .take_while(|s| s.base_offset <= wanted.base_offset)
                    .copied(),
            )
        };
        for segment in &segments {
            let (base, start) = (segment.base_offset, self.start_offset());
            let mut cursor = Cursor::new(self, base, 0..segment.bytes);
            let trust = Trust::Sealed(segment.next_offset);
            let stop = scan(&mut cursor, &mut summary, base, start, trust).await?;
            let (None, 0, Some((_, file))) = (&stop, cursor.left(), summary.index_file()) else {
                return Err(cursor.damaged(
                    summary.end,
                    stop.as_deref().unwrap_or("the file ends in zeros"),
                ));
            };
            if self.map_index(segment).await?.is_none() {
                let path = self.index_path(base);
                self.replace(&path, &file).await?;
                tracing::warn!("{path:?} was missing or damaged, and has been rebuilt");
            }
            summary.seal();
        }
        *progress = Some(summary);
        let lost = || {
            Cursor::new(self, wanted.base_offset, 0..0)
                .damaged(wanted.base_offset, "its new index cannot be read back")
        };
        self.map_index(wanted).await?.ok_or_else(lost)
    }
}

/// Applies a segment's batches to `summary`. Gives the reason if it stops before the end of the
/// file and its zero padding, with the cursor at that place.
pub(super) async fn scan(
    cursor: &mut Cursor<'_>,
    summary: &mut Summary,
    base_offset: Offset,
    log_start: Offset,
    trust: Trust,
) -> Result<Option<String>, StorageError> {
    loop {
        cursor.set_offset(summary.batches_end().max(base_offset));
        let Some(header) = cursor.peek(0).await? else {
            break;
        };
        let header = match header {
            Ok(header) => header,
            Err(_) if is_padding(cursor).await? => break,
            Err(cause) => return Ok(Some(cause.to_string())),
        };
        let opens = cursor.position() == 0;
        if header.base_offset < summary.batches_end()
            || (opens && header.base_offset != base_offset)
        {
            return Ok(Some(format!(
                "a batch claims offset {}",
                header.base_offset
            )));
        }
        let batch = match trust {
            Trust::Below(synced) if header.next_offset() > synced => {
                check_unsynced(cursor, summary, header).await?
            }
            Trust::Sealed(end) | Trust::Below(end) => {
                vet_synced(cursor, summary, header, end).await?
            }
        };
        let batch = match batch {
            Ok(batch) => batch,
            Err(cause) => return Ok(Some(cause)),
        };
        // The log has skipped, or has lost the segments in between, and with them their markers.
        if opens && summary.end < header.base_offset.min(log_start) {
            summary.producers.forget_open();
        }
        summary.apply(&batch);
        cursor.skip(header.size);
    }
    Ok(None)
}

/// The CRC leaves out a batch's offset and epoch, so they must follow on from the batch before. A
/// true hole is cut too, and a mirror fetches what follows it again.
async fn check_unsynced(
    cursor: &mut Cursor<'_>,
    summary: &Summary,
    header: Header,
) -> Result<Result<Checked, String>, StorageError> {
    let follows = cursor.position() == 0 || header.base_offset == summary.end;
    if !follows || header.leader_epoch < summary.epochs.latest() {
        let (offset, epoch) = (header.base_offset, header.leader_epoch);
        return Ok(Err(format!(
            "a batch claims offset {offset} and leader epoch {epoch}"
        )));
    }
    let (mut checker, mut checked) = (Checker::new(header.base_offset), Vec::new());
    for piece in cursor.pieces(header.size).await? {
        if let Err(cause) = checker.feed(&piece, &mut checked) {
            return Ok(Err(cause.to_string()));
        }
    }
    Ok(Ok(checked[0]))
}

/// Whether only the zeros that fill the last block are left.
async fn is_padding(cursor: &mut Cursor<'_>) -> Result<bool, StorageError> {
    let left = cursor.left();
    if cursor.position() + left as u64 > align_up(cursor.position()) {
        return Ok(false);
    }
    Ok(cursor.contiguous(left).await?.iter().all(|&byte| byte == 0))
}
