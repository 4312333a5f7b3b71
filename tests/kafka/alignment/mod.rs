//! Cutting against real Kafka: an unclean leader election, and starting again after a stop.

use anyhow::ensure;
use doppel_harness::kafka::{Kafka, Release};
use serde_json::json;

use crate::peer::{Java, assert_mirrored, shared};
use crate::rig::calls::{metadata_request, produce_request};
use crate::rig::{Doppel, Wire, assert_names, batch, eventually};

/// Both have their partitions on brokers 2 and 3, so that the controller stays up.
const CUT: &str = "election-cut";
const KEPT: &str = "election-kept";
const SETTING: &str = "mirror.unclean.leader.election.enable";
/// Of Produce and of Metadata. Every release has it.
const VERSION: i16 = 7;

fn wire(kafka: &Kafka, broker: usize) -> Wire {
    Wire::connect(kafka.bootstrap().split(',').nth(broker - 1).unwrap())
}

pub fn write(kafka: &Kafka, broker: usize, (topic, partition): (&str, i32), words: &str) {
    let mut wire = wire(kafka, broker);
    for word in words.split(' ') {
        let request = produce_request(topic, [(partition, batch::plain(&[word]))]);
        eventually("the leader takes the batch", || {
            let answer = &wire.call(VERSION, &request).responses[0].partition_responses[0];
            ensure!(answer.error_code == 0, "{answer:?}");
            Ok(())
        });
    }
}

/// Waits until the first of `replicas` leads every partition, and just those are in sync.
pub fn await_replicas(kafka: &Kafka, topics: &[&str], replicas: &[i32]) {
    let mut wire = wire(kafka, 1);
    for topic in topics {
        eventually(&format!("{topic} is on {replicas:?}"), || {
            let topic = wire
                .call(VERSION, &metadata_request(topic))
                .topics
                .remove(0);
            ensure!(topic.error_code == 0, "{topic:?}");
            for it in topic.partitions {
                let is_there =
                    it.leader_id.0 == replicas[0] && it.isr_nodes.len() == replicas.len();
                ensure!(is_there, "{it:?}");
            }
            Ok(())
        });
    }
}

fn elect_uncleanly(java: &Java, kafka: &mut Kafka) -> Doppel {
    let source = kafka.bootstrap();
    let config = json!({"unclean.leader.election.enable": "true", "retention.ms": "-1"});
    java.create_assigned(&source, CUT, &vec![vec![2, 3]; 3], config.clone());
    java.create_assigned(&source, KEPT, &[vec![2, 3]], config);
    let partitions = [(CUT, 0), (CUT, 1), (CUT, 2), (KEPT, 0)];
    await_replicas(kafka, &[CUT, KEPT], &[2, 3]);
    for partition in partitions {
        write(kafka, 2, partition, "a b c");
    }
    let doppel = Doppel::start();
    doppel.mirror("dr", &source, &format!("{CUT},{KEPT}"));
    doppel
        .cli(&format!("config set --topic {KEPT} {SETTING}=false"))
        .succeeds();

    kafka.terminate(3).unwrap();
    await_replicas(kafka, &[CUT, KEPT], &[2]);
    for partition in partitions {
        write(kafka, 2, partition, "lost too");
    }
    doppel.wait_for_end("dr", 5);
    // Or the mirror would cut each partition before the new leader has taken a record.
    doppel.cli("mirror pause dr").succeeds();
    kafka.terminate(2).unwrap();
    kafka.restart(3).unwrap();
    await_replicas(kafka, &[CUT, KEPT], &[3]);
    // The source's log is longer than the copy, shorter, and idle.
    write(kafka, 3, (CUT, 0), "D E F");
    write(kafka, 3, (CUT, 1), "D");
    write(kafka, 3, (KEPT, 0), "D E F");
    doppel.cli("mirror resume dr --no-wait").succeeds();
    kafka.restart(2).unwrap();

    let statuses = doppel.wait_for("dr", "the election has been dealt with", |it| {
        match it.topic.as_str() {
            CUT => it.lag == Some(0) && it.destination_offset != Some(5),
            _ => it.state == "FAILED",
        }
    });
    assert_eq!(
        assert_mirrored(java, &source, &doppel, CUT).ends(),
        [6, 4, 3]
    );
    for partition in 0..3 {
        assert_eq!(doppel.diverged(CUT, partition), [["lost", "too"]]);
    }
    assert_names(statuses[3].error_message.as_ref().unwrap(), &[SETTING]);
    assert!(doppel.diverged(KEPT, 0).is_empty());
    assert_eq!(doppel.consume(KEPT, 0), ["a", "b", "c", "lost", "too"]);

    // The same topic, stopped and started again, with and without a write in between.
    let (stop, start) = (
        format!("mirror stop dr --topics {CUT}"),
        format!("mirror start dr --topics {CUT}"),
    );
    doppel.cli(&stop).succeeds();
    write(kafka, 3, (CUT, 0), "G");
    doppel.cli(&start).succeeds();
    doppel.cli(&stop).succeeds();
    doppel.produce(CUT, 2, &["local"]);
    assert_names(&doppel.cli(&start).exits(1).stderr, &["--truncate"]);
    doppel.cli(&format!("{start} --truncate")).succeeds();
    assert_eq!(
        assert_mirrored(java, &source, &doppel, CUT).ends(),
        [7, 4, 3]
    );
    assert_eq!(doppel.diverged(CUT, 2)[2], ["PRODUCER_RESET", "local"]);
    doppel
}

#[test]
fn an_unclean_election_cuts_the_copy_unless_the_setting_is_off() {
    elect_uncleanly(&Java::start(), &mut shared::cluster_alone());
}

#[test]
#[ignore = "it needs another Kafka release; .ci/full runs it"]
fn on_kafka_2_1_an_election_is_followed_and_a_topic_that_is_created_again_is_not() {
    let mut kafka = Kafka::builder(Release::OLDEST).brokers(3).start().unwrap();
    let (java, source) = (Java::start(), kafka.bootstrap());
    let mut doppel = elect_uncleanly(&java, &mut kafka);

    doppel.kill().unwrap();
    let topic = json!({"cluster": source, "topic": CUT});
    java.call::<()>("deleteTopic", topic).unwrap();
    let again = json!({"cluster": source, "topic": CUT, "assignment": [[3], [3], [3]], "config": {"retention.ms": "-1"}});
    eventually("the name is free", || {
        java.call::<()>("createTopic", again.clone())
    });
    write(&kafka, 3, (CUT, 0), "r s t u v w x y z");
    write(&kafka, 3, (CUT, 1), "z");
    // Partition 2 is empty and at the copy's epoch, so it passes for one that is behind.
    doppel.set("mirror.failed.retry.max.attempts", 2);
    doppel.restart().unwrap();
    let failed = doppel.wait_for("dr", "all have failed", |it| it.state == "FAILED");
    let expected = [
        (7, "created again"),
        (4, "created again"),
        (3, "ends before"),
    ];
    for (status, (end, cause)) in failed.iter().zip(expected) {
        assert_names(status.error_message.as_ref().unwrap(), &[cause]);
        assert_eq!(status.destination_offset, Some(end));
    }
}
