//! `doppel-perf`: the measurements behind docs/performance.md. It runs from a checkout.

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use doppel_perf::compare;
use doppel_perf::probes::{catch_up, growth, scale, scrape, soak, stop, throttle};

/// Measures doppel beside its peers, and against its own targets
#[derive(Debug, Parser)]
#[command(name = "doppel-perf")]
struct Cli {
    /// The doppel program to measure [default: a release build of this checkout]
    #[arg(long, global = true, value_name = "FILE")]
    doppel: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    measurement: Measurement,
}

#[derive(Debug, Subcommand)]
enum Measurement {
    Compare(Box<compare::CompareArgs>),
    Clients(compare::clients::ClientsArgs),
    Scale(scale::ScaleArgs),
    Stop(stop::StopArgs),
    Throttle(throttle::ThrottleArgs),
    CatchUp(catch_up::CatchUpArgs),
    Scrape(scrape::ScrapeArgs),
    Growth(growth::GrowthArgs),
    Soak(soak::SoakArgs),
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    let binary = match cli.doppel {
        Some(named) => named
            .canonicalize()
            .with_context(|| format!("cannot use {named:?}; give --doppel a built program"))?,
        // Saved rows need no program.
        None if matches!(&cli.measurement, Measurement::Compare(args) if args.from.is_some()) => {
            PathBuf::new()
        }
        None => build_doppel()?,
    };
    match cli.measurement {
        Measurement::Compare(args) => compare::run(*args, &binary, cli.json),
        Measurement::Clients(args) => compare::clients::run(&args, &binary, cli.json),
        Measurement::Scale(args) => scale::run(args, &binary, cli.json),
        Measurement::Stop(args) => stop::run(args, &binary, cli.json),
        Measurement::Throttle(args) => throttle::run(args, &binary, cli.json),
        Measurement::CatchUp(args) => catch_up::run(args, &binary, cli.json),
        Measurement::Scrape(args) => scrape::run(args, &binary, cli.json),
        Measurement::Growth(args) => growth::run(args, &binary, cli.json),
        Measurement::Soak(args) => soak::run(args, &binary, cli.json),
    }
}

/// Built afresh each time, so that the figures are never those of an older source.
fn build_doppel() -> Result<PathBuf> {
    const REMEDY: &str = "cannot build doppel; run this in a checkout, or name one with --doppel";
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // Build scripts watch these, and would take the ones that `cargo run` has set for a change.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    let built = cargo
        .args(["build", "--release", "--package=doppel"])
        .arg("--message-format=json-render-diagnostics")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .stderr(std::process::Stdio::inherit())
        .output()
        .context(REMEDY)?;
    ensure!(built.status.success(), REMEDY);
    let executable = |line: &str| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message["executable"].as_str().map(PathBuf::from)
    };
    let messages = String::from_utf8_lossy(&built.stdout);
    messages.lines().rev().find_map(executable).context(REMEDY)
}
