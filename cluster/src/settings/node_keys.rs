//! Sorts the keys in a node's file that are not node settings: refused, ignored or misspelt.

use std::collections::BTreeMap;

use super::node_declarations::{NODE, NOT_YET};
use super::topic_declarations::TopicSetting;
use super::values::Ignored;
use super::{SettingsError, client, kafka_keys};

/// Kafka's keys that restrict who may do what, once they have a value.
pub(super) const ACCESS_CONTROL: &[&str] = &[
    "allow.everyone.if.no.acl.found",
    "alter.config.policy.class.name",
    "authorizer.class.name",
    "create.topic.policy.class.name",
    "delegation.token.master.key",
    "delegation.token.secret.key",
    "principal.builder.class",
    "super.users",
];

pub(super) fn refuse_security(config: &BTreeMap<String, String>) -> Result<(), SettingsError> {
    client::refuse_security(config)?;
    let restricts = |key: &str, value: &str| match key {
        "security.inter.broker.protocol" => !value.eq_ignore_ascii_case("PLAINTEXT"),
        _ if key.starts_with("listener.name.") => [".ssl.", ".sasl.", ".principal."]
            .iter()
            .any(|part| key.contains(part)),
        _ => ACCESS_CONTROL.contains(&key) && !value.is_empty(),
    };
    match config.iter().find(|(key, value)| restricts(key, value)) {
        Some((key, _)) => Err(SettingsError::Security { key: key.clone() }),
        None => Ok(()),
    }
}

pub(super) fn ignore_or_refuse(key: &str, ignored: &mut Ignored) -> Result<(), SettingsError> {
    if NOT_YET.contains(&key) {
        ignored.add(Ignored::NOT_YET, key);
    } else if key == "controller.quorum.bootstrap.servers" {
        ignored.add(
            "nodes find their cluster through controller.quorum.voters",
            key,
        );
    } else if kafka_keys::is_broker_key(key) || ACCESS_CONTROL.contains(&key) {
        ignored.add("Kafka's, which do not apply to doppel", key);
    } else if let Some(node_key) = TopicSetting::find(key).and_then(|s| s.node_keys.first()) {
        return Err(SettingsError::Unknown {
            key: key.to_owned(),
            nearest: Some(node_key.name),
        });
    } else {
        let own = NODE.iter().map(|setting| setting.name);
        let others = NOT_YET.iter().chain(ACCESS_CONTROL).copied();
        return Err(SettingsError::unknown(
            key,
            own.chain(others).chain(kafka_keys::broker_keys()),
        ));
    }
    Ok(())
}
