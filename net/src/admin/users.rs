//! The bodies of the call that imports users. As in `messages.rs`, fields may only be added.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Kafka's own call takes a salted password, which no cluster keeps. It has no `Debug`, since the keys are secret.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImportUsers {
    pub users: Vec<ImportedUser>,
    /// Whether a user who has other credentials here loses them.
    #[serde(default)]
    pub replace: bool,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ImportedUser {
    pub name: String,
    /// By the name of the mechanism.
    pub credentials: BTreeMap<String, ImportedCredential>,
}

/// Its bytes are in Base64.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImportedCredential {
    pub salt: String,
    pub stored_key: String,
    pub server_key: String,
    pub iterations: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ImportOutcome {
    Added,
    Replaced,
    Unchanged,
    /// The user has other credentials here, and keeps them.
    Kept,
}
