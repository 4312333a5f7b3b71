//! Servers on loopback that say what a test tells them to. They end with the test process.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use bytes::Bytes;
use doppel_net::{RequestHead, encode_response, read_frame};
use futures::FutureExt;
use futures::io::AllowStdIo;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::messages::{ApiVersionsResponse, MetadataResponse};
use kafka_protocol::protocol::{Encodable, HeaderVersion};

/// Keys and their highest versions.
pub type Apis = &'static [(i16, i16)];

pub const FETCH: i16 = 1;
pub const LIST_OFFSETS: i16 = 2;
pub const METADATA: i16 = 3;
pub const API_VERSIONS: i16 = 18;
pub const DESCRIBE_CONFIGS: i16 = 32;
pub const KAFKA_2_1: Apis = &[
    (FETCH, 10),
    (LIST_OFFSETS, 4),
    (METADATA, 7),
    (API_VERSIONS, 2),
    (DESCRIBE_CONFIGS, 2),
];
pub const NEWER_THAN_US: Apis = &[
    (FETCH, 99),
    (LIST_OFFSETS, 99),
    (METADATA, 99),
    (API_VERSIONS, 99),
    (DESCRIBE_CONFIGS, 99),
];

pub fn blocking<F: Future>(io: F) -> F::Output {
    io.now_or_never().unwrap()
}

/// Answers each request with the script's bytes, or closes the connection on `None`.
pub fn server(
    script: impl Fn(&RequestHead, Bytes) -> Option<Bytes> + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let script = Arc::new(script);
    let serve = move |mut stream: TcpStream| {
        while let Ok(Some(mut frame)) = blocking(read_frame(&mut AllowStdIo::new(&stream), 1 << 24))
        {
            let head = RequestHead::parse(&mut frame).unwrap();
            if script(&head, frame).is_none_or(|answer| stream.write_all(&answer).is_err()) {
                break;
            }
        }
    };
    thread::spawn(move || {
        for stream in listener.incoming() {
            let serve = serve.clone();
            thread::spawn(move || serve(stream.unwrap()));
        }
    });
    address
}

/// A [`server`] that answers ApiVersions by itself, and a too-new one as Kafka 2.1 does.
pub fn broker(
    apis: Apis,
    script: impl Fn(&RequestHead, Bytes) -> Option<Bytes> + Send + Sync + 'static,
) -> String {
    server(move |head, body| {
        let known = apis
            .iter()
            .any(|&(key, max)| key == head.api_key && head.version <= max);
        if head.api_key != API_VERSIONS {
            return if known { script(head, body) } else { None };
        }
        if !known {
            let refusal = ApiVersionsResponse::default().with_error_code(35);
            return encode_response(head.correlation_id, 0, &refusal).ok();
        }
        let listed = apis.iter().map(|&(key, max)| {
            ApiVersion::default()
                .with_api_key(key)
                .with_max_version(max)
        });
        answer(
            head,
            &ApiVersionsResponse::default().with_api_keys(listed.collect()),
        )
    })
}

pub fn answer(head: &RequestHead, response: &(impl Encodable + HeaderVersion)) -> Option<Bytes> {
    Some(encode_response(head.correlation_id, head.version, response).unwrap())
}

/// Lists the addresses as brokers 1, 2 and so on.
pub fn metadata(cluster_id: &'static str, addresses: &[String]) -> MetadataResponse {
    let brokers = addresses.iter().zip(1..).map(|(address, id): (_, i32)| {
        let (host, port) = address.split_once(':').unwrap();
        MetadataResponseBroker::default()
            .with_node_id(id.into())
            .with_host(host.to_owned().into())
            .with_port(port.parse().unwrap())
    });
    MetadataResponse::default()
        .with_cluster_id(Some(cluster_id.into()))
        .with_brokers(brokers.collect())
}

/// A port that refuses connections for as long as the socket is kept.
pub fn closed_port() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}
