//! Far more partitions than file descriptors, on both sides.

use crate::mirroring::assert_same_topic;
use crate::rig::{Doppel, batch, count};

const TOPICS: [&str; 5] = ["wide-a", "wide-b", "wide-c", "wide-d", "wide-e"];

#[test]
fn thousands_of_partitions_mirror_with_1024_open_files() {
    let each = count(300, 1000) as i32;
    let [source, mut doppel] = [(); 2].map(|()| Doppel::start_with(|node| node.open_files(1024)));
    doppel.assert_open_file_limit(1024);
    let mut wire = source.wire();
    for topic in TOPICS {
        wire.create_topic(topic, each);
        wire.append_to_all(topic, each, &batch::plain(&[topic]));
    }
    doppel.mirror("dr", source.address(), "wide-.*");
    assert_eq!(
        doppel.wait_for_end("dr", 1).len(),
        TOPICS.len() * each as usize
    );

    // Both the shutdown and the start have to visit every partition's files.
    doppel.terminate().unwrap();
    for topic in TOPICS {
        wire.append_to_all(topic, each, &batch::plain(&["second"]));
    }
    doppel.restart().unwrap();
    doppel.wait_for_end("dr", 2);
    for topic in TOPICS {
        assert_same_topic(&source, &doppel, topic);
    }
}
