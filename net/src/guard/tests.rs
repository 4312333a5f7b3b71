//! Samples are drawn from the shapes and judged by `kafka-protocol`. If it decodes one and encodes
//! the same bytes again, the two agree on every length and every tag.

use fastrand::Rng;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Encodable;

use super::*;

/// The test that `api!` gives each message.
pub(super) fn check_shape<M: Guarded + Encodable + Default>(message: &str) {
    let mut rng = Rng::with_seed(1);
    for version in M::VERSIONS.min..=M::VERSIONS.max {
        let name = format!("{message} v{version}");
        populated_and_empty_ones_pass_and_are_consumed_exactly::<M>(version, &name, &mut rng);
        check_mutations::<M>(version, &name, &mut rng);
    }
}

fn encoded(message: &impl Encodable, version: i16) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.encode(&mut bytes, version).unwrap();
    bytes
}

fn populated_and_empty_ones_pass_and_are_consumed_exactly<M: Guarded + Encodable + Default>(
    version: i16,
    name: &str,
    rng: &mut Rng,
) {
    for bytes in [
        populated::<M>(version, rng),
        encoded(&M::default(), version),
    ] {
        let message = decode::<M>(bytes.clone().into(), version);
        assert_eq!(encoded(&message.expect(name), version), bytes, "{name}");
        for cut in (0..bytes.len()).rev().take(40) {
            let refusal = decode::<M>(bytes[..cut].to_vec().into(), version).err();
            assert!(
                matches!(refusal, Some(WireError::Truncated(_))),
                "{name} cut at {cut}"
            );
        }
    }
}

/// No mutation takes the decoder past the walk. Had it met a length that the walk did not check, it would abort or run out of bytes.
pub(crate) fn check_mutations<M: Guarded>(version: i16, name: &str, rng: &mut Rng) {
    let original = populated::<M>(version, rng);
    let patches: [&[u8]; 6] = [
        &[0],
        &[2],
        &[0x80],
        &[0xff; 4],
        &[0x7f, 0xff, 0xff, 0xff],
        &[0xff, 0xff, 0xff, 0xff, 0x07],
    ];
    for _ in 0..200 {
        let mut bytes = original.clone();
        for _ in 0..rng.usize(1..=2) {
            let (start, patch) = (rng.usize(..=bytes.len()), rng.choice(patches).unwrap());
            let end = bytes.len().min(start + rng.usize(..=patch.len()));
            bytes.splice(start..end, patch.iter().copied());
        }
        if let Err(WireError::Decode(cause)) = decode::<M>(bytes.into(), version) {
            let harmless = [
                "utf-8",
                "is negative (-1)",
                "is null",
                "is not valid for version",
            ];
            assert!(
                harmless.iter().any(|text| cause.contains(text)),
                "{name}: {cause}"
            );
        }
    }
}

#[test]
fn four_bytes_that_claim_two_billion_topics_are_an_error() {
    let body = Bytes::from_static(&[0x7f, 0xff, 0xff, 0xff]);
    assert_eq!(
        decode::<MetadataRequest>(body, 1),
        Err(WireError::Truncated("topics"))
    );
}

#[test]
fn elements_that_are_really_there_count_against_the_limit() {
    let mut body = (MESSAGE_ELEMENTS as i32 + 1).to_be_bytes().to_vec();
    body.resize(4 + 2 * (MESSAGE_ELEMENTS + 1), 0);
    assert_eq!(
        decode::<MetadataRequest>(body.into(), 1),
        Err(WireError::TooManyElements)
    );
}

#[test]
fn a_known_tag_must_be_as_large_as_it_claims() {
    let mut body = encoded(
        &FetchRequest::default().with_cluster_id(Some("id".into())),
        12,
    );
    let size = body.len() - 4;
    assert_eq!(body[size], 3);
    body[size] = 2;
    assert_eq!(
        decode::<FetchRequest>(body.into(), 12),
        Err(WireError::TagSize("cluster_id"))
    );
}

#[test]
fn trailing_bytes_are_ignored_and_an_unknown_version_is_not() {
    let request = MetadataRequest::default().with_topics(None);
    let body = Bytes::from([encoded(&request, 12), vec![0; 3]].concat());
    assert_eq!(decode(body.clone(), 12), Ok(request));
    assert!(matches!(
        decode::<MetadataRequest>(body, 99),
        Err(WireError::Version { .. })
    ));
}

#[test]
fn a_fetch_cannot_name_a_topic_that_is_far_longer_than_any() {
    use kafka_protocol::messages::fetch_request::FetchTopic;
    let decoded = |size: usize| {
        let topic = FetchTopic::default().with_topic(TopicName("t".repeat(size).into()));
        let request = FetchRequest::default().with_topics(vec![topic]);
        decode::<FetchRequest>(encoded(&request, 12).into(), 12)
    };
    assert!(decoded(512).is_ok());
    assert!(matches!(decoded(513), Err(WireError::LongText { .. })));
}

#[test]
fn a_tag_that_could_not_be_encoded_again_is_refused() {
    let with_tag = |last_byte| {
        let mut body = encoded(&ListGroupsRequest::default(), 3);
        body.splice(body.len() - 1.., [1, 0xff, 0xff, 0xff, 0xff, last_byte, 0]);
        (decode::<ListGroupsRequest>(body.clone().into(), 3), body)
    };
    let (largest, body) = with_tag(0x07);
    assert_eq!(encoded(&largest.unwrap(), 3), body);
    assert_eq!(with_tag(0x0f).0, Err(WireError::TagNumber(u32::MAX)));
}
