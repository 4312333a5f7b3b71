//! `doppel mirror`: its arguments. Each command is one or more admin calls.

mod alter;
mod change;
mod check;
mod create;
mod failover;
pub mod kip;
mod lifecycle;
mod list;
mod persist;
mod settings;
mod start;
mod status;
pub mod swap;
pub mod verify;
pub mod wait;
mod watch;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};

pub use self::settings::gather;
use crate::args::key_value;
use crate::client::Client;

pub const EXAMPLES: &str = "\
Examples:
  doppel mirror create dr --source kafka-1:9092,kafka-2:9092
  doppel mirror start dr --topics 'orders,payments-.*'
  doppel mirror verify dr
  doppel mirror stop dr

A LIST is names or regular expressions, split at commas. Each must match a whole topic name.

KIP-1279's spelling works too: the command as a flag, --mirror for its NAME, and --mirror-config
for --config-file.
  doppel mirror --create --mirror dr --mirror-config dr.properties";

#[derive(Debug, Subcommand)]
pub enum MirrorCommand {
    /// Connect to a source cluster and give it a name; mirrors nothing yet
    #[command(after_help = "\
Examples:
  doppel mirror create dr --source kafka-1:9092,kafka-2:9092
  doppel mirror create dr --config-file dr.properties --config 'topics.exclude=tmp-.*'")]
    Create(CreateArgs),
    /// Change a mirror's settings while it runs, and show them
    #[command(after_help = "\
Examples:
  doppel mirror alter dr --config throttled.rate=50000000
  doppel mirror alter dr --config bootstrap.servers=kafka-3:9092 --delete-config throttled.rate
  doppel mirror alter dr")]
    Alter(alter::AlterArgs),
    #[command(flatten)]
    Start(start::Command),
    #[command(flatten)]
    Lifecycle(lifecycle::Command),
    #[command(flatten)]
    Swap(swap::Command),
    #[command(flatten)]
    Check(check::Command),
    #[command(flatten)]
    Describe(status::Command),
    /// Show each mirror with its source, states and lag
    #[command(after_help = "Examples:\n  doppel mirror list\n  doppel mirror list --json")]
    List,
    /// Read both clusters and compare every batch; exits 1 on a difference
    #[command(after_help = "\
Examples:
  doppel mirror verify dr
  doppel mirror verify dr --topics orders --json")]
    Verify {
        /// The mirror
        name: String,
        #[command(flatten)]
        selection: Selection,
    },
}

#[derive(Debug, Args)]
pub struct CreateArgs {
    /// A name for the mirror
    name: String,
    /// Any brokers of the source cluster; sets bootstrap.servers
    #[arg(long, value_name = "HOST:PORT[,...]")]
    #[arg(required_unless_present_any = ["config", "config_file"])]
    source: Option<String>,
    /// A mirror setting; wins over the file
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    config: Vec<(String, String)>,
    /// A properties file of mirror settings
    #[arg(long, value_name = "FILE")]
    config_file: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct Selection {
    /// Names or regular expressions [default: all the mirror's topics]
    #[arg(long, value_name = "LIST")]
    topics: Option<String>,
}

#[derive(Debug, Args)]
pub struct WaitArgs {
    /// Return once the cluster has accepted the change
    #[arg(long, conflicts_with = "timeout")]
    no_wait: bool,
    /// How long to wait; the change goes on after a time-out
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

pub async fn run(command: MirrorCommand, client: &mut Client, json: bool) -> Result<()> {
    match command {
        MirrorCommand::Create(args) => create::run(client, args, json).await,
        MirrorCommand::Alter(args) => alter::run(client, args, json).await,
        MirrorCommand::Start(command) => start::run(command, client, json).await,
        MirrorCommand::Lifecycle(command) => lifecycle::run(command, client, json).await,
        MirrorCommand::Swap(command) => swap::run(command, client, json).await,
        MirrorCommand::Check(command) => check::run(command, client, json).await,
        MirrorCommand::Describe(command) => status::run(command, client, json).await,
        MirrorCommand::List => list::run(client, json).await,
        MirrorCommand::Verify { name, selection } => {
            verify::run(client, name, selection.topics, json).await
        }
    }
}

/// A partition of the mirror `dr` that has not fetched yet.
#[cfg(test)]
fn sample(
    topic: &str,
    partition: i32,
    state: doppel_net::admin::PartitionState,
) -> doppel_net::admin::PartitionStatus {
    serde_json::from_value(serde_json::json!({
        "mirror": "dr", "topic": topic, "partition": partition, "state": state,
        "retryAttempt": 0, "missedRanges": [], "shard": 0, "abortedTransactions": [],
    }))
    .unwrap()
}
