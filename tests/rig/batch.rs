//! Record batches, built and split by hand so that no test trusts doppel's own code for it.

use bytes::{Buf, BufMut, Bytes};

use super::segment::seal;

/// Where the bytes begin that a broker must leave alone: after the offset, length and epoch.
const PRODUCERS_PART: usize = 16;

/// An idempotent producer's stamp.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub producer_id: i64,
    pub epoch: i16,
    pub sequence: i32,
}

pub const TIMESTAMP: i64 = 1_700_000_000_000;

/// An uncompressed batch without a producer ID.
pub fn plain(values: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let none = Stamp {
        producer_id: -1,
        epoch: -1,
        sequence: -1,
    };
    stamped(none, values)
}

/// Record `i` has no key and the time `TIMESTAMP + i`.
pub fn stamped(stamp: Stamp, values: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let last = values.len() as i32 - 1;
    let mut batch = vec![0; 12];
    batch.put_i32(-1); // leader epoch
    batch.put_i8(2); // magic
    batch.put_u32(0); // CRC
    batch.put_i16(0); // attributes
    batch.put_i32(last);
    batch.put_i64(TIMESTAMP);
    batch.put_i64(TIMESTAMP + i64::from(last));
    batch.put_i64(stamp.producer_id);
    batch.put_i16(stamp.epoch);
    batch.put_i32(stamp.sequence);
    batch.put_i32(last + 1);
    for (delta, value) in (0..).zip(values) {
        let value = value.as_ref();
        let mut record = vec![0];
        for field in [delta, delta, -1, value.len() as i64] {
            put_varint(&mut record, field);
        }
        record.extend_from_slice(value);
        record.push(0); // headers
        put_varint(&mut batch, record.len() as i64);
        batch.append(&mut record);
    }
    edited(batch, |_| {})
}

/// Like [`stamped`], as part of a transaction.
pub fn transactional(stamp: Stamp, values: &[impl AsRef<[u8]>]) -> Vec<u8> {
    edited(stamped(stamp, values), |batch| batch[22] |= 0x10)
}

/// A changed batch, with a length and a CRC that hold.
pub fn edited(mut batch: Vec<u8>, edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    edit(&mut batch);
    let length = batch.len() as i32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    seal(&mut batch);
    batch
}

fn put_varint(out: &mut Vec<u8>, number: i64) {
    let mut rest = ((number << 1) ^ (number >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// A batch that a broker has returned.
#[derive(Clone, PartialEq)]
pub struct Stored(pub Bytes);

impl Stored {
    /// The whole batches of a Fetch answer. A last one that is cut off is left out.
    pub fn split(mut records: Bytes) -> Vec<Self> {
        let mut batches = Vec::new();
        while let Some(mut length) = records.get(8..12) {
            let size = 12 + length.get_u32() as usize;
            if size > records.len() {
                break;
            }
            batches.push(Self(records.split_to(size)));
        }
        batches
    }

    pub fn base_offset(&self) -> i64 {
        (&self.0[..]).get_i64()
    }

    pub fn next_offset(&self) -> i64 {
        self.base_offset() + i64::from((&self.0[23..]).get_i32()) + 1
    }

    pub fn leader_epoch(&self) -> i32 {
        (&self.0[12..]).get_i32()
    }

    pub fn codec(&self) -> u8 {
        self.0[22] & 7
    }

    pub fn is_control(&self) -> bool {
        self.0[22] & 0x20 != 0
    }

    /// A marker's producer epoch, and whether it commits.
    pub fn marker(&self) -> Option<(i16, bool)> {
        self.is_control()
            .then(|| ((&self.0[51..]).get_i16(), self.0[69] == 1))
    }

    /// Whether this is what a producer sent.
    pub fn is(&self, sent: &[u8]) -> bool {
        self.0[PRODUCERS_PART..] == sent[PRODUCERS_PART..]
    }
}

impl std::fmt::Debug for Stored {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let offsets = self.base_offset()..self.next_offset();
        let (size, digest) = (self.0.len(), crc32c::crc32c(&self.0));
        write!(f, "batch {offsets:?} of {size} bytes, {digest:08x}")
    }
}
