//! How a mirror gets into its source: all its security settings, in their plain form.

use std::collections::BTreeSet;

use doppel_runtime::limits::STORE_BYTES;
use doppel_security::oauth::Endpoint;
use doppel_security::{ClientSecurity, Protocol, Secret};

use super::client::{self, MECHANISM, PROTOCOL};
use super::declarations::CLIENT;
use super::login_keys::{
    CLIENT_ID, CLIENT_SECRET, KEYTAB, PASSWORD, PRINCIPAL, TICKET_CACHE, TOKEN_URL, USER,
};
use super::plain_form::plain_keys;
use super::store_keys::CHAIN;
use super::{Config, Files, client_keys, is_security_key, plain_form, providers};
use crate::settings::SettingsError;
use crate::settings::declaration::items;
use crate::settings::values::Ignored;

/// It has no `Debug`, since it holds secrets.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SourceAccess(pub(super) Config);

/// What a broker, or whoever poses as one, could log in with or be shown.
fn is_credential(key: &str) -> bool {
    [PASSWORD, CLIENT_SECRET, KEYTAB].contains(&key) || key.ends_with("keystore.key")
}

impl SourceAccess {
    /// For the command line. Puts what providers and files hold in their place, and gives the warnings.
    pub fn resolve_locally(config: &mut Config) -> Result<Vec<String>, SettingsError> {
        let files = Files::default();
        providers::expand(config, &files)?;
        let (Self(plain), warnings) = Self::take_with(config, &files)?;
        config.extend(plain);
        Ok(warnings)
    }

    /// For a node, which reads no file. Takes the security settings out of `config`, and gives the warnings.
    pub fn take(config: &mut Config) -> Result<(Self, Vec<String>), SettingsError> {
        match config.keys().find(|key| key.starts_with(providers::KEY)) {
            Some(key) => Err(Files::refusal(key)),
            None => Self::take_with(config, &Files::forbidden()),
        }
    }

    fn take_with(config: &mut Config, files: &Files) -> Result<(Self, Vec<String>), SettingsError> {
        let given = config
            .extract_if(.., |key, _| is_security_key(key))
            .collect();
        let mut ignored = Ignored::default();
        let plain = plain_form(&given, files, &mut ignored)?;
        let useless = given
            .keys()
            .find(|key| key.starts_with("ssl.") && key.ends_with(".password"));
        if let Some(key) = useless.filter(|key| plain.is_empty() && !given[*key].is_empty()) {
            return Err(SettingsError::security(
                key,
                "it only opens a store or a key; give that with it",
            ));
        }
        Ok((Self(plain), ignored.warning().into_iter().collect()))
    }

    /// Takes the names of security settings out of `keys`, and gives the names that they have here.
    pub fn take_keys(keys: &mut Vec<String>) -> Result<BTreeSet<&'static str>, SettingsError> {
        let mut found = BTreeSet::new();
        for key in keys.extract_if(.., |key| is_security_key(key)) {
            if !client_keys().any(|it| it == key) {
                return Err(SettingsError::unknown(&key, client_keys()));
            }
            found.extend(plain_keys(&key));
        }
        Ok(found)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn protocol(&self) -> Protocol {
        client::protocol(&self.0)
    }

    /// These settings after a change, and the warnings. `is_moved` says that the source has another address.
    ///
    /// Whoever may change a mirror must not be able to have its credentials sent elsewhere. So a change of
    /// where they go, or of who is believed there, must bring them along.
    pub fn changed(
        &self,
        set: &Self,
        deleted: &BTreeSet<&str>,
        is_moved: bool,
    ) -> Result<(Self, Vec<String>), SettingsError> {
        let mut plain = self.0.clone();
        // A whole file replaces the last, or a check that it no longer turns off would stay off.
        plain.retain(|key, _| !deleted.contains(key.as_str()) && !set.0.contains_key(PROTOCOL));
        plain.extend(set.0.clone());
        let mut ignored = Ignored::default();
        // Without a protocol, or with a user and no mechanism, building the client says what is missing.
        let is_meant = plain.contains_key(PROTOCOL)
            && (plain.contains_key(MECHANISM) || !plain.contains_key(USER));
        if is_meant || (deleted.contains(PROTOCOL) && set.is_empty()) {
            for key in client::take_unused(&mut plain)
                .iter()
                .filter(|key| set.0.contains_key(*key))
            {
                ignored.add(
                    "security.protocol and sasl.mechanism have no use for them",
                    key,
                );
            }
        }
        let steers = |key: &&String| {
            !is_credential(key)
                && !key.ends_with(CHAIN)
                && ![USER, PRINCIPAL, CLIENT_ID].contains(&key.as_str())
        };
        let steered = self
            .0
            .keys()
            .chain(plain.keys())
            .filter(steers)
            .find(|key| self.0.get(*key) != plain.get(*key));
        let cause = if is_moved {
            Some("bootstrap.servers")
        } else {
            steered.map(String::as_str)
        };
        let kept = plain
            .keys()
            .filter(|key| is_credential(key) && !set.0.contains_key(*key));
        let kept = Vec::from_iter(kept.map(String::as_str));
        if let Some(cause) = cause.filter(|_| !kept.is_empty()) {
            let problem = format!(
                "a change of it needs the credentials again ({}); add them, as with --config-file",
                kept.join(", ")
            );
            return Err(SettingsError::security(cause, problem));
        }
        Ok((Self(plain), ignored.warning().into_iter().collect()))
    }

    /// Also refuses all that would have a node use a file of its own.
    pub fn security(&self) -> Result<ClientSecurity, SettingsError> {
        let plain = &self.0;
        if plain
            .get(TOKEN_URL)
            .is_some_and(|it| Endpoint::file_of(it).is_some())
        {
            return Err(SettingsError::security(
                TOKEN_URL,
                "a mirror cannot take its tokens from a file; give an https:// endpoint",
            ));
        }
        let is_kerberos = self.protocol().has_sasl()
            && plain
                .get(MECHANISM)
                .map_or(!plain.contains_key(USER), |it| it == "GSSAPI");
        if is_kerberos && (!plain.contains_key(KEYTAB) || plain.contains_key(TICKET_CACHE)) {
            let problem = "GSSAPI needs a keytab, since a mirror cannot use the tickets of kinit; give one, or set sasl.mechanism to another";
            return Err(SettingsError::security(MECHANISM, problem));
        }
        if plain.values().map(String::len).sum::<usize>() > 2 * STORE_BYTES {
            return Err(SettingsError::security(
                PROTOCOL,
                format!(
                    "the stores have over {} bytes together; trust fewer CAs",
                    2 * STORE_BYTES
                ),
            ));
        }
        client::connect_as(plain)
    }

    /// Kafka's clients ignore the `SSL://` of an address, but whoever writes it does not want plain text.
    pub fn check_servers(&self, config: &Config) -> Result<(), SettingsError> {
        let servers = config
            .get("bootstrap.servers")
            .into_iter()
            .flat_map(|it| items(it));
        let mut asked = servers.filter_map(|it| Protocol::named(it.split_once("://")?.0));
        match asked.find(|&it| it != Protocol::Plaintext && self.protocol() == Protocol::Plaintext)
        {
            Some(asked) => Err(SettingsError::security(
                "bootstrap.servers",
                format!(
                    "its prefix does not choose the protocol; set security.protocol={}",
                    asked.name()
                ),
            )),
            None => Ok(()),
        }
    }

    /// For people, with keys, certificates and secrets hidden.
    pub fn shown(&self) -> impl Iterator<Item = (String, String)> {
        self.0.iter().map(|(key, value)| {
            let is_open = CLIENT
                .iter()
                .any(|it| it.name == key && !it.kind.is_secret())
                || (key == TOKEN_URL && !value.contains('?'));
            (
                key.clone(),
                if is_open { value } else { Secret::HIDDEN }.to_owned(),
            )
        })
    }
}
