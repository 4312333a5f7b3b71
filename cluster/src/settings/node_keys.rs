//! Sorts the keys in a node's file that are not node settings: refused, ignored or misspelt.

use std::collections::BTreeMap;

use doppel_security::Protocol;

use super::node_declarations::NODE;
use super::topic_declarations::TopicSetting;
use super::values::Ignored;
use super::{SettingsError, kafka_keys, security};

/// Kafka's keys that restrict who may do what, once they have a value.
pub(super) const ACCESS_CONTROL: &[&str] = &[
    "alter.config.policy.class.name",
    "create.topic.policy.class.name",
    "delegation.token.master.key",
    "delegation.token.secret.key",
    "principal.builder.class",
];

/// `secured` names the listeners that have TLS or SASL.
pub(super) fn refuse_unmet_security(
    config: &BTreeMap<String, String>,
    secured: &[&str],
) -> Result<(), SettingsError> {
    for (key, value) in config.iter().filter(|it| !it.1.is_empty()) {
        let is_for_listeners = match key.as_str() {
            "security.protocol" => Protocol::named(value) != Some(Protocol::Plaintext),
            // Users can be made before their listener is.
            "sasl.scram.seed.users" => false,
            _ => key.starts_with("ssl.") || key.starts_with("sasl."),
        };
        let restricts = ACCESS_CONTROL
            .iter()
            .any(|it| key == it || (key.starts_with("listener.name.") && key.ends_with(it)));
        let problem = if restricts && !value.ends_with(".DefaultKafkaPrincipalBuilder") {
            "doppel cannot honour it, since it has neither Java classes nor delegation tokens; remove it, if that is acceptable"
        } else if is_for_listeners && secured.is_empty() {
            "every listener is plain text; give one the protocol SSL, SASL_SSL or SASL_PLAINTEXT in listeners, or remove this"
        } else {
            continue;
        };
        return Err(SettingsError::security(key, problem));
    }
    Ok(())
}

pub(super) fn ignore_or_refuse(
    key: &str,
    value: &str,
    secured: &[&str],
    ignored: &mut Ignored,
) -> Result<(), SettingsError> {
    if security::check_node_keys(key, value, secured, ignored)? {
        return Ok(());
    }
    if key == "controller.quorum.bootstrap.servers" {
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
        let others = ACCESS_CONTROL.iter().copied();
        return Err(SettingsError::unknown(
            key,
            own.chain(others).chain(kafka_keys::broker_keys()),
        ));
    }
    Ok(())
}
