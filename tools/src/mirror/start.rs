//! `mirror start`.

use anyhow::Result;
use doppel_net::admin::{RehearseStart, StartFrom, StartMirror};

use super::change::{ask_in_time, show_rehearsal};
use super::{WaitArgs, lifecycle};
use crate::client::Client;
use crate::output;
use crate::topic::position::Position;
use crate::units::count;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Start mirroring topics, and wait until every partition is MIRRORING
    #[command(after_help = "\
Examples:
  doppel mirror start dr
  doppel mirror start dr --topics 'orders,payments-.*' --exclude payments-test
  doppel mirror start dr --topics clicks --from 2026-01-31T08:00:00Z
  doppel mirror start dr --topics orders --truncate --dry-run")]
    Start {
        /// The mirror
        name: String,
        /// Names or regular expressions to add to the mirror [default: all its topics]
        #[arg(long, value_name = "LIST")]
        topics: Option<String>,
        /// Names or regular expressions to leave out
        #[arg(long, value_name = "LIST")]
        exclude: Option<String>,
        /// Move records that were written here, and that the source lacks, to diverged/
        #[arg(long)]
        truncate: bool,
        /// Where new topics begin, and partitions that failed before their first record [default: earliest]
        #[arg(long, value_name = "earliest|latest|TIME|OFFSET")]
        from: Option<Position>,
        /// Show what would be started, cut and refused, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        wait: WaitArgs,
    },
}

pub async fn run(command: Command, client: &mut Client, json: bool) -> Result<()> {
    let Command::Start {
        name,
        topics,
        exclude,
        truncate,
        from,
        dry_run,
        wait,
    } = command;
    let from = from.map(|from| match from {
        Position::Earliest => StartFrom::Earliest,
        Position::Latest => StartFrom::Latest,
        Position::At(offset) => StartFrom::Offset(offset),
        Position::Time(ms) => StartFrom::Time(ms),
    });
    let request = StartMirror {
        name,
        topics,
        exclude,
        truncate,
        from,
    };
    match dry_run {
        true => rehearse(client, RehearseStart(request), &wait, json).await,
        false => lifecycle::start(client, &request.name, &request, &wait, json).await,
    }
}

/// Its exit status is the one that the start would have.
async fn rehearse(
    client: &mut Client,
    request: RehearseStart,
    wait: &WaitArgs,
    json: bool,
) -> Result<()> {
    let changed = ask_in_time(client, &request, wait).await?;
    let (name, topics) = (&request.0.name, count(changed.topics.len(), "topic"));
    let mut summary =
        format!("Mirror {name} would be mirroring the selected {topics}. Nothing has changed.");
    if !changed.topics.is_empty() {
        let rows = changed.topics.iter().map(|topic| vec![topic.clone()]);
        summary += &format!("\n\n{}", output::table(&["TOPIC"], rows));
    }
    show_rehearsal(&changed, &summary, json)
}
