//! Builds the end that connects, from settings in their plain form.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use doppel_security::oauth::{Endpoint, Grant, Tokens};
use doppel_security::sasl::{Login, Mechanism};
use doppel_security::stores::{Identity, read_certificates, read_key};
use doppel_security::tls::{TlsClient, TlsSettings, Versions};
use doppel_security::{ClientSecurity, KerberosClient, Protocol, Secret};

use super::Config;
use super::login_keys::*;
use super::plain_form::HOST_CHECK;
use super::store_keys::{CHAIN, KEY, TRUST};
use crate::settings::SettingsError;
use crate::settings::declaration::items;

pub(super) const PROTOCOL: &str = "security.protocol";
pub(super) const MECHANISM: &str = "sasl.mechanism";

pub(super) fn protocol(plain: &Config) -> Protocol {
    plain
        .get(PROTOCOL)
        .and_then(|it| Protocol::named(it))
        .unwrap_or_default()
}

fn mechanism(plain: &Config) -> Mechanism {
    plain
        .get(MECHANISM)
        .and_then(|it| Mechanism::named(it))
        .unwrap_or(Mechanism::Gssapi)
}

/// Takes out the settings that the protocol and the mechanism have no use for, and names them.
pub(super) fn take_unused(plain: &mut Config) -> Vec<String> {
    let (protocol, mechanism) = (protocol(plain), mechanism(plain));
    let is_used = |key: &str| match key {
        PROTOCOL => true,
        _ if key.starts_with("ssl.") => protocol.has_tls(),
        _ if !protocol.has_sasl() => false,
        USER | PASSWORD => matches!(mechanism, Mechanism::Plain | Mechanism::Scram(_)),
        _ if key.starts_with(OAUTH) => mechanism == Mechanism::OAuthBearer,
        _ => key == MECHANISM || mechanism == Mechanism::Gssapi,
    };
    plain
        .extract_if(.., |key, _| !is_used(key))
        .map(|it| it.0)
        .collect()
}

pub(in crate::settings) fn connect_as(plain: &Config) -> Result<ClientSecurity, SettingsError> {
    // Kafka would connect in plain text, which is not what such a file means.
    if let Some(key) = plain
        .keys()
        .next()
        .filter(|_| !plain.contains_key(PROTOCOL))
    {
        return Err(SettingsError::security(
            key,
            "it needs security.protocol; set that to SSL, SASL_SSL or SASL_PLAINTEXT",
        ));
    }
    let protocol = protocol(plain);
    let tls = || {
        let mut settings = tls_settings(plain, "")?;
        if plain.get("ssl.protocol").is_some_and(|it| it == "TLSv1.2")
            && settings.versions == Versions::Both
        {
            settings.versions = Versions::Only12;
        }
        let checks_host = plain.get(HOST_CHECK).is_none_or(|it| it == "https");
        TlsClient::new(&settings, checks_host).map_err(|it| SettingsError::security(PROTOCOL, it))
    };
    Ok(ClientSecurity {
        tls: protocol.has_tls().then(tls).transpose()?.map(Arc::new),
        login: protocol
            .has_sasl()
            .then(|| login(plain))
            .transpose()?
            .map(Arc::new),
        fault: None,
    })
}

pub(super) fn tls_settings(plain: &Config, prefix: &str) -> Result<TlsSettings, SettingsError> {
    let get = |name: &str| plain.get(&format!("{prefix}{name}"));
    let certificates = |name| {
        let found = get(name).map(|it| read_certificates(it.as_bytes(), None));
        found
            .transpose()
            .map_err(|it| SettingsError::security(name, it))
    };
    let key = get(KEY).map(|it| read_key(it.as_bytes(), None)).transpose();
    let key = key.map_err(|it| SettingsError::security(KEY, it))?;
    let allows =
        |version| get("ssl.enabled.protocols").is_none_or(|all| items(all).any(|it| it == version));
    Ok(TlsSettings {
        trusted: certificates(TRUST)?,
        identity: key
            .zip(certificates(CHAIN)?)
            .map(|(key, chain)| Identity { chain, key }),
        versions: match (allows("TLSv1.2"), allows("TLSv1.3")) {
            (true, true) => Versions::Both,
            (true, false) => Versions::Only12,
            (false, true) => Versions::Only13,
            (false, false) => {
                return Err(SettingsError::security(
                    "ssl.enabled.protocols",
                    "it must have TLSv1.2 or TLSv1.3",
                ));
            }
        },
        cipher_suites: get("ssl.cipher.suites")
            .into_iter()
            .flat_map(|it| items(it))
            .map(str::to_owned)
            .collect(),
    })
}

pub(super) fn keytab(plain: &Config) -> Result<Option<Vec<u8>>, SettingsError> {
    let bytes = plain
        .get(KEYTAB)
        .map(|it| BASE64_STANDARD.decode(it))
        .transpose();
    bytes.map_err(|_| SettingsError::security(KEYTAB, "it is not base64"))
}

fn login(plain: &Config) -> Result<Login, SettingsError> {
    let mechanism = mechanism(plain);
    let fault = |problem: String| SettingsError::security(MECHANISM, problem);
    let get = |key| plain.get(key).map(String::as_str);
    let need = |key, option: &str| {
        let problem = || {
            format!(
                "{mechanism} needs {key}, or {option} in a sasl.jaas.config with this mechanism's login module"
            )
        };
        get(key).map(str::to_owned).ok_or_else(|| fault(problem()))
    };
    let named = || {
        Ok::<_, SettingsError>((
            need(USER, "username")?,
            Secret::new(need(PASSWORD, "password")?),
        ))
    };
    Ok(match mechanism {
        Mechanism::Plain => named().map(|(user, password)| Login::Plain { user, password })?,
        Mechanism::Scram(hash) => named().map(|(user, password)| Login::Scram {
            hash,
            user,
            password,
        })?,
        Mechanism::OAuthBearer => {
            let url = get(TOKEN_URL).ok_or_else(|| {
                fault(format!(
                    "OAUTHBEARER needs {TOKEN_URL}; doppel makes no unsigned tokens"
                ))
            })?;
            let endpoint = Endpoint::new(url, &tls_settings(plain, OAUTH)?)
                .map_err(|it| SettingsError::security(TOKEN_URL, it))?;
            let (client_id, secret) = match endpoint {
                Endpoint::File(_) => Default::default(),
                Endpoint::Http(..) => (
                    need(CLIENT_ID, "clientId")?,
                    need(CLIENT_SECRET, "clientSecret")?,
                ),
            };
            let grant = Grant {
                endpoint,
                client_id,
                client_secret: Secret::new(secret),
                scope: get(SCOPE).map(str::to_owned),
                encodes_header: get("sasl.oauthbearer.header.urlencode") == Some("true"),
                extensions: extensions(get(EXTENSIONS).unwrap_or_default()),
            };
            Login::OAuthBearer(
                Tokens::new(grant).map_err(|it| SettingsError::security(EXTENSIONS, it))?,
            )
        }
        Mechanism::Gssapi if !plain.contains_key(MECHANISM) && plain.contains_key(USER) => {
            return Err(SettingsError::security(
                PROTOCOL,
                "a user and a password need sasl.mechanism; set that to PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512",
            ));
        }
        Mechanism::Gssapi => {
            let service = get(SERVICE).unwrap_or("kafka");
            Login::Gssapi(
                KerberosClient::new(
                    service,
                    get(PRINCIPAL),
                    keytab(plain)?.as_deref(),
                    get(TICKET_CACHE),
                )
                .map_err(fault)?,
            )
        }
    })
}

/// A backslash keeps a comma in a value.
fn extensions(text: &str) -> Vec<(String, String)> {
    let pair = |pair: &str| {
        let (key, value) = pair.split_once('=').unwrap_or(("", pair));
        (key.trim().to_owned(), value.replace('\0', ","))
    };
    items(&text.replace(r"\,", "\0")).map(pair).collect()
}
