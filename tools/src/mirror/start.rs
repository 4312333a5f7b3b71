//! `mirror start`.

use anyhow::Result;
use doppel_net::admin::StartMirror;

use super::{WaitArgs, lifecycle};
use crate::client::Client;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Start mirroring topics, and wait until every partition is MIRRORING
    #[command(after_help = "\
Examples:
  doppel mirror start dr
  doppel mirror start dr --topics 'orders,payments-.*' --exclude payments-test")]
    Start {
        /// The mirror
        name: String,
        /// Names or regular expressions to add to the mirror [default: all its topics]
        #[arg(long, value_name = "LIST")]
        topics: Option<String>,
        /// Names or regular expressions to leave out
        #[arg(long, value_name = "LIST")]
        exclude: Option<String>,
        #[command(flatten)]
        wait: WaitArgs,
    },
}

pub async fn run(command: Command, client: &mut Client, json: bool) -> Result<()> {
    let Command::Start {
        name,
        topics,
        exclude,
        wait,
    } = command;
    let request = StartMirror {
        name,
        topics,
        exclude,
        ..StartMirror::default()
    };
    lifecycle::start(client, &request.name, &request, &wait, json).await
}
