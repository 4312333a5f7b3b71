//! What a failover may have left behind at the source.

use std::collections::BTreeSet;

use anyhow::Result;
use doppel_net::admin::{DescribeMirrors, FailoverAbort, PartitionState, PartitionStatus};
use doppel_runtime::limits::NAMED_ABORTS;
use doppel_runtime::{ProducerId, now_ms};

use super::status::ranges;
use crate::client::Client;
use crate::output::{self, or_dash, table};
use crate::units::{age, count};

/// `stop --dry-run`.
pub async fn rehearse(
    client: &mut Client,
    name: String,
    topics: Option<String>,
    json: bool,
) -> Result<()> {
    let mut request = DescribeMirrors {
        name: Some(name.clone()),
        topics,
    };
    let covered = client.admin(&request).await?;
    covered.warnings.iter().for_each(output::warn);
    let mut partitions = covered.partitions;
    let mirrored = match request.topics.take() {
        Some(_) => client.admin(&request).await?.partitions.len(),
        None => partitions.len(),
    };
    partitions.retain(|it| it.state != PartitionState::Stopped);
    let topics = BTreeSet::from_iter(partitions.iter().map(|it| &it.topic));
    let at_risk = producers_at_risk(&partitions, mirrored);
    if json {
        return output::print_json(&serde_json::json!({
            "topics": topics,
            "refused": [],
            "warnings": covered.warnings,
            "cuts": [],
            "partitions": partitions,
            "producersAtRisk": at_risk,
        }));
    }
    if partitions.is_empty() {
        return output::print(format_args!("Mirror {name} has no topics to stop."));
    }
    if partitions.iter().all(|it| it.lag.is_some()) {
        output::note("If the source still answers, `promote` or `reverse` would lose nothing.");
    }
    output::print(format_args!(
        "Nothing was changed. Mirror {name} would stop {} ({}).\n\n{}",
        count(topics.len(), "topic"),
        count(partitions.len(), "partition"),
        report(&partitions, &at_risk, now_ms())
    ))
}

/// Those that its failover has aborted, or would.
fn aborts_of(partition: &PartitionStatus) -> &[FailoverAbort] {
    match partition.open_transactions.is_empty() {
        true => &partition.aborted_transactions,
        false => &partition.open_transactions,
    }
}

/// The producers whose aborted transaction may be committed in another partition.
///
/// A log does not say which partitions a transaction spans, so that is all of them, unless the
/// mirror has no other partition. Even a producer aborted everywhere can be split: one partition
/// may have been a whole transaction ahead.
pub fn producers_at_risk(stopped: &[PartitionStatus], mirrored: usize) -> Vec<ProducerId> {
    if mirrored < 2 {
        return Vec::new();
    }
    let aborts = stopped.iter().flat_map(aborts_of);
    let producers: BTreeSet<_> = aborts.map(|abort| abort.producer_id).collect();
    producers.into_iter().collect()
}

/// For partitions that have stopped, or that could be stopped now.
pub fn report(stopped: &[PartitionStatus], at_risk: &[ProducerId], now_ms: i64) -> String {
    let rows = stopped.iter().map(|partition| {
        vec![
            partition.topic.clone(),
            partition.partition.to_string(),
            or_dash(partition.failover_offset.or(partition.destination_offset)),
            or_dash(partition.last_known_lag),
            or_dash(partition.last_fetch_at.map(|at| age(at, now_ms))),
        ]
    });
    let header = [
        "TOPIC",
        "PARTITION",
        "FAILOVER-OFFSET",
        "LAST-KNOWN-LAG",
        "LAG-AGE",
    ];
    let mut paragraphs = vec![table(&header, rows), lag(stopped, now_ms), aborts(stopped)];
    if !at_risk.is_empty() {
        let producers: Vec<_> = at_risk.iter().map(ToString::to_string).collect();
        paragraphs.push(format!(
            "A transaction of these producers may be committed in another partition: {}",
            producers.join(", ")
        ));
    }
    paragraphs.join("\n\n")
}

fn lag(stopped: &[PartitionStatus], now_ms: i64) -> String {
    let known = || {
        stopped
            .iter()
            .filter_map(|partition| partition.last_known_lag)
    };
    let mut lines = Vec::new();
    if known().next().is_some() {
        let sum = known().fold(0, i64::saturating_add);
        let total = count(sum, "record");
        let oldest = stopped
            .iter()
            .filter_map(|partition| partition.last_fetch_at)
            .min();
        let when = oldest.map(|at| format!(", measured up to {} ago", age(at, now_ms)));
        lines.push(format!(
            "Last known lag: {total}{}.",
            when.unwrap_or_default()
        ));
        lines.push(match sum {
            0 => "Whatever the source accepted since is not here.".to_owned(),
            _ => "Those, and whatever the source accepted since, are not here.".to_owned(),
        });
    }
    let unknown = stopped.len() - known().count();
    if unknown > 0 {
        lines.push(format!(
            "The lag of {} was never measured, so any amount may be missing there.",
            count(unknown, "partition")
        ));
    }
    for partition in stopped.iter().filter(|it| !it.missed_ranges.is_empty()) {
        lines.push(format!(
            "{}-{} also missed offsets {}, which the source deleted or compacted before they were mirrored.",
            partition.topic,
            partition.partition,
            ranges(&partition.missed_ranges)
        ));
    }
    for partition in stopped.iter().filter(|it| !it.damaged_ranges.is_empty()) {
        lines.push(format!(
            "{}-{} is damaged at offsets {}, which cannot be read until a replica or the source repairs them.",
            partition.topic,
            partition.partition,
            ranges(&partition.damaged_ranges)
        ));
    }
    lines.join("\n")
}

fn aborts(stopped: &[PartitionStatus]) -> String {
    let mut rows = Vec::new();
    for partition in stopped {
        rows.extend(aborts_of(partition).iter().map(|abort| {
            vec![
                partition.topic.clone(),
                partition.partition.to_string(),
                abort.producer_id.to_string(),
                abort.producer_epoch.to_string(),
                abort.first_offset.to_string(),
            ]
        }));
    }
    let (verb, none) = match stopped.iter().all(|it| it.state == PartitionState::Stopped) {
        true => ("Aborted", "No transaction was open, so none was aborted."),
        false => ("It would abort", "No transaction is open."),
    };
    if rows.is_empty() {
        return none.to_owned();
    }
    let mut text = format!(
        "{verb} {}, which the source may have committed:\n{}",
        count(rows.len(), "open transaction"),
        table(
            &["TOPIC", "PARTITION", "PRODUCER", "EPOCH", "FIRST-OFFSET"],
            rows
        )
    );
    if stopped
        .iter()
        .any(|partition| aborts_of(partition).len() >= NAMED_ABORTS)
    {
        text += &format!("\nA partition names at most {NAMED_ABORTS}. Any others are aborted too.");
    }
    text
}

#[cfg(test)]
mod tests {
    use doppel_runtime::Offset;

    use super::*;
    use crate::mirror::sample;

    fn stopped(index: i32, lag: i64, at: i64, producers: &[i64]) -> PartitionStatus {
        let abort = |id: &i64| FailoverAbort {
            producer_id: ProducerId(*id),
            producer_epoch: 0,
            first_offset: Offset(40),
        };
        PartitionStatus {
            last_known_lag: Some(lag),
            last_fetch_at: Some(at),
            aborted_transactions: producers.iter().map(abort).collect(),
            ..sample("orders", index, PartitionState::Stopped)
        }
    }

    #[test]
    fn the_report_sums_the_lag_and_gives_its_greatest_age() {
        let text = report(
            &[stopped(0, 5, 1_000, &[]), stopped(1, 7, 8_000, &[])],
            &[],
            10_000,
        );
        assert!(
            text.contains("12 records, measured up to 9.0s ago"),
            "{text}"
        );
        assert!(text.contains("none was aborted"), "{text}");
    }

    #[test]
    fn a_lag_that_was_never_measured_is_not_reported_as_zero() {
        let text = report(&[sample("orders", 0, PartitionState::Stopped)], &[], 0);
        assert!(text.contains("1 partition was never measured"), "{text}");
        assert!(!text.contains("0 records"), "{text}");
    }

    #[test]
    fn aborted_producers_are_at_risk_only_if_the_mirror_has_another_partition() {
        let partitions = [stopped(0, 0, 0, &[9, 7]), stopped(1, 0, 0, &[7])];
        let at_risk = producers_at_risk(&partitions, 2);
        let text = report(&partitions, &at_risk, 0);
        assert!(text.contains("Aborted 3 open transactions"), "{text}");
        assert!(text.ends_with("another partition: 7, 9"), "{text}");
        assert_eq!(producers_at_risk(&partitions[..1], 1), []);
    }
}
