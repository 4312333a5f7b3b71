//! The users' SCRAM credentials.

use std::collections::BTreeMap;
use std::sync::Arc;

use doppel_runtime::limits::{CONFIGURED_NAME_BYTES, SALT_BYTES, USERS};
use doppel_security::scram::{Credential, Hash, ITERATIONS};

use super::apply::Outcome;
use super::{Applied, Image, Refusal};

/// One user's. There is at least one.
pub type Credentials = BTreeMap<Hash, Credential>;

/// Whether a user may be stored with this. The error shows none of it.
pub fn check_credential(name: &str, hash: Hash, credential: &Credential) -> Result<(), String> {
    let (keys, bytes) = (
        [&credential.stored_key, &credential.server_key],
        hash.bytes(),
    );
    Err(if !(1..=CONFIGURED_NAME_BYTES).contains(&name.len()) {
        format!("a user's name must have 1 to {CONFIGURED_NAME_BYTES} bytes")
    } else if !ITERATIONS.contains(&credential.iterations) {
        let (least, most) = ITERATIONS.into_inner();
        format!("a credential must have {least} to {most} iterations")
    } else if credential.salt.len() > SALT_BYTES {
        format!("a salt may have {SALT_BYTES} bytes")
    } else if keys.iter().any(|key| key.len() != bytes) {
        format!("each key of {} must have {bytes} bytes", hash.name())
    } else {
        return Ok(());
    })
}

impl Image {
    pub fn user(&self, name: &str) -> Option<&Arc<Credentials>> {
        self.users.get(name)
    }

    /// Sorted by name.
    pub fn users(&self) -> impl Iterator<Item = (&str, &Credentials)> {
        self.users.iter().map(|(name, it)| (name.as_str(), &**it))
    }

    /// Whether the cluster has ever had a user, so that a seed does nothing.
    pub fn has_had_users(&self) -> bool {
        self.has_had_users
    }

    pub(super) fn alter_user(
        &mut self,
        name: &str,
        changes: &BTreeMap<Hash, Option<Credential>>,
    ) -> Outcome {
        let held = self.users.get(name).map(|it| Credentials::clone(it));
        let mut credentials = held.unwrap_or_default();
        let is_new = credentials.is_empty();
        if !super::alter::edit(&mut credentials, changes) {
            return Ok(Applied::Unchanged);
        }
        if credentials.is_empty() {
            self.users.remove(name);
        } else if is_new && self.users.len() >= USERS {
            return Err(Refusal::TooManyUsers);
        } else {
            self.users.insert(name.to_owned(), Arc::new(credentials));
            self.has_had_users = true;
        }
        Ok(Applied::Changed)
    }

    pub(super) fn seed_users(&mut self, users: &BTreeMap<String, Credentials>) -> Outcome {
        if self.has_had_users || users.is_empty() {
            return Ok(Applied::Unchanged);
        }
        if users.len() > USERS {
            return Err(Refusal::TooManyUsers);
        }
        let shared = |(name, it): (&String, &Credentials)| (name.clone(), Arc::new(it.clone()));
        self.users = users.iter().map(shared).collect();
        self.has_had_users = true;
        Ok(Applied::Changed)
    }
}
