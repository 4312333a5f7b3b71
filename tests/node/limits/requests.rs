//! Requests, batches and responses.

use anyhow::ensure;
use doppel_net::throttle_time;
use doppel_runtime::limits::*;
use doppel_storage::batch::{Codec, HEADER_BYTES};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::*;
use rustix::process::getrlimit;

use super::*;
use crate::protocol::quotas::set_quota;
use crate::rig::calls::*;
use crate::rig::wire::encode;
use crate::rig::{batch, eventually};

/// A batch of one record, whose value has as many zeros as make it this large.
pub(super) fn batch_of(bytes: usize) -> Vec<u8> {
    let overhead = batch::plain(&[vec![0; bytes - 100]]).len() - (bytes - 100);
    let batch = batch::plain(&[vec![0; bytes - overhead]]);
    assert_eq!(batch.len(), bytes);
    batch
}

/// The bytes of records in the answer to a fetch that asks for all.
pub(super) fn fetch_all(wire: &mut Wire, topic: &str, offset: i64) -> usize {
    let mut all = fetch_request(topic, [(0, offset)]).with_max_bytes(i32::MAX);
    all.topics[0].partitions[0].partition_max_bytes = i32::MAX;
    let answer = &wire.call(FETCH_VERSION, &all).responses[0].partitions[0];
    answer.records.as_ref().unwrap().len()
}

#[test]
fn strings_names_and_batches_are_taken_up_to_their_sizes() {
    let node = Capped::at(128);
    assert_edge(STRING_BYTES, [true, false], |bytes| {
        let request = FindCoordinatorRequest::default().with_key(text(&"g".repeat(bytes)));
        node.wire().try_call(3, &request).is_ok()
    });
    assert_edge(ASKED_NAME_BYTES, [[true; 2], [false; 2]], |bytes| {
        let topic = "t".repeat(bytes);
        let write = produce_request(&topic, [(0, batch::plain(&["v"]))]);
        let read = fetch_request(&topic, [(0, 0)]);
        let written = node.wire().try_call(PRODUCE_VERSION, &write);
        [
            written.is_ok(),
            node.wire().try_call(FETCH_VERSION, &read).is_ok(),
        ]
    });
    let mut wire = node.wire();
    wire.create_configured("t", 1, &[("max.message.bytes", "5000")]);
    assert_edge(5000, [0, MessageTooLarge.code()], |bytes| {
        wire.offer("t", 0, &batch_of(bytes)).error_code
    });

    // A compacted topic refuses each record without a key.
    wire.create_configured("keyed", 1, &[("cleanup.policy", "compact")]);
    assert_edge(RECORD_ERRORS, [RECORD_ERRORS; 2], |count| {
        let refused = wire.offer("keyed", 0, &batch::plain(&vec![""; count]));
        refused.record_errors.len()
    });

    let stamp = wire.new_producer();
    wire.append("t", 0, &batch::stamped(stamp, &["v"]));
    assert_edge(REPEATED_ENTRIES, [0, InvalidRequest.code()], |repeats| {
        let topic = (TopicRequest::default().with_name(name("t")))
            .with_partition_indexes(vec![0; 1 + repeats]);
        let request = DescribeProducersRequest::default().with_topics(vec![topic]);
        wire.call(0, &request).topics[0].partitions[repeats].error_code
    });
    let mut writer = node.wire().transactional("w");
    writer.write(12, "t", 0, 0).unwrap();
    assert_edge(REPEATED_ENTRIES, [0, InvalidRequest.code()], |repeats| {
        let ids = vec![writer.id.clone(); 1 + repeats];
        let request = DescribeTransactionsRequest::default().with_transactional_ids(ids);
        wire.call(0, &request).transaction_states[repeats].error_code
    });
}

#[test]
#[ignore = "moves hundreds of megabytes"]
fn a_request_and_a_decompressed_batch_may_have_their_full_sizes() {
    let node = Capped::at(768);
    assert_edge(REQUEST_BYTES, [true, false], |bytes| {
        let of = |records| produce_request("absent", [(0, vec![0; records])]);
        let request = of(bytes - encode(8, &of(0)).len());
        node.wire().try_call(8, &request).is_ok()
    });
    let mut wire = node.wire();
    wire.create_topic("t", 1);
    assert_edge(DECOMPRESSED_BYTES, [0, MessageTooLarge.code()], |bytes| {
        let packed = batch::edited(batch_of(HEADER_BYTES + bytes), |batch| {
            let records = batch.split_off(HEADER_BYTES);
            batch.extend(Codec::Zstd.compress_at(records, None));
            batch[22] |= Codec::Zstd as u8;
        });
        wire.offer("t", 0, &packed).error_code
    });
}

#[test]
#[ignore = "moves hundreds of megabytes"]
fn a_fetch_is_answered_up_to_its_limits() {
    let node = Capped::at(512);
    let mut wire = node.wire();
    wire.create_configured("t", 1, &[("max.message.bytes", "100000000")]);
    // From offset 1 on they have just the limit, and from offset 0 on the first two have one byte more.
    for bytes in [
        MIB + 1,
        FETCH_RESPONSE_BYTES - MIB,
        MIB,
        FETCH_RESPONSE_BYTES + 1,
    ] {
        wire.append("t", 0, &batch_of(bytes));
    }
    assert_eq!(
        [1, 0, 3].map(|offset| fetch_all(&mut wire, "t", offset)),
        [FETCH_RESPONSE_BYTES, MIB + 1, FETCH_RESPONSE_BYTES + 1]
    );
    for session_epoch in [-1, 0] {
        assert_edge(
            FETCH_SESSION_PARTITIONS,
            [0, InvalidRequest.code()],
            |count| {
                let request = fetch_request("t", (1..=count as i32).map(|index| (index, 0)));
                let request = request.with_session_epoch(session_epoch);
                node.wire().call(FETCH_VERSION, &request).error_code
            },
        );
    }
}

#[test]
fn a_quota_asks_for_no_longer_a_pause_than_its_limit() {
    let node = Capped::at(128);
    node.wire().create_topic("t", 1);
    let client = ("client-id", "tests");
    set_quota(&mut node.wire(), client, "producer_byte_rate", Some(1000.0));
    // The first 10 or 11 s of the rate are free.
    let pauses = [68_000, 1_000_000].map(|bytes| {
        let request = produce_request("t", [(0, batch_of(bytes))]);
        node.wire().call(PRODUCE_VERSION, &request).throttle_time_ms as u64
    });
    assert!((1..THROTTLE_TIME_MS).contains(&pauses[0]), "{pauses:?}");
    assert_eq!(pauses[1], THROTTLE_TIME_MS);

    let limit = THROTTLE_TIME_MS as usize;
    assert_edge(limit, [limit; 2], |asked| {
        throttle_time(asked as i32).as_millis() as usize
    });
}

#[test]
fn about_three_eighths_of_the_open_files_are_for_clients() {
    const FILES: usize = 800;
    let node = Capped::with(128, |node| node.open_files(FILES as u64));
    let served = || {
        let mut wire = node.wire();
        let answer = wire.try_call(0, &ApiVersionsRequest::default());
        answer.ok().map(|_| wire)
    };
    let mut open = Vec::from_iter(std::iter::from_fn(served));
    let share = open.len() as f64 / FILES as f64;
    assert!((0.35..=0.375).contains(&share), "{share}");
    open[0].create_topic("t", 1);
    open[0].append("t", 0, &batch::plain(&["the logs still find descriptors"]));
    open.pop();
    eventually("there is room", || {
        ensure!(served().is_some());
        Ok(())
    });
}

#[test]
fn a_client_that_comes_while_no_descriptor_is_left_is_served_once_there_is_one() {
    let node = Capped::at(128);
    let (pid, most) = (
        Pid::from_raw(node.pid() as i32),
        getrlimit(Resource::Nofile).maximum,
    );
    let allow = |current| {
        prlimit(
            pid,
            Resource::Nofile,
            Rlimit {
                current,
                maximum: most,
            },
        )
        .unwrap()
    };
    allow(Some(3));
    let mut wire = node.wire();
    eventually("the node has failed to accept it", || {
        ensure!(node.log()?.contains("Too many open files"));
        Ok(())
    });
    allow(most);
    wire.create_topic("t", 1);
}
