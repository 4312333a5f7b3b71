//! Turns a client's security settings into a form with one name for each thing, in which keys and
//! certificates are PEM without a password, and nothing names a store.
//!
//! Each group of settings is turned by itself, so a part of a mirror's settings has a plain form too. The
//! plain form of a plain form is the same.

use doppel_runtime::limits::STORE_BYTES;

use doppel_security::Protocol;

use super::client::PROTOCOL;
use super::declarations::{CLIENT, FIXED, IDLE, RDKAFKA_SPELLINGS};
use super::{Config, Files, client_keys, login_keys, store_keys};
use crate::settings::SettingsError;
use crate::settings::node_declarations::NODE;
use crate::settings::values::Ignored;

pub(super) const HOST_CHECK: &str = "ssl.endpoint.identification.algorithm";

pub(in crate::settings) fn plain_form(
    given: &Config,
    files: &Files,
    ignored: &mut Ignored,
) -> Result<Config, SettingsError> {
    let mut config = Config::new();
    let protocol = given.get(PROTOCOL).and_then(|it| Protocol::named(it));
    for (key, value) in given {
        let name = declared_name(key);
        let Some(setting) = CLIENT.iter().find(|it| it.name == name) else {
            match NODE.iter().any(|it| it.name == name) {
                true => ignored.add("a broker's, not a client's", key),
                false => check_undeclared(key, value, ignored)?,
            }
            continue;
        };
        let is_idle = |it: Protocol| {
            (name.starts_with("ssl.") && !it.has_tls())
                || (name.starts_with("sasl.") && !it.has_sasl())
        };
        if protocol.is_some_and(is_idle) {
            ignored.add("security.protocol has no use for them", key);
            continue;
        }
        let value = match setting.kind.is_secret() {
            _ if value.trim().is_empty() && name != HOST_CHECK => continue,
            true if value.len() > 2 * STORE_BYTES => {
                return Err(SettingsError::ValueTooLong {
                    key: key.clone(),
                    limit: 2 * STORE_BYTES,
                });
            }
            // A quoted one may end in a space.
            true if [login_keys::PASSWORD, login_keys::CLIENT_SECRET].contains(&name) => {
                value.clone()
            }
            true => value.trim().to_owned(),
            false => setting.check(value).map_err(|it| it.about(key))?,
        };
        if config
            .insert(name.to_owned(), value.clone())
            .is_some_and(|other| other != value)
        {
            return Err(SettingsError::security(
                key,
                "it is set under two names, to two values; keep one",
            ));
        }
    }
    let as_given = |error| as_given(error, given);
    login_keys::resolve(&mut config, files).map_err(as_given)?;
    for prefix in ["", login_keys::OAUTH] {
        store_keys::resolve(&mut config, prefix, files).map_err(as_given)?;
    }
    Ok(config)
}

/// Has an error name the setting that its key came from.
pub(in crate::settings) fn as_given(error: SettingsError, given: &Config) -> SettingsError {
    let leads_to = |key: &&String| {
        error
            .key()
            .is_some_and(|it| it == declared_name(key) || plain_keys(key).contains(&it))
    };
    match given
        .keys()
        .find(leads_to)
        .filter(|_| !error.key().is_some_and(|it| given.contains_key(it)))
    {
        Some(key) => error.about(key),
        None => error,
    }
}

fn declared_name(key: &str) -> &str {
    let spelling = RDKAFKA_SPELLINGS.iter().find(|it| it.0 == key);
    spelling.map_or(key, |it| it.1)
}

pub(super) fn check_undeclared(
    key: &str,
    value: &str,
    ignored: &mut Ignored,
) -> Result<(), SettingsError> {
    if IDLE.contains(&key) {
        ignored.add("doppel has nothing for them to tune", key);
        return Ok(());
    }
    let Some((_, allowed)) = FIXED.iter().find(|it| it.0 == key) else {
        return Err(SettingsError::unknown(key, client_keys()));
    };
    let fits =
        |it: &&str| value.eq_ignore_ascii_case(it) || (it.starts_with('.') && value.ends_with(it));
    if value.is_empty() || allowed.iter().any(fits) {
        return Ok(());
    }
    let names = Vec::from_iter(allowed.iter().map(|it| it.trim_start_matches('.')));
    let remedy = match names.is_empty() {
        true => "leave it out, if that is acceptable".to_owned(),
        false => format!("leave it out, or set it to {}", names.join(" or ")),
    };
    Err(SettingsError::security(
        key,
        format!("doppel cannot honour it; {remedy}"),
    ))
}

/// The keys of the plain form that a setting gives its value to.
pub(super) fn plain_keys(key: &str) -> Vec<&'static str> {
    let named = |test: &dyn Fn(&str) -> bool| {
        CLIENT
            .iter()
            .map(|it| it.name)
            .filter(|it| test(it))
            .collect()
    };
    match declared_name(key) {
        "sasl.jaas.config" => login_keys::FROM_JAAS.to_vec(),
        "sasl.kerberos.keytab" => vec![login_keys::KEYTAB],
        "ssl.keystore.location" | "ssl.key.location" | "ssl.certificate.location" => {
            vec![store_keys::KEY, store_keys::CHAIN]
        }
        name => named(&|it| it == name.replace(".location", ".certificates")),
    }
}
