//! `doppel doctor`: its arguments and its output. The checks are the broker's.

use anyhow::{Result, ensure};
use clap::Args;
use doppel_broker::{Finding, Verdict, examine, examine_rings};

use crate::output;
use crate::serve::SettingsArgs;
use crate::units::count;

const SETTINGS: &str = "settings";

/// Check whether a node would start here, and say what to change
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  doppel doctor
  doppel doctor server.properties --override shards=4
  sudo -u doppel doppel doctor /etc/doppel/doppel.properties

Give it what you would give `doppel serve`, as the same user. It changes nothing, and fails if it finds a
problem. A node starts in spite of a warning.")]
pub struct DoctorArgs {
    #[command(flatten)]
    settings: SettingsArgs,
}

pub fn run(args: DoctorArgs, json: bool) -> Result<()> {
    let findings = match args.settings.load() {
        Ok((settings, warnings)) => {
            let read = match &args.settings.file {
                Some(file) => format!("node {}, from {file:?}", settings.node_id),
                None => format!("node {}, without a file", settings.node_id),
            };
            let mut findings = vec![Finding::new(SETTINGS, Verdict::Ok, read)];
            findings
                .extend((warnings.iter()).map(|it| Finding::new(SETTINGS, Verdict::Warning, it)));
            [findings, examine(&settings)].concat()
        }
        // The defaults' folder and ports would say nothing of the node that was meant.
        Err(error) => vec![
            Finding::new(SETTINGS, Verdict::Problem, error),
            examine_rings(),
        ],
    };
    match json {
        true => output::print_json(&findings)?,
        false => output::print(table(&findings))?,
    }
    let problems = findings.iter().filter(|it| it.verdict == Verdict::Problem);
    let problems = problems.count();
    ensure!(
        problems == 0,
        "a node would not start: see the {} above",
        count(problems, "problem")
    );
    Ok(())
}

fn table(findings: &[Finding]) -> String {
    let row = |finding: &Finding| {
        let verdict = match finding.verdict {
            Verdict::Ok => "ok",
            Verdict::Warning => "warning",
            Verdict::Problem => "PROBLEM",
        };
        Vec::from([finding.check, verdict, &finding.message].map(str::to_owned))
    };
    output::table(&["CHECK", "VERDICT", "FINDING"], findings.iter().map(row))
}
