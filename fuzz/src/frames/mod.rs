//! What arrives before any message is decoded: frames, request heads, admin calls, the peer port.

mod admin;
mod peer;

use bytes::{Buf, Bytes};
use doppel_net::{FrameError, RequestHead, read_frame_after};
use doppel_runtime::limits::REQUEST_BYTES;
use futures::FutureExt;
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::{Decodable, Encodable};

use crate::input::{Chopped, framed};
use crate::{Part, holding_at_most};

pub const PARTS: &[Part] = &[
    Part::new(stream_seeds, check_stream),
    Part::new(head_seeds, check_head),
    Part::new(admin::seeds, admin::check),
    Part::new(peer::seeds, peer::check),
];

fn stream_seeds() -> Vec<Vec<u8>> {
    let small = [framed(b"one"), framed(b""), framed(&[7; 300])].concat();
    vec![
        [&[1, 2, 3, 0, 0][..], &small].concat(),
        [&[0, 210, 9, 0, 20][..], &(20u32 << 12).to_be_bytes()].concat(),
    ]
}

/// The read sizes, how many blocks follow the input, and the stream. Each frame must be the bytes that
/// its length covers, and a length that no bytes back must cost little.
fn check_stream(input: &[u8]) -> bool {
    let Some((&[a, b, c, d, blocks], start)) = input.split_first_chunk() else {
        return false;
    };
    let mut bytes = start.to_vec();
    (1..=blocks % 80).for_each(|block| bytes.extend_from_slice(&vec![block; 4096]));
    let (mut stream, mut last_bytes) = (Chopped::new(&bytes, [a, b, c, d]), 0);
    loop {
        let mut before = stream.rest;
        let read = holding_at_most((65 << 10) + 6 * bytes.len(), || {
            read_frame_after(&mut stream, REQUEST_BYTES, last_bytes).now_or_never()
        });
        let is_at_end = before.is_empty();
        let claimed = before.try_get_u32().ok().map(|it| it as usize);
        match (read.expect("the stream never waits"), claimed) {
            (Ok(None), _) if is_at_end => return true,
            (Ok(Some(frame)), Some(length)) => {
                assert!((&frame[..], stream.rest) == before.split_at(length));
                last_bytes = length;
            }
            (Err(FrameError::Length { .. }), Some(length)) if length > REQUEST_BYTES => break,
            (Err(FrameError::Truncated), Some(length))
                if length > before.len() && length <= REQUEST_BYTES =>
            {
                break;
            }
            (Err(FrameError::Truncated), None) if !is_at_end => break,
            (read, _) => panic!("a length of {claimed:?} gave {read:?}"),
        }
    }
    false
}

fn head_seeds() -> Vec<Vec<u8>> {
    let head = |(key, version): (ApiKey, i16)| {
        let (mut bytes, mut head) = (Vec::new(), RequestHeader::default());
        (head.request_api_key, head.request_api_version) = (key as i16, version);
        let form = key.request_header_version(version);
        head.client_id = Some("client".into());
        head.unknown_tagged_fields
            .extend((form == 2).then(|| (3, Bytes::from("tag"))));
        head.encode(&mut bytes, form).unwrap();
        [bytes, b"body".to_vec()].concat()
    };
    [(ApiKey::Fetch, 4), (ApiKey::Metadata, 12)]
        .map(head)
        .into()
}

/// Wherever `kafka-protocol` reads a head too, it finds the same fields and the same body.
fn check_head(input: &[u8]) -> bool {
    let mut body = Bytes::copy_from_slice(input);
    let mut their_body = body.clone();
    let Ok(head) = holding_at_most(256 + 9 * input.len(), || RequestHead::parse(&mut body)) else {
        return false;
    };
    let api = ApiKey::try_from(head.api_key);
    let form = api.map_or(1, |it| it.request_header_version(head.version));
    if let Ok(theirs) = RequestHeader::decode(&mut their_body, form) {
        let expected = RequestHead {
            api_key: theirs.request_api_key,
            version: theirs.request_api_version,
            correlation_id: theirs.correlation_id,
            client_id: theirs.client_id.unwrap_or_default().to_string(),
        };
        assert_eq!((head, body), (expected, their_body));
    }
    true
}
