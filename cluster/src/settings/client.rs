//! A Kafka client's settings, as `--command-config` and a mirror's file hold them.

use std::collections::BTreeMap;

use doppel_security::ClientSecurity;

use super::mirror_declarations::MIRROR;
use super::security::{self, Files};
use super::values::Ignored;
use super::{MirrorSettings, Properties, SettingsError, kafka_keys};

/// A key that is further than this from every real one is another program's, not a slip.
const SLIP_EDITS: usize = 3;

/// Reads a `--command-config` file, and also returns the warnings. Commands take only its security settings.
pub fn read_command_config(
    file: &Properties,
) -> Result<(ClientSecurity, Vec<String>), SettingsError> {
    let (mut config, files, mut ignored) =
        (file.values.clone(), Files::default(), Ignored::default());
    let mut read = || {
        security::expand(&mut config, &files)?;
        let given = config
            .extract_if(.., |key, _| security::is_security_key(key))
            .collect();
        let plain = security::plain_form(&given, &files, &mut ignored)?;
        let security = security::connect_as(&plain).map_err(|it| security::as_given(it, &given))?;
        take_foreign_keys(&mut config, file, &mut ignored);
        for key in config.keys() {
            match key.as_str() {
                "bootstrap.servers" => ignored.add("use --bootstrap-server", key),
                _ if kafka_keys::is_client_key(key) || MirrorSettings::check_key(key).is_ok() => {
                    ignored.add("a Kafka client's, which doppel's commands do not use", key);
                }
                _ => return Err(SettingsError::unknown(key, known_keys())),
            }
        }
        Ok(security)
    };
    let security = read().map_err(|error| file.locate(error))?;
    Ok((security, ignored.warning().into_iter().collect()))
}

/// For a mirror. Takes out those keys of its file that are an application's own, and warns of them.
pub fn drop_foreign_keys(
    config: &mut BTreeMap<String, String>,
    file: &Properties,
) -> Option<String> {
    let mut ignored = Ignored::default();
    take_foreign_keys(config, file, &mut ignored);
    ignored.warning()
}

pub(super) fn known_keys() -> impl Iterator<Item = &'static str> {
    MIRROR
        .iter()
        .map(|it| it.name)
        .chain(security::client_keys())
        .chain(kafka_keys::client_keys())
}

/// Kafka's tools accept any key, so files have them: a schema registry's, for one.
fn take_foreign_keys(
    config: &mut BTreeMap<String, String>,
    file: &Properties,
    ignored: &mut Ignored,
) {
    let is_foreign = |key: &str| match MirrorSettings::check_key(key) {
        Err(SettingsError::Unknown { nearest, .. }) => nearest.is_none_or(|it| {
            let is_own = MIRROR.iter().any(|own| own.name == it)
                && it.split('.').next() == key.split('.').next();
            !is_own && super::error::distance(key, it) > SLIP_EDITS
        }),
        _ => false,
    };
    for (key, _) in config.extract_if(.., |key, _| {
        file.values.contains_key(key) && is_foreign(key)
    }) {
        ignored.add("neither Kafka's nor doppel's", &file.name_of(&key));
    }
}
