//! doppel beside MirrorMaker 2, a Kafka follower and the ceiling. They copy the same data from one
//! real Kafka, in turns, on the same CPUs and disk. docs/comparison.md has the method.

mod args;
pub mod clients;
mod host;
mod jit;
mod logs;
mod meter;
mod patience;
mod replay;
mod report;
mod scenario;
mod site;
mod source;
mod stage;
mod systems;
mod tls;
mod tuning;
mod turn;
mod wan;

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

pub use self::args::CompareArgs;
use self::host::Host;
use self::patience::{catch_signals, check_interrupt};
pub use self::report::Row;
use self::scenario::{Feed, Scenario};
use self::systems::System;
use self::tls::Tls;
use self::wan::Link;

/// What was measured, and what could not be.
pub struct Comparison {
    pub rows: Vec<Row>,
    pub failures: Vec<String>,
    began: Instant,
}

impl Comparison {
    fn progress(&self, text: &str) {
        let seconds = self.began.elapsed().as_secs();
        // A closed terminal must not keep the clean-up from running.
        drop(writeln!(std::io::stderr(), "[{seconds:4} s] {text}"));
    }

    fn fail(&mut self, text: String) {
        self.progress(&format!("failed: {}", text.lines().next().unwrap_or("")));
        self.failures.push(text);
    }
}

/// Measures or loads the rows, and prints them. It fails afterwards if any are missing.
pub fn run(args: CompareArgs, binary: &Path, json: bool) -> Result<()> {
    if let Some(folder) = &args.charts {
        std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot make {folder:?}; give --charts another folder"))?;
    }
    let (rows, failures) = match &args.from {
        Some(file) => (load(file)?, Vec::new()),
        None => {
            catch_signals()?;
            let comparison = measure(&args, binary)?;
            (comparison.rows, comparison.failures)
        }
    };
    let text = match json {
        true => serde_json::to_string_pretty(&rows)?,
        false => report::text(&rows),
    };
    writeln!(std::io::stdout(), "{text}").context("cannot print the result")?;
    if let Some(folder) = &args.charts {
        report::draw_charts(&rows, folder)?;
    }
    ensure!(
        failures.is_empty(),
        "not everything was measured.\n{}",
        failures.join("\n")
    );
    Ok(())
}

/// A system or a source that fails leaves a gap in the rows, and the others go on.
pub fn measure(args: &CompareArgs, binary: &Path) -> Result<Comparison> {
    let mut chosen = Scenario::value_variants().to_vec();
    chosen.retain(|&scenario| args.includes(scenario));
    let systems = System::value_variants().iter();
    chosen.retain(|it| systems.clone().any(|&by| args.wants(by) && it.includes(by)));
    ensure!(
        !chosen.is_empty(),
        "none of these systems takes part in these scenarios; change --systems or --scenarios"
    );
    let mut results = Comparison {
        rows: Vec::new(),
        failures: Vec::new(),
        began: Instant::now(),
    };
    let cpus = [&args.source_cpus[..], &args.destination_cpus];
    let host = Host::prepare(args.dir.as_deref(), cpus, args.bulk_bytes())?;
    results.progress(&host.description);
    let setup = (args, &host, binary);
    for feed in [
        Feed::NearKafka,
        Feed::TlsKafka,
        Feed::FarKafka,
        Feed::Replay,
    ] {
        let scenarios = Vec::from_iter(chosen.iter().copied().filter(|it| it.feed() == feed));
        let outcome = match feed {
            _ if scenarios.is_empty() => continue,
            Feed::NearKafka => stage::run(setup, None, None, &scenarios, &mut results),
            Feed::TlsKafka => Tls::new()
                .and_then(|tls| stage::run(setup, None, Some(tls), &scenarios, &mut results)),
            Feed::FarKafka => Link::open(&host)
                .and_then(|link| stage::run(setup, Some(&link), None, &scenarios, &mut results)),
            Feed::Replay => replay::run(setup, &mut results),
        };
        if let Err(interrupt) = check_interrupt() {
            results.fail(interrupt.to_string());
            break;
        }
        if let Err(error) = outcome {
            let missing = |it: &&Scenario| results.rows.iter().all(|row| row.scenario != **it);
            let names = Vec::from_iter(scenarios.iter().filter(missing).map(Scenario::to_string));
            results.fail(format!("{}: {error:#}", names.join(", ")));
        }
    }
    Ok(results)
}

fn load(file: &Path) -> Result<Vec<Row>> {
    let opened = File::open(file).with_context(|| format!("cannot read {file:?}"))?;
    serde_json::from_reader(BufReader::new(opened))
        .with_context(|| format!("{file:?} is not what `compare --json` prints"))
}
