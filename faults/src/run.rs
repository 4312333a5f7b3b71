//! One run, from its seed to its report.

use std::fs;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde::Serialize;

use crate::check::{Finding, Kind, check};
use crate::clients::Clients;
use crate::history::{Event, Side};
use crate::nemesis::rage;
use crate::operator::Operator;
use crate::plan::Options;
use crate::site::lock;
use crate::stage::Stage;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub seed: u64,
    pub seconds: u64,
    pub faults: usize,
    pub switches: usize,
    pub acknowledged: usize,
    pub commits: usize,
    pub polled: usize,
    /// Unsynced sectors that power cuts took back.
    pub lost_sectors: usize,
    pub findings: Vec<Finding>,
    /// With findings: the folder that has the history, and each node's log and data.
    pub kept_in: Option<PathBuf>,
}

/// Fails only if the run cannot be set up. All that goes wrong in it is a finding.
pub fn run(seed: u64, options: &Options) -> Result<Report> {
    let doppel = &options.doppel;
    ensure!(
        doppel.is_file(),
        "there is no program {doppel:?}; run `cargo build`, or name one with --doppel"
    );
    fs::create_dir_all(&options.folder)?;
    let folder = tempfile::Builder::new()
        .prefix(&format!("seed-{seed}-"))
        .tempdir_in(std::path::absolute(&options.folder)?)?;
    let (began, mut rng) = (Instant::now(), Rng::with_seed(seed));
    let stage = Stage::set_up(folder.path(), options).context("cannot set the clusters up")?;
    let mut report = Report {
        seed,
        ..Report::default()
    };
    let mut operator = Operator {
        clients: Clients::launch(&stage, rng.fork())?,
        stage: &stage,
        options,
        rng: rng.fork(),
        primary: Side::A,
    };
    let played = operator.start_clients().and_then(|()| {
        let (steps, is_over) = (options.steps(&mut rng), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| rage(&stage, options, rng.fork(), &is_over));
            let outcome = steps.into_iter().try_for_each(|step| operator.take(step));
            is_over.store(true, SeqCst);
            outcome
        })?;
        operator.converge()
    });
    let (primary, has_converged) = (operator.primary, played.is_ok());
    if let Err(error) = played {
        stage.find(Kind::Hang, format!("{error:#}"));
    }
    operator.clients.kill();
    match stage.outcome(primary) {
        Ok(outcome) => report.findings = check(&stage.history.entries(), &outcome),
        Err(error) => stage.find(Kind::Unreadable, format!("{error:#}")),
    }
    // These only say again that the work was not finished.
    let is_unfinished = |it: &Finding| matches!(it.kind, Kind::Unseen | Kind::NotExactlyOnce);
    report
        .findings
        .retain(|it| has_converged || !is_unfinished(it));
    stage.has_crashed();
    stage.look_for_damage()?;
    report.findings.splice(..0, lock(&stage.findings).drain(..));
    report.count(&stage);
    report.seconds = began.elapsed().as_secs();
    if !report.findings.is_empty() {
        keep(&stage, folder.path())?;
        report.kept_in = Some(folder.keep());
    }
    Ok(report)
}

impl Report {
    fn count(&mut self, stage: &Stage) {
        self.faults = stage.faults.load(SeqCst);
        for entry in stage.history.entries().iter() {
            match &entry.event {
                Event::Acked { .. } => self.acknowledged += 1,
                Event::Committed { .. } => self.commits += 1,
                Event::Polled { records, .. } => self.polled += records.len(),
                Event::Switched(_) => self.switches += 1,
                _ => {}
            }
        }
        let machines = Side::BOTH
            .into_iter()
            .flat_map(|it| stage.site(it).machines());
        self.lost_sectors = machines.map(|it| it.lost_sectors).sum();
    }
}

fn keep(stage: &Stage, folder: &Path) -> Result<()> {
    let mut file = BufWriter::new(fs::File::create(folder.join("history.jsonl"))?);
    for entry in stage.history.entries().iter() {
        writeln!(file, "{}", serde_json::to_string(entry)?)?;
    }
    for side in Side::BOTH {
        for (id, machine) in (1..).zip(stage.site(side).machines()) {
            fs::write(
                folder.join(format!("{side:?}{id}.log")),
                machine.node.log()?,
            )?;
        }
    }
    Ok(file.flush()?)
}
