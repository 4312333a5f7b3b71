//! Far more partitions than file descriptors. tests/node has the same with a doppel source.

use doppel_harness::kafka::{Kafka, Release};
use serde_json::json;

use crate::peer::{Java, assert_mirrored, records};
use crate::rig::Doppel;

const TOPICS: [&str; 5] = ["wide-a", "wide-b", "wide-c", "wide-d", "wide-e"];
const PARTITIONS_EACH: usize = 1000;

#[test]
#[ignore = "Kafka is slow to create 5,000 partitions; .ci/full runs it"]
fn five_thousand_partitions_mirror_with_1024_open_files() {
    let kafka = Kafka::builder(Release::MAIN)
        .heap_mib(2048)
        .set("broker.session.timeout.ms", 300_000)
        .start()
        .unwrap();
    let (java, source) = (Java::start(), kafka.bootstrap());
    for topic in TOPICS {
        java.create_topic(&source, topic, PARTITIONS_EACH, json!({}));
    }
    let producer = java.producer(&source, json!({"batch.size": 4096}));
    let write_everywhere = || {
        let batch: Vec<_> = (0..PARTITIONS_EACH)
            .flat_map(|p| records(p, "wide", 2, 500))
            .collect();
        for topic in TOPICS {
            producer.send(topic, &batch);
        }
    };
    let assert_all_end_at = |doppel: &Doppel, end| {
        for topic in TOPICS {
            let copy = assert_mirrored(&java, &source, doppel, topic);
            assert_eq!(copy.ends(), [end; PARTITIONS_EACH]);
        }
    };

    write_everywhere();
    let mut doppel = Doppel::start_with(|node| node.open_files(1024));
    doppel.assert_open_file_limit(1024);
    doppel.mirror("dr", &source, "wide-.*");
    assert_all_end_at(&doppel, 2);

    write_everywhere();
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    assert_all_end_at(&doppel, 4);
    let partitions = doppel.wait_for("dr", "all have caught up", |p| p.lag == Some(0));
    assert_eq!(partitions.len(), 5000);
}
