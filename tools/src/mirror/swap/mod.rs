//! `mirror promote`, `reverse` and `reclaim`: their arguments.

mod promote;
pub mod reverse;

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use doppel_net::admin::Obstacle;
use indicatif::{ProgressBar, ProgressFinish};

use super::Selection;
use crate::client::Client;
use crate::output;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Finish a migration: wait until the source is quiet and fully mirrored, then stop
    #[command(after_help = "\
Examples:
  doppel mirror promote dr --dry-run
  doppel mirror promote dr --topics orders --quiet-period 30 --timeout 300")]
    Promote(PromoteArgs),
    /// Swap the direction with a source that is doppel, and lose nothing; run it on the destination
    #[command(after_help = "\
Examples:
  doppel mirror reverse dr --dry-run
  doppel mirror reverse dr --address standby.example.com:9092
  doppel mirror reverse dr --cancel")]
    Reverse(ReverseArgs),
    /// Reopen topics that a `reverse` has closed here, if the other cluster is gone for good
    #[command(after_help = "\
Examples:
  doppel mirror reclaim --topics 'orders,payments-.*'

It does not ask the other cluster, which may be writable already. While that one answers, run
`doppel mirror reverse NAME --cancel` there instead.")]
    Reclaim {
        /// Names or regular expressions
        #[arg(long, value_name = "LIST")]
        topics: String,
    },
}

#[derive(Debug, Args)]
pub struct PromoteArgs {
    /// The mirror
    name: String,
    #[command(flatten)]
    selection: Selection,
    /// How long the source must not have grown
    #[arg(long, value_name = "SECONDS", default_value_t = 5)]
    quiet_period: u32,
    /// Go ahead although groups are still consuming at the source
    #[arg(long)]
    force: bool,
    /// Watch for one quiet period and say what stands in the way; change nothing
    #[arg(long)]
    dry_run: bool,
    /// Wait for the source, but not for the topics to become writable
    #[arg(long, conflicts_with = "dry_run")]
    no_wait: bool,
    /// How long to wait; if the source is not ready by then, nothing changes
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

#[derive(Debug, Args)]
pub struct ReverseArgs {
    /// The mirror
    name: String,
    #[command(flatten)]
    selection: Selection,
    /// Where the source reaches this cluster [default: the node's advertised address]
    #[arg(long, value_name = "HOST:PORT[,...]")]
    address: Option<String>,
    /// The source's mirror of this cluster [default: one that exists, or else NAME]
    #[arg(long, value_name = "NAME")]
    opposite: Option<String>,
    /// Make every check and show the plan; change nothing
    #[arg(long, conflicts_with = "no_wait")]
    dry_run: bool,
    /// Give up before this side is writable, and have the source take records again
    #[arg(long, conflicts_with_all = ["topics", "address", "opposite", "dry_run", "no_wait"])]
    cancel: bool,
    #[command(flatten)]
    wait: super::WaitArgs,
}

pub async fn run(command: Command, client: &mut Client, json: bool) -> Result<()> {
    match command {
        Command::Promote(args) => promote::run(client, args, json).await,
        Command::Reverse(args) if args.cancel => reverse::cancel(client, args, json).await,
        Command::Reverse(args) => reverse::run(client, args, json).await,
        Command::Reclaim { topics } => reverse::reclaim(client, topics, json).await,
    }
}

/// A line that says what is waited for. It is drawn only on a terminal.
struct Waiting(ProgressBar);

impl Waiting {
    fn new() -> Self {
        Self(ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear))
    }

    fn show(&self, stage: &str, obstacles: &[Obstacle]) {
        let reason = obstacles
            .first()
            .map(|it| doppel_net::printable(&it.message));
        self.0.set_message(match reason {
            Some(reason) => format!("{stage}: {reason}"),
            None => stage.to_owned(),
        });
    }
}

fn note_all(obstacles: &[Obstacle]) {
    obstacles.iter().for_each(|it| output::note(&it.message));
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}
