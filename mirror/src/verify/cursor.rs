//! Steps through one log's batches in a range, trusting none of their headers.

use bytes::{Buf, Bytes};
use doppel_net::admin::OffsetRange;
use doppel_runtime::Offset;
use doppel_storage::batch::{BatchError, Header};

use super::{BatchSource, ReadError};

/// A batch whose header parses. Its CRC has not been checked.
pub(super) struct Batch {
    pub header: Header,
    pub bytes: Bytes,
}

pub(super) struct Cursor<'a, S> {
    log: &'a mut S,
    pub range: OffsetRange,
    /// Where the last batch passed ends, or the range's start.
    next: Offset,
    unread: Bytes,
    /// Set once a read has found nothing, so that it is not made again.
    exhausted: bool,
}

impl<'a, S: BatchSource> Cursor<'a, S> {
    pub fn new(log: &'a mut S, range: OffsetRange) -> Self {
        Self {
            log,
            range,
            next: range.from,
            unread: Bytes::new(),
            exhausted: false,
        }
    }

    pub fn next_offset(&self) -> Offset {
        self.next
    }

    /// The bytes from the next batch on, even if `peek` could make nothing of them.
    pub fn unread(&self) -> &[u8] {
        &self.unread
    }

    /// The next batch that starts before the range's end.
    pub async fn peek(&mut self) -> Result<Option<Batch>, ReadError> {
        if self.next >= self.range.to || self.exhausted {
            return Ok(None);
        }
        if let Err(BatchError::Truncated) = self.header() {
            self.unread.clear();
            self.unread = self.log.read(self.next).await?;
            self.exhausted = self.unread.is_empty();
            if self.exhausted {
                return Ok(None);
            }
        }
        let damaged = |error: BatchError| ReadError::Damaged(error.to_string());
        let header = self.header().map_err(damaged)?;
        // Only the range's first batch may begin before the place that was asked for.
        let overlaps = header.base_offset < self.next && self.next > self.range.from;
        if overlaps || header.last_offset() < self.next {
            return Err(damaged(BatchError::OutOfOrder {
                offset: header.base_offset,
                expected: self.next,
            }));
        }
        let bytes = self.unread.slice(..header.size);
        Ok((header.base_offset < self.range.to).then_some(Batch { header, bytes }))
    }

    /// Moves past the batch that `peek` gave.
    pub fn pass(&mut self, batch: &Batch) {
        self.unread.advance(batch.header.size);
        self.next = batch.header.next_offset();
    }

    /// Moves the range's end to where the log ends now.
    pub async fn extend_to_end(&mut self) -> Result<(), ReadError> {
        self.range.to = self.log.range().await?.to;
        self.exhausted = false;
        Ok(())
    }

    fn header(&self) -> Result<Header, BatchError> {
        let header = Header::parse(&self.unread)?;
        if header.size <= self.unread.len() {
            Ok(header)
        } else {
            Err(BatchError::Truncated)
        }
    }
}
