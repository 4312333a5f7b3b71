use anyhow::ensure;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::{CreatePartitionsRequest, DeleteTopicsRequest, FetchRequest};

use crate::mirroring::{assert_same_topic, mirrored_pair};
use crate::protocol::retention::keyed::{keyed, now_ms, wait_for_words};
use crate::rig::calls::{FETCH_VERSION, fetch_request, name};
use crate::rig::{Doppel, eventually};

fn delete_request(topic: &str) -> DeleteTopicsRequest {
    DeleteTopicsRequest::default()
        .with_timeout_ms(120_000)
        .with_topic_names(vec![name(topic)])
}

#[track_caller]
fn delete(doppel: &Doppel, topic: &str) {
    let response = doppel.wire().call(5, &delete_request(topic));
    assert_eq!(response.responses[0].error_code, 0, "{response:?}");
}

fn folders(doppel: &Doppel, prefix: &str) -> Vec<String> {
    let entries = std::fs::read_dir(doppel.data_dir()).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names = Vec::from_iter(names.filter(|name| name.starts_with(prefix)));
    names.sort();
    names
}

#[test]
fn a_topic_that_is_created_again_never_sees_the_old_records() {
    let mut doppel = Doppel::start();
    for round in (0..6).rev() {
        let mut wire = doppel.wire();
        wire.create_topic("t", 3);
        // Each is shorter than the one before, whose synced point would make it look cut.
        let words = vec![format!("a={round}"); round + 1];
        wire.append_to_all("t", 3, &keyed(now_ms(), &words.join(" ")));
        doppel
            .cli(&format!("placement move t-0 --shard {}", round % 3))
            .succeeds();
        if round % 3 != 1 {
            doppel.kill().unwrap();
            doppel.restart().unwrap();
        }
        let expected = Vec::from_iter((0..=round).map(|offset| format!("{offset}:a={round}")));
        wait_for_words(&mut doppel.wire(), "t", &expected.join(" "));
        delete(&doppel, "t");
        assert_eq!(folders(&doppel, "t-"), [""; 0]);
    }
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    assert_eq!(folders(&doppel, "t-"), [""; 0]);
}

#[test]
fn deletion_wakes_a_waiting_fetch() {
    let doppel = Doppel::start();
    let mut consumer = doppel.wire();
    consumer.create_topic("t", 1);
    let request = fetch_request("t", [(0, 0)])
        .with_max_wait_ms(3_600_000)
        .with_min_bytes(1);
    consumer.send(FETCH_VERSION, &request);
    assert!(consumer.is_waiting());
    delete(&doppel, "t");
    let response = consumer.receive::<FetchRequest>(FETCH_VERSION).unwrap();
    assert_ne!(response.responses[0].partitions[0].error_code, 0);
}

#[test]
fn a_removal_that_did_not_end_is_finished_at_the_next_start_and_spares_other_folders() {
    let mut doppel = Doppel::start();
    let mut wire = doppel.wire();
    wire.create_topic("t", 2);
    wire.append_to_all("t", 2, &keyed(now_ms(), "a=1"));
    // A folder inside a log's is in the way.
    let obstacle = doppel.data_dir().join("t-1/mine");
    for folder in [&obstacle, &doppel.data_dir().join("t-2")] {
        std::fs::create_dir_all(folder).unwrap();
    }
    wire.call(5, &delete_request("t"));
    let again = wire.call(7, &crate::rig::calls::create_request("t", 2, &[]));
    assert_ne!(again.topics[0].error_code, 0);
    doppel.kill().unwrap();
    std::fs::remove_dir(obstacle).unwrap();
    doppel.restart().unwrap();
    assert_eq!(folders(&doppel, "t-"), ["t-2"]);
    doppel.wire().create_topic("t", 2);
    assert_eq!(doppel.wire().append("t", 1, &keyed(now_ms(), "b=1")), 0);
}

#[test]
fn a_stopped_topic_is_deleted_and_mirrored_again_under_the_same_id() {
    let (source, mut doppel) = mirrored_pair(&["t"]);
    for restarts in [false, true] {
        doppel.cli("mirror stop dr").succeeds();
        doppel.wire().append("t", 0, &keyed(now_ms(), "local=1"));
        delete(&doppel, "t");
        if restarts {
            doppel.kill().unwrap();
            doppel.restart().unwrap();
        }
        doppel.cli("mirror start dr --topics t").succeeds();
        let partitions = doppel.wait_for_end("dr", 3);
        assert!(partitions.iter().all(|it| it.failover_offset.is_none()));
        assert_same_topic(&source, &doppel, "t");
    }
}

#[test]
fn a_partition_that_is_added_after_a_failover_is_writable() {
    let (_source, doppel) = mirrored_pair(&["t"]);
    doppel.cli("mirror stop dr").succeeds();
    let topic = CreatePartitionsTopic::default()
        .with_name(name("t"))
        .with_count(3)
        .with_assignments(None);
    let request = CreatePartitionsRequest::default().with_topics(vec![topic]);
    assert_eq!(doppel.wire().call(3, &request).results[0].error_code, 0);
    doppel.wait_for("dr", "all are stopped", |it| it.state == "STOPPED");
    doppel.wire().append("t", 2, &keyed(now_ms(), "a=1"));
}

#[test]
fn only_a_topic_of_the_same_name_waits_for_the_removal() {
    let doppel = Doppel::start();
    let (mut deleter, mut wire) = (doppel.wire(), doppel.wire());
    let folder = doppel.data_dir().join("t-0");
    wire.create_topic("t", 1);
    // A removal may be over before anyone can overtake it, so each has more files than the last.
    let is_overtaken = |round: usize| {
        wire.append("t", 0, &keyed(now_ms(), "a=1"));
        std::fs::create_dir_all(&folder).unwrap();
        for number in 0..1000 << round {
            std::fs::write(folder.join(number.to_string()), "").unwrap();
        }
        deleter.send(5, &delete_request("t"));
        eventually("the topic is gone", || {
            ensure!(!wire.topic_names().contains(&"t".to_owned()));
            Ok(())
        });
        wire.create_topic(&format!("other{round}"), 1);
        let is_overtaken = folder.exists();
        wire.create_topic("t", 1);
        assert!(!folder.exists());
        let deleted = deleter.receive::<DeleteTopicsRequest>(5).unwrap();
        assert_eq!(deleted.responses[0].error_code, 0);
        is_overtaken
    };
    assert!((0..7).any(is_overtaken));
}
