//! The rights that the sync of a share group needs on the source.

use anyhow::ensure;
use doppel_harness::kafka::Kafka;
use serde_json::Value;

use super::bindings::{grant, let_sync_pass};
use super::{create, destination};
use crate::groups::calls::coordinating;
use crate::rig::share::{configure, start_offsets};
use crate::rig::{Doppel, Wire, eventually};
use crate::share::queue::{EARLIEST, PART_WAY, await_starts, create_jobs, work_part_way};

pub fn describe_syncs_offsets_and_describe_configs_settings(kafka: &Kafka) {
    let mut source = Wire::connect(&kafka.bootstrap());
    configure(&mut source, "workers", &[EARLIEST]);
    create_jobs(&mut source, "jobs");
    work_part_way(&kafka.bootstrap(), "workers", "jobs");
    let others = [
        "Allow mirror Read Topic jobs",
        "Allow mirror DescribeConfigs Topic jobs",
        "Allow mirror Describe Cluster kafka-cluster",
    ];
    grant(&mut source, &others);
    let doppel = destination();
    create(
        &doppel,
        kafka,
        &["topics.include=jobs", "groups.include=workers"],
    );
    doppel.cli("mirror start dr").succeeds();
    await_remedy(&doppel, "'workers': allow Describe on the group");
    assert!(start_offsets(&mut coordinating(doppel.wire()), "workers").is_empty());

    grant(&mut source, &["Allow mirror Describe Group workers"]);
    await_starts(doppel.address(), ("workers", "jobs"), &[(0, PART_WAY)]);
    await_remedy(&doppel, "allow DescribeConfigs on the group");
    assert_eq!(offset_reset(&doppel), "latest");

    grant(&mut source, &["Allow mirror DescribeConfigs Group workers"]);
    let_sync_pass(&doppel, "groupOffsets");
    assert_eq!(offset_reset(&doppel), "earliest");
    let shown = described(&doppel);
    assert!(!shown.contains("workers"), "{shown}");
}

fn described(doppel: &Doppel) -> String {
    let shown = doppel.cli("mirror describe dr").succeeds();
    shown.stdout + &shown.stderr
}

#[track_caller]
fn await_remedy(doppel: &Doppel, remedy: &str) {
    eventually("describe names the permission", || {
        let shown = described(doppel);
        ensure!(shown.contains(remedy), "{shown}");
        Ok(())
    });
}

fn offset_reset(doppel: &Doppel) -> Value {
    let shown = doppel.cli("config describe --group workers share.auto.offset.reset --json");
    shown.succeeds().json::<Value>()[0]["value"].take()
}
