//! The `doppel` command line. `serve` hands the process to the broker; every other command runs
//! on one thread, and reaches a cluster only through its Kafka listener.

mod acl;
mod args;
mod bench;
mod client;
mod cluster;
mod config;
mod demo;
mod doctor;
mod group;
#[cfg(test)]
mod interface;
mod interrupt;
mod log;
mod manual;
mod mirror;
mod output;
mod placement;
mod progress;
mod record_json;
mod serve;
mod topic;
mod units;
mod user;

use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::args::{Cli, Command};
use crate::client::Client;

fn main() -> ExitCode {
    let cli = Cli::from_words(std::env::args_os()).unwrap_or_else(|usage| usage.exit());
    match run(cli).map_err(client::name_the_file) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::error(&error);
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    let Cli {
        cluster,
        json,
        command,
    } = cli;
    match command {
        Command::Serve(args) => serve::run(args),
        Command::Demo(args) => block_on(demo::run(args)).map_err(output::without_log),
        Command::Bench(args) => block_on(bench::run(args, json)).map_err(output::without_log),
        Command::Mirror(command) => {
            block_on(async { mirror::run(command, &mut Client::new(&cluster)?, json).await })
        }
        Command::Topic(command) => {
            block_on(async { topic::run(command, &mut Client::new(&cluster)?, json).await })
        }
        Command::Group(command) => {
            block_on(async { group::run(command, &mut Client::new(&cluster)?, json).await })
        }
        Command::Config(command) => {
            block_on(async { config::run(command, &mut Client::new(&cluster)?, json).await })
        }
        Command::Acl(command) => {
            block_on(async { acl::run(command, &mut Client::new(&cluster)?, json).await })
        }
        Command::User(command) => {
            block_on(async { user::run(command, &mut Client::new(&cluster)?, json).await })
        }
        Command::Cluster(command) => {
            block_on(async { cluster::run(command, &mut Client::new(&cluster)?, json).await })
        }
        Command::Placement(command) => {
            block_on(async { placement::run(command, &mut Client::new(&cluster)?, json).await })
        }
        Command::Log(command) => log::run(command, json),
        Command::Doctor(args) => doctor::run(args, json),
        Command::Completions(args) => manual::completions(args),
        Command::Man(args) => manual::man(args),
    }
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start the I/O runtime")?;
    let outcome = runtime.block_on(command);
    // Dropping the runtime would wait for a name look-up that has already timed out.
    runtime.shutdown_background();
    outcome
}
