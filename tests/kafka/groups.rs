//! What the scenarios of `protocol::groups` and `protocol::share` run on in this program.

#[path = "../rig/groups.rs"]
pub mod calls;

use doppel_harness::kafka::{Kafka, Release};

use crate::protocol::share::newer;
use crate::rig::share::SHORT_TIMERS;

pub fn broker() -> crate::Broker {
    crate::Broker::start()
}

#[test]
#[ignore = "it needs another Kafka release; .ci/full runs it"]
fn the_newer_scenarios_of_share_groups_hold_on_the_newest_kafka() {
    let mut builder = Kafka::builder(Release::NEWEST).share_groups();
    for (key, value) in SHORT_TIMERS {
        builder = builder.set(key, value);
    }
    let kafka = builder.start().unwrap();
    newer::run(&kafka.bootstrap());
}
