//! Control records: transaction markers, and the record that ends a mirror's producers.

use std::fmt;

use bytes::{Buf, Bytes};
use doppel_runtime::ProducerId;

use super::header::{CONTROL, TRANSACTIONAL};
use super::records::varint;
use super::{Builder, Codec};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Abort,
    Commit,
    /// Expires all producer state. A failover writes it, and clients skip it.
    ProducerReset,
    /// A type that means nothing to a log. -1 if the key cannot be read.
    Other(i16),
}

impl Control {
    /// Reads the type from the opening bytes of an uncompressed control record.
    pub(super) fn parse(record: &[u8]) -> Self {
        match Self::code_in(record) {
            Some(0) => Self::Abort,
            Some(1) => Self::Commit,
            Some(7) => Self::ProducerReset,
            code => Self::Other(code.unwrap_or(-1)),
        }
    }

    fn code_in(mut record: &[u8]) -> Option<i16> {
        let _length = varint(&mut record)?;
        let _attributes = record.try_get_u8().ok()?;
        let _deltas = (varint(&mut record)?, varint(&mut record)?);
        varint(&mut record).filter(|&key_length| key_length >= 4)?;
        let _version = record.try_get_i16().ok()?;
        record.try_get_i16().ok()
    }

    fn code(self) -> i16 {
        match self {
            Self::Abort => 0,
            Self::Commit => 1,
            Self::ProducerReset => 7,
            Self::Other(code) => code,
        }
    }

    /// A batch that holds this record alone. A marker ends the transaction of `producer`; a reset
    /// has [`ProducerId::NONE`].
    pub fn batch(self, producer: ProducerId, producer_epoch: i16, now_ms: i64) -> Bytes {
        let [high, low] = self.code().to_be_bytes();
        // Key and value both open with version 0. A marker's value goes on with the coordinator's
        // epoch, where -1 is what Kafka writes for an abort that no coordinator asked for.
        let (attributes, value): (i16, &[u8]) = match self {
            Self::Abort | Self::Commit => (CONTROL | TRANSACTIONAL, &[0, 0, 255, 255, 255, 255]),
            Self::ProducerReset | Self::Other(_) => (CONTROL, &[0, 0]),
        };
        let mut builder = Builder::new(Codec::None).producer(producer, producer_epoch, -1);
        builder.header.attributes |= attributes;
        builder.push(now_ms, Some(&[0, 0, high, low]), Some(value));
        builder.finish()
    }
}

impl fmt::Display for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Abort => f.pad("ABORT"),
            Self::Commit => f.pad("COMMIT"),
            Self::ProducerReset => f.pad("PRODUCER_RESET"),
            Self::Other(code) => write!(f, "UNKNOWN({code})"),
        }
    }
}
