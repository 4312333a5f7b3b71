//! Finds the salted credentials in what Kafka's tools print, among whatever else they print.
//!
//! A credential that cannot be read is an error, so no user goes missing in silence. An error names
//! its line and never quotes it.

mod kraft;
#[cfg(test)]
mod tests;
mod zookeeper;

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use doppel_cluster::{Credentials, check_credential};
use doppel_security::scram::{Credential, Hash};

/// The fields that only a credential has.
const KEYS: [&str; 4] = ["stored_key", "storedKey", "server_key", "serverKey"];

/// With no credential, it is a removal.
struct Change {
    name: String,
    hash: Hash,
    credential: Option<Credential>,
}

/// `name` is for the credentials of a user whom the text does not name.
pub fn read(text: &str, name: Option<&str>) -> Result<BTreeMap<String, Credentials>> {
    let (mut log, mut tree) = (kraft::Log::default(), kraft::Tree::default());
    let (mut znodes, mut changes) = (zookeeper::Znodes::default(), Vec::new());
    let (mut name, mut read_to) = (name, 0);
    for (number, whole) in (1..).zip(text.split_inclusive('\n').flat_map(split_at_returns)) {
        let start = whole.as_ptr() as usize - text.as_ptr() as usize;
        if start < read_to {
            continue;
        }
        let line = whole.trim_start_matches('\u{feff}').trim();
        let mut read_line = || {
            if log.read(line)? {
                return Ok(());
            }
            let (found, bytes) = match (zookeeper::described(line)?, tree.read(line, &mut name)?) {
                (Some(found), _) | (_, Some(found)) => (found, 0),
                _ => znodes.read(whole, &text[start..], &mut name)?,
            };
            let is_secret = KEYS.iter().any(|key| line.contains(key));
            ensure!(
                !is_secret || !found.is_empty(),
                "it has a credential that is cut off, or in an unknown form"
            );
            found.iter().try_for_each(Change::check)?;
            changes.extend(found);
            read_to = start + bytes;
            Ok::<_, anyhow::Error>(())
        };
        read_line().with_context(|| format!("line {number}"))?;
    }
    let mut users = BTreeMap::<_, Credentials>::new();
    for change in log.changes().chain(changes) {
        let held = users.entry(change.name).or_default();
        match change.credential {
            Some(credential) => held.insert(change.hash, credential),
            None => held.remove(&change.hash),
        };
    }
    users.retain(|_, held| !held.is_empty());
    ensure!(
        !users.is_empty(),
        "the input has no SCRAM credentials; `doppel user import --help` names the tools that print them"
    );
    Ok(users)
}

/// A carriage return with no line feed after it ends a line too.
fn split_at_returns(line: &str) -> impl Iterator<Item = &str> {
    line.trim_end_matches(['\r', '\n']).split('\r')
}

/// `--name` stands for one user, so it is used up.
fn take_name(name: &mut Option<&str>) -> Result<String> {
    let cause =
        "it does not say whose credentials it has; import each such user alone, with --name";
    name.take().map(str::to_owned).context(cause)
}

impl Change {
    fn check(&self) -> Result<()> {
        let checked =
            (self.credential.as_ref()).map(|it| check_credential(&self.name, self.hash, it));
        checked.unwrap_or(Ok(())).map_err(|cause| anyhow!(cause))
    }
}

fn base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok()
}

/// From its salt, stored key, server key and iterations.
fn credential(
    [salt, stored_key, server_key, iterations]: [Option<&str>; 4],
    decode: fn(&str) -> Option<Vec<u8>>,
) -> Result<Credential> {
    let bytes = |text: Option<&str>, what| {
        (text.and_then(decode)).with_context(|| format!("its {what} is missing or damaged"))
    };
    Ok(Credential {
        salt: bytes(salt, "salt")?,
        stored_key: bytes(stored_key, "stored key")?,
        server_key: bytes(server_key, "server key")?,
        iterations: (iterations.and_then(|it| it.parse().ok()))
            .context("its iterations are missing or damaged")?,
    })
}

/// The first value of a key in `a=1,b=2`.
fn field<'a>(list: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = list.split(',').filter_map(|it| it.split_once('='));
    pairs.find(|it| it.0.trim() == key).map(|it| it.1.trim())
}
