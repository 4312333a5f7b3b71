//! Records read where they lie, without a copy, an allocation or a reference count.

use super::Header;
use super::builder::{put_varint, varint_bytes};

/// A record whose lengths all hold.
#[derive(Clone, Copy, Debug)]
pub struct RawRecord<'a> {
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// All of it, with its length.
    pub encoded: &'a [u8],
    /// What follows the offset delta.
    content: &'a [u8],
    /// After their count.
    pub(super) headers: &'a [u8],
}

impl<'a> RawRecord<'a> {
    /// The record at the start of `bytes`.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = bytes;
        let (_attributes, mut record) = sized(&mut rest)??.split_first()?;
        let (timestamp_delta, offset_delta) = (varlong(&mut record)?, varint(&mut record)?);
        let content = record;
        let (key, value) = (sized(&mut record)?, sized(&mut record)?);
        let header_count = u32::try_from(varint(&mut record)?).ok()?;
        let headers = record;
        for _ in 0..header_count {
            let _pair = (sized(&mut record)??, sized(&mut record)?);
        }
        record.is_empty().then_some(Self {
            timestamp_delta,
            offset_delta,
            key,
            value,
            encoded: &bytes[..bytes.len() - rest.len()],
            content,
            headers,
        })
    }

    /// The time that its producer gave it.
    #[inline]
    pub fn created(&self, batch: &Header) -> i64 {
        batch.base_timestamp.wrapping_add(self.timestamp_delta)
    }

    /// The time that a consumer sees.
    #[inline]
    pub fn timestamp(&self, batch: &Header) -> i64 {
        match batch.has_append_time() {
            true => batch.max_timestamp,
            false => self.created(batch),
        }
    }

    /// Encodes it with the deltas that it has now, which may have been changed.
    pub fn write(&self, to: &mut Vec<u8>) {
        let deltas = [self.timestamp_delta, self.offset_delta.into()];
        let length = 1 + deltas.map(varint_bytes).iter().sum::<usize>() + self.content.len();
        put_varint(to, length as i64);
        to.push(0);
        deltas.into_iter().for_each(|delta| put_varint(to, delta));
        to.extend_from_slice(self.content);
    }
}

/// Walks decompressed records, up to their end or to one that is malformed.
pub struct RawRecords<'a> {
    /// What has not been walked.
    pub rest: &'a [u8],
}

impl<'a> Iterator for RawRecords<'a> {
    type Item = RawRecord<'a>;

    #[inline]
    fn next(&mut self) -> Option<RawRecord<'a>> {
        let record = RawRecord::parse(self.rest)?;
        self.rest = &self.rest[record.encoded.len()..];
        Some(record)
    }
}

#[inline]
fn unsigned(bytes: &mut &[u8], bits: u32) -> Option<u64> {
    let (mut number, mut shift) = (0, 0);
    while shift < bits {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
        shift += 7;
    }
    None
}

#[inline]
pub(super) fn varlong(bytes: &mut &[u8]) -> Option<i64> {
    let zigzag = unsigned(bytes, u64::BITS)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

/// A longer one than five bytes would stop a Java consumer.
#[inline]
pub(super) fn varint(bytes: &mut &[u8]) -> Option<i32> {
    let zigzag = unsigned(bytes, u32::BITS)? as u32;
    Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
}

/// Bytes behind a varint length, where a negative length is null. The outer `None` is an error.
#[inline]
pub(super) fn sized<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(varint(bytes)?) {
        Ok(length) => bytes.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}
