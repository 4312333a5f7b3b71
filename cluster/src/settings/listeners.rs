//! Picks the client listener and the peer listener out of Kafka's listener settings.

use super::declaration::items;
use super::values::Values;
use super::{Endpoint, SettingsError};

const SECURE_PROTOCOLS: [&str; 3] = ["SSL", "SASL_PLAINTEXT", "SASL_SSL"];

pub(super) fn is_secure_protocol(name: &str) -> bool {
    SECURE_PROTOCOLS
        .iter()
        .any(|protocol| protocol.eq_ignore_ascii_case(name))
}

pub(super) fn parse_list(text: &str) -> Option<Vec<(String, Endpoint)>> {
    items(text).map(Endpoint::parse_named).collect()
}

pub(super) fn parse_protocol_map(text: &str) -> Option<Vec<(&str, &str)>> {
    let pairs = items(text).map(|item| {
        let (name, protocol) = item.split_once(':')?;
        let protocol = protocol.trim();
        let known = protocol.eq_ignore_ascii_case("PLAINTEXT") || is_secure_protocol(protocol);
        known.then_some((name.trim(), protocol))
    });
    pairs.collect()
}

/// The address to bind, and the address to give to clients.
pub(super) fn client_listener(values: &Values) -> Result<(Endpoint, Endpoint), SettingsError> {
    let mut bound = entries(values, "listeners", Side::Clients)?.into_iter();
    let (Some((name, listener)), None) = (bound.next(), bound.next()) else {
        let problem = "give exactly one listener for clients, such as PLAINTEXT://localhost:9092";
        return Err(SettingsError::unusable("listeners", problem));
    };

    let key = "advertised.listeners";
    let mut advertised = match &entries(values, key, Side::Clients)?[..] {
        [] => listener.clone(),
        [(other, endpoint)] if *other == name => {
            if endpoint.is_wildcard() && !endpoint.host.is_empty() {
                let problem =
                    format!("clients cannot connect to {endpoint}; give this host's name");
                return Err(SettingsError::unusable(key, problem));
            }
            endpoint.clone()
        }
        _ => {
            let problem = format!("give one address for clients, named {name} as in listeners");
            return Err(SettingsError::unusable(key, problem));
        }
    };
    if advertised.is_wildcard() {
        advertised.host = host_name();
    }
    Ok((listener, advertised))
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

/// The same, which must all be plain text.
pub(super) fn entries(
    values: &Values,
    key: &'static str,
    side: Side,
) -> Result<Vec<(String, Endpoint)>, SettingsError> {
    let map = values.given("listener.security.protocol.map");
    let map = map.and_then(parse_protocol_map).unwrap_or_default();
    let entries = entries_of(values, key, side);
    for (name, _) in &entries {
        let mapped = map
            .iter()
            .rfind(|(mapped, _)| mapped.eq_ignore_ascii_case(name));
        let protocol = mapped.map_or(name.as_str(), |&(_, protocol)| protocol);
        if is_secure_protocol(protocol) {
            return Err(SettingsError::Security {
                key: key.to_owned(),
            });
        }
        if side == Side::Clients && !protocol.eq_ignore_ascii_case("PLAINTEXT") {
            let problem = format!(
                "listener {name} has no protocol; name it PLAINTEXT, or add {name}:PLAINTEXT to \
                 listener.security.protocol.map"
            );
            return Err(SettingsError::unusable(key, problem));
        }
    }
    Ok(entries)
}

fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    Some(name.trim())
        .filter(|name| !name.is_empty())
        .unwrap_or("localhost")
        .to_owned()
}
