//! The mirror admin calls: JSON bodies in Kafka frames, under private API keys.

mod codec;
mod messages;
mod placement;

pub(crate) use codec::decode_response;
pub use codec::{decode_request, encode_response};
pub use messages::*;
pub use placement::*;
