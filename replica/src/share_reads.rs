//! What a share group reads of one partition. The broker chooses among its batches, so it looks at their
//! headers.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use doppel_net::Isolation;
use doppel_runtime::Offset;
use doppel_storage::AbortedTransaction;
use doppel_storage::batch::{HEADER_BYTES, Header};

use crate::reads::visible_end;
use crate::{Partition, Refused, Watcher};

pub struct Portion {
    pub batches: Vec<PortionBatch>,
    /// Up to here, an offset that none of the batches has is a hole.
    pub next: Offset,
    pieces: Vec<Bytes>,
}

pub struct PortionBatch {
    pub offsets: Range<Offset>,
    /// Where it lies in the portion.
    pub bytes: Range<usize>,
    /// False for a marker, for an aborted batch if those are left out, and for one that compaction has emptied.
    pub has_records: bool,
}

impl Portion {
    /// The pieces of some of its bytes. The ranges must ascend.
    pub fn cut(&self, ranges: impl IntoIterator<Item = Range<usize>>) -> Vec<Bytes> {
        let mut joined = Vec::<Range<usize>>::new();
        for range in ranges {
            match joined.last_mut() {
                Some(last) if last.end == range.start => last.end = range.end,
                _ => joined.push(range),
            }
        }
        let (mut pieces, mut cut) = (Pieces::of(&self.pieces), Vec::new());
        for range in joined {
            pieces.visit(range, |piece, part| cut.push(piece.slice(part)));
        }
        cut
    }
}

impl Partition {
    /// `watcher` hears of the partition's next change. Gives the offsets that can be read now.
    pub fn watch(
        &self,
        watcher: &Arc<Watcher>,
        isolation: Isolation,
    ) -> Result<Range<Offset>, Refused> {
        let log = self.log()?;
        self.watchers.add(watcher);
        let end = visible_end(log, isolation).min(log.lowest_base_offset());
        Ok(log.start_offset()..end)
    }

    /// The first batch from `wanted.start` on, and those after it that begin within `wanted` and fit.
    pub async fn read_portion(
        &self,
        wanted: Range<Offset>,
        max_bytes: usize,
        isolation: Isolation,
    ) -> Result<Portion, Refused> {
        let (log, term) = (self.log()?, self.term());
        let offsets = wanted.start..visible_end(log, isolation);
        let is_stable = isolation == Isolation::ReadCommitted;
        let read = log.read_enough(offsets, wanted.end, max_bytes, is_stable);
        let (pieces, next, mut aborted) = read.await?;
        self.check_term(term)?;

        aborted.sort_unstable_by_key(|it| (it.producer_id, it.marker_offset));
        let size = pieces.iter().map(Bytes::len).sum();
        let (mut batches, mut at, mut walk) = (Vec::new(), 0, Pieces::of(&pieces));
        while at < size {
            let header = walk.header(at);
            batches.push(PortionBatch {
                offsets: header.base_offset..header.next_offset(),
                bytes: at..at + header.size,
                has_records: header.record_count > 0
                    && !header.is_control()
                    && !is_aborted(&header, &aborted),
            });
            at += header.size;
        }
        self.traffic.count(size, Instant::now());
        Ok(Portion {
            batches,
            next,
            pieces,
        })
    }
}

/// `aborted` is sorted by producer and marker.
fn is_aborted(header: &Header, aborted: &[AbortedTransaction]) -> bool {
    let (producer, offset) = (header.producer_id, header.base_offset);
    let next =
        aborted.partition_point(|it| (it.producer_id, it.marker_offset) < (producer, offset));
    let covers = |it: &AbortedTransaction| it.producer_id == producer && it.first_offset <= offset;
    header.is_transactional() && aborted.get(next).is_some_and(covers)
}

/// Goes forward through bytes that lie in pieces.
struct Pieces<'a> {
    rest: &'a [Bytes],
    /// Where the first of them begins.
    start: usize,
}

impl<'a> Pieces<'a> {
    fn of(rest: &'a [Bytes]) -> Self {
        Self { rest, start: 0 }
    }

    fn visit(&mut self, mut range: Range<usize>, mut take: impl FnMut(&Bytes, Range<usize>)) {
        while !range.is_empty() {
            let (piece, start) = (&self.rest[0], self.start);
            let end = range.end.min(start + piece.len());
            if range.start < end {
                take(piece, range.start - start..end - start);
                range.start = end;
            } else {
                (self.rest, self.start) = (&self.rest[1..], start + piece.len());
            }
        }
    }

    /// The log has checked it.
    fn header(&mut self, at: usize) -> Header {
        let (mut bytes, mut filled) = ([0; HEADER_BYTES], 0);
        self.visit(at..at + HEADER_BYTES, |piece, part| {
            bytes[filled..filled + part.len()].copy_from_slice(&piece[part.clone()]);
            filled += part.len();
        });
        Header::unchecked(&bytes)
    }
}

#[test]
fn a_cut_has_the_same_bytes_wherever_the_pieces_end() {
    let whole = Bytes::from_iter(0..40u8);
    for size in 1..=40 {
        let portion = Portion {
            batches: Vec::new(),
            next: Offset(0),
            pieces: whole.chunks(size).map(|it| whole.slice_ref(it)).collect(),
        };
        let cut = portion.cut([2..5, 5..17, 30..40]).concat();
        assert_eq!(cut, [&whole[2..17], &whole[30..]].concat());
    }
}
