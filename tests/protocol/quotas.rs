//! Clients that are over a quota. Each scenario has a client ID of its own.

use std::time::{Duration, Instant};

use anyhow::ensure;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{AlterClientQuotasRequest, ApiVersionsRequest};
use kafka_protocol::protocol::Request;

use crate::Broker;
use crate::rig::calls::{self, FETCH_VERSION, PRODUCE_VERSION, text};
use crate::rig::wire::{encode, framed};
use crate::rig::{Wire, batch, eventually};

/// `None` removes the quota.
#[track_caller]
pub fn set_quota(wire: &mut Wire, (kind, name): (&str, &str), key: &str, value: Option<f64>) {
    let entity = EntityData::default()
        .with_entity_type(text(kind))
        .with_entity_name(Some(text(name)));
    let op = OpData::default()
        .with_key(text(key))
        .with_value(value.unwrap_or_default())
        .with_remove(value.is_none());
    let entry = EntryData::default()
        .with_entity(vec![entity])
        .with_ops(vec![op]);
    let answer = wire.call(
        1,
        &AlterClientQuotasRequest::default().with_entries(vec![entry]),
    );
    assert_eq!(answer.entries[0].error_code, 0, "{answer:?}");
}

fn call_as<R: Request>(wire: &mut Wire, client_id: &str, version: i16, request: &R) -> R::Response {
    let mut bytes = encode(version, request);
    let end = 10 + usize::from(bytes[9]);
    let own = (client_id.len() as i16).to_be_bytes().into_iter();
    bytes.splice(8..end, own.chain(client_id.bytes()));
    wire.send_bytes(&framed(&bytes));
    wire.receive::<R>(version).unwrap()
}

#[test]
fn a_producer_over_its_rate_is_answered_and_then_not_heard_until_its_throttle_time_has_passed() {
    let (broker, id) = (Broker::start(), "quota-producer");
    let mut admin = broker.wire();
    admin.create_topic(id, 1);
    set_quota(
        &mut admin,
        ("client-id", id),
        "producer_byte_rate",
        Some(10_000.0),
    );
    let request = calls::produce_request(id, [(0, batch::plain(&[vec![7; 10_000]]))]);
    let produce = |wire: &mut Wire, client_id| {
        let answer = call_as(wire, client_id, PRODUCE_VERSION, &request);
        assert_eq!(answer.responses[0].partition_responses[0].error_code, 0);
        Duration::from_millis(answer.throttle_time_ms as u64)
    };

    // A new connection each time, so they must share one account.
    let (mut wire, sent, pause) = eventually("the producer is throttled", || {
        let (mut wire, sent) = (broker.wire(), Instant::now());
        let pause = produce(&mut wire, id);
        ensure!(pause >= Duration::from_millis(500));
        Ok((wire, sent, pause))
    });
    assert_eq!(produce(&mut admin, "quota-other"), Duration::ZERO);
    wire.call(0, &ApiVersionsRequest::default());
    assert!(sent.elapsed() + Duration::from_millis(2) >= pause);

    set_quota(&mut admin, ("client-id", id), "producer_byte_rate", None);
    let large = calls::produce_request(id, [(0, batch::plain(&[vec![7; 500_000]]))]);
    eventually("the quota is gone", || {
        ensure!(call_as(&mut broker.wire(), id, PRODUCE_VERSION, &large).throttle_time_ms == 0);
        Ok(())
    });
}

#[test]
fn a_consumer_over_its_rate_gets_a_throttle_time_and_no_records() {
    let (broker, id) = (Broker::start(), "quota-consumer");
    let mut admin = broker.wire();
    admin.create_topic(id, 1);
    admin.append(id, 0, &batch::plain(&[vec![7; 50_000]]));
    set_quota(
        &mut admin,
        ("client-id", id),
        "consumer_byte_rate",
        Some(100.0),
    );
    let request = calls::fetch_request(id, [(0, 0)]).with_session_epoch(0);

    let empty = eventually("the consumer is throttled", || {
        let answer = call_as(&mut broker.wire(), id, FETCH_VERSION, &request);
        ensure!(answer.responses.is_empty());
        Ok(answer)
    });
    assert_eq!((empty.error_code, empty.session_id), (0, 0));
    assert!(empty.throttle_time_ms > 0);
    assert_eq!(admin.log(id, 0).len(), 1);
}

#[test]
fn a_client_over_its_share_of_request_time_is_paused_for_at_most_a_second() {
    let (broker, id) = (Broker::start(), "quota-time");
    set_quota(
        &mut broker.wire(),
        ("client-id", id),
        "request_percentage",
        Some(1e-6),
    );
    let request = calls::metadata_request(id).with_allow_auto_topic_creation(false);
    eventually("the client is throttled", || {
        ensure!(call_as(&mut broker.wire(), id, 12, &request).throttle_time_ms == 1000);
        Ok(())
    });
}

#[test]
fn a_client_over_its_mutation_rate_is_refused_if_its_version_knows_the_error() {
    let (broker, id) = (Broker::start(), "quota-mutations");
    set_quota(
        &mut broker.wire(),
        ("client-id", id),
        "controller_mutation_rate",
        Some(0.01),
    );
    let mut count = 0;
    let mut create = |version| {
        count += 1;
        let request = calls::create_request(&format!("{id}-{count}"), 1, &[]);
        let answer = call_as(&mut broker.wire(), id, version, &request);
        (answer.topics[0].error_code, answer.throttle_time_ms > 0)
    };
    eventually("a creation is refused", || {
        ensure!(create(7) == (ResponseError::ThrottlingQuotaExceeded.code(), true));
        Ok(())
    });
    assert_eq!(create(5), (0, true));
}
