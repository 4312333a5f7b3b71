//! Says what is wrong between two places that a segment's index vouches for.
//!
//! The CRC covers neither a batch's offset nor its leader epoch. An offset must fit between its neighbours,
//! and an epoch must be the one that the log's history has there.

use doppel_runtime::{LeaderEpoch, Offset};

use super::Damage;
use super::stretch::Stretch;
use crate::EpochHistory;
use crate::batch::Header;
use crate::index::Anchor;

pub(super) struct Span<'a> {
    pub(super) stretch: &'a Stretch,
    pub(super) segment: Offset,
    /// Its first batch.
    pub(super) from: Anchor,
    /// The batch after its last, or the segment's end.
    pub(super) to: Anchor,
}

pub(super) fn examine(
    span: &Span<'_>,
    epochs: &EpochHistory,
    lower_run: &mut Option<LeaderEpoch>,
    found: &mut Vec<Damage>,
) {
    let (mut at, mut floor) = (span.index_of(span.from), span.from.offset);
    while at < span.end() {
        let (resume, flaw) = match span.batch_at(at, floor) {
            Ok(header) => {
                let flaw = odd_epoch(&header, lower_run, epochs).map(|cause| (cause, false));
                ((at + header.size, header.next_offset()), flaw)
            }
            Err((cause, from)) => {
                let next = span.successor(at, floor).filter(|next| next.0 >= from);
                (
                    next.unwrap_or_else(|| span.next_sound(from, floor)),
                    Some((cause, true)),
                )
            }
        };
        if let Some((cause, is_withheld)) = flaw {
            let position = span.stretch.position;
            found.push(Damage {
                segment: span.segment,
                bytes: position + at as u64..position + resume.0 as u64,
                offsets: floor..resume.1,
                cause,
                is_withheld,
            });
        }
        (at, floor) = resume;
    }
}

/// A source's epochs may fall, and its history then has the higher one. So of a run of lower ones only the
/// first in a step is doubted, until another copy confirms it.
fn odd_epoch(
    header: &Header,
    run: &mut Option<LeaderEpoch>,
    epochs: &EpochHistory,
) -> Option<String> {
    let (offset, epoch) = (header.base_offset, header.leader_epoch);
    let expected = epochs.at(offset).unwrap_or(LeaderEpoch::NONE);
    let before = std::mem::replace(run, (epoch < expected).then_some(epoch));
    let is_lower = epoch < expected && epoch != LeaderEpoch::NONE && before != Some(epoch);
    (epoch > expected || is_lower).then(|| {
        format!("the batch at offset {offset} claims leader epoch {epoch}, and not {expected}")
    })
}

impl Span<'_> {
    fn index_of(&self, anchor: Anchor) -> usize {
        (anchor.position - self.stretch.position) as usize
    }

    fn end(&self) -> usize {
        self.index_of(self.to)
    }

    fn header_at(&self, at: usize) -> Option<Header> {
        Header::parse(self.stretch.bytes.get(at..self.end())?).ok()
    }

    /// The batch at `at`, which must not start before `floor`. Or else the cause, and the first place where
    /// a sound one may be.
    fn batch_at(&self, at: usize, floor: Offset) -> Result<Header, (String, usize)> {
        let header = self.stretch.sound_at(at, self.end());
        let header = header.map_err(|cause| (cause, at + 1))?;
        let (offset, after) = (header.base_offset, at + header.size);
        let claim = || format!("a batch claims offset {offset}");
        let opens = at == self.index_of(self.from);
        if offset < floor || (opens && offset != floor) || header.next_offset() > self.to.offset {
            return Err((claim(), after));
        }
        // After a hole there is no telling which of two that overlap is wrong.
        let room = header.next_offset() - offset;
        let overlaps =
            |next: &Header| (floor + room..header.next_offset()).contains(&next.base_offset);
        match self.header_at(after).filter(overlaps) {
            Some(_) => Err((claim(), after + 1)),
            None => Ok(header),
        }
    }

    /// The place and offset of a sound batch that is just where the header at `at` says the next one is.
    fn successor(&self, at: usize, floor: Offset) -> Option<(usize, Offset)> {
        let header = self.header_at(at).filter(|it| it.base_offset == floor)?;
        let after = self.end().min(at + header.size);
        let next = self.stretch.sound_at(after, self.end()).ok()?;
        let follows = next.base_offset == header.next_offset() && next.base_offset < self.to.offset;
        follows.then_some((after, next.base_offset))
    }

    /// The place and offset of the first sound batch from `from` on, or of the end. Its offset may be
    /// damaged too, so no hole may follow it. A record may hold a batch of its own, so the headers must lead
    /// from there to the end.
    fn next_sound(&self, from: usize, floor: Offset) -> (usize, Offset) {
        let mut headers = self.stretch.headers_in(from.min(self.end())..self.end());
        let sound = headers.find(|&(at, header)| {
            let next = self.header_at(at + header.size);
            header.base_offset > floor
                && header.next_offset() == next.map_or(self.to.offset, |it| it.base_offset)
                && self.leads_to_end(at)
                && self.stretch.sound_at(at, self.end()).is_ok()
        });
        sound.map_or((self.end(), self.to.offset), |it| (it.0, it.1.base_offset))
    }

    fn leads_to_end(&self, mut at: usize) -> bool {
        let mut floor = Offset(0);
        while let Some(header) = self.header_at(at).filter(|it| it.base_offset >= floor) {
            (at, floor) = (at + header.size, header.next_offset());
        }
        at == self.end() && floor <= self.to.offset
    }
}
