//! Checks batches where they lie, as their bytes arrive in pieces of any size. It never
//! decompresses.

use doppel_runtime::Offset;

use super::control::NO_COORDINATOR;
use super::header::CRC_FROM;
use super::{BatchError, Control, HEADER_BYTES, Header};

/// Enough of a batch to reach a marker's key and value, whatever its varints take.
const OPENING_BYTES: usize = HEADER_BYTES + 41;

/// A batch whose bounds and CRC hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checked {
    pub header: Header,
    /// `None` for data, and for a control batch that compaction has emptied.
    pub control: Option<Control>,
    /// Of a marker.
    pub coordinator_epoch: i32,
}

impl Checked {
    /// Describes a batch that is known to be sound, from its header and its first bytes.
    pub fn trusted(header: Header, batch: &[u8]) -> Self {
        let has_control_record = header.is_control() && header.record_count > 0;
        // No further than a `Checker` looks, so that a replica and its recovery agree.
        let opening = || &batch[HEADER_BYTES..batch.len().min(OPENING_BYTES)];
        let parsed = has_control_record.then(|| Control::parse(opening()));
        Self {
            header,
            control: parsed.map(|(control, _)| control),
            coordinator_epoch: parsed.map_or(NO_COORDINATOR, |(_, epoch)| epoch),
        }
    }
}

/// The bytes of `batches`, end to end.
pub fn size_of_all(batches: &[Checked]) -> usize {
    batches.iter().map(|batch| batch.header.size).sum()
}

/// Checks the batch at the start of `bytes`.
pub fn check(bytes: &[u8]) -> Result<Checked, BatchError> {
    let header = Header::parse(bytes)?;
    let batch = bytes.get(..header.size).ok_or(BatchError::Truncated)?;
    compare_crc(&header, crc32c::crc32c(&batch[CRC_FROM..]))?;
    Ok(Checked::trusted(header, batch))
}

fn compare_crc(header: &Header, computed: u32) -> Result<(), BatchError> {
    if computed == header.crc {
        return Ok(());
    }
    Err(BatchError::Crc {
        offset: header.base_offset,
        stored: header.crc,
        computed,
    })
}

/// Checks a run of batches whose offsets must ascend.
pub struct Checker {
    next_offset: Offset,
    opening: [u8; OPENING_BYTES],
    /// Of the batch under way: its header once whole, its bytes so far, and their CRC.
    header: Option<Header>,
    seen: usize,
    crc: u32,
}

impl Checker {
    /// No batch may start before `next_offset`.
    pub fn new(next_offset: Offset) -> Self {
        Self {
            next_offset,
            opening: [0; OPENING_BYTES],
            header: None,
            seen: 0,
            crc: 0,
        }
    }

    /// Takes the next bytes, and adds each batch that they complete to `checked`. After an error
    /// the batches in `checked` are still sound, and the checker must not be fed again.
    pub fn feed(&mut self, mut bytes: &[u8], checked: &mut Vec<Checked>) -> Result<(), BatchError> {
        while !bytes.is_empty() {
            let wanted = self.header.map_or(HEADER_BYTES, |header| header.size) - self.seen;
            let (piece, rest) = bytes.split_at(wanted.min(bytes.len()));
            bytes = rest;
            if let Some(room) = self.opening.get_mut(self.seen..) {
                let kept = room.len().min(piece.len());
                room[..kept].copy_from_slice(&piece[..kept]);
            }
            self.seen += piece.len();
            let header = match self.header {
                Some(header) => {
                    self.crc = crc32c::crc32c_append(self.crc, piece);
                    header
                }
                None => match Header::parse(&self.opening[..self.seen]) {
                    Err(BatchError::Truncated) => break,
                    parsed => self.begin(parsed?)?,
                },
            };
            if self.seen == header.size {
                compare_crc(&header, self.crc)?;
                let opening = &self.opening[..self.seen.min(OPENING_BYTES)];
                checked.push(Checked::trusted(header, opening));
                self.next_offset = header.next_offset();
                self.header = None;
                self.seen = 0;
            }
        }
        Ok(())
    }

    /// The bytes that must follow before more can be said of the batch under way: the rest of its
    /// header, or the rest of it. Zero between batches.
    pub fn missing(&self) -> usize {
        match self.header {
            Some(header) => header.size - self.seen,
            None if self.seen > 0 => HEADER_BYTES - self.seen,
            None => 0,
        }
    }

    fn begin(&mut self, header: Header) -> Result<Header, BatchError> {
        if header.base_offset < self.next_offset {
            return Err(BatchError::OutOfOrder {
                offset: header.base_offset,
                expected: self.next_offset,
            });
        }
        self.crc = crc32c::crc32c(&self.opening[CRC_FROM..HEADER_BYTES]);
        self.header = Some(header);
        Ok(header)
    }
}
