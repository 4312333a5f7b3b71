//! `mirror list` and `mirror describe`.

use anyhow::Result;
use doppel_net::admin::{
    DescribeMirrors, ListMirrors, MirrorSummary, OffsetRange, PartitionState, PartitionStatus,
};
use doppel_runtime::now_ms;

use crate::client::Client;
use crate::output::{self, or_dash, table};
use crate::units::{age, span};

pub async fn list(client: &mut Client, json: bool) -> Result<()> {
    let mirrors = client.admin(&ListMirrors {}).await?;
    if json {
        output::print_json(&mirrors)
    } else if mirrors.is_empty() {
        output::note("No mirrors. `doppel mirror create NAME --source HOST:PORT` makes one.");
        Ok(())
    } else {
        output::print(mirror_table(&mirrors, now_ms()))
    }
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Show each mirrored partition with its state, offsets and lag
    #[command(after_help = "\
Examples:
  doppel mirror describe
  doppel mirror describe dr --topics 'payments-.*' --json
  doppel mirror describe --failed")]
    Describe {
        /// One mirror [default: all]
        name: Option<String>,
        #[command(flatten)]
        selection: super::Selection,
        /// Show only the partitions that are FAILED
        #[arg(long)]
        failed: bool,
    },
}

pub async fn run(command: Command, client: &mut Client, json: bool) -> Result<()> {
    let Command::Describe {
        name,
        selection,
        failed,
    } = command;
    describe(client, name, selection.topics, failed, json).await
}

pub async fn describe(
    client: &mut Client,
    name: Option<String>,
    topics: Option<String>,
    only_failed: bool,
    json: bool,
) -> Result<()> {
    let description = client.admin(&DescribeMirrors { name, topics }).await?;
    description.warnings.iter().for_each(output::warn);
    let mut partitions = description.partitions;
    partitions.retain(|partition| !only_failed || partition.state == PartitionState::Failed);
    if json {
        output::print_json(&partitions)
    } else if partitions.is_empty() {
        output::note(if only_failed {
            "No partition is FAILED."
        } else {
            "No mirrored partitions."
        });
        Ok(())
    } else {
        output::print(partition_table(&partitions, now_ms()))
    }
}

fn mirror_table(mirrors: &[MirrorSummary], now_ms: i64) -> String {
    let header = [
        "MIRROR",
        "SOURCE",
        "SOURCE-CLUSTER",
        "TOPICS",
        "PARTITIONS",
        "STATES",
        "LAG",
        "METADATA-AGE",
        "ERROR",
    ];
    let rows = mirrors.iter().map(|mirror| {
        let states: Vec<_> = mirror
            .states
            .iter()
            .map(|(it, n)| format!("{it}:{n}"))
            .collect();
        vec![
            mirror.name.clone(),
            mirror.bootstrap_servers.clone(),
            mirror.source_cluster_id.clone(),
            mirror.topics.to_string(),
            mirror.partitions.to_string(),
            or_dash((!states.is_empty()).then(|| states.join(","))),
            or_dash(mirror.lag),
            or_dash(mirror.last_metadata_at.map(|at| age(at, now_ms))),
            or_dash(mirror.error_message.as_ref()),
        ]
    });
    table(&header, rows)
}

fn partition_table(partitions: &[PartitionStatus], now_ms: i64) -> String {
    let header = [
        "MIRROR",
        "TOPIC",
        "PARTITION",
        "STATE",
        "SOURCE-END",
        "LOCAL-END",
        "LAG",
        "LAG-TIME",
        "SHARD",
        "NOTES",
    ];
    let rows = partitions.iter().map(|partition| {
        vec![
            partition.mirror.clone(),
            partition.topic.clone(),
            partition.partition.to_string(),
            partition.state.to_string(),
            or_dash(partition.source_offset),
            or_dash(partition.destination_offset),
            or_dash(partition.lag),
            or_dash(partition.lag_ms.map(span)),
            partition.shard.to_string(),
            notes(partition, now_ms),
        ]
    });
    table(&header, rows)
}

/// What few partitions have, and so gets no column of its own.
fn notes(partition: &PartitionStatus, now_ms: i64) -> String {
    let mut notes = Vec::new();
    if let Some(offset) = partition.failover_offset {
        notes.push(format!("failed over at {offset}"));
    }
    if let (None, Some(lag)) = (partition.lag, partition.last_known_lag) {
        let when = partition
            .last_fetch_at
            .map(|at| format!(" ({} ago)", age(at, now_ms)));
        notes.push(format!("last known lag {lag}{}", when.unwrap_or_default()));
    }
    if !partition.missed_ranges.is_empty() {
        notes.push(format!("missed {}", ranges(&partition.missed_ranges)));
    }
    if partition.retry_attempt > 0 {
        notes.push(format!("retry {}", partition.retry_attempt));
    }
    notes.extend(partition.error_message.clone());
    notes.join("; ")
}

/// Ranges as text, each with its first and its last offset.
pub fn ranges(ranges: &[OffsetRange]) -> String {
    let words: Vec<_> = ranges
        .iter()
        .map(|range| match range.to - range.from {
            ..=0 => "none".to_owned(),
            1 => range.from.to_string(),
            _ => format!("{}-{}", range.from, range.to + -1),
        })
        .collect();
    words.join(",")
}

#[cfg(test)]
mod tests {
    use doppel_runtime::Offset;

    use super::*;
    use crate::mirror::sample;

    #[test]
    fn an_unreachable_source_shows_no_lag_but_the_last_known_one() {
        let partition = PartitionStatus {
            destination_offset: Some(Offset(90)),
            last_known_lag: Some(4),
            last_fetch_at: Some(1_000),
            missed_ranges: vec![OffsetRange {
                from: Offset(10),
                to: Offset(20),
            }],
            error_message: Some("refused".into()),
            ..sample("orders", 2, PartitionState::Mirroring)
        };
        let text = partition_table(&[partition], 3_500);
        let row: Vec<_> = text.lines().nth(1).unwrap().split_whitespace().collect();
        assert_eq!(
            row.join(" "),
            "dr orders 2 MIRRORING - 90 - - 0 last known lag 4 (2.5s ago); missed 10-19; refused"
        );
    }
}
