//! The metrics that any broker has: requests, replication and groups.

use std::collections::BTreeMap;

use doppel_net::error_name;

use super::exposition::Kind::{Counter, Gauge, Histogram};
use super::{Metric, Reading, metric};
use crate::shard::figures::ShardFigures;

/// They have a series even while no group has them, so that a sum is 0 and not missing.
const GROUP_TYPES: [&str; 3] = ["classic", "consumer", "share"];

fn sum(all: &Reading, value: impl Fn(&ShardFigures) -> usize) -> usize {
    all.shards.iter().map(value).sum()
}

#[rustfmt::skip]
pub(super) const REQUESTS: &[Metric] = &[
    metric(Histogram, "doppel_request_duration_seconds", &["api"],
        "From a request's last byte until its response is ready, with any long poll. Other nodes' fetches count as \
         `FetchFollower`, and doppel's own calls as `Admin`.",
        |all, out| for (kind, times) in &all.traffic.latencies {
            out.put_histogram(&[&kind.name()], times);
        }),
    metric(Counter, "doppel_partition_errors_total", &["api", "error"],
        "The partitions that Produce and Fetch have answered with an error.",
        |all, out| for (&(kind, code), &count) in &all.traffic.counts.refusals {
            out.put(&[&kind.name(), &error_name(code)], count);
        }),
    metric(Counter, "doppel_produced_bytes_total", &[],
        "The bytes of the batches that producers have had accepted.",
        |all, out| out.put(&[], all.traffic.counts.produced_bytes)),
    metric(Counter, "doppel_produced_records_total", &[],
        "The records in them.",
        |all, out| out.put(&[], all.traffic.counts.produced_records)),
    metric(Counter, "doppel_consumed_bytes_total", &[],
        "The bytes of records that consumers, share consumers and other clusters' mirrors were given.",
        |all, out| out.put(&[], all.traffic.counts.consumed_bytes)),
    metric(Counter, "doppel_network_received_bytes_total", &[],
        "The bytes of all requests on the client listeners.",
        |all, out| out.put(&[], all.traffic.counts.received_bytes)),
    metric(Counter, "doppel_network_sent_bytes_total", &[],
        "The bytes of their responses.",
        |all, out| out.put(&[], all.traffic.counts.sent_bytes)),
    metric(Gauge, "doppel_connections", &[],
        "The open connections of the client listeners.",
        |all, out| out.put(&[], all.traffic.counts.connections)),
    metric(Counter, "doppel_failed_authentications_total", &[],
        "The connections that were closed because TLS or a login failed.",
        |all, out| out.put(&[], all.traffic.counts.failed_logins)),
    metric(Counter, "doppel_client_throttled_seconds_total", &[],
        "The pauses that quotas have given clients.",
        |all, out| out.put(&[], all.traffic.counts.paused)),
];

#[rustfmt::skip]
pub(super) const REPLICATION: &[Metric] = &[
    metric(Gauge, "doppel_leader_partitions", &[],
        "The partitions that this node leads.",
        |all, out| out.put(&[], all.partitions.led)),
    metric(Gauge, "doppel_under_replicated_partitions", &[],
        "Those of them that have a replica out of sync.",
        |all, out| out.put(&[], all.partitions.under_replicated)),
    metric(Gauge, "doppel_under_min_isr_partitions", &[],
        "Those that have too few in sync for `acks=all`.",
        |all, out| out.put(&[], all.partitions.under_min_isr)),
    metric(Gauge, "doppel_reassigning_partitions", &[],
        "Those that are moving between nodes.",
        |all, out| out.put(&[], all.partitions.reassigning)),
    metric(Gauge, "doppel_offline_replicas", &[],
        "This node's replicas whose logs are damaged or have failed.",
        |all, out| out.put(&[], sum(all, |it| it.offline_replicas))),
    metric(Counter, "doppel_isr_changes_total", &["change"],
        "The replicas that this node's leaders have had the controller add to an ISR (`expand`) or remove (`shrink`).",
        |all, out| {
            out.put(&["expand"], sum(all, |it| it.isr_additions));
            out.put(&["shrink"], sum(all, |it| it.isr_removals));
        }),
    metric(Counter, "doppel_replication_received_bytes_total", &[],
        "The bytes of records that this node has fetched as a follower.",
        |all, out| out.put(&[], all.following.received_bytes)),
    metric(Counter, "doppel_replication_sent_bytes_total", &[],
        "The bytes of records that it has given its followers.",
        |all, out| out.put(&[], all.traffic.counts.replicated_bytes)),
    metric(Gauge, "doppel_is_controller", &[],
        "1 if this node is the active controller, else 0.",
        |all, out| out.put(&[], all.controller == Some(all.node.id()))),
    metric(Gauge, "doppel_has_controller", &[],
        "1 if it knows of an active controller, else 0.",
        |all, out| out.put(&[], all.controller.is_some())),
    metric(Gauge, "doppel_cluster_nodes", &["state"],
        "The cluster's nodes that are `active` or `fenced`. Every node reports this and the next three.",
        |all, out| for (state, is_fenced) in [("active", false), ("fenced", true)] {
            out.put(&[state], all.image.members().filter(|it| it.is_fenced() == is_fenced).count());
        }),
    metric(Gauge, "doppel_cluster_topics", &[],
        "The cluster's topics.",
        |all, out| out.put(&[], all.image.topic_count())),
    metric(Gauge, "doppel_cluster_partitions", &[],
        "The cluster's partitions.",
        |all, out| out.put(&[], all.image.partition_count())),
    metric(Gauge, "doppel_cluster_offline_partitions", &[],
        "Those that have no leader. No node reports the lag of such a partition.",
        |all, out| out.put(&[], all.partitions.offline)),
];

#[rustfmt::skip]
pub(super) const GROUPS: &[Metric] = &[
    metric(Gauge, "doppel_groups", &["type", "state"],
        "The groups that this node coordinates, as ListGroups names them.",
        |all, out| {
            let mut groups = BTreeMap::from(GROUP_TYPES.map(|it| ((it, "Stable"), 0)));
            for (&key, count) in all.shards.iter().flat_map(|it| &it.census.groups) {
                *groups.entry(key).or_default() += count;
            }
            groups.into_iter().for_each(|((kind, state), count): (_, usize)| out.put(&[kind, state], count));
        }),
    metric(Gauge, "doppel_group_members", &["type"],
        "Their members.",
        |all, out| for kind in GROUP_TYPES {
            out.put(&[kind], sum(all, |it| it.census.members.get(kind).copied().unwrap_or(0)));
        }),
    metric(Gauge, "doppel_coordinator_memory_bytes", &["coordinator"],
        "What counts against `group.coordinator.memory.bytes` and `transaction.coordinator.memory.bytes`.",
        |all, out| {
            out.put(&["group"], all.node.group_memory.bytes());
            out.put(&["transaction"], all.node.transaction_memory.bytes());
        }),
];
