//! kcat, which is built on librdkafka, as a second judge.

use std::process::Command;

use crate::byte_for_byte::mirror_fixture;
use crate::peer::{Isolation, Java, fixture, shared};
use crate::rig::run;

/// One line a record, by partition and offset: both of those, then the time, key, headers, value.
pub fn consume(cluster: &str, topic: &str, isolation: Isolation) -> Vec<String> {
    let mut kcat = Command::new("kcat");
    kcat.args([
        "-C",
        "-b",
        cluster,
        "-t",
        topic,
        "-o",
        "beginning",
        "-e",
        "-q",
        "-Z",
    ]);
    kcat.args(["-f", "%p %o %T %k [%h] %s\n"]);
    kcat.args(["-X", &format!("isolation.level={}", isolation.name())]);
    kcat.args(["-X", "check.crcs=true", "-X", "fetch.wait.max.ms=20"]);
    let mut lines = run(&mut kcat, "").succeeds().lines();
    // The sort is stable, so each partition keeps the order of delivery.
    lines.sort_by_key(|line| line.split(' ').next().map(str::to_owned));
    lines
}

#[test]
fn kcat_reads_the_same_records_in_both_isolation_levels() {
    let kafka = shared::cluster();
    let (java, source) = (Java::start(), kafka.bootstrap());
    let doppel = mirror_fixture(&java, &source);
    for isolation in Isolation::BOTH {
        for topic in fixture::TOPICS {
            let there = consume(&source, topic, isolation);
            let here = consume(doppel.address(), topic, isolation);
            assert!(!there.is_empty());
            let unequal = there.iter().zip(&here).position(|(a, b)| a != b);
            assert_eq!(unequal, None, "{topic}, {isolation:?}");
            assert_eq!(there.len(), here.len(), "{topic}, {isolation:?}");
            let aborted = here.iter().any(|line| line.contains("] aborted-"));
            let visible = topic == fixture::TRANSACTIONS && isolation == Isolation::Uncommitted;
            assert_eq!(aborted, visible, "{topic}, {isolation:?}");
        }
    }
}
