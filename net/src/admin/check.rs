//! The rehearsal that changes nothing.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckMirror {
    pub name: String,
    pub topics: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checked {}
