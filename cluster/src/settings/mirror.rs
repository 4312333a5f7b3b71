//! A mirror's settings.

use std::collections::BTreeMap;
use std::time::Duration;

use doppel_runtime::limits::SETTING_VALUE_BYTES;

use super::declaration::rate_limit;
use super::mirror_declarations::{
    EXCLUDED_TOPICS, MIRROR, MIRROR_RATE, ONCE_UNCHECKED, parse_servers,
};
use super::node_declarations::NODE;
use super::topic_declarations::TopicSetting;
use super::values::{Ignored, Values};
use super::{SettingsError, client, kafka_keys, security};
use crate::{AclRules, ListError, NameList};

/// Each field is the setting of that name in `mirror_declarations.rs`, which has its help.
#[derive(Clone, Debug)]
pub struct MirrorSettings {
    /// Each is `host:port`, and there is at least one.
    pub bootstrap_servers: Vec<String>,
    pub source_cluster_id: Option<String>,
    pub topics_include: NameList,
    pub topics_exclude: NameList,
    pub groups_include: NameList,
    pub groups_exclude: NameList,
    pub acls_sync_enable: bool,
    /// `None` stands for what the mirror's topics and their clients need.
    pub acls_include: Option<AclRules>,
    pub acls_exclude: AclRules,
    /// No setting: why a stored one of those two cannot be read. No ACL is synced meanwhile.
    pub acls_problem: Option<String>,
    pub quotas_sync_enable: bool,
    pub topic_properties_exclude: NameList,
    pub replication_factor: Option<i16>,
    pub client_id: Option<String>,
    pub client_rack: Option<String>,
    /// In bytes a second.
    pub throttled_rate: Option<u64>,
    pub fetch_wait_max_ms: i32,
    pub fetch_min_bytes: i32,
    pub fetch_max_bytes: i32,
    pub fetch_response_max_bytes: i32,
    /// `None` leaves it to the kernel.
    pub socket_receive_buffer_bytes: Option<usize>,
    pub request_timeout: Duration,
}

impl MirrorSettings {
    /// The keys that a node which lacks level 2 of `mirror.version` cannot read.
    pub const LEVEL_TWO_KEYS: [&'static str; 2] = ["acls.sync.enable", "quotas.sync.enable"];

    /// Also returns the warnings. `Properties::locate` adds the file and line to an error.
    pub fn parse(config: &BTreeMap<String, String>) -> Result<(Self, Vec<String>), SettingsError> {
        refuse_credentials(config)?;
        let (values, others) = Values::check(&MIRROR, config)?;
        let mut ignored = Ignored::default();
        for key in others {
            if !security::is_security_key(key) {
                ignored.add(reason_to_ignore(key)?, key);
            }
            if config[key].len() > SETTING_VALUE_BYTES {
                return Err(SettingsError::ValueTooLong {
                    key: key.to_owned(),
                    limit: SETTING_VALUE_BYTES,
                });
            }
        }

        let list = |key| {
            NameList::parse(&values.get::<String>(key)).map_err(|e| SettingsError::unusable(key, e))
        };
        let rules = |key| {
            let text = values.given(key).filter(|it| !it.trim().is_empty());
            let rules = text.map(AclRules::parse).transpose();
            rules.map_err(|problem| SettingsError::unusable(key, problem))
        };
        let buffer_bytes: i32 = values.get("socket.receive.buffer.bytes");
        let settings = Self {
            bootstrap_servers: values
                .given("bootstrap.servers")
                .and_then(parse_servers)
                .unwrap_or_default(),
            source_cluster_id: values.optional("source.cluster.id"),
            topics_include: list("topics.include")?,
            topics_exclude: list("topics.exclude")?,
            groups_include: list("groups.include")?,
            groups_exclude: list("groups.exclude")?,
            acls_sync_enable: values.get("acls.sync.enable"),
            acls_include: rules("acls.include")?,
            acls_exclude: rules("acls.exclude")?.unwrap_or_default(),
            acls_problem: None,
            quotas_sync_enable: values.get("quotas.sync.enable"),
            topic_properties_exclude: list("topic.properties.exclude")?,
            replication_factor: values.optional("replication.factor"),
            client_id: values.optional("client.id"),
            client_rack: values
                .optional("client.rack")
                .filter(|rack: &String| !rack.is_empty()),
            throttled_rate: rate_limit(values.given(MIRROR_RATE)),
            fetch_wait_max_ms: values.get("fetch.wait.max.ms"),
            fetch_min_bytes: values.get("fetch.min.bytes"),
            fetch_max_bytes: values.get("fetch.max.bytes"),
            fetch_response_max_bytes: values.get("fetch.response.max.bytes"),
            socket_receive_buffer_bytes: (buffer_bytes > 0).then_some(buffer_bytes as usize),
            request_timeout: Duration::from_millis(values.get("request.timeout.ms")),
        };
        settings.check_usable()?;
        Ok((settings, ignored.warning().into_iter().collect()))
    }

    /// The settings of a mirror that exists, without those that [`Self::drop_refused_rate`] drops.
    pub fn stored(config: &BTreeMap<String, String>) -> Result<Self, SettingsError> {
        let mut usable = config.clone();
        Self::drop_refused_rate(&mut usable);
        let mut settings = Self::parse(&usable)?.0;
        let mut dropped = config.clone();
        dropped.retain(|key, _| key.starts_with("acls.") && !usable.contains_key(key));
        settings.acls_problem = Self::drop_refused_rate(&mut dropped).map(|refusal| {
            format!("no ACL is synced until `doppel mirror alter` mends the rules: {refusal}")
        });
        Ok(settings)
    }

    /// Whether its sync asks the source for ACLs.
    pub fn reads_acls(&self) -> bool {
        self.acls_sync_enable && !self.acls_exclude.matches_all()
    }

    /// A stored mirror's `topics.exclude` alone.
    pub(crate) fn excluded_topics(
        config: &BTreeMap<String, String>,
    ) -> Result<NameList, ListError> {
        NameList::parse(
            config
                .get("topics.exclude")
                .map_or(EXCLUDED_TOPICS, |list| list),
        )
    }

    /// Earlier releases stored any text as the rate, and under the other keys that they did not act
    /// on. Drops each that this release would refuse, and gives the first reason.
    pub fn drop_refused_rate(config: &mut BTreeMap<String, String>) -> Option<SettingsError> {
        let mut first = None;
        for key in ONCE_UNCHECKED {
            let Some(value) = config.get(key) else {
                continue;
            };
            let alone = BTreeMap::from([(key.to_owned(), value.clone())]);
            let mut checked = Self::check_each(&alone);
            if checked.is_ok() && key.starts_with("groups.") {
                let parsed = NameList::parse(value).map(drop);
                checked = parsed.map_err(|error| SettingsError::unusable(key, error));
            } else if checked.is_ok() && key.starts_with("acls.") {
                let parsed = AclRules::parse(value).map(drop);
                checked = parsed.map_err(|problem| SettingsError::unusable(key, problem));
            }
            if let Err(refusal) = checked {
                config.remove(key);
                first.get_or_insert(refusal);
            }
        }
        first
    }

    /// Checks some of a mirror's settings, each by itself.
    pub fn check_each(config: &BTreeMap<String, String>) -> Result<(), SettingsError> {
        refuse_credentials(config)?;
        let (_, others) = Values::check(&MIRROR, config)?;
        others.into_iter().try_for_each(Self::check_key)
    }

    /// Refuses a key that no mirror can have.
    pub fn check_key(key: &str) -> Result<(), SettingsError> {
        match MIRROR.iter().any(|setting| setting.name == key) {
            true => Ok(()),
            false => reason_to_ignore(key).map(drop),
        }
    }

    fn check_usable(&self) -> Result<(), SettingsError> {
        let (wait_ms, timeout_ms) = (self.fetch_wait_max_ms, self.request_timeout.as_millis());
        let (key, problem) = if wait_ms as u128 >= timeout_ms {
            let problem = format!(
                "it is {wait_ms}, but must be below request.timeout.ms, {timeout_ms}, or every \
                 idle fetch would time out"
            );
            ("fetch.wait.max.ms", problem)
        } else if self.bootstrap_servers.is_empty() {
            (
                "bootstrap.servers",
                "a mirror needs its source; give --source HOST:PORT to `create`, and set another address with `alter`".to_owned(),
            )
        } else {
            return Ok(());
        };
        Err(SettingsError::Unusable { key, problem })
    }
}

/// These settings are stored and shown as they are. [`super::SourceAccess`] has the others.
fn refuse_credentials(config: &BTreeMap<String, String>) -> Result<(), SettingsError> {
    let is_plain = |(key, value): (&str, &str)| {
        key == "security.protocol" && value.trim().eq_ignore_ascii_case("PLAINTEXT")
    };
    for (key, value) in config {
        if key == "bootstrap.servers" && value.contains('@') {
            let problem =
                "an address takes no user or password; set sasl.username and sasl.password";
            return Err(SettingsError::security(key, problem));
        } else if security::is_security_key(key) && !is_plain((key, value)) {
            return Err(SettingsError::security(
                key,
                "only `doppel mirror create` and `alter` can set it",
            ));
        }
    }
    Ok(())
}

fn reason_to_ignore(key: &str) -> Result<&'static str, SettingsError> {
    Ok(match key {
        "fetch.max.wait.ms" => "a mirror's is fetch.wait.max.ms",
        "max.partition.fetch.bytes" => "a mirror's is fetch.max.bytes",
        "receive.buffer.bytes" => "a mirror's is socket.receive.buffer.bytes",
        _ if kafka_keys::is_client_key(key) => "a Kafka client's, which do not apply to a mirror",
        _ => {
            refuse_misplaced(key)?;
            return Err(SettingsError::unknown(key, client::known_keys()));
        }
    })
}

/// Several settings of nodes and topics are about mirroring, and so get tried on a mirror.
fn refuse_misplaced(key: &str) -> Result<(), SettingsError> {
    let (key, problem) = if let Some(found) = TopicSetting::find(key) {
        let problem = "it is a topic's setting, not a mirror's; see `doppel config set --topic`";
        (found.setting.name, problem)
    } else if let Some(found) = NODE.iter().find(|it| it.name == key) {
        let problem = "it is a node's setting, not a mirror's; see `doppel config set`, or the \
                       node's file";
        (found.name, problem)
    } else {
        return Ok(());
    };
    Err(SettingsError::unusable(key, problem))
}
