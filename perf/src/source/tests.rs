use doppel_net::{ClientOptions, Cluster, Connection, EARLIEST, FetchFrom, Isolation, LATEST};
use doppel_runtime::{NodeId, Offset, TokioNetwork};
use doppel_storage::batch;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

use super::*;

const BROKER: NodeId = NodeId(1);

async fn started(batch_bytes: usize) -> (Source, Cluster<TokioNetwork>) {
    let replay = Arc::new(Replay::prepare(2_000_000, 3, batch_bytes).unwrap());
    let source = Source::start(&replay, None).unwrap();
    let cluster = Cluster::connect(&source.address(), &ClientOptions::default(), None).await;
    (source, cluster.unwrap())
}

fn from(replay: &Replay, partition: i32, offset: Offset, max_bytes: usize) -> FetchFrom<'static> {
    let (isolation, max_wait) = (Isolation::ReadUncommitted, Duration::from_millis(1));
    FetchFrom {
        topic: TOPIC,
        topic_id: replay.topic_id,
        partition,
        offset,
        isolation,
        max_bytes,
        max_wait,
    }
}

#[tokio::test]
async fn a_consumer_reads_sound_batches_at_consecutive_offsets() {
    // Copied into the response, written from the ring, and sent from the file.
    for batch_bytes in [300, 4000, 100_000] {
        let (mut source, mut cluster) = started(batch_bytes).await;
        let replay = source.replay();
        for partition in 0..replay.partitions {
            let mut next = Offset(0);
            while next < replay.end_offset() {
                let fetched = cluster
                    .fetch(BROKER, &from(replay, partition, next, 250_000))
                    .await;
                let records = fetched.unwrap().records;
                assert!((1..=250_000).contains(&records.len()));
                for (_, bytes) in batch::split(records).map(Result::unwrap) {
                    let header = batch::check(&bytes).unwrap().header;
                    assert_eq!(header.base_offset, next);
                    next = header.next_offset();
                }
            }
        }
        assert_eq!(source.served_bytes(), replay.total_bytes());
        source.stop().unwrap();
    }
}

#[tokio::test]
async fn the_first_batch_comes_whole_and_the_end_is_empty() {
    let (source, mut cluster) = started(100_000).await;
    let (replay, end) = (source.replay(), source.replay().end_offset());
    let mut fetch = async |offset| {
        let fetched = cluster
            .fetch(BROKER, &from(replay, 0, offset, 1))
            .await
            .unwrap();
        (fetched.error_code, fetched.records.len())
    };
    assert_eq!(fetch(Offset(5)).await, (0, replay.batch_bytes));
    assert_eq!(fetch(end).await, (0, 0));
    assert_eq!(fetch(end + 1).await, (1, 0));
}

#[tokio::test]
async fn the_topic_is_described_as_a_broker_would() {
    let (source, mut cluster) = started(100_000).await;
    let metadata = cluster.metadata(None).await.unwrap();
    let topic = metadata.topic(TOPIC).unwrap();
    assert_eq!(
        (topic.id, topic.partitions.len()),
        (source.replay().topic_id, 3)
    );

    let configs = cluster
        .topic_configs(&[TOPIC.into(), "other".into()])
        .await
        .unwrap();
    assert_eq!(configs[0].configs[0].value.as_deref(), Some("delete"));
    assert_eq!(configs[1].error_code, 3);

    for (timestamp, offset) in [
        (EARLIEST, Offset(0)),
        (LATEST, source.replay().end_offset()),
    ] {
        let asked = [(TOPIC, 9), (TOPIC, 2)];
        let listed = cluster
            .list_offsets(BROKER, &asked, timestamp, Isolation::default())
            .await
            .unwrap();
        assert_eq!((listed[0].error_code, listed[1].offset), (3, offset));
    }
}

#[tokio::test]
async fn a_session_is_told_only_of_the_partitions_that_have_news() {
    let replay = Replay::prepare(6_000, 3, 1_000).unwrap();
    let replay = Arc::new(replay.held_back(Duration::from_secs(3600)));
    let source = Source::start(&replay, None).unwrap();
    let connection =
        Connection::<TokioNetwork>::connect(&source.address(), &Default::default()).await;
    let (mut connection, mut session) = (connection.unwrap(), (0, 0));
    // Gives the error code, and each partition's index and high watermark.
    let mut fetch = async |from: &[(i32, i64)], skipped_epochs: i32| {
        let partitions = from.iter().map(|&(index, offset)| {
            let partition = FetchPartition::default().with_partition(index);
            partition
                .with_fetch_offset(offset)
                .with_partition_max_bytes(10_000)
        });
        let topic = FetchTopic::default().with_topic_id(replay.topic_id.0);
        let request = FetchRequest::default()
            .with_session_id(session.0)
            .with_session_epoch(session.1 + skipped_epochs)
            .with_topics(vec![topic.with_partitions(partitions.collect())]);
        let response = connection.call(&request).await.unwrap();
        session = (response.session_id, session.1 + 1);
        let answers = response.responses.iter().flat_map(|it| &it.partitions);
        let answers = answers.map(|it| (it.partition_index, it.high_watermark));
        (response.error_code, Vec::from_iter(answers))
    };

    let all = [(0, 0), (1, 0), (2, 0)];
    assert_eq!(fetch(&all, 0).await, (0, all.to_vec()));
    assert_eq!(fetch(&[], 0).await, (0, vec![]));
    replay.release();
    assert_eq!(fetch(&[], 0).await, (0, vec![(0, 1)]));
    assert_eq!(fetch(&[(0, 1)], 0).await, (0, vec![]));
    assert_eq!(fetch(&[], 1).await, (71, vec![]));
    assert_eq!(source.served_bytes(), replay.batch_bytes as u64);
}
