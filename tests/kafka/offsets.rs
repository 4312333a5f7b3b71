//! Look-ups that consumers make must give the source's answers.

use serde_json::json;

use crate::byte_for_byte::mirror_fixture;
use crate::peer::{
    EARLIEST, Isolation, Java, LATEST, MAX_TIMESTAMP, assert_mirrored, fixture, records, shared,
};
use crate::rig::Doppel;

#[test]
fn list_offsets_gives_the_sources_answers_by_time_too() {
    let kafka = shared::cluster();
    let (java, source) = (Java::start(), kafka.bootstrap());
    let doppel = mirror_fixture(&java, &source);
    let mut rng = fastrand::Rng::with_seed(4);
    for topic in fixture::TOPICS {
        let all = java.consume(&source, topic, Isolation::Uncommitted);
        for partition in 0..java
            .describe_topic(&source, topic)
            .unwrap()
            .partitions
            .len()
        {
            let ask = |timestamp, isolation| {
                [&source, doppel.address()]
                    .map(|at| java.list_offset(at, (topic, partition), timestamp, isolation))
            };
            for isolation in Isolation::BOTH {
                for timestamp in [EARLIEST, LATEST] {
                    // These answers carry the leader's own epoch, which need not be the source's.
                    let [there, here] = ask(timestamp, isolation);
                    assert_eq!(
                        there.offset, here.offset,
                        "{topic}-{partition} at {timestamp}"
                    );
                }
            }
            let mut times = vec![0, i64::MAX];
            // Kafka's answer for the newest record ignores the log start.
            times.extend((topic != fixture::TRIMMED).then_some(MAX_TIMESTAMP));
            times.extend((0..25).map(|_| all[rng.usize(..all.len())].timestamp + rng.i64(-1..=1)));
            for timestamp in times {
                let [there, here] = ask(timestamp, Isolation::Uncommitted);
                assert_eq!(there, here, "{topic}-{partition} at {timestamp}");
            }
        }
    }
}

#[test]
fn offset_for_leader_epoch_gives_the_sources_answers() {
    let kafka = shared::cluster();
    let (java, source) = (Java::start(), kafka.bootstrap());
    java.create_topic(&source, "epochs", 1, json!({}));
    let producer = java.producer(&source, json!({}));
    // The third leader writes nothing, so one epoch is missing from the log.
    for (leader, count) in [(1, 5), (2, 7), (3, 0), (1, 11)] {
        java.move_leader(&source, ("epochs", 0), leader);
        producer.send("epochs", &records(0, "epoch", count, 0));
    }
    let mut doppel = Doppel::start();
    doppel.mirror("dr", &source, "epochs");
    let copy = assert_mirrored(&java, &source, &doppel, "epochs");
    let epochs: Vec<_> = copy.batches().map(|batch| batch.leader_epoch).collect();
    assert!(
        epochs[0] < epochs[1] && epochs[1] + 1 < epochs[2],
        "{epochs:?}"
    );

    for crash in [false, true] {
        if crash {
            doppel.kill().unwrap();
            doppel.restart().unwrap();
            assert_mirrored(&java, &source, &doppel, "epochs");
        }
        for epoch in epochs[0]..=epochs[2] {
            let [there, here] =
                [&source, doppel.address()].map(|at| java.epoch_end(at, "epochs", epoch));
            assert_eq!(there, here, "epoch {epoch}");
        }
    }
}
