//! The whole cluster's mirrors, judged: how each fares, and what a failover would lose.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use doppel_mirror::MirrorOverview;
use doppel_net::admin::{MirrorSummary, PartitionState, PartitionStatus};
use serde::Serialize;

/// A partition that has not been caught up for longer is behind, and one that has not heard from its source
/// for longer is silent.
const PATIENCE_MS: i64 = 10_000;

pub(super) struct Overview {
    pub(super) at_ms: i64,
    pub(super) mirrors: Vec<Judged>,
    /// The worst first.
    pub(super) partitions: Vec<PartitionStatus>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Judged {
    #[serde(flatten)]
    pub(super) summary: MirrorSummary,
    health: Health,
    loss: Loss,
    /// What the source removed before it was mirrored.
    missed_records: i64,
}

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
enum Health {
    Failed,
    Stalled,
    /// The records arrive, and something else is wrong.
    Degraded,
    Behind,
    Changing,
    Paused,
    Healthy,
    Stopped,
    Empty,
}

/// Over the partitions that have not stopped.
#[derive(Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Loss {
    /// As far as it is known.
    records: i64,
    /// The longest time for which a partition that hears its source has not been caught up.
    behind_ms: i64,
    /// The source may have taken any number of records since then.
    silent_since: Option<i64>,
    silent_partitions: usize,
    /// Those of which nothing at all is known.
    unknown_partitions: usize,
    open_transactions: usize,
    /// Whether the mirror selects topics or partitions that it does not have.
    has_unmirrored: bool,
}

impl Overview {
    pub(super) fn of(all: Vec<MirrorOverview>, at_ms: i64) -> Self {
        let (mut mirrors, mut partitions) = (Vec::new(), Vec::new());
        for MirrorOverview {
            summary,
            partitions: mut its,
            has_unmirrored,
        } in all
        {
            let worst = its.iter().map(|it| health_of(it, at_ms)).min();
            let is_troubled = has_unmirrored
                || summary.error_message.is_some()
                || summary.syncs.iter().any(|it| it.failing);
            let missed = its.iter().flat_map(|it| &it.missed_ranges);
            mirrors.push(Judged {
                health: match worst.unwrap_or(Health::Empty) {
                    health @ (Health::Behind | Health::Healthy) if is_troubled => {
                        health.min(Health::Degraded)
                    }
                    health => health,
                },
                loss: Loss {
                    has_unmirrored,
                    ..loss_of(&its, at_ms)
                },
                missed_records: missed
                    .map(|it| it.to - it.from)
                    .fold(0, i64::saturating_add),
                summary,
            });
            partitions.append(&mut its);
        }
        mirrors.sort_by_key(|it| it.health);
        partitions.sort_by_cached_key(|it| {
            let lag = it
                .last_known_lag
                .filter(|_| it.state != PartitionState::Stopped);
            (
                health_of(it, at_ms),
                it.missed_ranges.is_empty(),
                Reverse(lag),
            )
        });
        Self {
            at_ms,
            mirrors,
            partitions,
        }
    }
}

/// A source that hangs leaves the lag at its last value until the request times out.
fn is_silent(partition: &PartitionStatus, now_ms: i64) -> bool {
    let is_old = (partition.last_fetch_at).is_some_and(|at_ms| now_ms - at_ms > PATIENCE_MS);
    partition.lag.is_none() || (is_old && partition.lag_ms != Some(0))
}

fn health_of(partition: &PartitionStatus, now_ms: i64) -> Health {
    let has_error = partition.error_message.is_some();
    let is_damaged = !partition.damaged_ranges.is_empty();
    match partition.state {
        PartitionState::Failed => Health::Failed,
        PartitionState::Stopped => Health::Stopped,
        PartitionState::Paused => Health::Paused,
        PartitionState::Mirroring if is_silent(partition, now_ms) => Health::Stalled,
        PartitionState::Mirroring if has_error || is_damaged => Health::Degraded,
        PartitionState::Mirroring if partition.lag_ms > Some(PATIENCE_MS) => Health::Behind,
        PartitionState::Mirroring => Health::Healthy,
        _ if has_error => Health::Stalled,
        _ => Health::Changing,
    }
}

fn loss_of(partitions: &[PartitionStatus], now_ms: i64) -> Loss {
    let (mut loss, mut producers) = (Loss::default(), BTreeSet::new());
    for partition in (partitions.iter()).filter(|it| it.state != PartitionState::Stopped) {
        match partition.last_known_lag.zip(partition.last_fetch_at) {
            None => loss.unknown_partitions += 1,
            Some((lag, heard_at_ms)) => {
                loss.records = loss.records.saturating_add(lag);
                if is_silent(partition, now_ms) {
                    loss.silent_partitions += 1;
                    loss.silent_since =
                        Some(loss.silent_since.unwrap_or(i64::MAX).min(heard_at_ms));
                } else {
                    loss.behind_ms = loss.behind_ms.max(partition.lag_ms.unwrap_or(0));
                }
            }
        }
        producers.extend(partition.open_transactions.iter().map(|it| it.producer_id));
    }
    loss.open_transactions = producers.len();
    loss
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOW_MS: i64 = 100_000;

    fn partition(index: i32, changes: Value) -> PartitionStatus {
        let mut status = json!({
            "mirror": "dr", "topic": "t", "partition": index, "state": "MIRRORING", "lag": 0, "lagMs": 0,
            "lastKnownLag": 0, "lastFetchAt": NOW_MS, "retryAttempt": 0, "missedRanges": [], "shard": 0,
            "abortedTransactions": [],
        });
        (status.as_object_mut().unwrap()).extend(changes.as_object().unwrap().clone());
        serde_json::from_value(status).unwrap()
    }

    fn overview(partitions: Vec<PartitionStatus>) -> Overview {
        let summary = json!({
            "name": "dr", "bootstrapServers": "", "sourceClusterId": "", "topics": 1, "partitions": 1, "states": {},
        });
        let summary = serde_json::from_value(summary).unwrap();
        Overview::of(
            vec![MirrorOverview {
                summary,
                partitions,
                has_unmirrored: false,
            }],
            NOW_MS,
        )
    }

    #[test]
    fn damage_degrades_a_mirror() {
        let damaged = partition(0, json!({"damagedRanges": [{"from": 7, "to": 8}]}));
        assert_eq!(health_of(&damaged, NOW_MS), Health::Degraded);
    }

    #[test]
    fn the_worst_partition_comes_first_and_names_the_mirrors_health() {
        let open = json!([{"producerId": 7, "producerEpoch": 0, "firstOffset": 1}]);
        let cases = [
            (
                json!({"state": "FAILED", "lag": null, "lastKnownLag": null}),
                Health::Failed,
            ),
            (
                json!({"lag": null, "lastKnownLag": 5, "lastFetchAt": 90_000}),
                Health::Stalled,
            ),
            (
                json!({"lagMs": 20_000, "lastFetchAt": 80_000}),
                Health::Stalled,
            ),
            (
                json!({"errorMessage": "the disk is full", "openTransactions": open}),
                Health::Degraded,
            ),
            (
                json!({"lag": 30, "lastKnownLag": 30, "lagMs": 10_001}),
                Health::Behind,
            ),
            (
                json!({"state": "PAUSED", "lag": null, "lastKnownLag": 200}),
                Health::Paused,
            ),
            (
                json!({"lastFetchAt": 1, "openTransactions": open}),
                Health::Healthy,
            ),
            (
                json!({"state": "STOPPED", "lag": null, "lastKnownLag": 9000}),
                Health::Stopped,
            ),
        ];
        let all = Vec::from_iter(
            (0..)
                .zip(&cases)
                .map(|(index, it)| partition(index, it.0.clone())),
        );
        for (number, (_, health)) in cases.iter().enumerate() {
            assert_eq!(
                overview(all[number..].to_vec()).mirrors[0].health,
                *health,
                "{number}"
            );
        }
        let whole = overview(all.into_iter().rev().collect());
        assert!(whole.partitions.iter().map(|it| it.partition).eq(0..8));
        let loss = Loss {
            records: 235,
            behind_ms: 10_001,
            silent_since: Some(80_000),
            silent_partitions: 3,
            has_unmirrored: false,
            unknown_partitions: 1,
            open_transactions: 1,
        };
        assert_eq!(whole.mirrors[0].loss, loss);
        assert_eq!(overview(Vec::new()).mirrors[0].health, Health::Empty);
    }
}
