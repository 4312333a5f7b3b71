//! Far more partitions than file descriptors, on both sides.

use crate::mirroring::assert_same_topic;
use crate::rig::{Doppel, batch};

const TOPICS: [&str; 5] = ["wide-a", "wide-b", "wide-c", "wide-d", "wide-e"];
const PARTITIONS_EACH: i32 = 1000;

#[test]
fn five_thousand_partitions_mirror_with_1024_open_files() {
    let [source, mut doppel] = [(); 2].map(|()| Doppel::start_with(|node| node.open_files(1024)));
    doppel.assert_open_file_limit(1024);
    let mut wire = source.wire();
    for topic in TOPICS {
        wire.create_topic(topic, PARTITIONS_EACH);
        wire.append_to_all(topic, PARTITIONS_EACH, &batch::plain(&[topic]));
    }
    doppel.mirror("dr", source.address(), "wide-.*");
    assert_eq!(doppel.wait_for_end("dr", 1).len(), 5000);

    // Both the shutdown and the start have to visit every partition's files.
    doppel.terminate().unwrap();
    for topic in TOPICS {
        wire.append_to_all(topic, PARTITIONS_EACH, &batch::plain(&["second"]));
    }
    doppel.restart().unwrap();
    doppel.wait_for_end("dr", 2);
    for topic in TOPICS {
        assert_same_topic(&source, &doppel, topic);
    }
}
