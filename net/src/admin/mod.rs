//! The mirror admin calls: JSON bodies in Kafka frames, under private API keys. docs/admin-protocol.md
//! describes them.
//!
//! Fields may be added, with a default. None may be removed or change its meaning.

mod calls;
mod check;
mod codec;
mod history;
mod lifecycle;
mod messages;
mod nodes;
mod placement;
mod start;
mod swap;
mod users;
mod verify;
mod voters;

pub use calls::*;
pub use check::*;
pub(crate) use codec::decode_response;
pub use codec::{decode_request, encode_response};
pub use history::*;
pub use lifecycle::*;
pub use messages::*;
pub use nodes::*;
pub use placement::*;
pub use start::*;
pub use swap::*;
pub use users::*;
pub use verify::*;
pub use voters::*;
