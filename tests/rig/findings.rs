//! What `mirror check --json` prints.

use serde::Deserialize;

use super::Doppel;

#[derive(Debug, Deserialize)]
pub struct Finding {
    pub question: String,
    pub verdict: String,
    pub message: String,
    pub subjects: Vec<String>,
    pub amount: Option<i64>,
}

#[derive(Debug, Deserialize)]
pub struct Findings {
    pub findings: Vec<Finding>,
}

impl Doppel {
    /// Also makes sure that the exit status says whether there is a problem.
    #[track_caller]
    pub fn check(&self, arguments: &str) -> Findings {
        let outcome = self.cli(&format!("mirror check {arguments} --json"));
        let all: Findings = outcome.json();
        outcome.exits(all.findings.iter().any(|it| it.verdict == "problem").into());
        all
    }
}

impl Findings {
    pub fn verdicts(&self, question: &str) -> Vec<&str> {
        let answers = self.findings.iter().filter(|it| it.question == question);
        answers.map(|it| it.verdict.as_str()).collect()
    }

    /// The one whose message has `words`.
    #[track_caller]
    pub fn the(&self, question: &str, verdict: &str, words: &str) -> &Finding {
        let found = self.findings.iter().find(|it| {
            it.question == question && it.verdict == verdict && it.message.contains(words)
        });
        found.unwrap_or_else(|| panic!("no {question} {verdict} with {words:?} in {self:#?}"))
    }
}
