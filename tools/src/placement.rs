//! `doppel placement`: partitions on shards.

use anyhow::Result;
use clap::{Args, Subcommand};
use doppel_net::admin::{
    DescribePlacement, MovePartitions, Moved, NodePlacement, Rebalance, TopicPartition,
};
use doppel_runtime::{NodeId, ShardId};

use crate::client::Client;
use crate::cluster::node_id;
use crate::output::{self, or_dash, table};
use crate::units::{count, size};

pub const EXAMPLES: &str = "\
Examples:
  doppel placement show
  doppel placement move orders-0 orders-3 --shard 2
  doppel placement rebalance --dry-run
  doppel placement show --node 2";

#[derive(Debug, Args)]
pub struct PlacementArgs {
    /// The node whose shards are meant [default: the first bootstrap server that answers]
    #[arg(long, global = true, value_name = "ID", value_parser = node_id)]
    node: Option<NodeId>,
    #[command(subcommand)]
    command: PlacementCommand,
}

#[derive(Debug, Subcommand)]
enum PlacementCommand {
    /// Show the load of each shard, and the shard, folder and load of each partition
    #[command(after_help = "\
Examples:
  doppel placement show
  doppel placement show --topics 'orders,payments-.*' --json")]
    Show {
        /// Names and patterns [default: all topics; the internal ones only with --json]
        #[arg(long, value_name = "LIST")]
        topics: Option<String>,
    },
    /// Move live partitions to a shard; their clients wait for a moment, and get no error
    #[command(after_help = "Examples:\n  doppel placement move orders-0 orders-3 --shard 2")]
    Move {
        /// Each as its topic, a dash and its number
        #[arg(required = true, value_name = "TOPIC-PARTITION", value_parser = topic_partition)]
        partitions: Vec<TopicPartition>,
        /// The shard, counted from 0
        #[arg(long, visible_alias = "to", value_name = "N")]
        shard: usize,
    },
    /// Move partitions until the shards carry about the same load
    #[command(after_help = "\
Examples:
  doppel placement rebalance --dry-run
  doppel placement rebalance")]
    Rebalance {
        /// Only show what would move
        #[arg(long)]
        dry_run: bool,
    },
}

pub async fn run(args: PlacementArgs, client: &mut Client, json: bool) -> Result<()> {
    let cluster = client.cluster().await?;
    if args.node.is_none() && cluster.has_several_brokers() {
        let address = cluster.any().await?.address();
        output::note(format_args!(
            "These are the shards of the node at {address}; --node ID chooses another."
        ));
    }
    match args.command {
        PlacementCommand::Show { topics } => {
            let with_internal = topics.is_some();
            let placement = client
                .admin_on(args.node, &DescribePlacement { topics })
                .await?;
            placement.warnings.iter().for_each(output::warn);
            match json {
                true => output::print_json(&placement),
                false => output::print(tables(&placement, with_internal)),
            }
        }
        PlacementCommand::Move { partitions, shard } => {
            let request = MovePartitions {
                partitions,
                shard: ShardId(shard),
            };
            let moved = client.admin_on(args.node, &request).await?;
            print_moves(
                &moved,
                "Moved",
                &format!("All are on shard {shard} already."),
                json,
            )
        }
        PlacementCommand::Rebalance { dry_run } => {
            let moved = client.admin_on(args.node, &Rebalance { dry_run }).await?;
            let verb = if dry_run { "Would move" } else { "Moved" };
            print_moves(
                &moved,
                verb,
                "No move would make the shards more even.",
                json,
            )
        }
    }
}

fn tables(placement: &NodePlacement, with_internal: bool) -> String {
    let rate = |bytes| format!("{}/s", size(bytes));
    let shards = placement.shards.iter().map(|it| {
        vec![
            it.shard.to_string(),
            or_dash(it.cpu),
            it.partitions.to_string(),
            rate(it.bytes_per_sec),
        ]
    });
    let shards = table(&["SHARD", "CPU", "PARTITIONS", "LOAD"], shards);
    let partitions = placement.partitions.iter();
    let shown = partitions.filter(|it| with_internal || !it.topic.starts_with("__"));
    let rows = Vec::from_iter(shown.map(|it| {
        vec![
            it.topic.clone(),
            it.partition.to_string(),
            it.shard.to_string(),
            rate(it.bytes_per_sec),
            it.log_dir.clone(),
        ]
    }));
    if rows.is_empty() {
        return shards;
    }
    let partitions = table(&["TOPIC", "PARTITION", "SHARD", "LOAD", "LOG-DIR"], rows);
    format!("{shards}\n\n{partitions}")
}

fn print_moves(moved: &[Moved], verb: &str, if_none: &str, json: bool) -> Result<()> {
    if json {
        return output::print_json(&moved);
    } else if moved.is_empty() {
        return output::print(if_none);
    }
    let rows = moved.iter().map(|it| {
        vec![
            it.topic.clone(),
            it.partition.to_string(),
            it.from_shard.to_string(),
            it.to_shard.to_string(),
        ]
    });
    let rows = table(&["TOPIC", "PARTITION", "FROM", "TO"], rows);
    output::print(format!(
        "{verb} {}:\n{rows}",
        count(moved.len(), "partition")
    ))
}

pub fn topic_partition(text: &str) -> Result<TopicPartition, String> {
    let parsed = text.rsplit_once('-').and_then(|(topic, number)| {
        Some(TopicPartition {
            topic: Some(topic).filter(|it| !it.is_empty())?.to_owned(),
            partition: number.parse().ok()?,
        })
    });
    parsed.ok_or_else(|| {
        "write the topic, a dash and the partition's number, as in orders-0".to_owned()
    })
}
