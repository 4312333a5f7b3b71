//! `doppel topic`: its arguments. All of it is plain Kafka protocol.

mod alter;
mod consume;
pub mod consumer;
mod controller;
pub mod create;
mod delete_records;
mod describe;
mod fetched;
mod lines;
pub mod position;
mod produce;
pub mod producer;
pub mod retry;
pub mod route;

use anyhow::Result;
use clap::Subcommand;

use crate::client::Client;

pub const EXAMPLES: &str = "\
Examples:
  doppel topic create orders --partitions 6
  echo hello | doppel topic produce orders
  doppel topic consume orders
  doppel topic describe orders --bootstrap-server kafka-1:9092";

#[derive(Debug, Subcommand)]
pub enum TopicCommand {
    Create(create::CreateArgs),
    /// Print the topics' names
    #[command(after_help = "Examples:\n  doppel topic list\n  doppel topic list --internal --json")]
    List {
        /// Include the cluster's own topics
        #[arg(long)]
        internal: bool,
    },
    /// Show a topic's ID, partitions and the settings that are not defaults
    #[command(after_help = "\
Examples:
  doppel topic describe orders
  doppel topic describe orders --json")]
    Describe {
        /// The topic
        name: String,
    },
    /// Add partitions to a topic; records with a key may then go to another partition than before
    #[command(after_help = "Examples:\n  doppel topic alter orders --partitions 12")]
    Alter {
        /// The topic
        name: String,
        /// How many partitions it is to have in all
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
        partitions: i32,
        /// For those who know `kafka-topics.sh`
        #[arg(long, hide = true, value_name = "KEY=VALUE", value_parser = refuse_setting)]
        config: Option<String>,
    },
    /// Delete a topic with its records and all groups' offsets in it
    #[command(after_help = "Examples:\n  doppel topic delete orders")]
    Delete {
        /// The topic
        name: String,
    },
    DeleteRecords(delete_records::DeleteRecordsArgs),
    Produce(produce::ProduceArgs),
    Consume(consume::ConsumeArgs),
}

fn refuse_setting(_: &str) -> Result<String, &'static str> {
    Err("settings are changed with `doppel config set --topic NAME KEY=VALUE`")
}

pub async fn run(command: TopicCommand, client: &mut Client, json: bool) -> Result<()> {
    match command {
        TopicCommand::Create(args) => create::run(client, args, json).await,
        TopicCommand::List { internal } => describe::list(client, internal, json).await,
        TopicCommand::Describe { name } => describe::run(client, &name, json).await,
        TopicCommand::Alter {
            name, partitions, ..
        } => alter::grow(client, &name, partitions, json).await,
        TopicCommand::Delete { name } => alter::delete(client, &name, json).await,
        TopicCommand::DeleteRecords(args) => delete_records::run(client, args, json).await,
        TopicCommand::Produce(args) => produce::run(client, args, json).await,
        TopicCommand::Consume(args) => consume::run(client, args, json).await,
    }
}
