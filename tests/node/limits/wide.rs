//! Requests with as many elements as a message may have. Decoded and answered, each element takes many
//! times its size on the wire.

use anyhow::ensure;
use doppel_runtime::limits::MESSAGE_ELEMENTS;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};

use super::*;
use crate::groups::calls::{commit_request, coordinating, group_id};
use crate::rig::calls::*;
use crate::rig::eventually;
use crate::rig::wire::encode;

/// For one request, whatever it asks.
const CAP: usize = 1280;
/// Plain numbers count as one element for each sixteen.
const NUMBERS: usize = 16;
/// Room for the elements around the wide array.
const WIDTH: usize = MESSAGE_ELEMENTS - 2;

fn names<T: From<StrBytes>>() -> Vec<T> {
    (0..WIDTH).map(|it| text(&it.to_string()).into()).collect()
}

fn each<N: From<StrBytes>, T>(make: impl Fn(N) -> T) -> Vec<T> {
    names().into_iter().map(make).collect()
}

fn indexes() -> impl Iterator<Item = i32> {
    0..WIDTH as i32
}

fn numbers() -> Vec<i32> {
    (0..(NUMBERS * WIDTH) as i32).collect()
}

/// The request gets an answer, or its connection is closed for a limit. The node goes on either way.
fn survives<R: Request>(version: i16, request: R) {
    let node = Capped::with(CAP, crate::authorization::site::guarded);
    let mut wire = coordinating(node.wire());
    wire.create_topic("t", 1);
    node.wire().transactional("w");
    wire.send_bytes(&framed(&encode(version, &request)));
    drop(request);
    if let Err(error) = wire.receive_frame() {
        assert!(wire.is_closed(), "{error}");
        eventually("the log names the limit", || {
            ensure!(
                node.log()?
                    .contains(&format!("limit of {MESSAGE_ELEMENTS} elements"))
            );
            Ok(())
        });
    }
    assert_eq!(node.wire().topic("t").error_code, 0);
}

fn add_partitions(indexes: Vec<i32>) -> AddPartitionsToTxnRequest {
    let topic = add_partitions_to_txn_request::AddPartitionsToTxnTopic::default();
    AddPartitionsToTxnRequest::default()
        .with_v3_and_below_transactional_id(text("w").into())
        .with_v3_and_below_topics(vec![topic.with_name(name("t")).with_partitions(indexes)])
}

fn write_markers(indexes: Vec<i32>) -> WriteTxnMarkersRequest {
    let topic = write_txn_markers_request::WritableTxnMarkerTopic::default();
    let topic = topic.with_name(name("t")).with_partition_indexes(indexes);
    let marker = write_txn_markers_request::WritableTxnMarker::default().with_topics(vec![topic]);
    WriteTxnMarkersRequest::default().with_markers(vec![marker])
}

fn describe_partitions(indexes: Vec<i32>) -> DescribeProducersRequest {
    let topic = describe_producers_request::TopicRequest::default().with_name(name("t"));
    DescribeProducersRequest::default().with_topics(vec![topic.with_partition_indexes(indexes)])
}

macro_rules! widest {
    ($($test:ident: $version:literal, $request:expr;)*) => {
        $(#[test]
        #[ignore = "takes a million elements"]
        fn $test() {
            survives($version, $request);
        })*
    };
}

widest! {
    metadata: 12, MetadataRequest::default().with_topics(Some(each(|it| {
        metadata_request::MetadataRequestTopic::default().with_name(Some(it))
    })));
    produce: 12, produce_request("t", indexes().map(|it| (it, Vec::new())));
    fetch: 12, fetch_request("t", indexes().map(|it| (it, 0)));
    list_offsets: 6, list_offsets_request("t", &Vec::from_iter(indexes()), -1);
    find_coordinator: 4, FindCoordinatorRequest::default().with_coordinator_keys(names());
    offset_commit: 9, commit_request("g", "t", &Vec::from_iter(indexes().map(|it| (it, 0))));
    offset_fetch_of_partitions: 7, OffsetFetchRequest::default()
        .with_group_id(group_id("g"))
        .with_topics(Some(vec![offset_fetch_request::OffsetFetchRequestTopic::default()
            .with_name(name("t"))
            .with_partition_indexes(numbers())]));
    offset_fetch_of_groups: 8, OffsetFetchRequest::default().with_groups(each(|it| {
        offset_fetch_request::OffsetFetchRequestGroup::default().with_group_id(it)
    }));
    describe_groups: 5, DescribeGroupsRequest::default().with_groups(names());
    consumer_group_describe: 0, ConsumerGroupDescribeRequest::default().with_group_ids(names());
    delete_groups: 2, DeleteGroupsRequest::default().with_groups_names(names());
    leave_group: 5, LeaveGroupRequest::default().with_group_id(group_id("g")).with_members(each(|it| {
        leave_group_request::MemberIdentity::default().with_member_id(it)
    }));
    heartbeat_of_owned_partitions: 1, ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group_id("g"))
        .with_member_id(text("m"))
        .with_member_epoch(1)
        .with_topic_partitions(Some(vec![consumer_group_heartbeat_request::TopicPartitions::default()
            .with_partitions(numbers())]));
    add_partitions_to_txn: 3, add_partitions(indexes().collect());
    add_partitions_to_txn_of_numbers: 3, add_partitions(numbers());
    write_txn_markers: 1, write_markers(indexes().skip(1).collect());
    write_txn_markers_of_numbers: 1, write_markers(numbers());
    describe_producers: 0, describe_partitions(indexes().collect());
    describe_producers_of_numbers: 0, describe_partitions(numbers());
    describe_transactions: 0, DescribeTransactionsRequest::default().with_transactional_ids(names());
    share_group_describe: 1, ShareGroupDescribeRequest::default().with_group_ids(names());
    delete_topics: 5, DeleteTopicsRequest::default().with_topic_names(names());
    incremental_alter_configs: 1, IncrementalAlterConfigsRequest::default().with_resources(each(|it| {
        incremental_alter_configs_request::AlterConfigsResource::default().with_resource_name(it)
    }));
    offset_for_leader_epoch: 4, OffsetForLeaderEpochRequest::default().with_topics(vec![
        offset_for_leader_epoch_request::OffsetForLeaderTopic::default()
            .with_topic(name("t"))
            .with_partitions(vec![Default::default(); WIDTH]),
    ]);
    describe_configs: 4, DescribeConfigsRequest::default().with_resources(each(|it| {
        (describe_configs_request::DescribeConfigsResource::default().with_resource_name(it))
            .with_resource_type(doppel_net::GROUP_RESOURCE)
            .with_configuration_keys(None)
    }));
    describe_topic_partitions: 0, DescribeTopicPartitionsRequest::default().with_topics(each(|it| {
        describe_topic_partitions_request::TopicRequest::default().with_name(it)
    }));
    describe_log_dirs: 4, DescribeLogDirsRequest::default().with_topics(Some(vec![
        describe_log_dirs_request::DescribableLogDirTopic::default()
            .with_topic(name("t"))
            .with_partitions(numbers()),
    ]));
    list_partition_reassignments: 0, ListPartitionReassignmentsRequest::default().with_topics(Some(vec![
        list_partition_reassignments_request::ListPartitionReassignmentsTopics::default()
            .with_name(name("t"))
            .with_partition_indexes(numbers()),
    ]));
    create_topics: 7, CreateTopicsRequest::default().with_topics(each(|it| {
        create_topics_request::CreatableTopic::default().with_name(it)
    }));
    delete_records: 2, DeleteRecordsRequest::default().with_topics(vec![
        delete_records_request::DeleteRecordsTopic::default().with_name(name("t")).with_partitions(
            Vec::from_iter(indexes().map(|it| {
                delete_records_request::DeleteRecordsPartition::default().with_partition_index(it)
            })),
        ),
    ]);
    describe_users: 0, DescribeUserScramCredentialsRequest::default().with_users(Some(each(|it| {
        describe_user_scram_credentials_request::UserName::default().with_name(it)
    })));
}

#[test]
#[ignore = "takes a million elements"]
fn a_message_may_have_a_million_elements() {
    let node = Capped::at(CAP);
    assert_edge(MESSAGE_ELEMENTS, [true, false], |count| {
        let request = ListGroupsRequest::default().with_states_filter(vec![text(""); count]);
        node.wire().try_call(4, &request).is_ok()
    });
}
