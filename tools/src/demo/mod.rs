//! `doppel demo`: two local clusters go through a disaster, one narrated step at a time.

mod calls;
mod orders;
mod site;
mod story;

use std::cell::Cell;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Args;

use self::orders::Orders;
use self::story::since;
use crate::units::MB;
use crate::{interrupt, output};

/// Take two local clusters through mirroring, a failover and a failback, then clean up
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  doppel demo
  doppel demo --stay
  doppel demo --nodes 3
  TMPDIR=/mnt/nvme doppel demo --size 2000")]
pub struct DemoArgs {
    /// How much to load; the temporary folder needs room for it on each node [default: 500; with several nodes, 100]
    #[arg(long, value_name = "MB", value_parser = clap::value_parser!(u32).range(1..))]
    size: Option<u32>,
    /// The nodes of each cluster; from 3 on, one of the standby's is killed too
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=5))]
    nodes: u8,
    /// Keep the clusters and their status pages up at the end, until Ctrl-C
    #[arg(long)]
    stay: bool,
}

pub async fn run(args: DemoArgs) -> Result<()> {
    let began = Instant::now();
    // Before there is anything to clean up.
    let interrupted = interrupt::catch()?;
    let folder = tempfile::Builder::new().prefix("doppel-demo-").tempdir();
    let folder =
        folder.context("cannot create a temporary folder; set TMPDIR to a writable one")?;
    let size = args.size.unwrap_or(if args.nodes == 1 { 500 } else { 100 });
    let orders = Orders::of_size(u64::from(size) * MB);
    // The story owns the nodes, so however it ends, they are dead before their folder is removed.
    let told = Cell::new(false);
    let outcome = tokio::select! {
        biased;
        error = interrupted => if told.get() { Ok(()) } else { Err(error) },
        outcome = story::tell(folder.path(), args.nodes.into(), orders, args.stay, &told) => outcome,
    };
    let removed = folder.close().context("cannot remove the temporary folder");
    outcome.and(removed)?;
    output::print(format_args!(
        "\nDone in {}. {} nodes and their data are gone.",
        since(began),
        if args.nodes == 1 { "Both" } else { "All" }
    ))
}
