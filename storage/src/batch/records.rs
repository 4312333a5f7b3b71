//! The records inside a batch. Nothing is allocated on the word of a length field.

use bytes::{Buf, Bytes};
use doppel_runtime::Offset;

use super::{BatchError, HEADER_BYTES, Header};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub offset: Offset,
    pub timestamp: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    /// As encoded, after their count. They have been checked.
    headers: Bytes,
}

impl Record {
    /// The record's headers, as keys and values.
    pub fn headers(&self) -> impl Iterator<Item = (Bytes, Option<Bytes>)> + use<> {
        let mut encoded = self.headers.clone();
        std::iter::from_fn(move || Some((sized(&mut encoded)??, sized(&mut encoded)?)))
    }
}

/// Decompresses the batch at the start of `batch`, if need be, and walks its records. The CRC is
/// not checked.
pub fn records(batch: &Bytes) -> Result<Records, BatchError> {
    let header = Header::parse(batch)?;
    if batch.len() < header.size {
        return Err(BatchError::Truncated);
    }
    let offset = header.base_offset;
    let what = "its compression codec is unknown";
    let codec = header
        .codec()
        .ok_or(BatchError::Malformed { offset, what })?;
    let body = batch.slice(HEADER_BYTES..header.size);
    let rest = match body.is_empty() {
        true => body,
        false => codec.decompress(body, offset)?,
    };
    Ok(Records {
        header,
        left: header.record_count,
        rest,
    })
}

/// See [`records`]. Nothing follows an error.
pub struct Records {
    header: Header,
    left: i32,
    rest: Bytes,
}

impl Records {
    /// The decompressed bytes that have not been walked yet.
    pub fn bytes_left(&self) -> usize {
        self.rest.len()
    }

    fn decode(&mut self) -> Option<Record> {
        let mut record = sized(&mut self.rest)??;
        let _attributes = record.try_get_u8().ok()?;
        let created = self
            .header
            .base_timestamp
            .wrapping_add(varint(&mut record)?);
        let offset = self.header.base_offset + varint(&mut record)?;
        let (key, value) = (sized(&mut record)?, sized(&mut record)?);
        let header_count = u32::try_from(varint(&mut record)?).ok()?;
        let headers = record.clone();
        for _ in 0..header_count {
            let _pair = (sized(&mut record)??, sized(&mut record)?);
        }
        let timestamp = match self.header.has_append_time() {
            true => self.header.max_timestamp,
            false => created,
        };
        record.is_empty().then_some(Record {
            offset,
            timestamp,
            key,
            value,
            headers,
        })
    }
}

impl Iterator for Records {
    type Item = Result<Record, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        let what = if self.left > 0 {
            self.left -= 1;
            match self.decode() {
                Some(record) => return Some(Ok(record)),
                None => "a record is cut short or has a wrong length",
            }
        } else if self.rest.is_empty() {
            return None;
        } else {
            "it holds more than its record count says"
        };
        self.left = 0;
        self.rest.clear();
        let offset = self.header.base_offset;
        Some(Err(BatchError::Malformed { offset, what }))
    }
}

/// A zigzag varint.
pub(super) fn varint(bytes: &mut impl Buf) -> Option<i64> {
    let mut zigzag: u64 = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = bytes.try_get_u8().ok()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}

/// Bytes behind a varint length, where a negative length is null. The outer `None` is an error.
fn sized(bytes: &mut Bytes) -> Option<Option<Bytes>> {
    let Ok(length) = usize::try_from(varint(bytes)?) else {
        return Some(None);
    };
    (length <= bytes.len()).then(|| Some(bytes.split_to(length)))
}
