//! The guard, with every message that it knows at every version.
//!
//! What it passes must decode in memory that is proportional to its bytes. The decoder may then refuse
//! only for a reason that has nothing to do with a length, and what decodes must survive a round trip.

use bytes::Bytes;
use doppel_net::share::{
    DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsResponse, ShareAcknowledgeRequest,
    ShareAcknowledgeResponse, ShareFetchRequest, ShareFetchResponse,
};
use doppel_net::{Guarded, WireError, decode, populated};
use fastrand::Rng;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, VersionRange};

use crate::{Part, holding_at_most};

pub const PARTS: &[Part] = &[Part::new(seeds, check)];

/// The costliest thing on the wire is an unknown tag of two bytes, which begins a tree of its own.
const HELD_FOR_EACH_BYTE: usize = 256;

/// `None` if it decodes, but holds a null that its version cannot write.
type Recoded = Result<Option<Vec<u8>>, WireError>;

struct Kind {
    name: &'static str,
    versions: VersionRange,
    sample: fn(i16, &mut Rng) -> Vec<u8>,
    recode: fn(Bytes, i16) -> Recoded,
}

macro_rules! kinds {
    ($($name:ident)*) => {
        const KINDS: &[Kind] = &[$(Kind {
            name: stringify!($name),
            versions: <$name as kafka_protocol::protocol::Message>::VERSIONS,
            sample: populated::<$name>,
            recode: recode::<$name>,
        }),*];
    };
}

kinds! {
    AddOffsetsToTxnRequest AddPartitionsToTxnRequest AddPartitionsToTxnResponse
    AlterClientQuotasRequest AlterClientQuotasResponse AlterConfigsRequest AlterConfigsResponse
    AlterPartitionReassignmentsRequest AlterPartitionReassignmentsResponse
    AlterShareGroupOffsetsRequest AlterShareGroupOffsetsResponse AlterUserScramCredentialsRequest
    AlterUserScramCredentialsResponse ApiVersionsRequest ApiVersionsResponse
    ConsumerGroupDescribeRequest ConsumerGroupDescribeResponse ConsumerGroupHeartbeatRequest
    CreateAclsRequest CreateAclsResponse CreatePartitionsRequest CreatePartitionsResponse
    CreateTopicsRequest CreateTopicsResponse DeleteAclsRequest DeleteAclsResponse
    DeleteGroupsRequest DeleteGroupsResponse DeleteRecordsRequest DeleteRecordsResponse
    DeleteShareGroupOffsetsRequest DeleteShareGroupOffsetsResponse DeleteTopicsRequest
    DeleteTopicsResponse DescribeAclsRequest DescribeAclsResponse DescribeClientQuotasRequest
    DescribeClientQuotasResponse DescribeClusterRequest DescribeClusterResponse
    DescribeConfigsRequest DescribeConfigsResponse DescribeGroupsRequest DescribeGroupsResponse
    DescribeLogDirsRequest DescribeLogDirsResponse DescribeProducersRequest DescribeQuorumRequest
    DescribeQuorumResponse DescribeTopicPartitionsRequest DescribeTopicPartitionsResponse
    DescribeTransactionsRequest DescribeUserScramCredentialsRequest
    DescribeUserScramCredentialsResponse ElectLeadersRequest ElectLeadersResponse EndTxnRequest
    FetchRequest FetchResponse FindCoordinatorRequest FindCoordinatorResponse HeartbeatRequest
    IncrementalAlterConfigsRequest IncrementalAlterConfigsResponse InitProducerIdRequest
    InitProducerIdResponse JoinGroupRequest LeaveGroupRequest LeaveGroupResponse
    ListConfigResourcesRequest ListConfigResourcesResponse ListGroupsRequest ListGroupsResponse
    ListOffsetsRequest ListOffsetsResponse ListPartitionReassignmentsRequest
    ListPartitionReassignmentsResponse ListTransactionsRequest MetadataRequest MetadataResponse
    OffsetCommitRequest OffsetCommitResponse OffsetDeleteRequest OffsetDeleteResponse
    OffsetFetchRequest OffsetFetchResponse OffsetForLeaderEpochRequest OffsetForLeaderEpochResponse
    ProduceRequest ProduceResponse SaslAuthenticateRequest SaslAuthenticateResponse
    SaslHandshakeRequest SaslHandshakeResponse ShareGroupDescribeRequest ShareGroupDescribeResponse
    ShareGroupHeartbeatRequest SyncGroupRequest TxnOffsetCommitRequest UnregisterBrokerRequest
    UnregisterBrokerResponse UpdateFeaturesRequest UpdateFeaturesResponse WriteTxnMarkersRequest
    WriteTxnMarkersResponse
    DescribeShareGroupOffsetsRequest DescribeShareGroupOffsetsResponse ShareAcknowledgeRequest
    ShareAcknowledgeResponse ShareFetchRequest ShareFetchResponse
}

fn recode<M: Guarded + Encodable>(body: Bytes, version: i16) -> Recoded {
    let limit = 4096 + HELD_FOR_EACH_BYTE * body.len();
    let message = holding_at_most(limit, || decode::<M>(body, version))?;
    let mut bytes = Vec::new();
    Ok(message.encode(&mut bytes, version).ok().map(|()| bytes))
}

fn seeds() -> Vec<Vec<u8>> {
    require_every_shape();
    let (mut seeds, mut rng) = (Vec::new(), Rng::with_seed(1));
    for (kind, number) in KINDS.iter().zip(0u8..) {
        for version in kind.versions.min..=kind.versions.max {
            seeds.push(
                [
                    vec![number, version as u8],
                    (kind.sample)(version, &mut rng),
                ]
                .concat(),
            );
        }
    }
    seeds
}

fn require_every_shape() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../net/src/guard/apis");
    let declared = regex::Regex::new(r"(\w+(Request|Response)) \{").unwrap();
    for file in std::fs::read_dir(folder).unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        for found in declared.captures_iter(&text) {
            let name = &found[1];
            let is_listed = KINDS.iter().any(|kind| kind.name == name);
            assert!(is_listed, "add {name} to fuzz/src/messages.rs");
        }
    }
}

fn check(input: &[u8]) -> bool {
    let [kind, version, body @ ..] = input else {
        return false;
    };
    let kind = &KINDS[usize::from(*kind) % KINDS.len()];
    let (name, version) = (kind.name, i16::from(*version));
    match (kind.recode)(Bytes::copy_from_slice(body), version) {
        Ok(None) => true,
        Ok(Some(encoded)) => {
            let again = (kind.recode)(encoded.clone().into(), version);
            assert_eq!(again, Ok(Some(encoded)), "{name} v{version}");
            true
        }
        Err(WireError::Decode(cause)) => {
            assert!(is_harmless(&cause), "{name} v{version}: {cause}");
            false
        }
        Err(_) => false,
    }
}

/// Whether a refusal of the decoder's is about something that the guard does not look at.
pub fn is_harmless(cause: &str) -> bool {
    let harmless = [
        "utf-8",
        "is negative (-1)",
        "is null",
        "is not valid for version",
    ];
    harmless.iter().any(|text| cause.contains(text))
}
