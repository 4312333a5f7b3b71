//! Decides whether another copy's batches are the ones that were stored here. No copy is trusted for being
//! a replica or the source: it may have been compacted, be damaged itself, or hold another history.
//!
//! A batch is **proven** by what is left of it here: the same first 21 bytes, which hold its CRC, or else
//! all but one of those fields. Batches of which too little is left count only if they fill the damaged bytes
//! exactly, and the copy goes on with a batch that is this log's.

use std::ops::Range;

use doppel_runtime::{LeaderEpoch, Offset};

use super::Repair;
use crate::batch::{self, CRC_FROM, HEADER_BYTES, Header};

const OFFSET: Range<usize> = 0..8;
const LENGTH: Range<usize> = 8..12;
const EPOCH: Range<usize> = 12..16;
const MAGIC: Range<usize> = 16..17;
const CRC: Range<usize> = 17..CRC_FROM;
const RECORD_COUNT: Range<usize> = HEADER_BYTES - 4..HEADER_BYTES;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    Proven,
    /// Only its offset differs, and the stored one may be right: the copy may have a twin that this log lacks.
    Moved,
    TooLittle,
    Contradicted,
}

/// Batches end to end, from the start of the damage.
#[derive(Default)]
pub(super) struct Laid {
    pub(super) bytes: Vec<u8>,
    pub(super) next: Offset,
}

impl Laid {
    fn push(&mut self, header: &Header, batch: &[u8]) {
        self.bytes.extend_from_slice(batch);
        self.next = header.next_offset();
    }
}

pub(super) struct Fit<'a> {
    repair: &'a Repair,
    /// Those that are proven, without the others. This log may have compacted those away.
    proven: Laid,
    /// All of the damaged offsets. `None` once they cannot be this log's.
    all: Option<Laid>,
    /// Whether the last of `all`, or a batch after it, is known to be this log's.
    is_vouched_for: bool,
}

impl<'a> Fit<'a> {
    pub(super) fn new(repair: &'a Repair) -> Self {
        Self {
            repair,
            proven: Laid::default(),
            all: Some(Laid::default()),
            is_vouched_for: false,
        }
    }

    /// Takes the copy's next batch, whose CRC holds.
    pub(super) fn offer(&mut self, header: &Header, batch: &[u8]) {
        let Repair { damage, .. } = self.repair;
        let floor = self.proven.next.max(damage.offsets.start);
        if self.evidence(self.proven.bytes.len(), floor, header, batch) == Evidence::Proven {
            self.proven.push(header, batch);
        }
        if let Some(mut all) = self.all.take() {
            if header.next_offset() <= damage.offsets.end {
                let floor = all.next.max(damage.offsets.start);
                let evidence = self.evidence(all.bytes.len(), floor, header, batch);
                let fits = all.bytes.len() + batch.len() <= self.repair.damaged_bytes();
                if evidence == Evidence::Contradicted || !fits {
                    return;
                }
                all.push(header, batch);
                self.is_vouched_for = evidence != Evidence::TooLittle;
            }
            self.all = Some(all);
        }
        self.is_vouched_for |= self.repair.witness == Some(*header);
    }

    fn fills_exactly(&self) -> bool {
        let is_exact = |all: &Laid| all.bytes.len() == self.repair.damaged_bytes();
        self.is_vouched_for && self.all.as_ref().is_some_and(is_exact)
    }

    pub(super) fn is_complete(&self) -> bool {
        self.fills_exactly() || self.proven.bytes.len() >= self.repair.damaged_bytes()
    }

    pub(super) fn mends_something(&self) -> bool {
        self.repair.differs_from(&self.best().bytes)
    }

    fn best(&self) -> &Laid {
        let is_longer = |all: &&Laid| all.bytes.len() > self.proven.bytes.len();
        let all = self.all.as_ref().filter(|_| self.fills_exactly());
        all.filter(is_longer).unwrap_or(&self.proven)
    }

    pub(super) fn finish(self) -> Laid {
        let is_all = self.best().bytes.len() > self.proven.bytes.len();
        self.all.filter(|_| is_all).unwrap_or(self.proven)
    }

    /// What the stored bytes at `at` say of a batch. None before `floor` belongs there.
    fn evidence(&self, at: usize, floor: Offset, header: &Header, theirs: &[u8]) -> Evidence {
        let Repair { old, epochs, .. } = self.repair;
        let Some(ours) = old.bytes.get(at..at + theirs.len()) else {
            return Evidence::Contradicted;
        };
        let same = |field: Range<usize>| ours[field.clone()] == theirs[field];
        let differing = [OFFSET, LENGTH, EPOCH, MAGIC, CRC].map(|field| !same(field));
        let differing = differing.iter().filter(|&&differs| differs).count();
        let has_same_content = same(CRC_FROM..theirs.len());
        let has_known_epoch = epochs.as_ref().map(|epochs| {
            let expected = epochs.at(header.base_offset);
            [expected, Some(LeaderEpoch::NONE)].contains(&Some(header.leader_epoch))
        });
        match differing {
            0 => Evidence::Proven,
            _ if !same(EPOCH) && has_known_epoch == Some(false) => Evidence::Contradicted,
            // Without a history, an epoch that makes sense may as well be the right one.
            1 if !same(EPOCH) && epochs.is_none() && batch::check(ours).is_ok() => {
                Evidence::Contradicted
            }
            1 if has_same_content && !same(OFFSET) => {
                let stored = Header::unchecked(ours.first_chunk().expect("it is a whole batch"));
                let end = self.repair.damage.offsets.end;
                // Recovery, which has no history, has found the offset to be wrong.
                let may_be_right = epochs.is_some() && stored.next_offset() <= end;
                match may_be_right && stored.base_offset >= floor {
                    true => Evidence::Moved,
                    false => Evidence::Proven,
                }
            }
            1 if has_same_content => Evidence::Proven,
            _ if has_same_content => Evidence::TooLittle,
            // Damage that reaches both a CRC and what it covers does not spare the rest of the header.
            _ if !same(CRC) && [OFFSET, LENGTH, RECORD_COUNT].into_iter().all(same) => {
                Evidence::Contradicted
            }
            _ if batch::check(&old.bytes[at..]).is_ok() => Evidence::Contradicted,
            _ => Evidence::TooLittle,
        }
    }
}
