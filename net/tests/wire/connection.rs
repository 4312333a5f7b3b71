use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use doppel_net::admin::{self, AdminError, ListMirrors, StopMirror, TopicsChanged};
use doppel_net::{ClientError, ClientOptions, Connection, read_frame};
use doppel_runtime::{Network, TokioNetwork};
use futures::FutureExt;
use kafka_protocol::messages::{DescribeClusterRequest, FetchRequest, MetadataRequest};

use crate::scripted::*;

const BRIEF: Duration = Duration::from_millis(50);

async fn connect(address: &str) -> Result<Connection<TokioNetwork>, ClientError> {
    Connection::connect(address, &ClientOptions::default()).await
}

/// Has no names but `slow`, and that one never answers. It opens no socket.
struct Nowhere;

impl Network for Nowhere {
    type Stream = futures::io::Cursor<Vec<u8>>;

    async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
        match address {
            "slow:1" => Ok(vec![([127, 0, 0, 1], 1).into()]),
            _ => Err(io::Error::other("no such name")),
        }
    }

    async fn open(_: SocketAddr, _: Option<usize>) -> io::Result<Self::Stream> {
        std::future::pending().await
    }

    async fn sleep(_: Duration) {}
}

#[tokio::test]
async fn the_highest_common_version_is_used_with_old_and_new_brokers() {
    for (apis, fetch_version) in [(KAFKA_2_1, 10), (NEWER_THAN_US, 18)] {
        let address = broker(apis, |head, _| answer(head, &metadata("c", &[])));
        let mut connection = connect(&address).await.unwrap();
        assert_eq!(connection.version::<FetchRequest>().unwrap(), fetch_version);
        assert_eq!(connection.cluster_id().await.unwrap(), "c");
    }
}

#[tokio::test]
async fn an_unsupported_api_is_named_with_both_ranges() {
    let connection = connect(&broker(&[(API_VERSIONS, 0), (FETCH, 3)], |_, _| None))
        .await
        .unwrap();
    let old = connection
        .version::<FetchRequest>()
        .unwrap_err()
        .to_string();
    assert!(
        old.contains("versions 0 to 3 of Fetch, and doppel needs one of versions 4 to 18"),
        "{old}"
    );
    let missing = connection
        .version::<DescribeClusterRequest>()
        .unwrap_err()
        .to_string();
    assert!(
        missing.contains("no version of DescribeCluster"),
        "{missing}"
    );
}

#[tokio::test]
async fn each_way_of_not_getting_through_has_its_own_message() {
    let (_socket, closed) = closed_port();
    let impatient = ClientOptions {
        connect_timeout: BRIEF,
        ..ClientOptions::default()
    };
    let silent = server(|_, _| Some(Bytes::new()));
    for (error, text) in [
        (
            Connection::<Nowhere>::connect("typo:1", &impatient)
                .await
                .err(),
            "cannot find the host",
        ),
        (
            Connection::<Nowhere>::connect("slow:1", &impatient)
                .await
                .err(),
            "timed out after 50ms",
        ),
        (connect(&closed).await.err(), "refused the connection"),
        (
            connect(&server(|_, _| None)).await.err(),
            "closed the connection at once",
        ),
        (
            Connection::<TokioNetwork>::connect(&silent, &impatient)
                .await
                .err(),
            "was silent for 50ms",
        ),
    ] {
        let error = error.unwrap();
        assert!(
            error.to_string().contains(text) && error.is_unreachable(),
            "{error}"
        );
    }
}

#[tokio::test]
async fn another_protocol_is_named() {
    for (greeting, protocol) in [
        (&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], "HTTP"),
        (b"SSH-2.0-server\r\n", "SSH"),
        (b"\xff\xfd\x18\xff", "another protocol"),
        (b"\0\0\0\x02hi", "another protocol"),
    ] {
        let error = connect(&server(move |_, _| Some(greeting.into())))
            .await
            .err()
            .unwrap();
        let expected = format!("does not speak Kafka: it answered with {protocol};");
        assert!(
            error.to_string().contains(&expected) && !error.is_unreachable(),
            "{error}"
        );
    }
}

#[tokio::test]
async fn after_a_bad_response_or_none_the_connection_is_not_used_again() {
    type Answer = fn([u8; 4]) -> Vec<u8>;
    let cases: [(Answer, _); 4] = [
        (
            |id| [[0, 0, 0, 12], id, [0; 4], [0x7f; 4]].concat(),
            "malformed Metadata response",
        ),
        (|_| vec![0, 0, 0, 4, 0, 0, 0, 99], "it answers request 99"),
        (|_| vec![0x7f; 4], "the limit is 268435456"),
        (|_| vec![0, 0], "Metadata to 127.0.0.1"),
    ];
    for (index, (bytes, text)) in cases.into_iter().enumerate() {
        let address = broker(KAFKA_2_1, move |head, _| {
            Some(bytes(head.correlation_id.to_be_bytes()).into())
        });
        let mut options = ClientOptions::default();
        if index == 3 {
            options.request_timeout = BRIEF;
        }
        let mut connection = Connection::<TokioNetwork>::connect(&address, &options)
            .await
            .unwrap();
        let first = connection.cluster_id().await.unwrap_err().to_string();
        assert!(first.contains(text), "{first}");
        let second = connection.cluster_id().await.unwrap_err().to_string();
        assert!(
            second.contains("an earlier call") && !connection.is_usable(),
            "{second}"
        );
    }
}

#[tokio::test]
async fn a_call_dropped_half_way_ends_the_connection() {
    let mut connection = connect(&broker(KAFKA_2_1, |_, _| Some(Bytes::new())))
        .await
        .unwrap();
    assert!(connection.cluster_id().now_or_never().is_none());
    assert!(!connection.is_usable());
}

#[tokio::test]
async fn a_sent_request_leaves_its_response_on_the_stream() {
    let address = broker(KAFKA_2_1, |head, _| answer(head, &metadata("c", &[])));
    let mut connection = connect(&address).await.unwrap();
    let id = connection
        .send(&MetadataRequest::default(), 4)
        .await
        .unwrap();
    let frame = read_frame(connection.stream_mut(), 1000)
        .await
        .unwrap()
        .unwrap();
    assert!(frame.starts_with(&id.to_be_bytes()));
    assert_eq!(connection.cluster_id().await.unwrap(), "c");
}

#[tokio::test]
async fn an_admin_call_gives_its_answer_or_just_the_refusal() {
    let address = broker(&[(API_VERSIONS, 3), (32002, 0)], |head, body| {
        let result =
            admin::decode_request(body).and_then(|request: StopMirror| match request.topics {
                Some(topic) => Ok(TopicsChanged {
                    topics: vec![topic],
                    ..Default::default()
                }),
                None => Err(AdminError {
                    code: 42,
                    message: format!("no {}", request.name),
                }),
            });
        Some(admin::encode_response(head.correlation_id, &result))
    });
    let mut node = connect(&address).await.unwrap();
    let mut stop = StopMirror {
        name: "d\nr".into(),
        topics: None,
    };
    assert_eq!(
        node.admin(&stop, None).await.unwrap_err().to_string(),
        r"no d\nr"
    );
    stop.topics = Some("t".into());
    assert_eq!(node.admin(&stop, None).await.unwrap().topics, ["t"]);
    assert!(matches!(
        node.admin(&ListMirrors {}, None).await,
        Err(ClientError::Unsupported { .. })
    ));

    let mut kafka = connect(&broker(KAFKA_2_1, |_, _| None)).await.unwrap();
    assert!(
        kafka
            .admin(&stop, None)
            .await
            .unwrap_err()
            .to_string()
            .contains("not doppel")
    );
}
