use doppel_harness::security::Listener;

use super::watched_pair;
use crate::groups::calls::{Classic, assignment};
use crate::rig::cluster::Cluster;
use crate::rig::{Doppel, Wire, batch};

#[test]
fn a_mirrors_lag_is_unknown_and_grows_older_while_its_source_is_away() {
    let (mut source, doppel) = watched_pair();
    let bytes = 2 * batch::plain(&["a", "b", "c"]).len();
    doppel.await_metrics(&[
        &format!("mirror_bytes_total mirror=dr = {bytes}"),
        &format!("shard_mirrored_bytes_total = {bytes}"),
        &format!("log_size_bytes topic=orders = {bytes}"),
        "log_end_offset topic=orders partition=1 = 3",
        "mirror_partitions state=MIRRORING = 2",
        "mirror_partitions = 2",
        "mirror_lag_records = 0",
        "mirror_lag_seconds = 0",
        "mirror_partition_lag_records topic=orders partition=0 = 0",
        "mirror_partition_state = none",
        "mirror_stalled_partitions = 0",
        "mirror_source_reachable = 1",
        "mirror_fetch_duration_seconds_count > 0",
        "mirror_fetch_failures_total = 0",
        "mirror_sync_failing sync=groupOffsets = 0",
        "mirror_sync_age_seconds sync=topics > 0",
        "shard_copied_bytes_total > 0",
        "disk_write_duration_seconds_count > 0",
        "disk_sync_duration_seconds_sum > 0",
    ]);

    source.kill().unwrap();
    doppel.await_metrics(&[
        "mirror_source_reachable = 0",
        "mirror_stalled_partitions = 2",
        "mirror_lag_records = NaN",
        "mirror_partition_lag_records partition=1 = NaN",
        "mirror_last_known_lag_records = 0",
        "mirror_lag_seconds > 1",
        "mirror_fetch_failures_total > 0",
        "mirror_sync_failing sync=topics = 1",
        "mirror_sync_errors_total sync=topics > 0",
    ]);
    assert_eq!([doppel.get("/healthz"), doppel.get("/readyz")], ["ok\n"; 2]);

    doppel.cli("mirror stop dr").succeeds();
    doppel.await_metrics(&[
        "mirror_partitions state=STOPPED = 2",
        "mirror_stalled_partitions = 0",
        "mirror_lag_seconds = 0",
        "mirror_source_reachable = none",
        "mirror_sync_failing = none",
        "mirror_partition_lag_records = none",
    ]);
    doppel.cli("mirror delete dr").succeeds();
    doppel.await_metrics(&["mirror_partitions = none"]);
}

#[test]
fn what_is_missed_cut_or_failed_is_counted() {
    let (source, doppel) = watched_pair();
    doppel.cli("mirror pause dr").succeeds();
    doppel.await_metrics(&[
        "mirror_partition_state state=PAUSED = 2",
        "mirror_stalled_partitions = 0",
        "mirror_lag_seconds > 0",
    ]);
    source.produce("orders", 0, &["d", "e", "f", "g", "h"]);
    (source.cli("topic delete-records orders --partition 0 --before 7")).succeeds();
    doppel.cli("mirror resume dr").succeeds();
    doppel.await_metrics(&[
        "mirror_missed_ranges = 1",
        "mirror_misses_total = 1",
        "mirror_missed_records = 4",
        "mirror_cuts_total = 0",
        "log_end_offset topic=orders partition=0 = 8",
    ]);

    doppel.cli("mirror resync dr").succeeds();
    doppel.await_metrics(&["mirror_cuts_total = 2", "mirror_cut_records_total = 4"]);

    source.cli("topic delete orders").succeeds();
    doppel.await_metrics(&[
        "mirror_partitions state=FAILED = 2",
        "mirror_partition_state partition=1 state=FAILED = 1",
        "mirror_stalled_partitions = 2",
    ]);
}

#[test]
fn the_waits_for_a_throttle_and_for_the_sources_quota_are_told_apart() {
    let (source, doppel) = watched_pair();
    let mut wire = source.wire();
    (doppel.cli("mirror alter dr --config throttled.rate=10000")).succeeds();
    for _ in 0..20 {
        wire.append("orders", 0, &batch::plain(&[[0; 50_000]]));
    }
    doppel.await_metrics(&[
        "mirror_throttled_seconds_total cause=rate > 0",
        "mirror_throttled_seconds_total cause=source = 0",
        "mirror_lag_records > 0",
        "mirror_last_known_lag_records > 0",
        "mirror_partition_lag_seconds partition=0 > 0",
    ]);
    (source.cli("config set --client slow consumer_byte_rate=30000")).succeeds();
    (doppel.cli("mirror alter dr --config client.id=slow --delete-config throttled.rate"))
        .succeeds();
    doppel.await_metrics(&["mirror_throttled_seconds_total cause=source > 0"]);
}

#[test]
fn a_backlog_from_a_pause_is_as_old_as_the_pause_until_it_has_arrived() {
    let (source, doppel) = watched_pair();
    doppel.cli("mirror pause dr").succeeds();
    for _ in 0..5 {
        source
            .wire()
            .append("orders", 0, &batch::plain(&[vec![0; 900_000]]));
    }
    (doppel.cli("mirror alter dr --config throttled.rate=1000")).succeeds();
    let age = "mirror_partition_lag_seconds partition=0";
    let paused = doppel.await_metrics(&[&format!("{age} > 2")]).sum(age);
    doppel.cli("mirror resume dr").succeeds();
    let resumed = doppel.await_metrics(&["mirror_partition_lag_records partition=0 > 0"]);
    assert!(resumed.sum(age) >= paused, "{paused:?}: {resumed:#?}");
}

#[test]
fn a_selected_topic_that_is_not_mirrored_is_not_taken_for_one_without_lag() {
    let (source, doppel) = watched_pair();
    doppel.create_topic("refunds", 1);
    doppel.produce("refunds", 0, &["local"]);
    doppel.cli("mirror start dr --topics ref.*").succeeds();
    source.create_topic("refunds", 1);
    doppel.await_metrics(&["mirror_sync_skipped sync=topics = 1"]);
    let mirror = &doppel.status("")["mirrors"][0];
    assert_eq!(mirror["health"], "degraded", "{mirror}");
    assert_eq!(mirror["loss"]["hasUnmirrored"], true);
}

#[test]
fn requests_their_errors_logins_and_groups_are_counted() {
    let login = Listener::new("LOGIN", "SASL_PLAINTEXT").plain(&[("ann", "secret")]);
    let doppel = Doppel::start_with(|it| {
        (it.http().listener(login)).set("group.initial.rebalance.delay.ms", 0)
    });
    let (mut wire, records) = (doppel.wire(), batch::plain(&["a", "b"]));
    wire.create_topic("t", 1);
    wire.append("t", 0, &records);
    wire.offer("t", 9, &records);
    wire.fetch("t", 0, 0);
    wire.fetch("t", 0, 99);
    let mut member = Classic::new(doppel.wire(), "g", "t");
    member.settle(assignment("t", &[0]));
    let mut stranger = Wire::connect(&doppel.address_of("LOGIN"));
    stranger.send(12, &crate::rig::calls::metadata_request("t"));
    assert!(stranger.is_closed());

    doppel.await_metrics(&[
        &format!("produced_bytes_total = {}", records.len()),
        &format!("consumed_bytes_total = {}", records.len()),
        &format!("network_received_bytes_total > {}", 2 * records.len()),
        &format!("network_sent_bytes_total > {}", records.len()),
        "produced_records_total = 2",
        "request_duration_seconds_count api=Produce = 2",
        "request_duration_seconds_bucket api=Fetch le=+Inf = 2",
        "partition_errors_total api=Produce error=UNKNOWN_TOPIC_OR_PARTITION = 1",
        "partition_errors_total api=Fetch error=OFFSET_OUT_OF_RANGE = 1",
        "partition_errors_total = 2",
        "failed_authentications_total = 1",
        "connections = 2",
        "groups type=classic state=Stable = 1",
        "groups = 1",
        "group_members = 1",
        "coordinator_memory_bytes coordinator=group > 0",
        "log_dir_writable = 1",
        "log_dir_free_bytes > 0",
        "process_resident_bytes > 1000000",
        "shard_cpu_seconds_total shard=2 > 0",
        "is_controller = 1",
        "ready = 1",
    ]);
}

#[test]
fn the_series_of_each_partition_can_be_switched_off() {
    let (_source, mut doppel) = watched_pair();
    doppel.set("http.partition.metrics.enable", false);
    doppel.restart().unwrap();
    let metrics = doppel.await_metrics(&[
        "mirror_partitions state=MIRRORING = 2",
        "mirror_lag_records = 0",
    ]);
    assert_eq!(metrics.0.keys().find(|it| it.contains("partition=")), None);
}

#[test]
fn each_node_counts_what_it_leads_and_any_nodes_page_shows_all() {
    let source = crate::mirroring::source_with(&["orders"]);
    let mut cluster = Cluster::start_with(3, |_, node| node.http());
    cluster.create_on("t", &[&[1, 2]], &[("min.insync.replicas", "2")]);
    cluster.create_on("alone", &[&[2]], &[]);
    cluster[1].mirror("dr", source.address(), "orders");
    cluster[1].wait_for_end("dr", 3);
    cluster.await_partitions(1, "t", |it| it.isr_nodes.len() == 2);
    cluster[1].produce("t", 0, &["value"]);
    cluster[1].await_metrics(&[
        "replication_sent_bytes_total > 0",
        "request_duration_seconds_count api=FetchFollower > 0",
        "consumed_bytes_total = 0",
        "under_replicated_partitions = 0",
        "cluster_nodes state=active = 3",
    ]);
    cluster[2].await_metrics(&["replication_received_bytes_total > 0"]);
    let led = (cluster.nodes.iter()).map(|it| it.metrics().sum("mirror_partitions").unwrap());
    assert_eq!(led.sum::<f64>(), 2.0);
    for node in &cluster.nodes {
        let status = node.status("");
        assert_eq!(status["partitions"]["matching"], 2, "{status}");
        assert_eq!(status["nodes"], 3);
    }

    cluster[2].kill().unwrap();
    cluster[1].await_metrics(&[
        "cluster_nodes state=fenced = 1",
        "cluster_offline_partitions > 0",
        "under_replicated_partitions > 0",
        "under_min_isr_partitions = 1",
        "has_controller = 1",
    ]);
    cluster[2].restart().unwrap();
    cluster[1].await_metrics(&[
        "isr_changes_total change=expand > 0",
        "under_min_isr_partitions = 0",
    ]);
}
