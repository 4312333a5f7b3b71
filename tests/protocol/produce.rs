//! What Produce accepts, what it refuses, and what it recognises as a repeat.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceRequest;

use crate::Broker;
use crate::rig::batch::{self, Stamp};
use crate::rig::calls::{PRODUCE_VERSION, produce_request};
use crate::rig::segment::{flip_value_byte, seal};

#[test]
fn a_repeat_of_one_of_the_last_five_batches_gets_its_first_offset_and_is_stored_once() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.create_topic("repeats", 1);
    let stamp = wire.new_producer();
    let nth = |n: i32| {
        batch::stamped(
            Stamp {
                sequence: 2 * n,
                ..stamp
            },
            &["a", "b"],
        )
    };
    for n in (0..6).chain(1..6) {
        assert_eq!(wire.append("repeats", 0, &nth(n)), i64::from(2 * n));
    }
    let forgotten = wire.offer("repeats", 0, &nth(0));
    assert_eq!(
        forgotten.error_code,
        ResponseError::OutOfOrderSequenceNumber.code()
    );
    assert_eq!(wire.log("repeats", 0).len(), 6);
}

#[test]
fn a_gap_in_the_sequence_and_an_old_producer_epoch_are_refused() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.create_topic("sequences", 1);
    let stamp = wire.new_producer();
    let out_of_order = ResponseError::OutOfOrderSequenceNumber.code();
    for (epoch, sequence, error) in [
        (0, 0, 0),
        (0, 2, out_of_order),
        (0, 1, 0),
        (1, 2, out_of_order),
        (1, 0, 0),
        (0, 2, ResponseError::InvalidProducerEpoch.code()),
    ] {
        let batch = batch::stamped(
            Stamp {
                epoch,
                sequence,
                ..stamp
            },
            &["value"],
        );
        let answer = wire.offer("sequences", 0, &batch);
        assert_eq!(
            answer.error_code, error,
            "epoch {epoch}, sequence {sequence}"
        );
    }
    assert_eq!(wire.log("sequences", 0).len(), 3);
}

#[test]
fn a_corrupt_batch_is_refused_and_never_stored() {
    type Damage = fn(&mut Vec<u8>);
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.create_topic("corrupt", 1);
    // Each names whether the CRC is made right again afterwards.
    let cases: [(&str, Damage, bool); 9] = [
        ("a changed value", |b| flip_value_byte(b), false),
        ("a missing end", |b| b.truncate(b.len() - 1), false),
        ("a huge length", |b| b[8] = 0x7f, false),
        ("a negative length", |b| b[8] = 0xff, false),
        ("an unknown format", |b| b[16] = 9, false),
        ("a control flag", |b| b[22] |= 0x20, true),
        ("a wrong last offset", |b| b[26] += 1, true),
        (
            "a count of two thousand million",
            |b| (b[23], b[57]) = (0x7f, 0x7f),
            true,
        ),
        ("a record longer than the batch", |b| b[61] = 0x7e, true),
    ];
    let refusals = [ResponseError::CorruptMessage, ResponseError::InvalidRecord].map(|e| e.code());
    for filler in [1, 300_000] {
        for (what, damage, resealed) in cases {
            let mut batch = batch::plain(&["first", &"x".repeat(filler)]);
            damage(&mut batch);
            if resealed {
                seal(&mut batch);
            }
            let answer = wire.offer("corrupt", 0, &batch);
            assert!(refusals.contains(&answer.error_code), "{what}: {answer:?}");
        }
    }
    assert_eq!(wire.append("corrupt", 0, &batch::plain(&["sound"])), 0);
}

#[test]
fn each_partition_of_a_request_gets_its_own_answer() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.create_configured(
        "answers",
        4,
        &[("max.message.bytes", "1000"), ("retention.ms", "-1")],
    );
    let (small, large) = (batch::plain(&["small"]), batch::plain(&[[0; 1000]]));
    let batches = [
        (0, small.clone()),
        (1, large),
        (2, small.clone()),
        (9, small),
    ];
    let mut response = wire.call(PRODUCE_VERSION, &produce_request("answers", batches));
    let answers = response.responses.remove(0).partition_responses;
    let mut errors: Vec<_> = answers.iter().map(|a| (a.index, a.error_code)).collect();
    errors.sort_unstable();
    let too_large = ResponseError::MessageTooLarge.code();
    let unknown = ResponseError::UnknownTopicOrPartition.code();
    assert_eq!(errors, [(0, 0), (1, too_large), (2, 0), (9, unknown)]);
    assert_eq!([0, 1, 2].map(|p| wire.log("answers", p).len()), [1, 0, 1]);
}

#[test]
fn a_read_after_acks_0_finds_the_records() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.create_topic("unasked", 1);
    let batch = batch::plain(&["x".repeat(200_000)]);
    for sent in 1..=20 {
        let request = produce_request("unasked", [(0, batch.clone())]).with_acks(0);
        wire.send(PRODUCE_VERSION, &request);
        assert_eq!(wire.fetch("unasked", 0, sent - 1).high_watermark, sent);
    }
}

#[test]
fn pipelined_requests_are_appended_and_answered_in_order_and_acks_0_gets_no_answer() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.create_topic("pipelined", 1);
    let acks = [-1, 0, 1].repeat(10);
    let batches: Vec<_> = (0..acks.len())
        .map(|i| batch::plain(&[i.to_string()]))
        .collect();
    for (batch, &acks) in batches.iter().zip(&acks) {
        let request = produce_request("pipelined", [(0, batch.clone())]).with_acks(acks);
        wire.send(PRODUCE_VERSION, &request);
    }
    for (offset, _) in (0..).zip(acks).filter(|&(_, acks)| acks != 0) {
        let response = wire.receive::<ProduceRequest>(PRODUCE_VERSION).unwrap();
        assert_eq!(
            response.responses[0].partition_responses[0].base_offset,
            offset
        );
    }
    assert_eq!(wire.append("pipelined", 0, &batches[0]), 30);
    let log = wire.log("pipelined", 0);
    assert!(
        batches
            .iter()
            .zip(log)
            .all(|(sent, stored)| stored.is(sent))
    );
}
