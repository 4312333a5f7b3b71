//! Builds both ends of a node's listener. As in Kafka, `listener.name.NAME.MECHANISM.KEY` wins over
//! `listener.name.NAME.KEY`, and that over `KEY`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use doppel_security::oauth::{Endpoint, Expectations, Validator};
use doppel_security::sasl::{Acceptor, Login, Mechanism, SaslServer};
use doppel_security::scram::{Credential, ITERATIONS};
use doppel_security::tls::{ClientAuth, TlsServer};
use doppel_security::{
    CertificateRules, ClientSecurity, KerberosRules, KerberosServer, Protocol, Secret,
    ServerSecurity,
};

use super::client::{self, MECHANISM, PROTOCOL};
use super::declarations::{CLIENT, FIXED, IDLE};
use super::login_keys::{self, JAAS, OAUTH, PRINCIPAL};
use super::plain_form::check_undeclared;
use super::{Config, Files, is_security_key, plain_form};
use crate::settings::SettingsError;
use crate::settings::declaration::items;
use crate::settings::node_declarations::NODE;
use crate::settings::values::{Ignored, Values};

const PREFIX: &str = "listener.name.";
const REAUTH: &str = "connections.max.reauth.ms";
const ENABLED: &str = "sasl.enabled.mechanisms";
const CLIENT_AUTH: &str = "ssl.client.auth";
const KEYS_URL: &str = "sasl.oauthbearer.jwks.endpoint.url";

/// A key of one listener, as the listener's name and the setting's.
fn split(key: &str) -> Option<(&str, &str)> {
    let rest = key.strip_prefix(PREFIX)?;
    let starts = [".ssl.", ".sasl.", ".connections.max.reauth."].map(|it| rest.find(it));
    let (scope, name) = rest.split_at(starts.into_iter().flatten().min()?);
    let without_mechanism = scope
        .rsplit_once('.')
        .filter(|it| Mechanism::named(it.1).is_some());
    Some((without_mechanism.map_or(scope, |it| it.0), &name[1..]))
}

/// Checks the security keys that a node does not declare, and says whether `key` is one.
pub(in crate::settings) fn check_node_keys(
    key: &str,
    value: &str,
    secured: &[&str],
    ignored: &mut Ignored,
) -> Result<bool, SettingsError> {
    let (listener, name) =
        split(key).map_or((None, key), |(listener, name)| (Some(listener), name));
    if listener.is_none() && (!is_security_key(key) || key == PROTOCOL) {
        return Ok(false);
    }
    if IDLE.contains(&name) || FIXED.iter().any(|it| it.0 == name) {
        check_undeclared(name, value, ignored).map_err(|it| it.about(key))?;
    } else if NODE.iter().all(|it| it.name != name) {
        if !CLIENT.iter().any(|it| it.name == name) {
            return Err(SettingsError::unknown(name, NODE.iter().map(|it| it.name)).about(key));
        }
        ignored.add("a client's, not a node's", key);
    } else if listener.is_some_and(|name| !secured.iter().any(|it| it.eq_ignore_ascii_case(name))) {
        // A misspelt name would leave the listener that is meant without its `ssl.client.auth`.
        return Err(SettingsError::security(
            key,
            "there is no listener of that name with TLS or SASL; correct the name, or remove the setting",
        ));
    }
    Ok(true)
}

/// Who connects to a listener.
#[derive(Clone, Copy)]
pub(in crate::settings) enum Role<'a> {
    Clients,
    /// Only the other nodes, which log in as this one does.
    Peers(&'a ClientSecurity),
}

pub(in crate::settings) struct ListenerKeys<'a> {
    pub config: &'a Config,
    pub files: &'a Files,
    pub name: &'a str,
    pub protocol: Protocol,
}

/// The settings that apply, by their own names.
struct Layered {
    config: Config,
    given_as: BTreeMap<String, String>,
}

impl Layered {
    /// An error names the key that was given.
    fn read<T>(
        &self,
        read: impl FnOnce(&Config, &Values) -> Result<T, SettingsError>,
    ) -> Result<T, SettingsError> {
        let outcome =
            Values::check(&NODE, &self.config).and_then(|(values, _)| read(&self.config, &values));
        outcome.map_err(
            |error| match error.key().and_then(|it| self.given_as.get(it)) {
                Some(key) => error.about(key),
                None => error,
            },
        )
    }
}

impl ListenerKeys<'_> {
    fn layered(&self, mechanism: Option<Mechanism>) -> Layered {
        let own = format!("{PREFIX}{}.", self.name).to_ascii_lowercase();
        let for_mechanism = mechanism.map(|it| format!("{own}{it}.").to_ascii_lowercase());
        let mut layered = Layered {
            config: Config::new(),
            given_as: BTreeMap::new(),
        };
        for prefix in [String::new(), own].into_iter().chain(for_mechanism) {
            let named = self.config.iter().filter_map(|(key, value)| {
                let (start, name) = key.split_at_checked(prefix.len())?;
                let applies = (is_security_key(name) || name == REAUTH)
                    && NODE.iter().any(|it| it.name == name);
                (applies && start.eq_ignore_ascii_case(&prefix)).then_some((name, key, value))
            });
            for (name, key, value) in named {
                layered.config.insert(name.to_owned(), value.clone());
                layered.given_as.insert(name.to_owned(), key.clone());
            }
        }
        layered
    }

    fn fault(&self, problem: impl std::fmt::Display) -> SettingsError {
        SettingsError::security("listeners", format!("listener {}: {problem}", self.name))
    }

    /// The plain form of those of a client's keys that begin with one of `prefixes`.
    fn plain(&self, config: &Config, prefixes: &[&str]) -> Result<Config, SettingsError> {
        let mut wanted = config.clone();
        wanted.retain(|key, _| {
            prefixes.iter().any(|it| key.starts_with(it)) && CLIENT.iter().any(|it| it.name == key)
        });
        plain_form(&wanted, self.files, &mut Ignored::default())
    }

    /// How this node connects to that listener of another. `mechanism_key` says how it logs in.
    pub(in crate::settings) fn client(
        &self,
        values: &Values,
        mechanism_key: &str,
    ) -> Result<ClientSecurity, SettingsError> {
        let mechanism =
            Mechanism::named(&values.get::<String>(mechanism_key)).expect("it is one of them");
        let prefixes = [
            ("ssl.", self.protocol.has_tls()),
            ("sasl.", self.protocol.has_sasl()),
        ];
        let prefixes = Vec::from_iter(prefixes.into_iter().filter(|it| it.1).map(|it| it.0));
        self.layered(Some(mechanism)).read(|config, _| {
            if self.protocol.has_sasl() && !config.contains_key(JAAS) {
                let key = format!("{PREFIX}{}.{mechanism}.{JAAS}", self.name).to_ascii_lowercase();
                return Err(self.fault(format!("nodes log in to it with {mechanism}, as {mechanism_key} says, and need their credentials in {key}")));
            }
            let mut plain = self.plain(config, &prefixes)?;
            plain.extend([(PROTOCOL, self.protocol.name()), (MECHANISM, mechanism.name())].map(|it| (it.0.into(), it.1.into())));
            client::connect_as(&plain).map_err(|it| self.fault(format!("for the other nodes, {it}")))
        })
    }

    pub(in crate::settings) fn server(
        &self,
        role: Role<'_>,
    ) -> Result<ServerSecurity, SettingsError> {
        let tls = self.protocol.has_tls().then(|| self.tls()).transpose()?;
        let sasl = self
            .protocol
            .has_sasl()
            .then(|| self.sasl(role))
            .transpose()?;
        Ok(ServerSecurity {
            tls: tls.map(Arc::new),
            sasl: sasl.map(Arc::new),
        })
    }

    fn tls(&self) -> Result<TlsServer, SettingsError> {
        const RULES: &str = "ssl.principal.mapping.rules";
        let (layered, has_sasl) = (self.layered(None), self.protocol.has_sasl());
        layered.read(|config, values| {
            let is_own = layered
                .given_as
                .get(CLIENT_AUTH)
                .is_some_and(|it| it != CLIENT_AUTH);
            let client_auth = match values.given(CLIENT_AUTH).filter(|_| is_own || !has_sasl) {
                Some("required") => ClientAuth::Required,
                Some("requested") => ClientAuth::Requested,
                _ => ClientAuth::None,
            };
            let rules = CertificateRules::parse(&values.get::<String>(RULES))
                .map_err(|it| SettingsError::security(RULES, it))?;
            let settings = client::tls_settings(&self.plain(config, &["ssl."])?, "")?;
            TlsServer::new(&settings, client_auth, (!has_sasl).then_some(rules))
                .map_err(|it| self.fault(it))
        })
    }

    fn sasl(&self, role: Role<'_>) -> Result<SaslServer, SettingsError> {
        let own = match role {
            Role::Peers(security) => security.login.as_deref(),
            Role::Clients => None,
        };
        let enabled: String = self
            .layered(None)
            .read(|_, values| Ok(values.get(ENABLED)))?;
        let mut mechanisms = own.map_or_else(
            || items(&enabled).filter_map(Mechanism::named).collect(),
            |it| vec![it.mechanism()],
        );
        mechanisms.dedup();
        if mechanisms.is_empty() {
            return Err(self.fault(format!("it has no mechanism; set {ENABLED}")));
        }
        let each = |mechanism| {
            self.layered(Some(mechanism)).read(|config, values| {
                let longest =
                    Some(Duration::from_millis(values.get(REAUTH))).filter(|it| !it.is_zero());
                Ok((
                    Arc::new(self.acceptor(mechanism, own, config, values)?),
                    longest,
                ))
            })
        };
        mechanisms
            .into_iter()
            .map(each)
            .collect::<Result<_, _>>()
            .map(SaslServer)
    }

    fn acceptor(
        &self,
        mechanism: Mechanism,
        own: Option<&Login>,
        config: &Config,
        values: &Values,
    ) -> Result<Acceptor, SettingsError> {
        let jaas = values.given(JAAS).map(login_keys::parse).transpose()?;
        let needs = |what: &str| {
            let key = format!("{PREFIX}{}.{mechanism}.{JAAS}", self.name).to_ascii_lowercase();
            self.fault(format!("{mechanism} needs {what} in {key}; give that, or leave {mechanism} out of {ENABLED}"))
        };
        Ok(match (mechanism, own) {
            (Mechanism::Plain, _) => {
                let user = |(key, password): (String, String)| {
                    Some((key.strip_prefix("user_")?.to_owned(), Secret::new(password)))
                };
                let users = BTreeMap::from_iter(
                    jaas.into_iter().flat_map(|it| it.options).filter_map(user),
                );
                if users.is_empty() {
                    return Err(needs("user_NAME=\"PASSWORD\" options"));
                }
                Acceptor::Plain(users)
            }
            // The stored users are in the metadata, which comes through the peer port.
            (Mechanism::Scram(hash), Some(Login::Scram { user, password, .. })) => Acceptor::Scram(
                hash,
                Some((
                    user.clone(),
                    Credential::from_password(hash, password.expose(), *ITERATIONS.start()),
                )),
            ),
            (Mechanism::Scram(hash), _) => Acceptor::Scram(hash, None),
            (Mechanism::OAuthBearer, _) => {
                let url = values.given(KEYS_URL).ok_or_else(|| {
                    self.fault(format!(
                        "OAUTHBEARER needs {KEYS_URL}, since doppel accepts no unsigned tokens"
                    ))
                })?;
                let stores = jaas
                    .map(|it| login_keys::provider_tls(&it, self.files))
                    .transpose()?;
                let tls = client::tls_settings(&stores.unwrap_or_default(), OAUTH)?;
                let endpoint =
                    Endpoint::new(url, &tls).map_err(|it| SettingsError::security(KEYS_URL, it))?;
                let is_file = matches!(endpoint, Endpoint::File(_));
                let validator = Validator::new(endpoint, expectations(values));
                // A provider that is down must not keep the node from starting, but a wrong path may.
                if is_file {
                    validator
                        .refresh()
                        .map_err(|it| SettingsError::security(KEYS_URL, it))?;
                }
                Acceptor::OAuthBearer(validator)
            }
            (Mechanism::Gssapi, _) => {
                const RULES: &str = "sasl.kerberos.principal.to.local.rules";
                let rules = KerberosRules::parse(&values.get::<String>(RULES))
                    .map_err(|it| SettingsError::security(RULES, it))?;
                let plain = self.plain(config, &[JAAS])?;
                let given = plain.get(PRINCIPAL).zip(client::keytab(&plain)?);
                let (principal, keytab) =
                    given.ok_or_else(|| needs("useKeyTab=true, keyTab and principal"))?;
                Acceptor::Gssapi(
                    KerberosServer::new(principal, &keytab, rules)
                        .map_err(|it| SettingsError::security(JAAS, it))?,
                )
            }
        })
    }
}

fn expectations(values: &Values) -> Expectations {
    let audiences = values
        .given("sasl.oauthbearer.expected.audience")
        .into_iter()
        .flat_map(items);
    Expectations {
        audiences: audiences.map(str::to_owned).collect(),
        issuer: values.optional("sasl.oauthbearer.expected.issuer"),
        subject_claim: values.get("sasl.oauthbearer.sub.claim.name"),
        clock_skew: Duration::from_secs(values.get("sasl.oauthbearer.clock.skew.seconds")),
        refresh_interval: Duration::from_millis(
            values.get("sasl.oauthbearer.jwks.endpoint.refresh.ms"),
        ),
    }
}
