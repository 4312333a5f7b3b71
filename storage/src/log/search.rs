//! Look-ups by time.

use doppel_runtime::limits::INDEX_INTERVAL_BYTES;
use doppel_runtime::{LeaderEpoch, Offset};

use super::Log;
use super::cursor::Cursor;
use crate::{StorageError, batch};

/// A record that a look-up by time has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOffset {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: LeaderEpoch,
}

impl Log {
    /// The first readable record from the log's start on whose timestamp is `timestamp` or later.
    pub async fn find_time(&self, timestamp: i64) -> Result<Option<TimedOffset>, StorageError> {
        self.search(timestamp, false).await
    }

    /// With `trimmed_too` it also finds records before the log's start, in the segment that holds it.
    async fn search(
        &self,
        timestamp: i64,
        trimmed_too: bool,
    ) -> Result<Option<TimedOffset>, StorageError> {
        let _reading = self.reads.read().await;
        self.check()?;
        let start = self.start_offset();
        let first = if trimmed_too { Offset(0) } else { start };
        let (sealed, active) = {
            let state = self.state.borrow();
            let sealed = state.summary.sealed.iter().copied();
            let sealed = sealed.filter(|s| s.max_timestamp >= timestamp && s.next_offset > start);
            let active = state.summary.active.as_ref();
            let active = active.filter(|active| active.index.max_timestamp() >= timestamp);
            let active = active.map(|active| {
                let from = active.index.view().position_before_time(timestamp);
                let end = state.readable.position;
                Cursor::new(self, active.base_offset, from.min(end)..end)
            });
            (Vec::from_iter(sealed), active)
        };
        for segment in sealed {
            let index = self.sealed_index(&segment).await?;
            let from = index.view().position_before_time(timestamp);
            let cursor = Cursor::new(self, segment.base_offset, from..segment.bytes);
            if let Some(found) = first_at(cursor, timestamp, first).await? {
                return Ok(Some(found));
            }
        }
        match active {
            Some(cursor) => {
                let found = first_at(cursor, timestamp, first).await;
                self.check().and(found)
            }
            None => Ok(None),
        }
    }

    /// The first record with the largest timestamp in the log's segments. As in Kafka, it may lie
    /// before the log's start.
    pub async fn find_latest_time(&self) -> Result<Option<TimedOffset>, StorageError> {
        let largest = {
            let summary = &self.state.borrow().summary;
            let sealed = summary
                .sealed
                .iter()
                .filter(|s| s.next_offset > summary.start);
            let active = summary
                .active
                .iter()
                .map(|active| active.index.max_timestamp());
            sealed
                .map(|segment| segment.max_timestamp)
                .chain(active)
                .max()
        };
        // The largest may belong to an append that is not readable yet.
        self.written().await?;
        match largest {
            Some(timestamp) => self.search(timestamp, true).await,
            None => Ok(None),
        }
    }
}

async fn first_at(
    mut cursor: Cursor<'_>,
    timestamp: i64,
    start: Offset,
) -> Result<Option<TimedOffset>, StorageError> {
    loop {
        cursor.read_ahead(2 * INDEX_INTERVAL_BYTES);
        let Some(header) = cursor.header(start).await? else {
            return Ok(None);
        };
        if header.max_timestamp >= timestamp && header.next_offset() > start {
            let damaged = |cursor: &Cursor<'_>, cause| cursor.damaged(header.base_offset, cause);
            let bytes = cursor.contiguous(header.size).await?;
            for record in batch::records(&bytes).map_err(|cause| damaged(&cursor, cause))? {
                let record = record.map_err(|cause| damaged(&cursor, cause))?;
                if record.timestamp >= timestamp && record.offset >= start {
                    return Ok(Some(TimedOffset {
                        offset: record.offset,
                        timestamp: record.timestamp,
                        leader_epoch: header.leader_epoch,
                    }));
                }
            }
        }
        cursor.skip(header.size);
    }
}
