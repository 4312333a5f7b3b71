//! `mirror describe`.

use anyhow::Result;
use doppel_net::admin::{
    DescribeMirrors, Description, OffsetRange, PartitionState, PartitionStatus,
};
use doppel_runtime::now_ms;

use crate::client::Client;
use crate::output::{self, or_dash, table};
use crate::units::{age, count, span};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Show each mirrored partition with its state, offsets and lag
    #[command(after_help = "\
Examples:
  doppel mirror describe
  doppel mirror describe dr --topics 'payments-.*' --json
  doppel mirror describe --failed
  doppel mirror describe dr --watch")]
    Describe {
        #[command(flatten)]
        query: Query,
        /// Show them again each second, until interrupted; with --json, one array a line
        #[arg(long)]
        watch: bool,
    },
}

#[derive(Debug, clap::Args)]
pub struct Query {
    /// One mirror [default: all]
    name: Option<String>,
    #[command(flatten)]
    selection: super::Selection,
    /// Show only the partitions that are FAILED
    #[arg(long)]
    failed: bool,
}

impl Query {
    pub async fn ask(&self, client: &mut Client) -> Result<Description> {
        let (name, topics) = (self.name.clone(), self.selection.topics.clone());
        let mut found = client.admin(&DescribeMirrors { name, topics }).await?;
        let is_wanted = |it: &PartitionStatus| !self.failed || it.state == PartitionState::Failed;
        found.partitions.retain(is_wanted);
        Ok(found)
    }

    pub fn nothing_found(&self) -> &'static str {
        if self.failed {
            "No partition is FAILED."
        } else {
            "No mirrored partitions."
        }
    }
}

pub async fn run(command: Command, client: &mut Client, json: bool) -> Result<()> {
    let Command::Describe { query, watch } = command;
    if watch {
        return super::watch::run(client, &query, json).await;
    }
    let found = query.ask(client).await?;
    found.warnings.iter().for_each(output::warn);
    if json {
        output::print_json(&found.partitions)
    } else if found.partitions.is_empty() {
        output::note(query.nothing_found());
        Ok(())
    } else {
        output::print(partition_table(&found.partitions, now_ms()))
    }
}

pub fn partition_table(partitions: &[PartitionStatus], now_ms: i64) -> String {
    let header = [
        "MIRROR",
        "TOPIC",
        "PARTITION",
        "STATE",
        "SOURCE-END",
        "LOCAL-END",
        "LAG",
        "LAG-TIME",
        "LEADER",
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
            or_dash(partition.leader),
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
    let current = usize::from(partition.failover_offset.is_some());
    let earlier = partition.failovers.iter().rev().skip(current).rev();
    let earlier = Vec::from_iter(earlier.map(|it| it.offset.to_string()));
    if !earlier.is_empty() {
        notes.push(format!("earlier failovers at {}", earlier.join(",")));
    }
    if let open @ 1.. = partition.open_transactions.len() {
        notes.push(count(open, "open transaction"));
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
    if !partition.damaged_ranges.is_empty() {
        notes.push(format!("damaged {}", ranges(&partition.damaged_ranges)));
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
    use doppel_net::admin::FailoverPoint;
    use doppel_runtime::{LeaderEpoch, Offset};

    use super::*;
    use crate::mirror::sample;

    #[test]
    fn the_failover_that_is_in_force_is_not_among_the_earlier_ones() {
        let at = |offset| FailoverPoint {
            offset: Offset(offset),
            mirrored_epoch: LeaderEpoch(0),
            writable_epoch: LeaderEpoch(1000),
        };
        let mut partition = sample("orders", 0, PartitionState::Mirroring);
        partition.failovers = vec![at(3), at(8)];
        assert_eq!(notes(&partition, 0), "earlier failovers at 3,8");
        partition.failover_offset = Some(Offset(8));
        assert_eq!(
            notes(&partition, 0),
            "failed over at 8; earlier failovers at 3"
        );
    }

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
            "dr orders 2 MIRRORING - 90 - - - 0 last known lag 4 (2.5s ago); missed 10-19; refused"
        );
    }
}
