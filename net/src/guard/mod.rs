//! Decoding that a peer cannot turn into a huge allocation.
//!
//! `kafka-protocol` reserves room for an array's claimed length before it reads an element. So
//! the bytes are first walked against the message's shape, and are decoded only if every length in
//! them is backed by bytes that are really there.

mod apis;
mod sample;
pub(crate) mod shape;
mod walk;

use bytes::Bytes;
use doppel_runtime::limits::MESSAGE_ELEMENTS;
use kafka_protocol::protocol::{Decodable, Message};

pub use sample::populated;
pub(crate) use walk::Walk;

/// Why bytes are not a message, or a message cannot become bytes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("the message ends inside its field {0}")]
    Truncated(&'static str),
    #[error("the field {0} has an impossible length")]
    Length(&'static str),
    #[error("the tagged field {0} does not have the size that it claims")]
    TagSize(&'static str),
    #[error("a tagged field has the number {0}, and the limit is {max}", max = i32::MAX)]
    TagNumber(u32),
    #[error(
        "the message has more than the limit of {MESSAGE_ELEMENTS} elements; ask for less at once"
    )]
    TooManyElements,
    #[error("the field {name} has {size} bytes, and the limit is {limit}")]
    LongText {
        name: &'static str,
        size: usize,
        limit: usize,
    },
    #[error("the message has {size} bytes, and the limit is {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("version {version} is outside the supported {min} to {max}")]
    Version { version: i16, min: i16, max: i16 },
    #[error("the message cannot be decoded: {}", crate::printable(.0))]
    Decode(String),
    #[error("the message cannot be encoded: {}", crate::printable(.0))]
    Encode(String),
}

/// A message whose shape is known. `apis/` lists them.
pub trait Guarded: Decodable + Message {
    #[doc(hidden)]
    const SHAPE: shape::Shape;
}

/// Decodes a message body. Bytes after its end are ignored, as Kafka ignores them: some clients
/// send a few.
pub fn decode<M: Guarded>(mut bytes: Bytes, version: i16) -> Result<M, WireError> {
    let (min, max) = (M::VERSIONS.min, M::VERSIONS.max);
    if !(min..=max).contains(&version) {
        return Err(WireError::Version { version, min, max });
    }
    let mut walk = Walk::new(&bytes, version, version >= M::SHAPE.flexible_since);
    walk.fields(M::SHAPE.fields)?;
    // The decoder gets only what the walk vouched for.
    let walked = bytes.len() - walk.remaining();
    bytes.truncate(walked);
    let message =
        M::decode(&mut bytes, version).map_err(|error| WireError::Decode(error.to_string()))?;
    if !bytes.is_empty() {
        return Err(WireError::Decode(
            "it ends before its shape does".to_owned(),
        ));
    }
    Ok(message)
}

#[cfg(test)]
pub(crate) mod tests;
