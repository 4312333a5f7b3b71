//! The 61 bytes that open every batch.

use bytes::{Buf, BufMut};
use doppel_runtime::limits::BATCH_BYTES;
use doppel_runtime::{LeaderEpoch, Offset, ProducerId};

use super::{BatchError, Codec};

pub const HEADER_BYTES: usize = 61;
/// The CRC covers everything from here on, so not the base offset, length or leader epoch.
pub(crate) const CRC_FROM: usize = 21;
/// The length field counts what follows it.
pub(crate) const LENGTH_END: usize = 12;
pub(crate) const MAGIC_AT: usize = 16;
pub(crate) const MAGIC: i8 = 2;

const CODEC_MASK: i16 = 0x07;
const LOG_APPEND_TIME: i16 = 0x08;
pub(super) const TRANSACTIONAL: i16 = 0x10;
pub(super) const CONTROL: i16 = 0x20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub base_offset: Offset,
    /// The bytes of the whole batch, this header included.
    pub size: usize,
    pub leader_epoch: LeaderEpoch,
    pub crc: u32,
    pub attributes: i16,
    /// Compaction keeps this when it removes records, so it may exceed `record_count - 1`.
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: ProducerId,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl Header {
    /// Reads the header at the start of `bytes`, and checks that its fields make sense.
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        let magic = *bytes.get(MAGIC_AT).ok_or(BatchError::Truncated)? as i8;
        let mut fields = bytes;
        let offset = Offset(fields.get_i64());
        let length = fields.get_i32();
        let malformed = |what| Err(BatchError::Malformed { offset, what });
        match magic {
            MAGIC => {}
            0 | 1 if length > 0 => return Err(BatchError::Magic { offset, magic }),
            _ => return malformed("its magic byte is not 2"),
        }
        let header = Self::unchecked(bytes.first_chunk().ok_or(BatchError::Truncated)?);
        if header.size < HEADER_BYTES {
            return malformed("its length is less than a header's");
        }
        if header.size > BATCH_BYTES {
            let bytes = header.size;
            return Err(BatchError::TooLarge { offset, bytes });
        }
        if offset.0 < 0 || header.last_offset_delta < 0 || header.next_offset().0 == i64::MAX {
            return malformed("its offsets are out of range");
        }
        if header.record_count < 0 || header.leader_epoch < LeaderEpoch::NONE {
            return malformed("its record count or leader epoch is negative");
        }
        Ok(header)
    }

    /// The fields as they are, which may make no sense.
    pub fn unchecked(bytes: &[u8; HEADER_BYTES]) -> Self {
        let mut fields = &bytes[..];
        let (base_offset, length) = (Offset(fields.get_i64()), fields.get_i32());
        let leader_epoch = LeaderEpoch(fields.get_i32());
        fields.advance(1);
        Self {
            base_offset,
            size: usize::try_from(length).map_or(0, |length| length + LENGTH_END),
            leader_epoch,
            crc: fields.get_u32(),
            attributes: fields.get_i16(),
            last_offset_delta: fields.get_i32(),
            base_timestamp: fields.get_i64(),
            max_timestamp: fields.get_i64(),
            producer_id: ProducerId(fields.get_i64()),
            producer_epoch: fields.get_i16(),
            base_sequence: fields.get_i32(),
            record_count: fields.get_i32(),
        }
    }

    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut fields = &mut bytes[..];
        fields.put_i64(self.base_offset.0);
        fields.put_i32((self.size - LENGTH_END) as i32);
        fields.put_i32(self.leader_epoch.0);
        fields.put_i8(MAGIC);
        fields.put_u32(self.crc);
        fields.put_i16(self.attributes);
        fields.put_i32(self.last_offset_delta);
        fields.put_i64(self.base_timestamp);
        fields.put_i64(self.max_timestamp);
        fields.put_i64(self.producer_id.0);
        fields.put_i16(self.producer_epoch);
        fields.put_i32(self.base_sequence);
        fields.put_i32(self.record_count);
        bytes
    }

    /// Sets the CRC to that of this header followed by `body`.
    pub fn seal(&mut self, body: &[u8]) {
        let crc = crc32c::crc32c(&self.encode()[CRC_FROM..]);
        self.crc = crc32c::crc32c_append(crc, body);
    }

    /// Gives every record the time `now_ms`. The header must be sealed afterwards.
    pub fn stamp_append_time(&mut self, now_ms: i64) {
        self.attributes |= LOG_APPEND_TIME;
        self.max_timestamp = now_ms;
    }

    /// Gives every record its own time, of which `largest` is the largest. The header must be sealed
    /// afterwards.
    pub fn stamp_create_time(&mut self, largest: i64) {
        self.attributes &= !LOG_APPEND_TIME;
        self.max_timestamp = largest;
    }

    /// Describes records that have been compressed anew. The header must be sealed afterwards.
    pub fn repack(&mut self, codec: Codec, body: &[u8]) {
        self.attributes = self.attributes & !CODEC_MASK | codec as i16;
        self.size = HEADER_BYTES + body.len();
    }

    pub fn last_offset(&self) -> Offset {
        self.base_offset + i64::from(self.last_offset_delta)
    }

    pub fn next_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    /// `None` for a codec that Kafka does not have.
    pub fn codec(&self) -> Option<Codec> {
        Codec::ALL
            .get((self.attributes & CODEC_MASK) as usize)
            .copied()
    }

    pub fn has_append_time(&self) -> bool {
        self.attributes & LOG_APPEND_TIME != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    pub fn has_producer(&self) -> bool {
        self.producer_id.0 >= 0
    }

    /// Sequence numbers wrap from the largest `i32` to zero.
    pub fn last_sequence(&self) -> i32 {
        if self.base_sequence < 0 {
            return -1;
        }
        self.base_sequence.wrapping_add(self.last_offset_delta) & i32::MAX
    }
}
