//! Picks the client listeners and the peer listener out of Kafka's listener settings.

use std::collections::BTreeMap;
use std::sync::Arc;

use doppel_runtime::limits::LISTENERS;
use doppel_security::{Protocol, ServerSecurity};

use super::declaration::items;
use super::peer_security::controller_listener;
use super::security::{Files, ListenerKeys, Role};
use super::values::Values;
use super::{Endpoint, SettingsError};

const ADVERTISED: &str = "advertised.listeners";

#[derive(Clone, Debug)]
pub struct Listener {
    /// In capitals.
    pub name: Arc<str>,
    /// Bind its `bind_host()`.
    pub bind: Endpoint,
    /// Its host is never empty. Its port may be 0: see [`Self::advertised_at`].
    pub advertised: Endpoint,
    pub security: ServerSecurity,
}

impl Listener {
    /// The address to give to clients, once the listener has its port.
    pub fn advertised_at(&self, bound_port: u16) -> Endpoint {
        let Endpoint { host, port } = self.advertised.clone();
        let port = if port == 0 { bound_port } else { port };
        Endpoint { host, port }
    }
}

pub(super) fn parse_list(text: &str) -> Option<Vec<(String, Endpoint)>> {
    items(text).map(Endpoint::parse_named).collect()
}

pub(super) fn parse_protocol_map(text: &str) -> Option<Vec<(&str, Protocol)>> {
    let pairs = items(text).map(|item| {
        let (name, protocol) = item.split_once(':')?;
        Some((name.trim(), Protocol::named(protocol)?))
    });
    pairs.collect()
}

/// `None` if neither the map nor the name says.
pub(super) fn protocol_of(values: &Values, name: &str) -> Option<Protocol> {
    let map = values.given("listener.security.protocol.map");
    let map = map.and_then(parse_protocol_map).unwrap_or_default();
    let mapped = map.iter().rfind(|it| it.0.eq_ignore_ascii_case(name));
    mapped.map(|it| it.1).or_else(|| Protocol::named(name))
}

/// The listeners with TLS or SASL, the peer port among them.
pub(super) fn secured_names(values: &Values) -> Vec<String> {
    let names = entries_of(values, "listeners", Side::Clients)
        .into_iter()
        .map(|it| it.0);
    let is_secured =
        |name: &String| protocol_of(values, name).unwrap_or_default() != Protocol::Plaintext;
    names
        .chain([controller_listener(values)])
        .filter(is_secured)
        .collect()
}

/// There is at least one.
pub(super) fn client_listeners(
    values: &Values,
    config: &BTreeMap<String, String>,
    files: &Files,
) -> Result<Vec<Listener>, SettingsError> {
    let fault = |problem: String| Err(SettingsError::unusable("listeners", problem));
    let bound = entries_of(values, "listeners", Side::Clients);
    if !(1..=LISTENERS).contains(&bound.len()) {
        return fault(format!(
            "give from 1 to {LISTENERS} listeners for clients, such as PLAINTEXT://localhost:9092"
        ));
    }
    let mut told = entries_of(values, ADVERTISED, Side::Clients);
    let mut listeners = Vec::<Listener>::new();
    for (name, bind) in bound {
        if listeners
            .iter()
            .any(|it| *it.name == name || (it.bind == bind && bind.port != 0))
        {
            return fault(format!(
                "listener {name} has the name or the address of another; give each its own"
            ));
        }
        let Some(protocol) = protocol_of(values, &name) else {
            return fault(format!(
                "listener {name} has no protocol; name it after one, or add {name}:PLAINTEXT or {name}:SSL or the like to listener.security.protocol.map"
            ));
        };
        let own = told
            .iter()
            .position(|it| it.0 == name)
            .map(|index| told.remove(index).1);
        if let Some(endpoint) = own
            .as_ref()
            .filter(|it| it.is_wildcard() && !it.host.is_empty())
        {
            let problem = format!("clients cannot connect to {endpoint}; give this host's name");
            return Err(SettingsError::unusable(ADVERTISED, problem));
        }
        let mut advertised = own.unwrap_or_else(|| bind.clone());
        if advertised.is_wildcard() {
            advertised.host = host_name();
        }
        let security = ListenerKeys {
            config,
            files,
            name: &name,
            protocol,
        }
        .server(Role::Clients)?;
        listeners.push(Listener {
            name: name.into(),
            bind,
            advertised,
            security,
        });
    }
    match told.first() {
        Some((name, _)) => {
            let problem = format!(
                "it names {name} twice, or listeners lacks it; give one address for each, named as in listeners"
            );
            Err(SettingsError::unusable(ADVERTISED, problem))
        }
        None => Ok(listeners),
    }
}

/// The index of the listener through which nodes reach each other's shards.
pub(super) fn inter_node(values: &Values, listeners: &[Listener]) -> Result<usize, SettingsError> {
    const PROTOCOL: &str = "security.inter.broker.protocol";
    let find = |name: &str| {
        listeners
            .iter()
            .position(|it| it.name.eq_ignore_ascii_case(name))
    };
    let mut given = ["inter.broker.listener.name", PROTOCOL]
        .into_iter()
        .filter_map(|key| Some((key, values.given(key)?)));
    let Some((key, name)) = given.next() else {
        return Ok(find("PLAINTEXT").unwrap_or(0));
    };
    let has =
        |protocol: &str, index: usize| listeners[index].security.protocol().name() == protocol;
    // With one listener there is nothing to choose, unless the setting asks for security.
    let only = (listeners.len() == 1 && has(if key == PROTOCOL { name } else { "PLAINTEXT" }, 0))
        .then_some(0);
    match find(name).or(only) {
        Some(index) if values.given(PROTOCOL).is_none_or(|it| has(it, index)) => Ok(index),
        Some(_) => Err(SettingsError::unusable(
            PROTOCOL,
            "it is not the protocol of that listener; set only inter.broker.listener.name",
        )),
        None => Err(SettingsError::unusable(
            key,
            "listeners has none of that name; add it, or name another",
        )),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Clients,
    Peers,
}

/// The entries of a listener setting that are for one side.
pub(super) fn entries_of(values: &Values, key: &str, side: Side) -> Vec<(String, Endpoint)> {
    let text = |key| values.optional::<String>(key).unwrap_or_default();
    let controllers = text("controller.listener.names");
    let is_for_peers = |name: &str| items(&controllers).any(|it| it.eq_ignore_ascii_case(name));
    let mut entries = parse_list(&text(key)).unwrap_or_default();
    entries.retain(|(name, _)| is_for_peers(name) == (side == Side::Peers));
    entries
}

fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    Some(name.trim())
        .filter(|name| !name.is_empty())
        .unwrap_or("localhost")
        .to_owned()
}
