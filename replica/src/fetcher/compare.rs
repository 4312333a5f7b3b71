//! Whether a batch at the source is the same batch as one here.

use bytes::Bytes;
use doppel_storage::batch::{self, BatchError, Header};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    Same,
    Different,
    /// Compaction has left only the offsets and the epoch to compare, which two histories can share.
    Unproven,
}

/// Compares two whole batches whose CRCs hold.
pub fn compare_batches(ours: &Bytes, theirs: &Bytes) -> Result<Likeness, BatchError> {
    let (our_header, their_header) = (Header::parse(ours)?, Header::parse(theirs)?);
    if !same_identity(&our_header, &their_header) {
        return Ok(Likeness::Different);
    }
    if our_header.crc == their_header.crc && our_header.record_count > 0 {
        return Ok(Likeness::Same);
    }
    Ok(match compare_shared_records(ours, theirs)? {
        Likeness::Unproven if our_header.has_producer() => Likeness::Same,
        likeness => likeness,
    })
}

/// The fields that compaction leaves alone.
pub fn same_identity(ours: &Header, theirs: &Header) -> bool {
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
fn compare_shared_records(ours: &Bytes, theirs: &Bytes) -> Result<Likeness, BatchError> {
    let (mut ours, mut likeness) = (batch::records(ours)?.peekable(), Likeness::Unproven);
    for theirs in batch::records(theirs)? {
        let theirs = theirs?;
        let earlier = |ours: &Result<batch::Record, _>| {
            ours.as_ref().is_ok_and(|ours| ours.offset < theirs.offset)
        };
        while ours.next_if(earlier).is_some() {}
        match ours.peek() {
            Some(Err(error)) => return Err(error.clone()),
            Some(Ok(ours)) if *ours == theirs => likeness = Likeness::Same,
            Some(Ok(ours)) if ours.offset == theirs.offset => return Ok(Likeness::Different),
            _ => {}
        }
    }
    Ok(likeness)
}

#[cfg(test)]
mod tests {
    use doppel_runtime::{LeaderEpoch, Offset, ProducerId};
    use doppel_storage::batch::{Builder, Codec};

    use super::Likeness::{Different, Same, Unproven};
    use super::*;

    /// One offset for each letter, and a hole for `_`.
    fn filled(mut builder: Builder, letters: &str) -> Bytes {
        for letter in letters.bytes() {
            match letter {
                b'_' => builder.skip(1),
                _ => builder.push(5, Some(b"key"), Some(&[letter])),
            }
        }
        builder.finish()
    }

    fn plain() -> Builder {
        Builder::new(Codec::Lz4).at(Offset(7), LeaderEpoch(2))
    }

    #[test]
    fn a_compacted_batch_matches_its_original_and_no_other() {
        let cases = [
            ("abc", "abc", Same),
            ("abc", "_b_", Same),
            ("ab_", "_bc", Same),
            ("abc", "_B_", Different),
            ("abc", "abC", Different),
            ("abc", "ab", Different),
            ("a__", "__c", Unproven),
        ];
        for (one, other, expected) in cases {
            let (one, other) = (filled(plain(), one), filled(plain(), other));
            assert_eq!(compare_batches(&one, &other), Ok(expected));
            assert_eq!(compare_batches(&other, &one), Ok(expected));
        }
    }

    #[test]
    fn the_epoch_and_the_producer_fields_count() {
        let by = |sequence| plain().producer(ProducerId(4), 0, sequence);
        let compare = |one, other| compare_batches(&filled(one, "a_"), &filled(other, "_b"));
        assert_eq!(compare(by(0), by(0)), Ok(Same));
        assert_eq!(compare(by(0), by(2)), Ok(Different));
        let later = plain().at(Offset(7), LeaderEpoch(3));
        assert_eq!(compare(plain(), later), Ok(Different));
    }
}
