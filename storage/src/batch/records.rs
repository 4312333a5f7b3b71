//! The records inside a batch. Nothing is allocated on the word of a length field.

use bytes::{Buf, Bytes};
use doppel_runtime::Offset;

use super::raw::{RawRecord, sized};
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
        std::iter::from_fn(move || {
            let mut rest = &encoded[..];
            let (key, value) = (sized(&mut rest)??, sized(&mut rest)?);
            let pair = (
                encoded.slice_ref(key),
                value.map(|it| encoded.slice_ref(it)),
            );
            encoded = encoded.slice_ref(rest);
            Some(pair)
        })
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
        let (header, bytes) = (&self.header, &self.rest);
        let raw = RawRecord::parse(bytes)?;
        let record = Record {
            offset: header.base_offset + i64::from(raw.offset_delta),
            timestamp: raw.timestamp(header),
            key: raw.key.map(|key| bytes.slice_ref(key)),
            value: raw.value.map(|value| bytes.slice_ref(value)),
            headers: bytes.slice_ref(raw.headers),
        };
        let size = raw.encoded.len();
        self.rest.advance(size);
        Some(record)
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
