use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use doppel_net::*;
use doppel_runtime::{NodeId, Offset, TokioNetwork, TopicId};
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult,
};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::metadata_response::{
    MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::*;

use crate::scripted::*;

async fn connect(bootstrap: &str) -> Result<Cluster<TokioNetwork>, ClientError> {
    Cluster::connect(bootstrap, &ClientOptions::default(), None).await
}

/// A cluster "c" whose broker 1 is `leader`, reached through another address.
async fn led_by(leader: String) -> Cluster<TokioNetwork> {
    let listing = metadata("c", &[leader]);
    connect(&broker(KAFKA_2_1, move |head, _| answer(head, &listing)))
        .await
        .unwrap()
}

/// Gives each partition its index as its offset, and each fetch its own offset as its records.
fn echo(head: &RequestHead, body: Bytes) -> Option<Bytes> {
    match head.api_key {
        LIST_OFFSETS => {
            let request: ListOffsetsRequest = decode(body, head.version).unwrap();
            assert_eq!((request.replica_id.0, request.isolation_level), (-1, 1));
            let topics = request.topics.into_iter().rev().map(|topic| {
                let partitions = topic.partitions.iter().map(|asked| {
                    let index = asked.partition_index;
                    ListOffsetsPartitionResponse::default()
                        .with_partition_index(index)
                        .with_offset(index.into())
                });
                ListOffsetsTopicResponse::default()
                    .with_partitions(partitions.collect())
                    .with_name(topic.name)
            });
            answer(
                head,
                &ListOffsetsResponse::default().with_topics(topics.collect()),
            )
        }
        FETCH => {
            let request: FetchRequest = decode(body, head.version).unwrap();
            let (topic, asked) = (&request.topics[0], &request.topics[0].partitions[0]);
            assert!(topic.topic.as_str() == "t" || !topic.topic_id.is_nil());
            let records = vec![asked.fetch_offset.to_string().into()];
            let partitions = vec![PartitionReply {
                index: asked.partition,
                high_watermark: Offset(9),
                records,
                ..Default::default()
            }];
            let topics = vec![TopicReply {
                partitions,
                ..Default::default()
            }];
            let reply = FetchReply {
                topics,
                ..Default::default()
            };
            Some(
                encode_fetch_response(head.correlation_id, head.version, &reply)
                    .concat()
                    .into(),
            )
        }
        DESCRIBE_CONFIGS => {
            let request: DescribeConfigsRequest = decode(body, head.version).unwrap();
            let results = request.resources.into_iter().rev().map(|resource| {
                assert_eq!(resource.configuration_keys, None);
                let setting = DescribeConfigsResourceResult::default()
                    .with_value(Some(resource.resource_name.clone()))
                    .with_config_source(4);
                DescribeConfigsResult::default()
                    .with_resource_name(resource.resource_name)
                    .with_configs(vec![setting])
            });
            answer(
                head,
                &DescribeConfigsResponse::default().with_results(results.collect()),
            )
        }
        _ => answer(head, &metadata("c", &[])),
    }
}

#[tokio::test]
async fn metadata_is_plain_and_sorted_and_creates_no_topic() {
    for (apis, has_ids) in [(KAFKA_2_1, false), (NEWER_THAN_US, true)] {
        let id = TopicId::random();
        let address = broker(apis, move |head, body| {
            assert!(
                !decode::<MetadataRequest>(body, head.version)
                    .unwrap()
                    .allow_auto_topic_creation
            );
            let partition = |(index, leader): (i32, i32)| {
                MetadataResponsePartition::default()
                    .with_partition_index(index)
                    .with_leader_id(leader.into())
            };
            let topic = |name: &'static str| {
                MetadataResponseTopic::default()
                    .with_name(Some(TopicName(name.into())))
                    .with_topic_id(id.0)
                    .with_partitions([(1, -1), (0, 0)].map(partition).into())
            };
            answer(
                head,
                &metadata("c", &[]).with_topics(vec![topic("z"), topic("a")]),
            )
        });
        let metadata = connect(&address)
            .await
            .unwrap()
            .metadata(Some(&["a".into()]))
            .await
            .unwrap();
        let topic = metadata.topic("a").unwrap();
        assert_eq!(topic.id, if has_ids { id } else { TopicId::default() });
        let leaders: Vec<_> = topic
            .partitions
            .iter()
            .map(|partition| partition.leader)
            .collect();
        assert_eq!(leaders, [Some(NodeId(0)), None]);
    }
}

#[tokio::test]
async fn a_dead_bootstrap_broker_is_passed_over_for_a_known_one() {
    let (_socket, closed) = closed_port();
    let survivor = broker(KAFKA_2_1, echo);
    let dead = Arc::new(AtomicBool::new(false));
    let (is_dead, listing) = (dead.clone(), metadata("c", std::slice::from_ref(&survivor)));
    let first = broker(KAFKA_2_1, move |head, _| {
        answer(head, &listing).filter(|_| !is_dead.load(SeqCst))
    });
    let mut cluster = connect(&format!("{closed}, PLAINTEXT://{first}"))
        .await
        .unwrap();
    assert_eq!(cluster.any().await.unwrap().address(), first);

    dead.store(true, SeqCst);
    assert_eq!(cluster.metadata(None).await.unwrap().cluster_id, "c");
    assert_eq!(cluster.any().await.unwrap().address(), survivor);
}

#[tokio::test]
async fn another_cluster_is_refused_at_connect_at_a_broker_and_in_any_later_answer() {
    let stranger = broker(KAFKA_2_1, |head, _| answer(head, &metadata("other", &[])));
    let rebuilt = AtomicBool::new(false);
    let fickle = broker(KAFKA_2_1, move |head, _| {
        answer(
            head,
            &metadata(
                if rebuilt.swap(true, SeqCst) {
                    "other"
                } else {
                    "c"
                },
                &[],
            ),
        )
    });
    for error in [
        Cluster::<TokioNetwork>::connect(&stranger, &ClientOptions::default(), Some("c".into()))
            .await
            .err(),
        led_by(stranger).await.broker(NodeId(1)).await.err(),
        connect(&fickle).await.unwrap().metadata(None).await.err(),
    ] {
        let message = error.unwrap().to_string();
        assert!(
            message.contains("cluster other, not to the expected cluster c"),
            "{message}"
        );
    }
}

#[tokio::test]
async fn reads_answer_in_the_order_asked_at_old_and_new_versions() {
    for apis in [KAFKA_2_1, NEWER_THAN_US] {
        let leader = broker(apis, echo);
        let topics: Vec<_> = (0..1001).map(|index| format!("t{index}")).collect();
        let configs = connect(&leader)
            .await
            .unwrap()
            .topic_configs(&topics)
            .await
            .unwrap();
        assert!(
            configs
                .iter()
                .map(|topic| topic.configs[0].value.as_ref().unwrap())
                .eq(&topics)
        );
        assert_eq!(configs[0].configs[0].source, ConfigSource::StaticBroker);

        let mut cluster = led_by(leader).await;
        let asked = [("b", 2), ("a", 7), ("b", 1), ("a", 7)];
        let listed = cluster
            .list_offsets(NodeId(1), &asked, LATEST, Isolation::ReadCommitted)
            .await
            .unwrap();
        assert!(listed.iter().map(|listed| listed.offset.0).eq([2, 7, 1, 7]));

        for topic_id in [TopicId::default(), TopicId::random()] {
            let (isolation, max_wait) = (Isolation::default(), Duration::ZERO);
            let from = FetchFrom {
                topic: "t",
                topic_id,
                partition: 3,
                offset: Offset(5),
                isolation,
                max_bytes: 1,
                max_wait,
            };
            let fetched = cluster.fetch(NodeId(1), &from).await.unwrap();
            assert_eq!(
                (&fetched.records[..], fetched.high_watermark),
                (&b"5"[..], Offset(9))
            );
        }
        assert!(matches!(
            cluster.broker(NodeId(2)).await,
            Err(ClientError::UnknownBroker(_))
        ));
    }
}

#[tokio::test]
async fn a_read_survives_a_connection_that_the_broker_closed() {
    let closed_once = AtomicBool::new(false);
    let leader = broker(KAFKA_2_1, move |head, body| {
        echo(head, body).filter(|_| head.api_key != LIST_OFFSETS || closed_once.swap(true, SeqCst))
    });
    let mut cluster = led_by(leader).await;
    let listed = cluster
        .list_offsets(NodeId(1), &[("t", 4)], EARLIEST, Isolation::ReadCommitted)
        .await;
    assert_eq!(listed.unwrap()[0].offset, Offset(4));
}
