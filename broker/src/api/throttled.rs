//! Where a response carries its throttle time. `kafka-protocol` has no trait for that field.

use doppel_net::share::DescribeShareGroupOffsetsResponse;
use kafka_protocol::messages::*;

pub(super) trait Throttled {
    /// A version that lacks the field leaves it out.
    fn set_throttle_time_ms(&mut self, ms: i32);
}

macro_rules! throttled {
    ($($response:ident)*) => {$(
        impl Throttled for $response {
            fn set_throttle_time_ms(&mut self, ms: i32) {
                self.throttle_time_ms = ms;
            }
        }
    )*};
}

throttled! {
    AddOffsetsToTxnResponse AddPartitionsToTxnResponse AlterClientQuotasResponse
    AlterConfigsResponse AlterPartitionReassignmentsResponse AlterReplicaLogDirsResponse
    AlterUserScramCredentialsResponse ApiVersionsResponse ConsumerGroupDescribeResponse
    ConsumerGroupHeartbeatResponse CreateAclsResponse CreatePartitionsResponse CreateTopicsResponse
    DeleteAclsResponse DeleteGroupsResponse DeleteRecordsResponse DeleteTopicsResponse
    DescribeAclsResponse DescribeClientQuotasResponse DescribeClusterResponse
    DescribeConfigsResponse DescribeGroupsResponse DescribeLogDirsResponse
    DescribeProducersResponse DescribeTopicPartitionsResponse DescribeTransactionsResponse
    DescribeUserScramCredentialsResponse ElectLeadersResponse EndTxnResponse
    FindCoordinatorResponse HeartbeatResponse IncrementalAlterConfigsResponse
    InitProducerIdResponse JoinGroupResponse LeaveGroupResponse ListConfigResourcesResponse
    ListGroupsResponse ListOffsetsResponse ListPartitionReassignmentsResponse
    ListTransactionsResponse MetadataResponse OffsetCommitResponse OffsetDeleteResponse
    OffsetFetchResponse OffsetForLeaderEpochResponse SyncGroupResponse TxnOffsetCommitResponse
    UnregisterBrokerResponse UpdateFeaturesResponse
    AlterShareGroupOffsetsResponse DeleteShareGroupOffsetsResponse DescribeShareGroupOffsetsResponse
    ShareGroupDescribeResponse ShareGroupHeartbeatResponse
}

impl Throttled for WriteTxnMarkersResponse {
    fn set_throttle_time_ms(&mut self, _: i32) {}
}

impl Throttled for DescribeQuorumResponse {
    fn set_throttle_time_ms(&mut self, _: i32) {}
}
