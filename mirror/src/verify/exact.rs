//! The comparison of a topic that is not compacted: the same batches, byte for byte.

use doppel_net::admin::Verification;

use super::cursor::{Batch, Cursor};
use super::locate::{differing_byte, differs_in_base_offset_alone};
use super::{BatchSource, ReadError, Stop};

pub(super) async fn compare(
    mut source: Cursor<'_, impl BatchSource>,
    mut local: Cursor<'_, impl BatchSource>,
    result: &mut Verification,
) -> Result<(), Stop> {
    while let Some(theirs) = source.peek().await.map_err(Stop::at_source)? {
        let base_offset = theirs.header.base_offset;
        match local.peek().await {
            Ok(Some(ours)) if ours.bytes == theirs.bytes => {}
            // The local batch's own account of its place is believed only if it is another batch.
            Ok(_) if differs_in_base_offset_alone(&theirs, local.unread()) => {
                return Err(differing_byte(&theirs, local.unread()));
            }
            Ok(Some(ours)) if ours.header.base_offset < base_offset => {
                return Err(only_here(&ours));
            }
            Ok(Some(ours)) if ours.header.base_offset == base_offset => {
                return Err(differing_byte(&theirs, &ours.bytes));
            }
            Ok(_) => {
                return Err(Stop::differs(
                    base_offset,
                    "the source has a batch that is missing here",
                ));
            }
            Err(ReadError::Damaged(_)) if !local.unread().is_empty() => {
                return Err(differing_byte(&theirs, local.unread()));
            }
            Err(error) => return Err(Stop::here(error, base_offset)),
        }
        source.pass(&theirs);
        local.pass(&theirs);
        result.batches += 1;
        result.bytes += theirs.bytes.len() as u64;
    }
    match local.peek().await {
        Ok(None) => Ok(()),
        Ok(Some(ours)) => Err(only_here(&ours)),
        Err(error) => Err(Stop::here(error, local.next_offset())),
    }
}

fn only_here(ours: &Batch) -> Stop {
    Stop::differs(
        ours.header.base_offset,
        "there is a batch here that the source does not have",
    )
}
