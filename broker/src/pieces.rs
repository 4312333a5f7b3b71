//! A log's bytes on their way between two nodes' control cores.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Bytes, BytesMut};
use doppel_mirror::ReadError;
use doppel_runtime::limits::BATCH_BYTES;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// One batch can be too large for one call.
#[derive(Serialize, Deserialize)]
pub(crate) struct Piece {
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    bytes: Bytes,
    /// The size and the checksum of the whole, unless this is all of it.
    of: Option<(usize, u32)>,
}

impl Piece {
    pub(crate) fn of(whole: Bytes, skip: usize, take: usize) -> Self {
        let from = skip.min(whole.len());
        let bytes = whole.slice(from..from.saturating_add(take).min(whole.len()));
        let of = (bytes.len() < whole.len()).then(|| (whole.len(), crc32c::crc32c(&whole)));
        Self { bytes, of }
    }
}

/// `piece` gives the one that begins at a byte.
pub(crate) async fn join_pieces(
    piece: impl AsyncFn(usize) -> Result<Piece, ReadError>,
) -> Result<Bytes, ReadError> {
    let first = piece(0).await?;
    let Some((size, _)) = first.of else {
        return Ok(first.bytes);
    };
    let mut whole = BytesMut::from(first.bytes);
    while whole.len() < size.min(BATCH_BYTES) {
        let next = piece(whole.len()).await?;
        if next.of != first.of || next.bytes.is_empty() {
            let cause = "a batch changed while it was being read; try again";
            return Err(ReadError::Failed(cause.to_owned()));
        }
        whole.extend_from_slice(&next.bytes);
    }
    Ok(whole.freeze())
}

fn to_base64<S: Serializer>(bytes: &Bytes, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&STANDARD.encode(bytes))
}

fn from_base64<'a, D: Deserializer<'a>>(from: D) -> Result<Bytes, D::Error> {
    let bytes = STANDARD.decode(String::deserialize(from)?);
    bytes.map(Bytes::from).map_err(D::Error::custom)
}

#[test]
fn a_batch_comes_through_in_pieces_unless_it_changes_between_them() {
    let join = |later: &'static [u8]| {
        futures::executor::block_on(join_pieces(async |skip| {
            let whole = if skip == 0 { b"0123456789" } else { later };
            let json = serde_json::to_vec(&Piece::of(Bytes::from_static(whole), skip, 4));
            Ok(serde_json::from_slice(&json.unwrap()).unwrap())
        }))
    };
    assert_eq!(join(b"0123456789").unwrap(), b"0123456789"[..]);
    assert!(join(b"012345678x").is_err() && join(b"01").is_err());
}
