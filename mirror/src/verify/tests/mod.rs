//! Logs in memory, and the scenarios that run on them.

mod by_key;
mod exact;
mod remote;

use doppel_runtime::{LeaderEpoch, ProducerId};
use doppel_storage::batch::{Builder, Codec, Control, Header};
use futures::FutureExt;

use super::*;

/// Finds batches by where they were put, as an index does, whatever happens to their bytes.
#[derive(Clone)]
struct Log {
    range: OffsetRange,
    /// Each with its last offset.
    batches: Vec<(Offset, Vec<u8>)>,
    /// Where retention moves the start at the next read.
    next_start: Option<Offset>,
    failure: Option<ReadError>,
}

impl Log {
    fn of(batches: &[Bytes]) -> Self {
        let last_offset = |batch: &Bytes| Header::parse(batch).unwrap().last_offset();
        let batches: Vec<_> = batches
            .iter()
            .map(|batch| (last_offset(batch), batch.to_vec()))
            .collect();
        let to = batches.last().map_or(Offset(0), |(last, _)| *last + 1);
        Self {
            range: OffsetRange {
                from: Offset(0),
                to,
            },
            batches,
            next_start: None,
            failure: None,
        }
    }

    fn within(self, from: i64, to: i64) -> Self {
        Self {
            range: range(from, to),
            ..self
        }
    }
}

impl BatchSource for Log {
    async fn range(&mut self) -> Result<OffsetRange, ReadError> {
        Ok(self.range)
    }

    async fn read(&mut self, offset: Offset) -> Result<Bytes, ReadError> {
        self.range.from = self.next_start.take().unwrap_or(self.range.from);
        if offset < self.range.from {
            return Err(ReadError::OutOfRange);
        }
        self.failure.clone().map_or(Ok(()), Err)?;
        let following = self.batches.iter().filter(|(last, _)| *last >= offset);
        Ok(following
            .take(2)
            .flat_map(|(_, bytes)| bytes.clone())
            .collect())
    }
}

fn range(from: i64, to: i64) -> OffsetRange {
    OffsetRange {
        from: Offset(from),
        to: Offset(to),
    }
}

/// One offset for each letter: a record with that key, a tombstone for a capital, a hole for `_`.
fn filled(builder: Builder, base_offset: i64, letters: &str) -> Bytes {
    let mut builder = builder.at(Offset(base_offset), LeaderEpoch(3));
    for (offset, letter) in (base_offset..).zip(letters.bytes()) {
        let value = offset.to_be_bytes();
        match letter {
            b'_' => builder.skip(1),
            b'a'..=b'z' => builder.push(1000 + offset, Some(&[letter]), Some(&value)),
            _ => builder.push(1000 + offset, Some(&[letter.to_ascii_lowercase()]), None),
        }
    }
    builder.finish()
}

pub(super) fn keyed(base_offset: i64, letters: &str) -> Bytes {
    filled(Builder::new(Codec::None), base_offset, letters)
}

fn in_transaction(base_offset: i64, letters: &str) -> Bytes {
    let builder = Builder::new(Codec::Lz4).producer(ProducerId(7), 0, 0);
    filled(builder.transactional(), base_offset, letters)
}

fn marker(offset: i64, control: Control) -> Bytes {
    [
        &offset.to_be_bytes(),
        &control.batch(ProducerId(7), 0, 0)[8..],
    ]
    .concat()
    .into()
}

fn verify(mut source: Log, mut local: Log, compacted: bool, failover: Option<i64>) -> Verification {
    let failover_offset = failover.map(Offset);
    let target = VerifyTarget {
        topic: "t".into(),
        partition: 0,
        compacted,
        failover_offset,
    };
    verify_partition(&mut source, &mut local, &target)
        .now_or_never()
        .unwrap()
}

/// The offset of the difference that a finished comparison found.
fn differing(result: &Verification) -> Option<i64> {
    assert_eq!(result.error_message, None);
    result
        .difference
        .as_ref()
        .map(|difference| difference.offset.0)
}
