//! Deleting topics while they are in use, and after a failover.

use std::thread;

use kafka_protocol::ResponseError::{PolicyViolation, TopicAlreadyExists, UnknownTopicOrPartition};
use kafka_protocol::messages::FetchRequest;

use super::delete;
use crate::protocol::admin::calls::grow;
use crate::rig::calls::{FETCH_VERSION, create_request, fetch_request};
use crate::rig::{Doppel, batch, count};

#[test]
fn a_waiting_fetch_ends_when_its_topic_is_deleted() {
    let doppel = Doppel::start();
    let (mut wire, mut reader) = (doppel.wire(), doppel.wire());
    wire.create_topic("t", 1);
    let request = fetch_request("t", [(0, 0)])
        .with_min_bytes(1)
        .with_max_wait_ms(i32::MAX);
    reader.send(FETCH_VERSION, &request);
    assert!(reader.is_waiting());
    assert_eq!(delete(&mut wire, "t"), 0);
    let response = reader.receive::<FetchRequest>(FETCH_VERSION).unwrap();
    assert_ne!(response.responses[0].partitions[0].error_code, 0);
}

#[test]
fn clients_that_race_to_create_write_grow_and_delete_one_name_leave_it_sound() {
    let mut doppel = Doppel::start();
    let race = || {
        let mut wire = doppel.wire();
        for _ in 0..count(15, 300) {
            let created = wire.call(7, &create_request("t", 3, &[])).topics.remove(0);
            assert!(
                [0, TopicAlreadyExists.code()].contains(&created.error_code),
                "{created:?}"
            );
            grow(&mut wire, "t", 4);
            (0..4).for_each(|index| drop(wire.offer("t", index, &batch::plain(&["old"]))));
            assert!([0, UnknownTopicOrPartition.code()].contains(&delete(&mut wire, "t")));
        }
    };
    thread::scope(|scope| {
        [(); 3]
            .map(|()| scope.spawn(race))
            .map(|it| it.join().unwrap())
    });

    doppel.create_topic("t", 4);
    doppel.produce("t", 0, &["new"]);
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    let logs = [0, 1, 2, 3].map(|partition| doppel.consume("t", partition));
    assert_eq!(logs.concat(), ["new"]);
}

#[test]
fn a_mirrored_topic_gains_partitions_and_is_deleted_only_after_a_failover() {
    let (source, mut doppel) = (Doppel::start(), Doppel::start());
    source.create_topic("t", 1);
    source.produce("t", 0, &["a"]);
    doppel.mirror("dr", source.address(), "t");
    doppel.wait_for_end("dr", 1);
    let mut wire = doppel.wire();
    let codes = [grow(&mut wire, "t", 2), delete(&mut wire, "t")];
    assert_eq!(codes, [PolicyViolation.code(); 2]);

    doppel.cli("mirror stop dr").succeeds();
    assert_eq!(grow(&mut wire, "t", 2), 0);
    doppel.produce("t", 1, &["b"]);
    doppel.restart().unwrap();
    doppel.produce("t", 1, &["c"]);
    assert_eq!(doppel.consume("t", 1), ["b", "c"]);
    assert_eq!(delete(&mut doppel.wire(), "t"), 0);
    assert!(doppel.describe("dr").is_empty());

    // It comes back under the source's ID, as if it had never been here.
    source.produce("t", 0, &["d"]);
    doppel.cli("mirror start dr --topics t").succeeds();
    doppel.wait_for_end("dr", 2);
    assert_eq!(doppel.consume("t", 0), ["a", "d"]);
}
