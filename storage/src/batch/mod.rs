//! Kafka's record batches (magic 2): reading their headers, checking them, and building them.

mod builder;
mod checker;
mod codec;
mod control;
pub(crate) mod filter;
mod header;
mod raw;
mod records;

use bytes::Bytes;
use doppel_runtime::Offset;
use doppel_runtime::limits::{BATCH_BYTES, DECOMPRESSED_BYTES};

pub use self::builder::Builder;
pub use self::checker::{Checked, Checker, check, size_of_all};
pub use self::codec::Codec;
pub(crate) use self::control::NO_COORDINATOR;
pub use self::control::{Control, Marker};
pub(crate) use self::header::{CRC_FROM, LENGTH_END, MAGIC, MAGIC_AT};
pub use self::header::{HEADER_BYTES, Header};
pub use self::raw::{RawRecord, RawRecords};
pub use self::records::{Record, Records, records};

/// What is wrong with a batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("a batch is cut short, or its length is wrong")]
    Truncated,
    #[error(
        "the records at offset {offset} are in message format v{magic}, and doppel stores only v2 \
         (Kafka 0.11 and later)"
    )]
    Magic { offset: Offset, magic: i8 },
    #[error("the batch at offset {offset} has {bytes} bytes, over the limit of {BATCH_BYTES}")]
    TooLarge { offset: Offset, bytes: usize },
    #[error(
        "the batch at offset {offset} is corrupt: its CRC is {stored:08x}, its content's {computed:08x}"
    )]
    Crc {
        offset: Offset,
        stored: u32,
        computed: u32,
    },
    #[error("the batch at offset {offset} is malformed: {what}")]
    Malformed { offset: Offset, what: &'static str },
    #[error(
        "the batch at offset {offset} starts before offset {expected}, where the one before it ends"
    )]
    OutOfOrder { offset: Offset, expected: Offset },
    #[error("the batch at offset {offset} cannot be decompressed: {cause}")]
    Compression { offset: Offset, cause: String },
    #[error(
        "the batch at offset {offset} decompresses to more than the limit of {DECOMPRESSED_BYTES} bytes"
    )]
    Expands { offset: Offset },
}

/// The whole batches in `bytes`, each with its header. Their CRCs are not checked. A cut-off last
/// batch is dropped, and nothing follows an error.
pub fn split(mut bytes: Bytes) -> impl Iterator<Item = Result<(Header, Bytes), BatchError>> {
    std::iter::from_fn(move || match Header::parse(&bytes) {
        Ok(header) if header.size <= bytes.len() => Some(Ok((header, bytes.split_to(header.size)))),
        Ok(_) | Err(BatchError::Truncated) => None,
        Err(error) => {
            bytes.clear();
            Some(Err(error))
        }
    })
}

#[cfg(test)]
mod tests;
