use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use doppel_net::{
    ClientOptions, Cluster, FetchReply, PartitionReply, RequestHead, TopicReply,
    encode_fetch_response, encode_response, read_frame,
};
use doppel_runtime::TokioNetwork;
use futures::io::AllowStdIo;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse, MetadataResponse, TopicName};

use super::*;

const NOT_LEADER: i16 = 6;

/// Two brokers. The first leads until it is asked to fetch; the second gives the scripted replies.
struct Brokers {
    ports: [u16; 2],
    leader: i32,
    replies: Vec<FetchReply>,
}

impl Brokers {
    fn answer(&mut self, broker: i32, head: &RequestHead) -> Vec<u8> {
        let (id, version) = (head.correlation_id, head.version);
        let frame = match ApiKey::try_from(head.api_key).unwrap() {
            ApiKey::Fetch => {
                self.leader = 1;
                let reply = if broker == 0 {
                    reply(NOT_LEADER, -1, &[])
                } else {
                    self.replies.remove(0)
                };
                return encode_fetch_response(id, version, &reply).concat();
            }
            ApiKey::Metadata => encode_response(id, version, &self.metadata()),
            _ => {
                let apis = [ApiKey::Fetch, ApiKey::Metadata].map(|api| {
                    ApiVersion::default()
                        .with_api_key(api as i16)
                        .with_max_version(12)
                });
                encode_response(
                    id,
                    version,
                    &ApiVersionsResponse::default().with_api_keys(apis.into()),
                )
            }
        };
        frame.unwrap().into()
    }

    fn metadata(&self) -> MetadataResponse {
        let brokers = (0..).zip(self.ports).map(|(id, port): (i32, _)| {
            MetadataResponseBroker::default()
                .with_node_id(id.into())
                .with_host("127.0.0.1".into())
                .with_port(port.into())
        });
        let partition = MetadataResponsePartition::default().with_leader_id(self.leader.into());
        let topic = MetadataResponseTopic::default()
            .with_name(Some(TopicName("t".into())))
            .with_partitions(vec![partition]);
        MetadataResponse::default()
            .with_cluster_id(Some("c".into()))
            .with_brokers(brokers.collect())
            .with_topics(vec![topic])
    }
}

fn reply(error_code: i16, high_watermark: i64, records: &[Bytes]) -> FetchReply {
    let (high_watermark, records) = (Offset(high_watermark), records.into());
    let partitions = vec![PartitionReply {
        error_code,
        high_watermark,
        records,
        ..Default::default()
    }];
    FetchReply {
        topics: vec![TopicReply {
            partitions,
            ..Default::default()
        }],
        ..Default::default()
    }
}

async fn cluster(replies: Vec<FetchReply>) -> Cluster<TokioNetwork> {
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let ports = listeners
        .each_ref()
        .map(|listener| listener.local_addr().unwrap().port());
    let brokers = Arc::new(Mutex::new(Brokers {
        ports,
        leader: 0,
        replies,
    }));
    for (broker, listener) in (0..).zip(listeners) {
        let brokers = brokers.clone();
        let serve = move |mut stream: TcpStream| {
            while let Some(Ok(Some(mut frame))) =
                read_frame(&mut AllowStdIo::new(&stream), 1000).now_or_never()
            {
                let head = RequestHead::parse(&mut frame).unwrap();
                stream
                    .write_all(&brokers.lock().unwrap().answer(broker, &head))
                    .unwrap();
            }
        };
        thread::spawn(move || {
            for stream in listener.incoming() {
                let serve = serve.clone();
                thread::spawn(move || serve(stream.unwrap()));
            }
        });
    }
    let address = format!("127.0.0.1:{}", ports[0]);
    Cluster::connect(&address, &ClientOptions::default(), None)
        .await
        .unwrap()
}

#[tokio::test]
async fn a_read_outlasts_a_leader_change_a_throttle_and_a_leader_that_is_behind() {
    let throttled = FetchReply {
        throttle_time_ms: 1,
        ..Default::default()
    };
    let with_cut_batch = reply(0, 9, &[keyed(4, "a"), keyed(5, "b").slice(..30)]);
    let mut cluster = cluster(vec![throttled, reply(0, 4, &[]), with_cut_batch]).await;
    let read = RemotePartition::new(&mut cluster, "t", 0)
        .read(Offset(4))
        .await;
    assert_eq!(read, Ok(keyed(4, "a")));
}

#[tokio::test]
async fn a_hole_at_the_end_and_lasting_errors_are_not_retried() {
    let mut cluster = cluster(vec![reply(0, 9, &[]), reply(1, 9, &[]), reply(29, -1, &[])]).await;
    let mut partition = RemotePartition::new(&mut cluster, "t", 0);
    assert_eq!(partition.read(Offset(4)).await, Ok(Bytes::new()));
    assert_eq!(partition.read(Offset(4)).await, Err(ReadError::OutOfRange));
    let refusal = partition.read(Offset(4)).await.unwrap_err().to_string();
    assert!(refusal.contains("TOPIC_AUTHORIZATION_FAILED"), "{refusal}");
    let missing = RemotePartition::new(&mut cluster, "t", 1)
        .range()
        .await
        .unwrap_err();
    assert_eq!(missing.to_string(), "it does not have this partition");
}
