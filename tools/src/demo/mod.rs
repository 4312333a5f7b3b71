//! `doppel demo`: two local clusters go through a disaster, one narrated step at a time.

mod calls;
mod orders;
mod story;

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
  TMPDIR=/mnt/nvme doppel demo --size 2000")]
pub struct DemoArgs {
    /// How much to load; the temporary folder needs room for twice this
    #[arg(long, value_name = "MB", default_value_t = 500)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    size: u32,
}

pub async fn run(args: DemoArgs) -> Result<()> {
    let began = Instant::now();
    // Before there is anything to clean up.
    let interrupted = interrupt::catch()?;
    let folder = tempfile::Builder::new().prefix("doppel-demo-").tempdir();
    let folder =
        folder.context("cannot create a temporary folder; set TMPDIR to a writable one")?;
    // The story owns the nodes, so however it ends, they are dead before their folder is removed.
    let outcome = tokio::select! {
        biased;
        error = interrupted => Err(error),
        outcome = story::tell(folder.path(), Orders::of_size(u64::from(args.size) * MB)) => outcome,
    };
    let removed = folder.close().context("cannot remove the temporary folder");
    outcome.and(removed)?;
    output::print(format_args!(
        "\nDone in {}. Both nodes and their data are gone.",
        since(began)
    ))
}
