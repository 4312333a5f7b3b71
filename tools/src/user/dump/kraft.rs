//! What `kafka-dump-log --cluster-metadata-decoder` and `kafka-metadata-shell` print.

use anyhow::{Context, Result, ensure};
use doppel_security::scram::Hash;
use serde_json::Value;

use super::{Change, base64, credential, field, take_name};

/// A dump of log segments and snapshots, in any order.
#[derive(Default)]
pub(super) struct Log {
    /// Where the snapshot that is being read ends.
    snapshot: Option<i64>,
    /// The newest snapshot has all that still holds of the records before this offset.
    newest_snapshot: i64,
    /// Each with the offset from which it holds.
    changes: Vec<(i64, Change)>,
}

impl Log {
    /// Says whether the line is one of a dump.
    pub(super) fn read(&mut self, line: &str) -> Result<bool> {
        if line.starts_with("Dumping ") {
            self.snapshot = None;
        } else if line.starts_with("KRaft bootstrap snapshot") {
            self.snapshot = Some(0);
        } else if let Some(end) = number_after(line, "Snapshot end offset:") {
            self.snapshot = Some(end);
            self.newest_snapshot = self.newest_snapshot.max(end);
        } else if let Some((head, _)) = line.split_once('{')
            && (head.contains("payload:") || line.contains("_RECORD\""))
        {
            if line.contains("USER_SCRAM_CREDENTIAL_RECORD") {
                let after = self.changes.last().map_or(0, |it| it.0);
                let offset = number_after(head, "offset:").map(|it| it.saturating_add(1));
                let from = self.snapshot.or(offset).unwrap_or(after);
                self.changes
                    .extend(record(&line[head.len()..])?.map(|it| (from, it)));
            }
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// In the order in which they were made.
    pub(super) fn changes(mut self) -> impl Iterator<Item = Change> {
        self.changes.retain(|it| it.0 >= self.newest_snapshot);
        self.changes.sort_by_key(|it| it.0);
        self.changes.into_iter().map(|it| it.1)
    }
}

fn number_after(text: &str, label: &str) -> Option<i64> {
    let rest = text.split_once(label)?.1.trim_start();
    rest.split(|it: char| !it.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

fn record(json: &str) -> Result<Option<Change>> {
    let record = serde_json::Deserializer::from_str(json)
        .into_iter::<Value>()
        .next();
    let record = record
        .and_then(Result::ok)
        .context("its record is cut off or damaged")?;
    let data = &record["data"];
    let credential = match record["type"].as_str() {
        Some("REMOVE_USER_SCRAM_CREDENTIAL_RECORD") => None,
        Some("USER_SCRAM_CREDENTIAL_RECORD") => {
            let [salt, stored, server] =
                ["salt", "storedKey", "serverKey"].map(|it| data[it].as_str());
            let iterations = data["iterations"].to_string();
            Some(credential(
                [salt, stored, server, Some(&iterations)],
                base64,
            )?)
        }
        _ => return Ok(None),
    };
    let code = data["mechanism"].as_i64().and_then(|it| it.try_into().ok());
    let change = Change {
        name: data["name"]
            .as_str()
            .context("its user has no name")?
            .to_owned(),
        hash: code
            .and_then(Hash::from_code)
            .context("its mechanism is unknown")?,
        credential,
    };
    change.check().map(|()| Some(change))
}

/// The shell's `tree /image/scram`, in which each credential follows a line with its user's name.
#[derive(Default)]
pub(super) struct Tree<'a> {
    heading: Option<&'a str>,
}

impl<'a> Tree<'a> {
    pub(super) fn read(
        &mut self,
        line: &'a str,
        name: &mut Option<&str>,
    ) -> Result<Option<Vec<Change>>> {
        let Some(list) = line.strip_prefix("ScramCredentialData(") else {
            if !line.is_empty() {
                self.heading = line.strip_suffix(':');
            }
            return Ok(None);
        };
        let list = list
            .strip_suffix(')')
            .context("its credential is cut off")?;
        ensure!(
            !list.contains("[redacted]"),
            "its credential is redacted; use kafka-dump-log"
        );
        let fields = ["salt", "storedKey", "serverKey", "iterations"].map(|key| field(list, key));
        let credential = credential(fields, from_hex)?;
        let hash = (Hash::ALL.into_iter()).find(|it| it.bytes() == credential.stored_key.len());
        let heading = self.heading.take().map(str::to_owned);
        Ok(Some(vec![Change {
            name: heading.map_or_else(|| take_name(name), Ok)?,
            hash: hash.context("its stored key is damaged")?,
            credential: Some(credential),
        }]))
    }
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let mut bytes = vec![0; text.len() / 2];
    hex::decode_to_slice(text, &mut bytes).ok().map(|()| bytes)
}
