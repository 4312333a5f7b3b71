//! `doppel log`: its arguments.

mod dump;
mod scan;
mod segments;

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;

pub const EXAMPLES: &str = "\
Examples:
  doppel log dump doppel-data/orders-0
  doppel log dump doppel-data/orders-0/00000000000000000000.log --records --json
  doppel log dump doppel-data/diverged --records";

#[derive(Debug, Subcommand)]
pub enum LogCommand {
    /// Print and check each batch of a segment or partition; exits 1 on damage
    #[command(after_help = EXAMPLES)]
    Dump {
        /// A segment file, a partition's folder, or diverged/ or a folder in it
        path: PathBuf,
        /// Decompress each batch and print its records too
        #[arg(long)]
        records: bool,
    },
}

pub fn run(LogCommand::Dump { path, records }: LogCommand, json: bool) -> Result<()> {
    dump::run(&path, records, json)
}
