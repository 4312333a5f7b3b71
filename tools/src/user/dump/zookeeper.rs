//! What `kafka-configs --zookeeper --describe` prints, and the JSON of the znodes under `/config/users`.

use anyhow::{Context, Result, ensure};
use doppel_security::scram::Hash;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{Change, base64, credential, field, take_name};

const MECHANISM: &str = "SCRAM-SHA-";

fn change(name: &str, mechanism: &str, list: &str) -> Result<Change> {
    let hash = Hash::named(mechanism).context("its mechanism is unknown")?;
    let fields = ["salt", "stored_key", "server_key", "iterations"].map(|key| field(list, key));
    ensure!(
        fields[..3] != [None; 3],
        "it has no salt or keys, as when kafka-configs asks a broker; use --zookeeper, or kafka-dump-log"
    );
    let (name, credential) = (name.to_owned(), Some(credential(fields, base64)?));
    Ok(Change {
        name,
        hash,
        credential,
    })
}

/// `Configs for user-principal 'alice' are SCRAM-SHA-256=salt=…,…,producer_byte_rate=1`
pub(super) fn described(line: &str) -> Result<Option<Vec<Change>>> {
    let named = line.split_once("for user-principal '");
    let Some((name, configs)) = named.and_then(|it| it.1.rsplit_once("' are")) else {
        return Ok(None);
    };
    let changes = configs.split(MECHANISM).skip(1).map(|rest| {
        let (bits, list) = rest.split_once('=').unwrap_or((rest, ""));
        change(name, &format!("{MECHANISM}{}", bits.trim()), list)
    });
    changes.collect::<Result<_>>().map(Some)
}

/// A znode does not hold its user's name, so that is taken from the last path before it.
#[derive(Default)]
pub(super) struct Znodes {
    user: Option<String>,
}

impl Znodes {
    /// `rest` is the text from this line on. Also gives how many of its bytes were read.
    pub(super) fn read(
        &mut self,
        line: &str,
        rest: &str,
        name: &mut Option<&str>,
    ) -> Result<(Vec<Change>, usize)> {
        if let Some((_, path)) = line.split_once("/config/users/") {
            let encoded = path
                .split([' ', '\t', '/', '{', '"', ':'])
                .next()
                .unwrap_or_default();
            self.user = Some(percent_decode_str(encoded).decode_utf8_lossy().into_owned());
        }
        let mut starts = line.match_indices('{').take(2);
        let znode = starts.find_map(|(start, _)| {
            let mut values =
                serde_json::Deserializer::from_str(&rest[start..]).into_iter::<Value>();
            let config = values.next()?.ok()?.get("config")?.as_object()?.clone();
            Some((config, start + values.byte_offset()))
        });
        let Some((mut config, bytes)) = znode else {
            return Ok(Default::default());
        };
        config.retain(|key, _| key.starts_with(MECHANISM));
        let user = match self.user.take() {
            _ if config.is_empty() => return Ok(Default::default()),
            Some(user) => user,
            None => take_name(name)?,
        };
        let changes = (config.iter())
            .map(|(key, list)| change(&user, key, list.as_str().unwrap_or_default()));
        Ok((changes.collect::<Result<_>>()?, bytes))
    }
}
