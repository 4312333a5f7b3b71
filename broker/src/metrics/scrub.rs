//! The metrics of the scrub.

use super::exposition::Kind::{Counter, Gauge};
use super::{Metric, Reading, metric};
use crate::shard::scrub::ScrubFigures;

fn sum(all: &Reading, value: impl Fn(&ScrubFigures) -> u64) -> u64 {
    all.shards.iter().map(|shard| value(&shard.scrub)).sum()
}

#[rustfmt::skip]
pub(super) const SCRUB: &[Metric] = &[
    metric(Counter, "doppel_scrub_read_bytes_total", &[],
        "The bytes that the scrub has read again.",
        |all, out| out.put(&[], sum(all, |it| it.read_bytes))),
    metric(Counter, "doppel_scrub_rounds_total", &[],
        "The rounds that every shard has finished since the node started.",
        |all, out| out.put(&[], all.shards.iter().map(|it| it.scrub.rounds).min())),
    metric(Counter, "doppel_scrub_repairs_total", &[],
        "The damaged places that have been mended from another copy, and the files that have been rebuilt.",
        |all, out| out.put(&[], sum(all, |it| it.repairs))),
    metric(Gauge, "doppel_scrub_damaged_replicas", &[],
        "This node's replicas that are online, and have damage that is not repaired yet.",
        |all, out| out.put(&[], sum(all, |it| it.damaged_replicas))),
];
