//! Whether a batch at the source is the same batch as one here.

use bytes::Bytes;
use doppel_storage::batch::{self, BatchError, Header};

/// The fields that compaction leaves alone.
pub(super) fn same_identity(ours: &Header, theirs: &Header) -> bool {
    let identity = |header: &Header| {
        let offsets = (
            header.base_offset,
            header.last_offset_delta,
            header.leader_epoch,
        );
        let producer = (
            header.producer_id,
            header.producer_epoch,
            header.base_sequence,
        );
        (offsets, producer, header.is_control())
    };
    identity(ours) == identity(theirs)
}

/// Compaction drops records and rewrites the batch, so only the records that both still hold have
/// to agree.
pub(super) fn shared_records_agree(ours: &Bytes, theirs: &Bytes) -> Result<bool, BatchError> {
    let mut ours = batch::records(ours)?.peekable();
    for theirs in batch::records(theirs)? {
        let theirs = theirs?;
        let earlier = |ours: &Result<batch::Record, _>| {
            ours.as_ref().is_ok_and(|ours| ours.offset < theirs.offset)
        };
        while ours.next_if(earlier).is_some() {}
        match ours.peek() {
            Some(Err(error)) => return Err(error.clone()),
            Some(Ok(ours)) if ours.offset == theirs.offset && *ours != theirs => return Ok(false),
            _ => {}
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use doppel_storage::batch::{Builder, Codec};

    use super::*;

    fn batch_of(values: [Option<&str>; 3]) -> Bytes {
        let mut builder = Builder::new(Codec::Lz4);
        for value in values {
            match value {
                Some(value) => builder.push(5, Some(b"key"), Some(value.as_bytes())),
                None => builder.skip(1),
            }
        }
        builder.finish()
    }

    #[test]
    fn a_compacted_batch_matches_its_original_and_no_other() {
        let original = batch_of([Some("a"), Some("b"), Some("c")]);
        let compacted = batch_of([None, Some("b"), None]);
        let other = batch_of([None, Some("B"), None]);
        let header = |bytes: &Bytes| Header::parse(bytes).unwrap();
        assert!(same_identity(&header(&original), &header(&compacted)));
        assert_eq!(shared_records_agree(&original, &compacted), Ok(true));
        assert_eq!(shared_records_agree(&compacted, &original), Ok(true));
        assert_eq!(shared_records_agree(&original, &other), Ok(false));
    }
}
