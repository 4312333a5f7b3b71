//! A batch with some of its records taken out, as compaction leaves it.
//!
//! Its offsets, leader epoch and producer fields stay, so that sequence numbers still follow on and
//! a mirror still knows it.

use bytes::Bytes;
use doppel_runtime::limits::BATCH_BYTES;

use super::{BatchError, Codec, HEADER_BYTES, Header, RawRecord, RawRecords};

/// Says that the base timestamp is the time from which tombstones and an idle marker may go.
const DELETE_HORIZON: i16 = 0x40;

impl Header {
    pub fn delete_horizon_ms(&self) -> Option<i64> {
        (self.attributes & DELETE_HORIZON != 0).then_some(self.base_timestamp)
    }
}

/// A batch whose records are decompressed, well formed and in order.
pub(crate) struct Unpacked {
    header: Header,
    codec: Codec,
    plain: Bytes,
}

impl Unpacked {
    pub(crate) fn new(header: Header, batch: &Bytes) -> Result<Self, BatchError> {
        let offset = header.base_offset;
        let malformed = |what| BatchError::Malformed { offset, what };
        let codec = header.codec();
        let codec = codec.ok_or(malformed("its compression codec is unknown"))?;
        let plain = match batch.slice(HEADER_BYTES..header.size) {
            body if body.is_empty() => body,
            body => codec.decompress(body, offset)?,
        };
        let (mut records, mut count, mut last) = (RawRecords { rest: &plain }, 0, -1);
        for record in &mut records {
            if record.offset_delta <= last || record.offset_delta > header.last_offset_delta {
                return Err(malformed("its records' offsets are out of order"));
            }
            (count, last) = (count + 1, record.offset_delta);
        }
        if !records.rest.is_empty() || count != header.record_count {
            return Err(malformed("its records are not those that it counts"));
        }
        Ok(Self {
            header,
            codec,
            plain,
        })
    }

    pub(crate) fn records(&self) -> RawRecords<'_> {
        RawRecords { rest: &self.plain }
    }

    /// The batch with at least one of its records. `None` if that would be too large to store.
    pub(crate) fn repack<'a>(
        &self,
        kept: impl Iterator<Item = RawRecord<'a>>,
        delete_horizon_ms: Option<i64>,
    ) -> Option<Bytes> {
        let mut header = Header {
            record_count: 0,
            max_timestamp: -1,
            ..self.header
        };
        let (mut plain, mut base_timestamp) = (Vec::new(), delete_horizon_ms);
        for mut record in kept {
            let timestamp = record.timestamp(&self.header);
            header.base_timestamp = *base_timestamp.get_or_insert(timestamp);
            header.max_timestamp = header.max_timestamp.max(timestamp);
            header.record_count += 1;
            record.timestamp_delta = timestamp.wrapping_sub(header.base_timestamp);
            record.write(&mut plain);
        }
        if delete_horizon_ms.is_some() {
            header.attributes |= DELETE_HORIZON;
        }
        let body = self.codec.compress(plain);
        (HEADER_BYTES + body.len() <= BATCH_BYTES).then(|| pack(header, self.codec, &body))
    }
}

/// The batch without any of its records.
pub(crate) fn emptied(header: &Header) -> Bytes {
    let header = Header {
        attributes: header.attributes & !DELETE_HORIZON,
        base_timestamp: -1,
        record_count: 0,
        ..*header
    };
    pack(header, Codec::None, &[])
}

fn pack(mut header: Header, codec: Codec, body: &[u8]) -> Bytes {
    header.repack(codec, body);
    header.seal(body);
    [&header.encode()[..], body].concat().into()
}
