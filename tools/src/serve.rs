//! `doppel serve`: logging and settings, and then the process is the broker's.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Args;
use doppel_cluster::NodeSettings;
use doppel_net::printable;
use tracing_subscriber::EnvFilter;

use crate::args::key_value;

const DEFAULT_FILTER: &str = "info,openraft=off,glommio=error";

/// Run a node until SIGTERM or SIGINT
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  doppel serve
  doppel serve server.properties --override shards=4
  RUST_LOG=debug doppel serve --override listeners=PLAINTEXT://localhost:9192

With no arguments the node listens on localhost:9092 and keeps its data in ./doppel-data.")]
pub struct ServeArgs {
    /// A properties file of node settings
    file: Option<PathBuf>,
    /// A node setting; wins over the file
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = key_value)]
    overrides: Vec<(String, String)>,
}

pub fn run(args: ServeArgs) -> Result<()> {
    start_logging()?;
    let overrides: Vec<_> = args
        .overrides
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    let (settings, warnings) = NodeSettings::load(args.file.as_deref(), &overrides)?;
    for warning in warnings {
        tracing::warn!("{}", printable(&warning));
    }
    doppel_broker::serve(settings).map_err(|error| anyhow!("{error}"))
}

fn start_logging() -> Result<()> {
    let filter = std::env::var("RUST_LOG")
        .ok()
        .filter(|it| !it.trim().is_empty());
    let filter = filter.as_deref().unwrap_or(DEFAULT_FILTER);
    let filter = EnvFilter::try_new(filter).map_err(|error| {
        anyhow!("RUST_LOG={filter:?} is not a log filter ({error}); try RUST_LOG=debug")
    })?;
    let no_colour = std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal() && !no_colour)
        // It would report a closed standard error on standard error, and panic.
        .log_internal_errors(false)
        .init();
    Ok(())
}
