//! The metrics of mirrors.

use std::time::Duration;

use doppel_mirror::MirrorFigures;
use doppel_net::admin::{PartitionState, SyncStatus};

use super::exposition::Kind::{Counter, Gauge, Histogram};
use super::exposition::{Number, Samples};
use super::{Metric, Reading, metric};

const MIRROR: &[&str] = &["mirror"];
const SYNC: &[&str] = &["mirror", "sync"];

pub(super) fn millis(ms: i64) -> Duration {
    Duration::from_millis(ms.max(0) as u64)
}

fn each<N: Number>(all: &Reading, out: &mut Samples<'_>, value: impl Fn(&MirrorFigures) -> N) {
    for (name, figures, _) in &all.mirrors {
        out.put(&[name], value(figures));
    }
}

fn each_sync<N: Number>(all: &Reading, out: &mut Samples<'_>, value: impl Fn(&SyncStatus) -> N) {
    for (name, _, contact) in &all.mirrors {
        for sync in &contact.syncs {
            out.put(&[name, &sync.name], value(sync));
        }
    }
}

#[rustfmt::skip]
pub(super) const MIRRORS: &[Metric] = &[
    metric(Gauge, "doppel_mirror_lag_records", MIRROR,
        "The offsets that the source has and the mirror lacks. NaN while any partition's lag is unknown.",
        |all, out| each(all, out, |it| it.standings.lag())),
    metric(Gauge, "doppel_mirror_last_known_lag_records", MIRROR,
        "The same, as the source was last heard. A failover loses these, and what the source has taken since. \
         NaN while a partition has never heard it.",
        |all, out| each(all, out, |it| it.standings.last_known_lag())),
    metric(Gauge, "doppel_mirror_lag_seconds", MIRROR,
        "The longest time since a partition was known to hold all of its source's records. It goes on growing \
         while the source is away or the mirror is paused. NaN until the source has been heard.",
        |all, out| each(all, out, |it| it.standings.lag_ms().map(millis))),
    metric(Gauge, "doppel_mirror_open_transactions", MIRROR,
        "The transactions that a failover would abort, counted in each of their partitions.",
        |all, out| each(all, out, |it| it.standings.open_transactions)),
    metric(Gauge, "doppel_mirror_partitions", &["mirror", "state"],
        "The partitions in each state.",
        |all, out| for (name, figures, _) in &all.mirrors {
            for state in PartitionState::ALL {
                out.put(&[name, state.name()], figures.standings.states.get(&state).copied().unwrap_or(0));
            }
        }),
    metric(Gauge, "doppel_mirror_stalled_partitions", MIRROR,
        "The partitions that should be fetching and do not hear from the source, the failed ones among them.",
        |all, out| each(all, out, |it| it.standings.stalled)),
    metric(Gauge, "doppel_mirror_source_reachable", MIRROR,
        "1 if the source answered when it was last asked for its leaders, else 0. A failed fetch has it asked at once. \
         A mirror that is paused or has stopped has no such series.",
        |all, out| for (name, _, contact) in &all.mirrors {
            contact.is_reachable.into_iter().for_each(|it| out.put(&[name], it));
        }),
    metric(Counter, "doppel_mirror_bytes_total", MIRROR,
        "The bytes of the batches that were stored.",
        |all, out| each(all, out, |it| it.bytes)),
    metric(Histogram, "doppel_mirror_fetch_duration_seconds", MIRROR,
        "From a Fetch to the end of its response, if that had records. It includes the source's wait for them.",
        |all, out| for (name, figures, _) in &all.mirrors {
            out.put_histogram(&[name], &figures.fetches.latencies);
        }),
    metric(Counter, "doppel_mirror_fetch_failures_total", MIRROR,
        "The attempts to fetch that did not reach a source broker, or made no sense of its answer.",
        |all, out| each(all, out, |it| it.fetches.failures)),
    metric(Counter, "doppel_mirror_throttled_seconds_total", &["mirror", "cause"],
        "The time that fetchers have waited, summed over them: `rate` is the mirror's or the node's throttle, and \
         `source` is the source's quota.",
        |all, out| for (name, figures, _) in &all.mirrors {
            out.put(&[name, "rate"], figures.fetches.throttled_here);
            out.put(&[name, "source"], figures.fetches.throttled_by_source);
        }),
    metric(Gauge, "doppel_mirror_missed_ranges", MIRROR,
        "The ranges that the source deleted or compacted before they were mirrored, as `describe` lists them.",
        |all, out| each(all, out, |it| it.standings.missed_ranges)),
    metric(Gauge, "doppel_mirror_missed_records", MIRROR,
        "The offsets in those ranges.",
        |all, out| each(all, out, |it| it.standings.missed_offsets)),
    metric(Counter, "doppel_mirror_misses_total", MIRROR,
        "How often a leader has found such a range.",
        |all, out| each(all, out, |it| it.misses)),
    metric(Counter, "doppel_mirror_cuts_total", MIRROR,
        "The ranges that leaders have moved to `diverged/`.",
        |all, out| each(all, out, |it| it.cuts)),
    metric(Counter, "doppel_mirror_cut_records_total", MIRROR,
        "The offsets in those ranges.",
        |all, out| each(all, out, |it| it.cut_offsets)),
    metric(Gauge, "doppel_mirror_sync_age_seconds", SYNC,
        "The time since a sync last succeeded: `topics`, `configs`, `groupOffsets`, `acls` or `quotas`. NaN if it \
         has not since this node took it up.",
        |all, out| each_sync(all, out, |it| it.last_success_at.map(|at_ms| millis(all.at_ms - at_ms)))),
    metric(Gauge, "doppel_mirror_sync_failing", SYNC,
        "1 if its last attempt failed, else 0.",
        |all, out| each_sync(all, out, |it| it.failing)),
    metric(Counter, "doppel_mirror_sync_errors_total", SYNC,
        "Its failed attempts.",
        |all, out| each_sync(all, out, |it| it.failures)),
    metric(Gauge, "doppel_mirror_sync_skipped", SYNC,
        "The lines in which `describe` names the topics, settings, groups or ACLs that it leaves out.",
        |all, out| each_sync(all, out, |it| it.skipped.len())),
];
