use kafka_protocol::messages as theirs;

use super::*;
use crate::guard::tests::check_mutations;
use crate::{decode, encode_response, populated};

fn encoded(message: &impl Encodable, version: i16) -> Bytes {
    let mut bytes = Vec::new();
    message.encode(&mut bytes, version).unwrap();
    assert_eq!(message.compute_size(version).unwrap(), bytes.len());
    bytes.into()
}

/// `kafka-protocol` judges the first version. Real brokers and clients judge the second, in `tests/`.
fn check<Ours: Guarded + Encodable + PartialEq + std::fmt::Debug, Theirs: Decodable + Encodable>() {
    let (mut rng, name) = (fastrand::Rng::with_seed(1), std::any::type_name::<Ours>());
    for version in Ours::VERSIONS.min..=Ours::VERSIONS.max {
        let ours: Ours = decode(populated::<Ours>(version, &mut rng).into(), version).unwrap();
        let bytes = encoded(&ours, version);
        assert_eq!(decode(bytes.clone(), version), Ok(ours));
        if version == Ours::VERSIONS.min {
            let theirs = Theirs::decode(&mut bytes.clone(), version).unwrap();
            assert_eq!(encoded(&theirs, version), bytes, "{name}");
        }
        check_mutations::<Ours>(version, name, &mut rng);
    }
}

#[test]
fn the_messages_agree_with_kafka_protocol_and_withstand_mutations() {
    check::<ShareFetchRequest, theirs::ShareFetchRequest>();
    check::<ShareFetchResponse, theirs::ShareFetchResponse>();
    check::<ShareAcknowledgeRequest, theirs::ShareAcknowledgeRequest>();
    check::<ShareAcknowledgeResponse, theirs::ShareAcknowledgeResponse>();
    check::<DescribeShareGroupOffsetsRequest, theirs::DescribeShareGroupOffsetsRequest>();
    check::<DescribeShareGroupOffsetsResponse, theirs::DescribeShareGroupOffsetsResponse>();
}

#[test]
fn a_fetch_response_lends_its_records_to_its_frame() {
    let mut rng = fastrand::Rng::with_seed(1);
    let sample = populated::<ShareFetchResponse>(2, &mut rng);
    let mut response: ShareFetchResponse = decode(sample.into(), 2).unwrap();
    let records = Bytes::from(vec![7; 4096]);
    response.topics[0].partitions[0].records = Records(vec![records.clone()]);
    let frame = response.frame(9, 2);
    assert!(frame.iter().any(|it| it.as_ptr() == records.as_ptr()));
    assert_eq!(frame.concat(), encode_response(9, 2, &response).unwrap());
}
