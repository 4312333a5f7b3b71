//! `mirror check`.

use anyhow::{Result, ensure};
use doppel_net::admin::{CheckMirror, Finding, Verdict};

use crate::client::Client;
use crate::output;
use crate::units::count;

/// The subjects that a row names. `--json` has all.
const NAMED: usize = 10;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Rehearse, and change nothing: access, room, what is unprotected, what a failover would lose
    #[command(after_help = "\
Examples:
  doppel mirror check dr
  doppel mirror check dr --topics 'payments-.*' --json

It exits 1 if a verdict is `problem`.")]
    Check {
        /// The mirror
        name: String,
        /// Names or regular expressions, of the mirror or only of its source [default: all]
        #[arg(long, value_name = "LIST")]
        topics: Option<String>,
    },
}

pub async fn run(command: Command, client: &mut Client, json: bool) -> Result<()> {
    let Command::Check { name, topics } = command;
    // Each of the node's calls to the source has a time-out of its own.
    let checked = super::persist::ask(client, &CheckMirror { name, topics }).await?;
    checked.warnings.iter().for_each(output::warn);
    if json {
        output::print_json(&checked)?;
    } else {
        let row = |it: &Finding| vec![it.question.to_string(), it.verdict.to_string(), detail(it)];
        let header = ["QUESTION", "VERDICT", "DETAIL"];
        output::print(output::table(&header, checked.findings.iter().map(row)))?;
    }
    let findings = checked.findings.iter();
    let problems = findings.filter(|it| it.verdict == Verdict::Problem).count();
    ensure!(
        problems == 0,
        "the check found {}",
        count(problems, "problem")
    );
    Ok(())
}

fn detail(
    Finding {
        message, subjects, ..
    }: &Finding,
) -> String {
    let named = subjects[..subjects.len().min(NAMED)].join(", ");
    match subjects.len() {
        0 => message.clone(),
        1..=NAMED => format!("{message}: {named}"),
        all => format!("{message}: {named} and {} more", all - NAMED),
    }
}
