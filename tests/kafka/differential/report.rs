//! What a run of several seeds has found, and what it has left untried.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::PathBuf;

use super::compare::is_refusal;
use super::moves::{APIS, Meets};
use super::sequence::{Advertised, Step};

/// Longer lines are cut in the report, and whole in the transcripts.
const LINE_CHARS: usize = 900;

#[derive(Default)]
pub struct Report {
    sent: BTreeSet<(&'static str, i16)>,
    /// Each API with whether it was refused.
    outcomes: BTreeSet<(&'static str, bool)>,
    excuses: BTreeMap<&'static str, usize>,
    /// By API, field and codes: how often it differed, and the first case.
    faults: BTreeMap<String, (usize, String)>,
    /// The first sequence that failed, up to its first difference.
    first_failure: Option<String>,
    steps: usize,
}

fn transcript_file(seed: u64) -> PathBuf {
    PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("differential-{seed}.txt"))
}

fn transcript(steps: &[Step]) -> String {
    let numbered = (1..).zip(steps);
    numbered.map(|(n, step)| format!("{n}. {step}")).collect()
}

fn shortened(text: &str) -> String {
    text.lines()
        .map(|it| format!("{it:.LINE_CHARS$}\n"))
        .collect()
}

impl Report {
    pub fn add(&mut self, seed: u64, steps: &[Step]) {
        self.steps += steps.len();
        for (number, step) in (1..).zip(steps) {
            self.sent.insert((step.api, step.version));
            let refused = is_refusal(&step.answers[0]);
            self.outcomes.insert((step.api, refused));
            for excuse in &step.excuses {
                *self.excuses.entry(excuse).or_default() += 1;
            }
            for fault in &step.faults {
                let mut kind = format!("{}{}", step.api, fault.field);
                if fault.is_of_codes() {
                    write!(kind, " {:?} {:?}", fault.kafka, fault.doppel).unwrap();
                }
                let case = || {
                    let (api, version, request) = (step.api, step.version, &step.request);
                    format!("seed {seed}, step {number}: {api} v{version} {request}\n    {fault}")
                };
                self.faults.entry(kind).or_insert_with(|| (0, case())).0 += 1;
            }
        }
        let file = transcript_file(seed);
        std::fs::write(&file, transcript(steps)).unwrap();
        if let Some(first) = steps.iter().position(|step| !step.faults.is_empty()) {
            self.first_failure.get_or_insert_with(|| {
                let steps = shortened(&transcript(&steps[..=first]));
                format!("{steps}\nDOPPEL_SEED={seed} replays these steps. All are in {file:?}.")
            });
        }
    }

    #[track_caller]
    pub fn assert_no_faults(&self) {
        println!("{} requests; allowed: {:#?}", self.steps, self.excuses);
        if let Some(first_failure) = &self.first_failure {
            let cases = self.faults.values();
            let cases = cases.map(|(count, case)| shortened(&format!("{count} like {case}")));
            let cases = String::from_iter(cases);
            panic!("{first_failure}\n\nEach kind of difference in this run:\n{cases}");
        }
    }

    pub fn gaps(&self, advertised: &Advertised) -> Vec<String> {
        let mut gaps = Vec::new();
        for &(api, _, meets) in APIS {
            let Some(versions) = advertised.get(api) else {
                continue;
            };
            let unsent = versions.clone().filter(|&v| !self.sent.contains(&(api, v)));
            gaps.extend(unsent.map(|version| format!("{api} v{version} was never sent")));
            if meets != Meets::Refusal && !self.outcomes.contains(&(api, false)) {
                gaps.push(format!("{api} never succeeded"));
            }
            if meets != Meets::Success && !self.outcomes.contains(&(api, true)) {
                gaps.push(format!("{api} was never refused"));
            }
        }
        gaps
    }
}
