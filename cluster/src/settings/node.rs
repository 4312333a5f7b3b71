//! A node's settings, from its file and its `--override` flags.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use doppel_runtime::NodeId;
use doppel_runtime::limits::DATA_FOLDERS;

use super::declaration::items;
use super::node_declarations::NODE;
use super::node_layers::Dynamic;
use super::security::{self, Files, Origin};
use super::values::{Ignored, Values};
use super::{AuthorizerSettings, HttpSettings, seed_users};
use super::{
    CleanerSettings, GroupSettings, Listener, PeerSecurity, SettingsError, TransactionSettings,
    Vault,
};
use super::{
    ConnectionSettings, ControllerSettings, FollowerSettings, LeaderSettings, QuorumSettings,
    cpu_list, listeners, node_keys, read_properties, unmet_topic_default,
};

/// Each field is the setting of that name in `node_declarations.rs`, which has its help.
#[derive(Clone, Debug)]
pub struct NodeSettings {
    pub node_id: NodeId,
    /// For clients. There is at least one.
    pub listeners: Vec<Listener>,
    /// The index of the one through which nodes replicate.
    pub inter_node_listener: usize,
    pub http: Option<HttpSettings>,
    pub sasl_server_max_receive_size: usize,
    pub failed_authentication_delay: Duration,
    pub vault: Arc<Vault>,
    pub log_dirs: Vec<PathBuf>,
    pub rack: Option<String>,
    pub shards: Option<usize>,
    pub shards_cpus: Option<Vec<usize>>,
    pub control_cpu: Option<usize>,
    pub shards_pin: bool,
    pub shard_memory_bytes: usize,
    pub shard_write_queue_bytes: usize,
    pub socket_request_max_bytes: usize,
    pub max_connections: Option<usize>,
    /// `None` means that idle connections stay open.
    pub connections_max_idle: Option<Duration>,
    pub connections: ConnectionSettings,
    pub num_partitions: i32,
    pub default_replication_factor: i16,
    pub auto_create_topics_enable: bool,
    pub delete_topic_enable: bool,
    pub max_request_partition_size_limit: i32,
    pub mirror_num_replica_fetchers: usize,
    pub mirror_metadata_refresh_interval: Duration,
    pub mirror_group_offset_sync_interval: Duration,
    pub mirror_failed_retry_initial_backoff: Duration,
    pub mirror_failed_retry_max_backoff: Duration,
    pub mirror_failed_retry_max_attempts: u32,
    pub mirror_state_topic_num_partitions: i32,
    /// Not yet capped at the node count.
    pub mirror_state_topic_replication_factor: i16,
    pub quorum: QuorumSettings,
    pub controller: ControllerSettings,
    pub leader: LeaderSettings,
    pub follower: FollowerSettings,
    pub groups: GroupSettings,
    pub transactions: TransactionSettings,
    pub cleaner: CleanerSettings,
    pub scrub: super::ScrubSettings,
    /// Without one, everyone may do everything.
    pub authorizer: Option<AuthorizerSettings>,
    /// From `sasl.scram.seed.users`. They count only until the cluster has had a user.
    pub seed_users: BTreeMap<String, crate::Credentials>,
    pub(super) origin: Arc<Origin>,
    pub(super) values: Values,
    pub(super) dynamic: Dynamic,
}

impl NodeSettings {
    /// Reads the file, then applies each `KEY=VALUE` override. Also returns the warnings.
    pub fn load(
        file: Option<&Path>,
        overrides: &[String],
    ) -> Result<(Self, Vec<String>), SettingsError> {
        let flag = || "--override".to_owned();
        let properties = file.map(read_properties).transpose()?.unwrap_or_default();
        let mut flags = BTreeMap::new();
        for text in overrides {
            let (key, value) = text
                .split_once('=')
                .ok_or_else(|| SettingsError::Syntax("write KEY=VALUE").at(flag()))?;
            flags.insert(key.trim().to_owned(), value.trim().to_owned());
        }
        let mut config = properties.values.clone();
        config.extend(flags.clone());

        let mut ignored = Ignored::default();
        let settings = Self::parse(&config, &mut ignored).map_err(|error| match error.key() {
            Some(key) if flags.contains_key(key) => error.at(flag()),
            _ => properties.locate_discreetly(error),
        })?;
        Ok((
            settings,
            ignored
                .warning()
                .into_iter()
                .chain(properties.warnings())
                .collect(),
        ))
    }

    /// Without the warnings.
    pub(super) fn of(config: &BTreeMap<String, String>) -> Result<Self, SettingsError> {
        Self::parse(config, &mut Ignored::default())
    }

    fn parse(
        given: &BTreeMap<String, String>,
        ignored: &mut Ignored,
    ) -> Result<Self, SettingsError> {
        let (mut config, files) = (given.clone(), Files::default());
        security::expand(&mut config, &files)?;
        let config = &config;
        let (values, others) = Values::check(&NODE, config)?;
        let secured = listeners::secured_names(&values);
        let secured = Vec::from_iter(secured.iter().map(String::as_str));
        node_keys::refuse_unmet_security(config, &secured)?;
        for key in others {
            node_keys::ignore_or_refuse(key, &config[key], &secured, ignored)?;
        }
        for (key, value) in config {
            if let Some(reason) = unmet_topic_default(key, value) {
                ignored.add(reason, key);
            }
        }
        let node_id = node_id(&values)?;
        let listeners = listeners::client_listeners(&values, config, &files)?;
        let inter_node_listener = listeners::inter_node(&values, &listeners)?;
        let inter_node = &listeners[inter_node_listener];
        let authorizer = AuthorizerSettings::read(&values, ignored)?;
        let secure =
            || PeerSecurity::read(&values, (config, &files), inter_node, authorizer.as_ref());
        let quorum = QuorumSettings::read(&values, node_id, inter_node, secure, ignored)?;
        let millis = |name| Duration::from_millis(values.get(name));
        let initial_backoff = millis("mirror.failed.retry.initial.backoff.ms");
        let max_backoff = millis("mirror.failed.retry.max.backoff.ms");
        let idle_ms: i64 = values.get("connections.max.idle.ms");
        Ok(Self {
            node_id,
            listeners,
            inter_node_listener,
            http: HttpSettings::read(&values),
            sasl_server_max_receive_size: values.get("sasl.server.max.receive.size"),
            failed_authentication_delay: millis("connection.failed.authentication.delay.ms"),
            vault: Arc::new(Vault::read(&values)),
            log_dirs: log_dirs(&values, ignored)?,
            rack: values.optional("broker.rack"),
            shards: values.optional("shards"),
            shards_cpus: values.given("shards.cpus").and_then(cpu_list::parse),
            control_cpu: values.optional("control.cpu"),
            shards_pin: values.get("shards.pin"),
            shard_memory_bytes: values.get("shard.memory.bytes"),
            shard_write_queue_bytes: values.get("shard.write.queue.bytes"),
            socket_request_max_bytes: values.get("socket.request.max.bytes"),
            max_connections: values.optional("max.connections"),
            connections_max_idle: u64::try_from(idle_ms).ok().map(Duration::from_millis),
            connections: ConnectionSettings::read(&values),
            num_partitions: values.get("num.partitions"),
            default_replication_factor: values.get("default.replication.factor"),
            auto_create_topics_enable: values.get("auto.create.topics.enable"),
            delete_topic_enable: values.get("delete.topic.enable"),
            max_request_partition_size_limit: values.get("max.request.partition.size.limit"),
            mirror_num_replica_fetchers: values.get("mirror.num.replica.fetchers"),
            mirror_metadata_refresh_interval: millis("mirror.metadata.refresh.interval.ms"),
            mirror_group_offset_sync_interval: millis("mirror.group.offset.sync.interval.ms"),
            mirror_failed_retry_initial_backoff: initial_backoff.min(max_backoff),
            mirror_failed_retry_max_backoff: max_backoff,
            mirror_failed_retry_max_attempts: values.get("mirror.failed.retry.max.attempts"),
            mirror_state_topic_num_partitions: values.get("mirror.state.topic.num.partitions"),
            mirror_state_topic_replication_factor: values
                .get("mirror.state.topic.replication.factor"),
            quorum,
            controller: ControllerSettings::read(&values)?,
            leader: LeaderSettings::read(&values)?,
            follower: FollowerSettings::read(&values)?,
            groups: GroupSettings::read(&values)?,
            transactions: TransactionSettings::read(&values)?,
            cleaner: CleanerSettings::read(&values)?,
            scrub: super::ScrubSettings::read(&values),
            authorizer,
            seed_users: seed_users::read(&values)?,
            origin: Arc::new(Origin::new(given, files)),
            values,
            dynamic: Dynamic::default(),
        })
    }
}

impl Default for NodeSettings {
    fn default() -> Self {
        Self::of(&BTreeMap::new()).expect("the defaults are valid")
    }
}

fn node_id(values: &Values) -> Result<NodeId, SettingsError> {
    let node_id: i32 = values.get("node.id");
    match values.optional("broker.id").filter(|&id: &i32| id >= 0) {
        Some(id) if id != node_id && values.given("node.id").is_some() => {
            let problem = format!("it is {id} but node.id is {node_id}; set only node.id");
            Err(SettingsError::unusable("broker.id", problem))
        }
        id => Ok(NodeId(id.unwrap_or(node_id))),
    }
}

fn log_dirs(values: &Values, ignored: &mut Ignored) -> Result<Vec<PathBuf>, SettingsError> {
    let key = if values.given("log.dirs").is_some() {
        "log.dirs"
    } else {
        "log.dir"
    };
    if key == "log.dirs" && values.given("log.dir").is_some() {
        ignored.add("log.dirs is used instead", "log.dir");
    }
    let text: String = values.get(key);
    let folders = Vec::from_iter(items(&text).map(PathBuf::from));
    if folders.len() > DATA_FOLDERS {
        let problem = format!(
            "it names {} folders; name at most {DATA_FOLDERS}",
            folders.len()
        );
        return Err(SettingsError::unusable(key, problem));
    }
    Ok(folders)
}
