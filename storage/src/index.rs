//! A segment's sparse index, by offset and by time, and its aborted transactions.
//!
//! The active segment's is on the heap and a sealed one's is mapped. Both hold the same rows of
//! big-endian numbers, so one [`View`] searches either.

use doppel_runtime::limits::{INDEX_ENTRIES, INDEX_INTERVAL_BYTES, SCRUB_STEP_BYTES};
use doppel_runtime::{Mapping, Offset, ProducerId};
use serde::{Deserialize, Serialize};

use crate::batch::Header;
use crate::sealed::{self, Kind};

const KIND: Kind = *b"DPI\x01";

type Number = [u8; 8];
/// A batch's base offset and position, and the largest timestamp before it in the segment.
type Entry = [Number; 3];
/// The fields of an [`AbortedTransaction`].
type Abort = [Number; 4];

fn numbers<const N: usize>(row: &[Number; N]) -> [i64; N] {
    row.map(i64::from_be_bytes)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTransaction {
    pub producer_id: ProducerId,
    pub first_offset: Offset,
    pub marker_offset: Offset,
    /// Just after the marker. No transaction that ends later starts before it.
    pub last_stable: Offset,
}

/// Where a batch starts, or a segment ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Anchor {
    pub(crate) offset: Offset,
    pub(crate) position: u64,
}

impl Anchor {
    fn of(entry: &Entry) -> Self {
        let [offset, position, _] = numbers(entry);
        Self {
            offset: Offset(offset),
            position: position as u64,
        }
    }

    fn opening(segment: Offset) -> Self {
        Self {
            offset: segment,
            position: 0,
        }
    }
}

/// The index of a segment that is still growing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    interval_bytes: u64,
    max_timestamp: i64,
    entries: Vec<Entry>,
    aborts: Vec<Abort>,
}

impl Default for Index {
    fn default() -> Self {
        Self {
            interval_bytes: INDEX_INTERVAL_BYTES as u64,
            max_timestamp: -1,
            entries: Vec::new(),
            aborts: Vec::new(),
        }
    }
}

impl Index {
    /// Notes the segment's next batch.
    pub fn note(&mut self, batch: &Header, position: u64) {
        let indexed = self.entries.last().map_or(0, |last| numbers(last)[1]);
        if position - indexed as u64 >= self.interval_bytes {
            if self.entries.len() == INDEX_ENTRIES {
                self.entries = self.entries.iter().copied().skip(1).step_by(2).collect();
                self.interval_bytes =
                    (2 * position / INDEX_ENTRIES as u64).max(self.interval_bytes);
            }
            let entry = [batch.base_offset.0, position as i64, self.max_timestamp];
            self.entries.push(entry.map(i64::to_be_bytes));
        }
        self.max_timestamp = self.max_timestamp.max(batch.max_timestamp);
    }

    /// Where to start looking for the batch that holds `offset`.
    pub fn position_before(&self, offset: Offset) -> u64 {
        self.view().position_before(offset)
    }

    pub(crate) fn note_abort(&mut self, aborted: &AbortedTransaction) {
        let row = [
            aborted.producer_id.0,
            aborted.first_offset.0,
            aborted.marker_offset.0,
            aborted.last_stable.0,
        ];
        self.aborts.push(row.map(i64::to_be_bytes));
    }

    pub(crate) fn abort_count(&self) -> usize {
        self.aborts.len()
    }

    pub(crate) fn max_timestamp(&self) -> i64 {
        self.max_timestamp
    }

    pub(crate) fn view(&self) -> View<'_> {
        View {
            entries: &self.entries,
            aborts: &self.aborts,
        }
    }

    /// The file for a sealed segment of `segment_bytes`.
    pub(crate) fn encode(&self, segment_bytes: u64) -> Vec<u8> {
        let counts = [segment_bytes, self.entries.len() as u64].map(u64::to_be_bytes);
        let rows = [
            &counts,
            self.entries.as_flattened(),
            self.aborts.as_flattened(),
        ];
        sealed::seal(KIND, rows.concat().as_flattened())
    }
}

/// The size of the segment that an index file was made for, unless the file is damaged.
pub(crate) fn indexed_bytes(file: &[u8]) -> Option<u64> {
    let bytes = sealed::unseal(KIND, file)?.first_chunk()?;
    Some(u64::from_be_bytes(*bytes))
}

/// The index of a sealed segment.
pub(crate) struct SealedIndex {
    file: Mapping,
    /// As it was checked. The kernel may read the file again, after it has been damaged.
    entry_count: usize,
}

impl SealedIndex {
    /// `None` if the file is damaged, or was made for a segment of another size.
    pub(crate) fn new(file: Mapping, segment_bytes: u64) -> Option<Self> {
        let content = sealed::unseal(KIND, (*file).as_ref())?;
        let counts = content.as_chunks().0.first_chunk::<2>()?;
        let [indexed_bytes, entry_count] = counts.map(u64::from_be_bytes);
        let entry_count = entry_count as usize;
        let view = Self::split(content, entry_count)?;
        let anchors = || view.entries.iter().map(Anchor::of);
        let fits = indexed_bytes == segment_bytes
            && anchors().all(|it| it.position < segment_bytes)
            && anchors().is_sorted_by(|a, b| a.offset < b.offset && a.position < b.position);
        fits.then_some(Self { file, entry_count })
    }

    pub(crate) fn view(&self) -> View<'_> {
        let content = sealed::content((*self.file).as_ref());
        Self::split(content, self.entry_count).expect("`new` has split it before")
    }

    fn split(content: &[u8], entry_count: usize) -> Option<View<'_>> {
        let (_counts, rows) = content.as_chunks().0.split_first_chunk::<2>()?;
        let (entries, aborts) = rows.split_at_checked(entry_count.checked_mul(3)?)?;
        let (entries, aborts) = (entries.as_chunks().0, aborts.as_chunks().0);
        Some(View { entries, aborts })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    entries: &'a [Entry],
    aborts: &'a [Abort],
}

impl View<'_> {
    pub(crate) fn position_before(&self, offset: Offset) -> u64 {
        self.last_position(|[base_offset, ..]| base_offset <= offset.0)
    }

    /// The last batch that it knows to start by `offset`, or else the first of `segment`.
    pub(crate) fn anchor_before(&self, segment: Offset, offset: Offset) -> Anchor {
        let before = (self.entries).partition_point(|row| numbers(row)[0] <= offset.0);
        (self.entries[..before].last()).map_or(Anchor::opening(segment), Anchor::of)
    }

    /// That one and those after it, for a step of the scrub. There are at least two, and they stop at `end`.
    pub(crate) fn anchors(&self, segment: Offset, offset: Offset, end: Anchor) -> Vec<Anchor> {
        let mut anchors = vec![self.anchor_before(segment, offset)];
        let before = (self.entries).partition_point(|row| numbers(row)[0] <= offset.0);
        for anchor in self.entries[before..].iter().map(Anchor::of) {
            if anchor.position >= end.position {
                break;
            }
            anchors.push(anchor);
            if anchor.position >= anchors[0].position + SCRUB_STEP_BYTES as u64 {
                return anchors;
            }
        }
        anchors.push(end);
        anchors
    }

    /// Where to start looking for the first record at or after `timestamp`.
    pub(crate) fn position_before_time(&self, timestamp: i64) -> u64 {
        self.last_position(|[.., largest_before]| largest_before < timestamp)
    }

    fn last_position(&self, is_before: impl Fn([i64; 3]) -> bool) -> u64 {
        let before = self.entries.partition_point(|row| is_before(numbers(row)));
        let last = self.entries[..before].last();
        last.map_or(0, |row| numbers(row)[1] as u64)
    }

    /// The aborted transactions that overlap `from..to`.
    pub(crate) fn aborted(&self, from: Offset, to: Offset) -> Vec<AbortedTransaction> {
        let ended_before = self.aborts.partition_point(|row| numbers(row)[2] < from.0);
        let mut found = Vec::new();
        for row in &self.aborts[ended_before..] {
            let [producer, first, marker, stable] = numbers(row);
            if first < to.0 {
                found.push(AbortedTransaction {
                    producer_id: ProducerId(producer),
                    first_offset: Offset(first),
                    marker_offset: Offset(marker),
                    last_stable: Offset(stable),
                });
            }
            if stable >= to.0 {
                break;
            }
        }
        found
    }

    /// The first offset of the earliest transaction that is aborted in this segment.
    pub(crate) fn earliest_aborted(&self) -> Option<Offset> {
        self.aborts.iter().map(|row| Offset(numbers(row)[1])).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::{Builder, Codec};

    #[test]
    fn a_full_index_thins_itself_and_still_points_close_before_every_batch() {
        const BATCH_BYTES: u64 = 20_000;
        const BATCHES: u64 = 50_000;
        let mut header = Header::parse(&Builder::new(Codec::None).finish()).unwrap();
        let mut index = Index::default();
        for batch in 0..BATCHES {
            header.base_offset = Offset(batch as i64 * 10);
            header.max_timestamp = batch as i64;
            index.note(&header, batch * BATCH_BYTES);
        }
        assert!(index.entries.len() <= INDEX_ENTRIES);

        let file = index.encode(BATCHES * BATCH_BYTES);
        assert!(SealedIndex::new(Box::new(file.clone()), 1).is_none());
        let sealed = SealedIndex::new(Box::new(file), BATCHES * BATCH_BYTES).unwrap();
        for batch in 0..BATCHES {
            let by_offset = sealed.view().position_before(Offset(batch as i64 * 10 + 9));
            let by_time = sealed.view().position_before_time(batch as i64);
            assert_eq!(by_offset, by_time);
            assert!(batch * BATCH_BYTES - by_offset < 2 * index.interval_bytes);
        }
    }
}
