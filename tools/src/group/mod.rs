//! `doppel group`: its arguments. All of it is plain Kafka protocol.

mod coordinator;
mod delete;
mod describe;
mod members;
pub mod offsets;
mod reset;
mod share;

use anyhow::Result;
use clap::Subcommand;
use clap::builder::NonEmptyStringValueParser;

use crate::client::Client;

pub const EXAMPLES: &str = "\
Examples:
  doppel group list
  doppel group describe billing
  doppel group reset billing --to earliest --dry-run
  doppel group delete billing";

#[derive(Debug, Subcommand)]
pub enum GroupCommand {
    /// Show each consumer or share group's type, state, member count and total lag
    #[command(after_help = "Examples:\n  doppel group list\n  doppel group list --json")]
    List,
    /// Show a group's members, and its offset and lag in each partition
    #[command(after_help = "\
Examples:
  doppel group describe billing
  doppel group describe billing --json")]
    Describe {
        /// The group
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
    },
    Reset(reset::ResetArgs),
    Delete(delete::DeleteArgs),
}

pub async fn run(command: GroupCommand, client: &mut Client, json: bool) -> Result<()> {
    // A cluster that is down is an error at once, and is not retried.
    client.cluster().await?;
    match command {
        GroupCommand::List => describe::list(client, json).await,
        GroupCommand::Describe { name } => describe::run(client, &name, json).await,
        GroupCommand::Reset(args) => reset::run(client, args, json).await,
        GroupCommand::Delete(args) => delete::run(client, args, json).await,
    }
}

fn no_such_group(name: &str) -> anyhow::Error {
    anyhow::anyhow!("group {name} does not exist; `doppel group list` shows those that do")
}

fn has_members(name: &str) -> anyhow::Error {
    anyhow::anyhow!(
        "group {name} has members; stop its consumers first, and `doppel group describe` shows \
         those that are left"
    )
}
