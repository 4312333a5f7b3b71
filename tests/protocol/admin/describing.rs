//! What Metadata, DescribeTopicPartitions and DescribeLogDirs say of topics.

use doppel_runtime::TopicId;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    ApiKey, DescribeClusterRequest, DescribeLogDirsRequest, DescribeTopicPartitionsRequest,
    MetadataRequest,
};

use super::calls::{broker_id, look_up};
use crate::Broker;
use crate::protocol::versions::advertised;
use crate::rig::batch;
use crate::rig::calls::{metadata_request, name};

const TOPIC_OPERATIONS: i32 = 3576;
const CLUSTER_OPERATIONS: i32 = 8096;
const NOT_ASKED: i32 = i32::MIN;

fn partitions_request(
    topics: &[&str],
    limit: i32,
    from: Option<(&str, i32)>,
) -> DescribeTopicPartitionsRequest {
    let topics = topics
        .iter()
        .map(|it| TopicRequest::default().with_name(name(it)));
    let cursor = from.map(|(topic, index)| {
        Cursor::default()
            .with_topic_name(name(topic))
            .with_partition_index(index)
    });
    DescribeTopicPartitionsRequest::default()
        .with_topics(topics.collect())
        .with_response_partition_limit(limit)
        .with_cursor(cursor)
}

#[test]
fn every_operation_is_authorized_for_a_client_that_asks() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.create_topic("a-operations", 1);
    for topic in ["a-operations", "a-missing"] {
        let request = metadata_request(topic)
            .with_include_topic_authorized_operations(true)
            .with_include_cluster_authorized_operations(true);
        let response = wire.call(10, &request);
        assert_eq!(response.cluster_authorized_operations, CLUSTER_OPERATIONS);
        assert_eq!(
            response.topics[0].topic_authorized_operations,
            TOPIC_OPERATIONS
        );
        assert_eq!(
            look_up(&mut wire, topic).topic_authorized_operations,
            NOT_ASKED
        );
    }
    for (asks, operations) in [(true, CLUSTER_OPERATIONS), (false, NOT_ASKED)] {
        let request =
            DescribeClusterRequest::default().with_include_cluster_authorized_operations(asks);
        assert_eq!(
            wire.call(2, &request).cluster_authorized_operations,
            operations
        );
    }
    assert!(look_up(&mut wire, "__transaction_state").is_internal);
}

#[test]
fn a_topic_id_in_metadata_hides_the_names_and_is_refused_before_version_12() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.create_topic("a-hidden", 1);
    let by_name = MetadataRequestTopic::default().with_name(Some(name("a-hidden")));
    let by_id = by_name.clone().with_topic_id(TopicId::random().0);
    let request = MetadataRequest::default().with_topics(Some(vec![by_name, by_id]));
    for (version, codes, brokers) in [
        (11, vec![InvalidRequest; 2], 0),
        (12, vec![UnknownTopicId], 1),
    ] {
        let response = wire.call(version, &request);
        let found = Vec::from_iter(response.topics.iter().map(|it| it.error_code));
        assert_eq!(found, Vec::from_iter(codes.iter().map(|it| it.code())));
        assert_eq!(response.brokers.len(), brokers);
    }
}

#[test]
fn partitions_are_described_in_pages_sorted_by_topic() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    assert_eq!(
        advertised(&mut wire, ApiKey::DescribeTopicPartitions),
        0..=0
    );
    wire.create_topic("a-page-1", 3);
    wire.create_topic("a-page-3", 2);
    let topics = ["a-page-3", "a-page-2", "a-page-1", "a-page-1", "a-page-4!"];
    let mut page = |topics: &[&str], limit, from| {
        let response = wire.call(0, &partitions_request(topics, limit, from));
        let mut words = Vec::from_iter(response.topics.iter().map(|topic| {
            let indexes = Vec::from_iter(topic.partitions.iter().map(|it| it.partition_index));
            format!(
                "{}:{}:{indexes:?}",
                topic.name.as_ref().unwrap().0,
                topic.error_code
            )
        }));
        let next = response.next_cursor;
        words.extend(next.map(|it| format!("next={}:{}", it.topic_name.0, it.partition_index)));
        words.join(" ").replace("a-page-", "")
    };
    assert_eq!(
        page(&topics, 9, None),
        "1:0:[0, 1, 2] 2:3:[] 3:0:[0, 1] 4!:17:[]"
    );
    assert_eq!(page(&topics, -5, None), "1:0:[0] next=1:1");
    assert_eq!(
        page(&topics, 2, Some(("a-page-1", 1))),
        "1:0:[1, 2] next=2:0"
    );
    assert_eq!(
        page(&topics, 1, Some(("a-page-1", 7))),
        "1:0:[] 2:3:[] 3:0:[0] next=3:1"
    );
    assert_eq!(
        page(&[], 3, Some(("a-page-1", 1))),
        "1:0:[1, 2] 3:0:[0] next=3:1"
    );
    for cursor in [("a-page-1", -1), ("a-page-3", 0)] {
        assert_eq!(page(&["a-page-1"], 9, Some(cursor)), "1:42:[]");
    }

    let (here, id) = (
        broker_id(&mut wire),
        look_up(&mut wire, "a-page-1").topic_id,
    );
    let topic = wire
        .call(0, &partitions_request(&["a-page-1"], 1, None))
        .topics
        .remove(0);
    assert_eq!(
        (topic.topic_id, topic.topic_authorized_operations),
        (id, TOPIC_OPERATIONS)
    );
    let partition = &topic.partitions[0];
    assert_eq!((partition.leader_id, partition.leader_epoch), (here, 0));
    assert_eq!(
        [&partition.replica_nodes, &partition.isr_nodes],
        [&[here]; 2]
    );
    assert_eq!(partition.eligible_leader_replicas, Some(vec![]));
}

#[test]
fn log_dirs_give_each_partitions_bytes_at_every_version() {
    let broker = Broker::start();
    let (mut wire, topic) = (broker.wire(), "a-sized");
    wire.create_topic(topic, 3);
    let sent = batch::plain(&["a", "b"]);
    wire.append(topic, 1, &sent);
    wire.append(topic, 1, &sent);
    let asked = |topic, partitions: &[i32]| {
        DescribableLogDirTopic::default()
            .with_topic(name(topic))
            .with_partitions(partitions.to_vec())
    };
    let some = vec![asked(topic, &[1, 1, 9, -1]), asked("a-missing", &[0])];
    let bytes = 2 * sent.len() as i64;
    for version in advertised(&mut wire, ApiKey::DescribeLogDirs) {
        for (topics, expected) in [
            (None, &[(0, 0), (1, bytes), (2, 0)][..]),
            (Some(some.clone()), &[(1, bytes)]),
            (Some(vec![]), &[]),
        ] {
            let request = DescribeLogDirsRequest::default().with_topics(topics);
            let results = wire.call(version, &request).results;
            let [folder] = &results[..] else {
                panic!("{results:?}")
            };
            assert!(
                folder.error_code == 0 && folder.log_dir.starts_with('/'),
                "{folder:?}"
            );
            assert_eq!(
                (1..=folder.total_bytes).contains(&folder.usable_bytes),
                version >= 4
            );
            let ours = folder.topics.iter().filter(|it| it.name.as_str() == topic);
            let partitions = ours.flat_map(|it| &it.partitions);
            let mut sizes =
                Vec::from_iter(partitions.map(|it| (it.partition_index, it.partition_size)));
            sizes.sort_unstable();
            assert_eq!(sizes, expected, "v{version}");
        }
    }
}
