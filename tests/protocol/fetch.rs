//! Long polls, size limits and sessions. Six partitions are enough to span doppel's three shards.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use crate::Broker;
use crate::rig::batch;
use crate::rig::calls::{FETCH_VERSION, batches, fetch_request, name};

/// Longer than any test waits, so an answer means that something woke the fetch.
const FOR_EVER_MS: i32 = 3_600_000;

/// The partitions in an answer, each with its number of batches.
fn contents(response: &FetchResponse) -> Vec<(i32, usize)> {
    assert_eq!(response.error_code, 0);
    let partitions = response
        .responses
        .iter()
        .flat_map(|topic| &topic.partitions);
    assert!(
        partitions.clone().all(|p| p.error_code == 0),
        "{response:?}"
    );
    let mut counts: Vec<_> = partitions
        .map(|p| (p.partition_index, batches(p).len()))
        .collect();
    counts.sort_unstable();
    counts
}

#[test]
fn a_long_poll_is_woken_by_a_record_in_any_of_its_partitions() {
    let broker = Broker::start();
    let (mut producer, mut consumer) = (broker.wire(), broker.wire());
    producer.create_topic("woken", 6);
    for target in 0..6 {
        let ends = (0..6).map(|partition| (partition, i64::from(partition < target)));
        let request = fetch_request("woken", ends)
            .with_max_wait_ms(FOR_EVER_MS)
            .with_min_bytes(1);
        consumer.send(FETCH_VERSION, &request);
        assert!(consumer.is_waiting());
        producer.append("woken", target, &batch::plain(&["wake up"]));
        let response = consumer.receive::<FetchRequest>(FETCH_VERSION).unwrap();
        let expected: Vec<_> = (0..6).map(|p| (p, usize::from(p == target))).collect();
        assert_eq!(contents(&response), expected);
    }
}

#[test]
fn a_long_poll_adds_up_its_partitions_until_it_has_min_bytes() {
    let broker = Broker::start();
    let (mut producer, mut consumer) = (broker.wire(), broker.wire());
    producer.create_topic("min-bytes", 6);
    let batch = batch::plain(&[[7; 1000]]);
    let request = fetch_request("min-bytes", (0..6).map(|partition| (partition, 0)))
        .with_max_wait_ms(FOR_EVER_MS)
        .with_min_bytes(6 * batch.len() as i32);
    consumer.send(FETCH_VERSION, &request);
    for partition in 0..6 {
        assert!(consumer.is_waiting(), "answered with {partition} batches");
        producer.append("min-bytes", partition, &batch);
    }
    let response = consumer.receive::<FetchRequest>(FETCH_VERSION).unwrap();
    assert_eq!(contents(&response), Vec::from_iter((0..6).map(|p| (p, 1))));
}

#[test]
fn a_long_poll_ends_empty_at_its_deadline_and_at_once_on_an_error() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.create_topic("deadline", 1);
    let poll = |partition, offset, wait_ms| {
        fetch_request("deadline", [(partition, offset)])
            .with_min_bytes(1)
            .with_max_wait_ms(wait_ms)
    };
    assert_eq!(
        contents(&wire.call(FETCH_VERSION, &poll(0, 0, 50))),
        [(0, 0)]
    );

    let mut from_the_future = poll(0, 0, FOR_EVER_MS);
    from_the_future.topics[0].partitions[0].current_leader_epoch = i32::MAX;
    for (request, error) in [
        (poll(0, 1, FOR_EVER_MS), ResponseError::OffsetOutOfRange),
        (
            poll(5, 0, FOR_EVER_MS),
            ResponseError::UnknownTopicOrPartition,
        ),
        (from_the_future, ResponseError::UnknownLeaderEpoch),
    ] {
        let response = wire.call(FETCH_VERSION, &request);
        assert_eq!(response.responses[0].partitions[0].error_code, error.code());
    }
}

#[test]
fn one_batch_comes_whole_whatever_the_size_limits_say() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.create_topic("limits", 6);
    for _ in 0..2 {
        wire.append_to_all("limits", 6, &batch::plain(&[vec![1; 200_000]]));
    }
    let mut request = fetch_request("limits", (0..6).map(|p| (p, 0))).with_max_bytes(10);
    for partition in &mut request.topics[0].partitions {
        partition.partition_max_bytes = 10;
    }
    let counts = contents(&wire.call(FETCH_VERSION, &request));
    assert_eq!(
        counts.iter().map(|(_, batches)| batches).sum::<usize>(),
        1,
        "{counts:?}"
    );
}

#[test]
fn a_session_reports_only_the_partitions_that_changed() {
    let broker = Broker::start();
    let (mut producer, mut consumer) = (broker.wire(), broker.wire());
    producer.create_topic("session", 6);
    let value = batch::plain(&["value"]);
    let opening = fetch_request("session", (0..6).map(|p| (p, 0))).with_session_epoch(0);
    let opened = consumer.call(FETCH_VERSION, &opening);
    assert_eq!(contents(&opened).len(), 6);
    assert_ne!(opened.session_id, 0);
    let in_session = |request: FetchRequest, epoch| {
        request
            .with_session_id(opened.session_id)
            .with_session_epoch(epoch)
    };
    let mut next = |request, epoch| {
        let response = consumer.call(FETCH_VERSION, &in_session(request, epoch));
        assert_eq!(response.session_id, opened.session_id);
        contents(&response)
    };
    let unchanged = FetchRequest::default;

    assert_eq!(next(unchanged(), 1), []);
    producer.append("session", 4, &value);
    assert_eq!(next(unchanged(), 2), [(4, 1)]);
    assert_eq!(next(unchanged(), 3), [(4, 1)], "the position has not moved");
    assert_eq!(next(fetch_request("session", [(4, 1)]), 4), []);

    let forget = ForgottenTopic::default()
        .with_topic(name("session"))
        .with_partitions(vec![2]);
    assert_eq!(
        next(unchanged().with_forgotten_topics_data(vec![forget]), 5),
        []
    );
    producer.append("session", 2, &value);
    assert_eq!(next(unchanged(), 6), []);

    let poll = unchanged().with_min_bytes(1).with_max_wait_ms(FOR_EVER_MS);
    consumer.send(FETCH_VERSION, &in_session(poll, 7));
    assert!(consumer.is_waiting());
    producer.append("session", 5, &value);
    let woken = consumer.receive::<FetchRequest>(FETCH_VERSION).unwrap();
    assert_eq!(contents(&woken), [(5, 1)]);
}

#[test]
fn a_request_that_forgets_all_it_asks_for_ends_its_session_and_is_answered() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.create_topic("forgotten", 1);
    wire.append("forgotten", 0, &batch::plain(&["value"]));
    let forget = ForgottenTopic::default()
        .with_topic(name("forgotten"))
        .with_partitions(vec![0]);
    let request = fetch_request("forgotten", [(0, 0)]).with_forgotten_topics_data(vec![forget]);
    let opened = wire.call(FETCH_VERSION, &request.clone().with_session_epoch(0));
    assert_eq!(contents(&opened), [(0, 1)], "an opening forgets nothing");
    let request = request.with_session_id(opened.session_id);
    let ended = wire.call(FETCH_VERSION, &request.with_session_epoch(1));
    assert_eq!((ended.session_id, contents(&ended)), (0, vec![(0, 1)]));
}

#[test]
fn a_session_refuses_a_wrong_epoch_and_is_gone_once_closed() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.create_topic("closing", 1);
    let request = fetch_request("closing", [(0, 0)]);
    let id = wire
        .call(FETCH_VERSION, &request.clone().with_session_epoch(0))
        .session_id;
    let mut at_epoch = |epoch| {
        let request = request
            .clone()
            .with_session_id(id)
            .with_session_epoch(epoch);
        wire.call(FETCH_VERSION, &request)
    };
    assert_eq!(
        at_epoch(5).error_code,
        ResponseError::InvalidFetchSessionEpoch.code()
    );
    assert_eq!(at_epoch(1).error_code, 0);
    let closed = at_epoch(-1);
    assert_eq!((closed.session_id, contents(&closed)), (0, vec![(0, 0)]));
    assert_eq!(
        at_epoch(2).error_code,
        ResponseError::FetchSessionIdNotFound.code()
    );
}
