//! Clients that send nonsense, too much, or too little.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, FetchRequest, MetadataRequest};

use crate::Broker;
use crate::rig::batch;
use crate::rig::calls::{self, FETCH_VERSION};
use crate::rig::wire::{encode, framed, header};

#[test]
fn a_malformed_or_oversized_frame_closes_only_its_own_connection() {
    const OVER_THE_LIMIT: i32 = (100 << 20) + 1;
    let broker = Broker::start();
    let mut bystander = broker.wire();
    bystander.create_topic("bystander", 1);
    let mut poller = broker.wire();
    let poll = calls::fetch_request("bystander", [(0, 0)]).with_min_bytes(1);
    poller.send(FETCH_VERSION, &poll.with_max_wait_ms(3_600_000));

    let metadata = |version, header_version, body: &[u8]| {
        let head = header(ApiKey::Metadata as i16, version, header_version);
        framed(&[&head, body].concat())
    };
    let produce = encode(
        8,
        &calls::produce_request("bystander", [(0, batch::plain(&["cut"]))]),
    );
    for (what, bytes) in [
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("a negative size", (-5_i32).to_be_bytes().to_vec()),
        ("the largest size", i32::MAX.to_be_bytes().to_vec()),
        (
            "one byte over the limit",
            OVER_THE_LIMIT.to_be_bytes().to_vec(),
        ),
        ("half a header", framed(&[0, 3, 0])),
        ("an unknown API", framed(&header(9999, 0, 1))),
        ("an unknown version", metadata(999, 2, &[0; 4])),
        ("no body", metadata(1, 1, &[])),
        ("a huge array", metadata(1, 1, &i32::MAX.to_be_bytes())),
        (
            "a huge compact array",
            metadata(12, 2, &[0xff, 0xff, 0xff, 0xff, 0x07]),
        ),
        ("a varint without end", metadata(12, 2, &[0xff; 12])),
        (
            "a string past the end",
            metadata(1, 1, &[0, 0, 0, 1, 0x7f, 0xff, b'a']),
        ),
        (
            "records past the end",
            framed(&produce[..produce.len() - 1]),
        ),
    ] {
        let mut offender = broker.wire();
        offender.send_bytes(&bytes);
        assert!(offender.is_closed(), "{what}");
        assert_eq!(bystander.topic("bystander").error_code, 0, "after {what}");
    }

    assert_eq!(
        bystander.append("bystander", 0, &batch::plain(&["first"])),
        0
    );
    let woken = poller.receive::<FetchRequest>(FETCH_VERSION).unwrap();
    assert_eq!(calls::batches(&woken.responses[0].partitions[0]).len(), 1);
}

#[test]
fn clients_that_stall_inside_a_frame_hold_nobody_up() {
    let broker = Broker::start();
    let frame = framed(&encode(12, &MetadataRequest::default()));
    let mut stalled: Vec<_> = (1..frame.len())
        .map(|cut| (broker.wire(), frame.split_at(cut)))
        .collect();
    for (wire, (first, _)) in &mut stalled {
        wire.send_bytes(first);
    }
    broker.wire().create_topic("not-held-up", 1);
    for (mut wire, (_, rest)) in stalled {
        wire.send_bytes(rest);
        assert_eq!(
            wire.receive::<MetadataRequest>(12).unwrap().brokers.len(),
            1
        );
    }
}

#[test]
fn topic_names_that_are_paths_are_refused() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let too_long = "n".repeat(250);
    for topic in [
        "../x", "..", ".", "", "/x", "a/b", "a\0b", "a\nb", "é", &too_long,
    ] {
        let answer = wire
            .call(7, &calls::create_request(topic, 1, &[]))
            .topics
            .remove(0);
        assert_eq!(
            answer.error_code,
            ResponseError::InvalidTopicException.code(),
            "{topic:?}"
        );
        assert_ne!(
            wire.offer(topic, 0, &batch::plain(&["x"])).error_code,
            0,
            "{topic:?}"
        );
    }
    let longest = &too_long[1..];
    wire.create_topic(longest, 1);
    assert_eq!(wire.append(longest, 0, &batch::plain(&["x"])), 0);
}
