use std::io::{self, IoSlice, Read, Write};

use bytes::Bytes;
use doppel_net::admin::{self, AdminError, StopMirror};
use doppel_net::{FrameError, RequestHead, read_frame, write_chunks};
use doppel_runtime::limits::ADMIN_REQUEST_BYTES;
use fastrand::Rng;
use futures::io::AllowStdIo;
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::Encodable;

use crate::scripted::blocking;

/// Moves a random few bytes in each call.
struct Trickle<T>(T, Rng);

impl Read for Trickle<&[u8]> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = buffer.len().min(self.1.usize(1..3000));
        self.0.read(&mut buffer[..count])
    }
}

impl Write for Trickle<Vec<u8>> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        assert!(slices.len() <= 1024, "more slices than IOV_MAX");
        let before = self.0.len();
        self.0.extend(
            slices
                .iter()
                .flat_map(|slice| slice.iter())
                .take(self.1.usize(1..300)),
        );
        Ok(self.0.len() - before)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn frames_arrive_whole_however_they_are_split_and_then_the_close_is_clean() {
    let mut rng = Rng::with_seed(1);
    let bodies =
        [0, 1, 65_536, 65_537, 300_000].map(|size| Vec::from_iter((0..size).map(|_| rng.u8(..))));
    let framed = |body: &Vec<u8>| [&(body.len() as i32).to_be_bytes()[..], body].concat();
    let bytes: Vec<u8> = bodies.iter().flat_map(framed).collect();
    let mut stream = AllowStdIo::new(Trickle(&bytes[..], rng));
    for body in bodies {
        assert_eq!(
            blocking(read_frame(&mut stream, 300_000)).unwrap().unwrap(),
            body
        );
    }
    assert_eq!(blocking(read_frame(&mut stream, 300_000)).unwrap(), None);
}

#[test]
fn a_bad_length_names_the_limit_and_a_cut_frame_is_no_clean_close() {
    let refusal = |mut bytes: &[u8]| blocking(read_frame(&mut bytes, 100)).unwrap_err();
    for claimed in [101, -1, i32::MAX] {
        assert!(
            refusal(&claimed.to_be_bytes())
                .to_string()
                .contains("limit of 0 to 100")
        );
    }
    assert!(matches!(refusal(&[0, 0]), FrameError::Truncated));
    assert!(matches!(refusal(&[0, 0, 0, 2, 9]), FrameError::Truncated));
}

#[test]
fn thousands_of_chunks_survive_short_writes() {
    let chunks: Vec<_> = (0..5000)
        .map(|index| Bytes::from(vec![index as u8; index % 7]))
        .collect();
    let mut stream = AllowStdIo::new(Trickle(Vec::new(), Rng::with_seed(2)));
    blocking(write_chunks(&mut stream, &chunks)).unwrap();
    assert_eq!(stream.into_inner().0, chunks.concat());
}

#[test]
fn a_head_leaves_the_body_and_no_part_of_one_parses() {
    for (api_key, version, header_version) in [(3, 8, 1), (3, 9, 2), (18, 99, 2), (32000, 0, 1)] {
        let mut header = RequestHeader::default()
            .with_request_api_key(api_key)
            .with_request_api_version(version)
            .with_correlation_id(7)
            .with_client_id(Some("me".into()));
        header
            .unknown_tagged_fields
            .insert(4, Bytes::from_static(b"tag"));
        let mut head = Vec::new();
        header.encode(&mut head, header_version).unwrap();

        let mut frame = Bytes::from([&head[..], b"body"].concat());
        let expected = RequestHead {
            api_key,
            version,
            correlation_id: 7,
            client_id: "me".into(),
        };
        assert_eq!(RequestHead::parse(&mut frame), Ok(expected));
        assert_eq!(frame, "body");
        for cut in 0..head.len() {
            assert!(RequestHead::parse(&mut Bytes::copy_from_slice(&head[..cut])).is_err());
        }
    }
}

#[test]
fn admin_bodies_are_the_documented_json() {
    let request: StopMirror = admin::decode_request(r#"{"name":"dr","later":1}"#).unwrap();
    assert_eq!((request.name.as_str(), request.topics), ("dr", None));

    assert_eq!(
        admin::encode_response(1, &Ok([5])),
        b"\0\0\0\x0e\0\0\0\x01{\"ok\":[5]}"[..]
    );
    let refusal = Err::<(), _>(AdminError {
        code: 42,
        message: "no".into(),
    });
    assert_eq!(
        admin::encode_response(1, &refusal).slice(8..),
        r#"{"error":{"code":42,"message":"no"}}"#
    );
}

#[test]
fn a_malformed_or_oversized_admin_request_is_refused() {
    let refusal = |body: &[u8]| {
        admin::decode_request::<StopMirror>(body)
            .unwrap_err()
            .message
    };
    assert!(refusal(b"{}").contains("missing field `name`"));
    assert!(refusal(&[b'['; 100_000]).contains("malformed"));
    assert!(refusal(&vec![b' '; ADMIN_REQUEST_BYTES + 1]).contains("limit"));
}
