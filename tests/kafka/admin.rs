//! The admin scenario that needs a Kafka broker with settings of its own.

use doppel_harness::kafka::{Kafka, Release};

use crate::protocol::admin::switches;
use crate::rig::Wire;

#[test]
fn topics_are_created_on_request_and_never_deleted() {
    let mut builder = Kafka::builder(Release::MAIN);
    for (key, value) in switches::SETTINGS {
        builder = builder.set(key, value);
    }
    let kafka = builder.start().unwrap();
    switches::topics_are_created_on_request_and_never_deleted(&mut Wire::connect(
        &kafka.bootstrap(),
    ));
}
