//! `doppel-faults`: fault runs, one for each seed. It runs from a checkout; docs/fault-run.md has the method.

use std::process::ExitCode;

use clap::Parser;
use doppel_faults::{Options, Report, run};

/// Findings of one kind that are printed for a run. `--json` has all.
const SHOWN: usize = 3;

/// Breaks a source and its mirror under real clients, heals them, and checks that nothing was lost
#[derive(Debug, Parser)]
#[command(name = "doppel-faults")]
struct Cli {
    /// The first seed
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many seeds to run
    #[arg(long, value_name = "N", default_value_t = 1)]
    seeds: u64,
    /// Print each run as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
}

fn main() -> ExitCode {
    let (cli, mut failed) = (Cli::parse(), Vec::new());
    for seed in cli.seed..cli.seed.saturating_add(cli.seeds) {
        let report = match run(seed, &cli.options) {
            Ok(report) => report,
            Err(error) => {
                eprintln!("error: seed {seed}: {error:#}");
                return ExitCode::FAILURE;
            }
        };
        match cli.json {
            true => println!("{}", serde_json::json!(report)),
            false => print(&report),
        }
        failed.extend((!report.findings.is_empty()).then_some(seed));
    }
    if failed.is_empty() {
        return ExitCode::SUCCESS;
    }
    eprintln!("these seeds have findings: {failed:?}");
    ExitCode::FAILURE
}

fn print(it: &Report) {
    println!(
        "seed {}: {} s, {} faults, {} switches, {} sectors taken back; {} records acknowledged, {} commits, {} records polled; {} findings",
        it.seed,
        it.seconds,
        it.faults,
        it.switches,
        it.lost_sectors,
        it.acknowledged,
        it.commits,
        it.polled,
        it.findings.len()
    );
    for same in it.findings.chunk_by(|a, b| a.kind == b.kind) {
        for finding in same.iter().take(SHOWN) {
            println!("  {:?}: {}", finding.kind, finding.text);
        }
        if same.len() > SHOWN {
            println!("  and {} more of that kind", same.len() - SHOWN);
        }
    }
    if let Some(folder) = &it.kept_in {
        println!(
            "  the history, the logs and the data are in {}",
            folder.display()
        );
    }
}
