//! Reads an internal topic's partition from its start, to build the state that it holds.

use bytes::Bytes;
use doppel_replica::Partition;
use doppel_runtime::limits::BUFFER_BYTES;
use doppel_runtime::yield_if_needed;
use doppel_storage::StorageError;
use doppel_storage::batch::{self, BatchError, Checked};

#[derive(Debug, thiserror::Error)]
pub(super) enum ReplayError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("{0}")]
    Unreadable(String),
}

impl From<BatchError> for ReplayError {
    fn from(error: BatchError) -> Self {
        Self::Unreadable(error.to_string())
    }
}

/// Gives `take` every batch that has been appended so far, checked.
pub(super) async fn for_each_batch(
    partition: &Partition,
    mut take: impl FnMut(&Checked, &Bytes) -> Result<(), ReplayError>,
) -> Result<(), ReplayError> {
    let log = partition.log()?;
    log.written().await?;
    // Or compaction could drop a tombstone or a marker whose records have been read.
    let _still = log.hold_still().await;
    let mut offset = log.start_offset();
    while offset < log.readable_offset() {
        let read = log.read(offset..log.readable_offset(), BUFFER_BYTES, true);
        let (pieces, next) = read.await?;
        if next <= offset {
            let cause = format!("there is no batch at offset {offset}");
            return Err(ReplayError::Unreadable(cause));
        }
        for whole in batch::split(pieces.concat().into()) {
            let (_, bytes) = whole?;
            let checked = match batch::check(&bytes) {
                Ok(checked) => checked,
                Err(error) => {
                    // Asked for it again, the log reports the damage, which the scrub may yet repair.
                    log.read(offset..next.max(offset + 1), 0, true).await?;
                    return Err(error.into());
                }
            };
            take(&checked, &bytes)?;
            offset = checked.header.next_offset();
        }
        offset = next;
        yield_if_needed().await;
    }
    Ok(())
}
