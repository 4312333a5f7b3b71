//! The plain form of `sasl.jaas.config` and of a keytab.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use doppel_security::jaas::Jaas;

use super::{Config, Files, store_keys};
use crate::settings::SettingsError;

pub(super) const JAAS: &str = "sasl.jaas.config";
/// Before the `ssl.*` keys that are for the identity provider.
pub(super) const OAUTH: &str = "sasl.oauthbearer.";
pub(super) const USER: &str = "sasl.username";
pub(super) const PASSWORD: &str = "sasl.password";
pub(super) const CLIENT_ID: &str = "sasl.oauthbearer.client.credentials.client.id";
pub(super) const CLIENT_SECRET: &str = "sasl.oauthbearer.client.credentials.client.secret";
pub(super) const SCOPE: &str = "sasl.oauthbearer.scope";
pub(super) const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
pub(super) const TOKEN_URL: &str = "sasl.oauthbearer.token.endpoint.url";
pub(super) const PRINCIPAL: &str = "sasl.kerberos.principal";
pub(super) const KEYTAB: &str = "sasl.kerberos.keytab.base64";
pub(super) const SERVICE: &str = "sasl.kerberos.service.name";
pub(super) const TICKET_CACHE: &str = "sasl.kerberos.ticket.cache";
const KEYTAB_FILE: &str = "sasl.kerberos.keytab";

pub(super) const FROM_JAAS: [&str; 11] = [
    USER,
    PASSWORD,
    CLIENT_ID,
    CLIENT_SECRET,
    SCOPE,
    EXTENSIONS,
    PRINCIPAL,
    KEYTAB,
    "sasl.oauthbearer.ssl.truststore.certificates",
    "sasl.oauthbearer.ssl.keystore.key",
    "sasl.oauthbearer.ssl.keystore.certificate.chain",
];

/// A setting of its own wins over an option of the login module, as in Kafka.
pub(super) fn resolve(config: &mut Config, files: &Files) -> Result<(), SettingsError> {
    if let Some(text) = config.remove(JAAS) {
        for (key, value) in from_jaas(&parse(&text)?, files).map_err(|it| it.about(JAAS))? {
            config.entry(key).or_insert(value);
        }
    }
    read_keytab(config, files)
}

pub(super) fn parse(text: &str) -> Result<Jaas, SettingsError> {
    Jaas::parse(text).map_err(|problem| SettingsError::security(JAAS, problem))
}

fn read_keytab(config: &mut Config, files: &Files) -> Result<(), SettingsError> {
    if let Some(path) = config.remove(KEYTAB_FILE) {
        let path = ["FILE:", "file://", "file:"]
            .iter()
            .find_map(|it| path.strip_prefix(it))
            .unwrap_or(&path);
        config.insert(
            KEYTAB.to_owned(),
            BASE64_STANDARD.encode(files.read(KEYTAB_FILE, path)?),
        );
    }
    Ok(())
}

fn from_jaas(jaas: &Jaas, files: &Files) -> Result<Config, SettingsError> {
    let fault = |problem: &str| Err(SettingsError::security(JAAS, problem));
    // Java's Kerberos module takes its options in any case.
    let option = |name: &str| {
        jaas.options
            .iter()
            .find(|it| it.0.eq_ignore_ascii_case(name))
            .map(|it| it.1)
    };
    let is_on = |name| option(name).is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let mut config = Config::new();
    let names: &[(&str, &str)] = match jaas.module_name() {
        "ScramLoginModule" if is_on("tokenauth") => {
            return fault("doppel cannot log in with a delegation token; use a password");
        }
        "PlainLoginModule" | "ScramLoginModule" => &[("username", USER), ("password", PASSWORD)],
        "Krb5LoginModule" if is_on("useKeyTab") && option("keyTab").is_none() => {
            return fault("it has useKeyTab, and needs the path in keyTab");
        }
        "Krb5LoginModule" if is_on("useKeyTab") => &[
            ("principal", PRINCIPAL),
            ("serviceName", SERVICE),
            ("keyTab", KEYTAB_FILE),
        ],
        "Krb5LoginModule" => &[
            ("principal", PRINCIPAL),
            ("serviceName", SERVICE),
            ("ticketCache", TICKET_CACHE),
        ],
        "OAuthBearerLoginModule" => {
            if let Some(key) = jaas.options.keys().find(|key| is_unmet_oauth_option(key)) {
                return fault(&format!(
                    "doppel cannot honour its option {key:?}; it has only the client credentials grant"
                ));
            }
            let extension = |(key, value): (&String, &String)| {
                Some(format!(
                    "{}={}",
                    key.strip_prefix("extension_")?,
                    value.replace(',', r"\,")
                ))
            };
            let extensions = Vec::from_iter(jaas.options.iter().filter_map(extension));
            config.extend(
                (!extensions.is_empty()).then(|| (EXTENSIONS.to_owned(), extensions.join(","))),
            );
            config.extend(provider_tls(jaas, files)?);
            &[
                ("clientId", CLIENT_ID),
                ("clientSecret", CLIENT_SECRET),
                ("scope", SCOPE),
                // Strimzi's names.
                ("oauth.client.id", CLIENT_ID),
                ("oauth.client.secret", CLIENT_SECRET),
                ("oauth.scope", SCOPE),
                ("oauth.token.endpoint.uri", TOKEN_URL),
            ]
        }
        _ => {
            return fault(
                "its login module must be PlainLoginModule, ScramLoginModule, OAuthBearerLoginModule or Krb5LoginModule",
            );
        }
    };
    let given = names
        .iter()
        .filter_map(|&(name, key)| Some((key.to_owned(), option(name)?.clone())));
    config.extend(given.filter(|it| !it.1.is_empty()));
    read_keytab(&mut config, files)?;
    Ok(config)
}

/// Strimzi's other options choose other grants and other checks.
fn is_unmet_oauth_option(key: &str) -> bool {
    let met = [
        "client.id",
        "client.secret",
        "scope",
        "token.endpoint.uri",
        "ssl.truststore.",
        "connect.timeout.",
        "read.timeout.",
        "http.retr",
        "enable.metrics",
        "username.claim",
    ];
    key.strip_prefix("oauth.")
        .is_some_and(|name| !met.iter().any(|it| name.starts_with(it)))
}

/// The stores for an identity provider's HTTPS, which are options of the login module.
pub(super) fn provider_tls(jaas: &Jaas, files: &Files) -> Result<Config, SettingsError> {
    let is_store = |key: &str| {
        ["ssl.truststore.", "ssl.keystore.", "ssl.key."]
            .iter()
            .any(|it| key.starts_with(it))
    };
    let options = jaas
        .options
        .iter()
        .map(|(key, value)| (key.strip_prefix("oauth.").unwrap_or(key), value));
    let stores = options.filter(|it| is_store(it.0));
    let mut config =
        Config::from_iter(stores.map(|(key, value)| (format!("{OAUTH}{key}"), value.clone())));
    store_keys::resolve(&mut config, OAUTH, files)?;
    config.retain(|key, _| FROM_JAAS.contains(&key.as_str()));
    Ok(config)
}
