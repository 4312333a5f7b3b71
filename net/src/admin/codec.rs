//! Admin bodies to and from bytes.

use bytes::{BufMut, Bytes};
use doppel_runtime::limits::{ADMIN_REQUEST_BYTES, RESPONSE_BYTES};
use kafka_protocol::ResponseError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{AdminError, AdminRequest};
use crate::frame::build_frame;
use crate::{WireError, printable};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Outcome<T, E> {
    Ok(T),
    Error(E),
}

/// Decodes a request's body. The error is fit to be sent back as the answer.
pub fn decode_request<R: AdminRequest>(body: impl AsRef<[u8]>) -> Result<R, AdminError> {
    let body = body.as_ref();
    let invalid = |message| AdminError {
        code: ResponseError::InvalidRequest.code(),
        message,
    };
    if body.len() > ADMIN_REQUEST_BYTES {
        return Err(invalid(format!(
            "the admin request has {} bytes, and the limit is {ADMIN_REQUEST_BYTES}; ask for less at once",
            body.len()
        )));
    }
    serde_json::from_slice(body).map_err(|error| {
        invalid(format!(
            "the admin request is malformed ({}); use the same release of doppel as the node",
            printable(&error.to_string())
        ))
    })
}

/// A whole response frame. An answer too large for any client to read becomes an error answer.
pub fn encode_response<T: Serialize>(correlation_id: i32, result: &Result<T, AdminError>) -> Bytes {
    let outcome = result.as_ref().map_or_else(Outcome::Error, Outcome::Ok);
    frame(correlation_id, &outcome).unwrap_or_else(|error| {
        let error = AdminError {
            code: ResponseError::UnknownServerError.code(),
            message: format!("the answer cannot be sent: {error}; ask for fewer topics at once"),
        };
        frame(correlation_id, &Outcome::<(), _>::Error(error)).expect("a short error encodes")
    })
}

fn frame(correlation_id: i32, outcome: &impl Serialize) -> Result<Bytes, WireError> {
    let frame = build_frame(256, |frame| {
        frame.put_i32(correlation_id);
        serde_json::to_writer(frame, outcome)
    })?;
    match frame.len() - 4 {
        size if size > RESPONSE_BYTES => Err(WireError::TooLarge {
            size,
            limit: RESPONSE_BYTES,
        }),
        _ => Ok(frame),
    }
}

pub(crate) fn decode_response<T: DeserializeOwned>(
    body: &[u8],
) -> Result<Result<T, AdminError>, WireError> {
    match serde_json::from_slice(body).map_err(|error| WireError::Decode(error.to_string()))? {
        Outcome::Ok(answer) => Ok(Ok(answer)),
        Outcome::Error(error) => Ok(Err(error)),
    }
}
