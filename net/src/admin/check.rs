//! The rehearsal that changes nothing.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckMirror {
    pub name: String,
    pub topics: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checked {
    /// At least one for each question, in the questions' order.
    pub findings: Vec<Finding>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub question: Question,
    pub verdict: Verdict,
    pub message: String,
    /// The topics, partitions, groups or APIs that it is about.
    pub subjects: Vec<String>,
    /// Bytes for `disk`, and offsets for `failover` and `growth`.
    pub amount: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Question {
    Source,
    Versions,
    Permissions,
    Disk,
    Protection,
    Failover,
    Growth,
    Groups,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Ok,
    /// Worth knowing, and usual in a mirror that works.
    Warning,
    Problem,
    Unknown,
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
