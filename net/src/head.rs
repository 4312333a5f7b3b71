//! Request and response headers.

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use crate::WireError;
use crate::frame::build_frame;
use crate::guard::Walk;

/// What every request starts with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestHead {
    pub api_key: i16,
    pub version: i16,
    pub correlation_id: i32,
    /// Empty if the client sent none. It is the peer's text: see [`crate::printable`].
    pub client_id: String,
}

impl RequestHead {
    /// Takes the head off a frame, which is left holding the body. Any key and version parse, so
    /// that the caller can decide what to say about them.
    pub fn parse(frame: &mut Bytes) -> Result<Self, WireError> {
        // The client ID keeps its two-byte length even in a flexible header.
        let mut walk = Walk::new(frame, 0, false);
        let head = Self {
            api_key: i16::from_be_bytes(walk.fixed("api_key")?),
            version: i16::from_be_bytes(walk.fixed("api_version")?),
            correlation_id: i32::from_be_bytes(walk.fixed("correlation_id")?),
            client_id: String::from_utf8_lossy(walk.text("client_id")?).into_owned(),
        };
        if head.has_tags() {
            walk.unknown_tags()?;
        }
        frame.advance(frame.len() - walk.remaining());
        Ok(head)
    }

    /// A whole request frame: this head, then what `body` appends.
    pub(crate) fn frame<E: ToString>(
        &self,
        body_size: usize,
        body: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<Bytes, WireError> {
        let id_length = i16::try_from(self.client_id.len());
        let id_length = id_length.map_err(|_| WireError::Length("client_id"))?;
        build_frame(11 + self.client_id.len() + body_size, |frame| {
            frame.put_i16(self.api_key);
            frame.put_i16(self.version);
            frame.put_i32(self.correlation_id);
            frame.put_i16(id_length);
            frame.put_slice(self.client_id.as_bytes());
            if self.has_tags() {
                frame.put_u8(0);
            }
            body(frame)
        })
    }

    /// Keys that Kafka does not have, the admin keys among them, use header version 1.
    fn has_tags(&self) -> bool {
        ApiKey::try_from(self.api_key)
            .is_ok_and(|api| api.request_header_version(self.version) >= 2)
    }
}

/// A whole response frame, length included.
pub fn encode_response<M: Encodable + HeaderVersion>(
    correlation_id: i32,
    version: i16,
    message: &M,
) -> Result<Bytes, WireError> {
    // Whatever makes the size fail makes the encoding fail too, and is reported there.
    build_frame(5 + message.compute_size(version).unwrap_or(0), |frame| {
        frame.put_i32(correlation_id);
        if M::header_version(version) >= 1 {
            frame.put_u8(0);
        }
        message.encode(frame, version)
    })
}

/// Takes the head off a response frame and returns its correlation ID.
pub(crate) fn parse_response_head(
    frame: &mut Bytes,
    header_version: i16,
) -> Result<i32, WireError> {
    let mut walk = Walk::new(frame, 0, false);
    let correlation_id = i32::from_be_bytes(walk.fixed("correlation_id")?);
    if header_version >= 1 {
        walk.unknown_tags()?;
    }
    frame.advance(frame.len() - walk.remaining());
    Ok(correlation_id)
}
