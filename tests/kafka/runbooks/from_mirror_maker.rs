use super::page::{FROM_MIRROR_MAKER, Page};
use super::site::{Site, node};
use crate::peer::shared::LoneBroker;
use crate::rig::batch;

#[test]
fn a_mirror_leaves_out_mirror_makers_own_topics_and_a_reader_is_placed_by_time() {
    let (broker, node) = (LoneBroker::start(), node());
    let (kafka, doppel) = (Site::at(broker.address()), Site::at(node.address()));
    let places = [("kafka-1:9092", &*kafka.0), ("doppel-1:9092", &doppel.0)];
    let mut page = Page::open(FROM_MIRROR_MAKER, &places);
    for topic in ["clicks", "clicks.checkpoints.internal", "clicks.heartbeats"] {
        kafka.create(topic, 1);
    }
    (broker.wire()).append("clicks", 0, &batch::plain(&["years", "old"]));
    kafka.write("clicks", 0, "recent");

    page.run("1. Mirror beside MirrorMaker");
    doppel.wait_for_records("clicks", "years old recent");
    assert_eq!(node.cli("topic list").succeeds().lines(), ["clicks"]);
    page.run("2. Check");
    page.run("3. Move those who read the copy");
    page.finish();
    assert_eq!(doppel.read_as("reports", "clicks"), "recent");
}
