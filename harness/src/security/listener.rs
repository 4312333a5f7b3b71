//! A listener with its own protocol and settings. Kafka and doppel take the same ones.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Identity, Kdc, Keytab, TokenEndpoint};
use crate::port::Port;

const SECURITY: &str = "org.apache.kafka.common.security";

#[derive(Clone, Debug)]
pub struct Listener {
    pub(crate) name: String,
    protocol: String,
    settings: BTreeMap<String, String>,
    is_known_by_name: bool,
    /// What Kafka's JVM must be allowed to fetch.
    pub(crate) jwks_url: Option<String>,
    pub(crate) kerberos_config: Option<PathBuf>,
}

impl Listener {
    /// `name` is in capitals. `protocol` is `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`.
    pub fn new(name: &str, protocol: &str) -> Self {
        Self {
            name: name.to_owned(),
            protocol: protocol.to_owned(),
            settings: BTreeMap::new(),
            is_known_by_name: false,
            jwks_url: None,
            kerberos_config: None,
        }
    }

    pub(crate) fn plaintext() -> Self {
        Self::new("PLAINTEXT", "PLAINTEXT")
    }

    /// Sets `listener.name.NAME.KEY`.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.insert(key.to_owned(), value.to_string());
        self
    }

    /// Advertises `localhost`, and not its address.
    pub fn by_name(mut self) -> Self {
        self.is_known_by_name = true;
        self
    }

    pub fn presenting(self, identity: &Identity) -> Self {
        self.set("ssl.keystore.type", "PEM")
            .set("ssl.keystore.location", identity.key_store.display())
    }

    /// Takes a file of certificates in PEM.
    pub fn trusting(self, certificates: &Path) -> Self {
        self.set("ssl.truststore.type", "PEM")
            .set("ssl.truststore.location", certificates.display())
    }

    /// Requires a client certificate that `authority` vouches for.
    pub fn mutual(self, authority: &Path) -> Self {
        self.trusting(authority).set("ssl.client.auth", "required")
    }

    /// Enables PLAIN for these (name, password) pairs.
    pub fn plain(self, users: &[(&str, &str)]) -> Self {
        let entry = |(name, password): &(&str, &str)| format!(" user_{name}=\"{password}\"");
        let users = String::from_iter(users.iter().map(entry));
        let jaas = format!("{SECURITY}.plain.PlainLoginModule required{users};");
        self.mechanism("PLAIN", &jaas)
    }

    /// Enables SCRAM-SHA-256 and SCRAM-SHA-512. Their users are in the cluster's metadata.
    pub fn scram(self) -> Self {
        let jaas = format!("{SECURITY}.scram.ScramLoginModule required;");
        self.mechanism("SCRAM-SHA-256", &jaas)
            .mechanism("SCRAM-SHA-512", &jaas)
    }

    /// Enables OAUTHBEARER for the tokens of `endpoint`.
    pub fn oauth(mut self, endpoint: &TokenEndpoint) -> Self {
        self.jwks_url = Some(endpoint.jwks_url());
        let jaas = format!("{SECURITY}.oauthbearer.OAuthBearerLoginModule required;");
        let validator = format!("{SECURITY}.oauthbearer.OAuthBearerValidatorCallbackHandler");
        self.mechanism("OAUTHBEARER", &jaas)
            .set("oauthbearer.sasl.server.callback.handler.class", validator)
            .set("sasl.oauthbearer.jwks.endpoint.url", endpoint.jwks_url())
            .set(
                "sasl.oauthbearer.expected.audience",
                TokenEndpoint::AUDIENCE,
            )
            .set("sasl.oauthbearer.expected.issuer", TokenEndpoint::ISSUER)
    }

    /// Enables GSSAPI. `service` holds the keys of `kafka/localhost`.
    pub fn kerberos(mut self, kdc: &Kdc, service: &Keytab) -> Self {
        self.kerberos_config = Some(kdc.config());
        self.mechanism("GSSAPI", &service.jaas())
            .set("sasl.kerberos.service.name", "kafka")
            .by_name()
    }

    fn mechanism(self, name: &str, jaas: &str) -> Self {
        let enabled = match self.settings.get("sasl.enabled.mechanisms") {
            Some(others) => format!("{others},{name}"),
            None => name.to_owned(),
        };
        self.set("sasl.enabled.mechanisms", enabled)
            .set(&format!("{}.sasl.jaas.config", name.to_lowercase()), jaas)
    }

    /// Its settings under their whole names.
    pub fn settings(&self) -> impl Iterator<Item = (String, String)> {
        let prefix = format!("listener.name.{}", self.name.to_lowercase());
        let settings = self.settings.iter();
        settings.map(move |(key, value)| (format!("{prefix}.{key}"), value.clone()))
    }

    pub(crate) fn bind(&self, host: Ipv4Addr) -> Result<BoundListener> {
        Ok(BoundListener {
            listener: self.clone(),
            host,
            port: Port::reserve()?,
        })
    }
}

/// A listener of one broker.
#[derive(Debug)]
pub(crate) struct BoundListener {
    pub listener: Listener,
    host: Ipv4Addr,
    port: Port,
}

impl BoundListener {
    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port.number())
    }

    /// Panics if there is none of that name.
    pub fn named<'a>(listeners: &'a [Self], name: &str) -> &'a Self {
        let found = listeners.iter().find(|it| it.listener.name == name);
        found.unwrap_or_else(|| panic!("no listener is named {name}"))
    }

    pub fn advertised(&self) -> String {
        match self.listener.is_known_by_name {
            true => format!("localhost:{}", self.port.number()),
            false => self.address(),
        }
    }
}

/// The value of `advertised.listeners`.
pub(crate) fn advertised_listeners(listeners: &[BoundListener]) -> String {
    list(listeners, "://", BoundListener::advertised)
}

fn list(listeners: &[BoundListener], sign: &str, value: fn(&BoundListener) -> String) -> String {
    let entry = |it: &BoundListener| format!("{}{sign}{}", it.listener.name, value(it));
    Vec::from_iter(listeners.iter().map(entry)).join(",")
}

/// All that a broker's settings say of its listeners. A `controller` address is a plain listener
/// that is not advertised. Nothing is said that a default covers.
pub(crate) fn listener_settings(
    listeners: &[BoundListener],
    controller: Option<&str>,
) -> BTreeMap<String, String> {
    let mut bound = list(listeners, "://", BoundListener::address);
    let mut protocols = list(listeners, ":", |it| it.listener.protocol.clone());
    let mut settings = BTreeMap::from_iter(listeners.iter().flat_map(|it| it.listener.settings()));
    if listeners.iter().any(|it| it.listener.is_known_by_name) {
        let advertised = advertised_listeners(listeners);
        settings.insert("advertised.listeners".into(), advertised);
    }
    if let Some(address) = controller {
        bound += &format!(",CONTROLLER://{address}");
        protocols += ",CONTROLLER:PLAINTEXT";
    }
    if listeners.len() > 1 || !protocols.starts_with("PLAINTEXT:PLAINTEXT") {
        settings.insert("listener.security.protocol.map".into(), protocols);
    }
    settings.insert("listeners".into(), bound);
    settings
}
