//! A Kafka client's settings, as `--command-config` and a mirror's file hold them.

use std::collections::BTreeMap;

use super::values::Ignored;
use super::{Properties, SettingsError, kafka_keys};

/// Checks a `--command-config` file, and returns the warnings. Commands connect in plain text and
/// take nothing from the file, so every key but `security.protocol=PLAINTEXT` is named.
pub fn check_command_config(file: &Properties) -> Result<Vec<String>, SettingsError> {
    refuse_security(&file.values).map_err(|error| file.locate(error))?;
    let mut ignored = Ignored::default();
    for key in file.values.keys() {
        match key.as_str() {
            "security.protocol" => {}
            "bootstrap.servers" => ignored.add("use --bootstrap-server", key),
            _ if kafka_keys::is_client_key(key) => {
                ignored.add("a Kafka client's, which doppel's commands do not use", key);
            }
            _ => return Err(file.locate(SettingsError::unknown(key, kafka_keys::client_keys()))),
        }
    }
    Ok(ignored.warning().into_iter().collect())
}

/// This comes before any other check. A JAAS string whose continuation is broken leaves pieces of
/// itself behind as keys, and the error for an unknown key would print them.
pub(super) fn refuse_security(config: &BTreeMap<String, String>) -> Result<(), SettingsError> {
    let protocol = config.get_key_value("security.protocol");
    let protocol = protocol.filter(|(_, value)| !value.trim().eq_ignore_ascii_case("PLAINTEXT"));
    let is_security = |key: &&String| {
        key.starts_with("ssl.") || key.starts_with("sasl.") || *key == "security.providers"
    };
    match protocol
        .map(|(key, _)| key)
        .or_else(|| config.keys().find(is_security))
    {
        Some(key) => Err(SettingsError::Security { key: key.clone() }),
        None => Ok(()),
    }
}
