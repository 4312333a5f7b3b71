//! Control records: transaction markers, and the record that ends a mirror's producers.

use std::fmt;

use bytes::{Buf, Bytes};
use doppel_runtime::ProducerId;

use super::header::{CONTROL, TRANSACTIONAL};
use super::raw::{varint, varlong};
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

/// What Kafka writes in a marker that no coordinator asked for.
pub(crate) const NO_COORDINATOR: i32 = -1;

/// The end of a producer's transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer_id: ProducerId,
    pub producer_epoch: i16,
    pub committed: bool,
    pub coordinator_epoch: i32,
}

impl Marker {
    pub fn batch(&self, now_ms: i64) -> Bytes {
        let control = if self.committed {
            Control::Commit
        } else {
            Control::Abort
        };
        control.build(
            self.producer_id,
            self.producer_epoch,
            self.coordinator_epoch,
            now_ms,
        )
    }
}

impl Control {
    /// Reads the type, and a marker's coordinator epoch, from the opening bytes of an uncompressed
    /// control record.
    pub(super) fn parse(mut record: &[u8]) -> (Self, i32) {
        let control = match Self::take_code(&mut record) {
            Some(0) => Self::Abort,
            Some(1) => Self::Commit,
            Some(7) => Self::ProducerReset,
            code => Self::Other(code.unwrap_or(-1)),
        };
        let epoch = Self::take_epoch(&mut record);
        (control, epoch.unwrap_or(NO_COORDINATOR))
    }

    fn take_code(record: &mut &[u8]) -> Option<i16> {
        let _length = varint(record)?;
        let _attributes = record.try_get_u8().ok()?;
        let _deltas = (varlong(record)?, varint(record)?);
        let key_length = varint(record).filter(|&length| length >= 4)?;
        let _version = record.try_get_i16().ok()?;
        let code = record.try_get_i16().ok()?;
        // A later version of the key may have more fields.
        *record = record.get(key_length as usize - 4..).unwrap_or_default();
        Some(code)
    }

    /// So may one of the value, whose end need not be at hand.
    fn take_epoch(record: &mut &[u8]) -> Option<i32> {
        varint(record).filter(|&length| length >= 6)?;
        record.get(2..)?.try_get_i32().ok()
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
        self.build(producer, producer_epoch, NO_COORDINATOR, now_ms)
    }

    fn build(
        self,
        producer: ProducerId,
        producer_epoch: i16,
        coordinator_epoch: i32,
        now_ms: i64,
    ) -> Bytes {
        let ([high, low], [a, b, c, d]) =
            (self.code().to_be_bytes(), coordinator_epoch.to_be_bytes());
        // Key and value both open with version 0.
        let (attributes, value): (i16, &[u8]) = match self {
            Self::Abort | Self::Commit => (CONTROL | TRANSACTIONAL, &[0, 0, a, b, c, d]),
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
