//! The choices for a [`Kafka`] cluster.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::Result;

use super::cluster::Kafka;
use super::jvm::Jvm;
use super::release::Release;
use crate::security::Listener;

/// Small, quick to notice a dead broker, and doing nothing that a test did not ask for.
const DEFAULTS: &[(&str, &str)] = &[
    ("auto.create.topics.enable", "false"),
    ("auto.leader.rebalance.enable", "false"),
    ("background.threads", "2"),
    ("broker.heartbeat.interval.ms", "500"),
    ("broker.session.timeout.ms", "6000"),
    ("initial.broker.registration.timeout.ms", "300000"),
    ("log.cleaner.backoff.ms", "200"),
    ("log.cleaner.dedupe.buffer.size", "4194304"),
    ("num.io.threads", "2"),
    ("num.network.threads", "2"),
    ("offsets.topic.num.partitions", "1"),
    ("transaction.state.log.min.isr", "1"),
    ("transaction.state.log.num.partitions", "1"),
    ("zookeeper.connection.timeout.ms", "60000"),
];

/// How to start a [`Kafka`] cluster.
#[derive(Clone, Debug)]
pub struct KafkaBuilder {
    pub(super) release: Release,
    brokers: usize,
    pub(super) has_racks: bool,
    all_vote: bool,
    pub(super) jvm: Jvm,
    pub(super) settings: BTreeMap<String, String>,
    pub(super) listeners: Vec<Listener>,
    pub(super) host: Ipv4Addr,
    pub(super) parent: Option<PathBuf>,
    pub(super) joins: Option<Membership>,
}

/// What a broker needs to join a running KRaft cluster.
#[derive(Clone, Debug)]
pub(super) struct Membership {
    pub cluster_id: String,
    pub controllers: Vec<String>,
    pub next_id: usize,
}

impl KafkaBuilder {
    pub(super) fn new(release: Release) -> Self {
        let defaults = DEFAULTS.iter();
        Self {
            release,
            brokers: 1,
            has_racks: false,
            all_vote: false,
            jvm: Jvm::SMALL,
            settings: defaults.map(|&(k, v)| (k.into(), v.into())).collect(),
            listeners: vec![Listener::plaintext()],
            host: Ipv4Addr::LOCALHOST,
            parent: None,
            joins: None,
        }
    }

    pub fn brokers(mut self, count: usize) -> Self {
        self.brokers = count;
        self
    }

    /// Puts broker N in `rack-N`.
    pub fn racks(mut self) -> Self {
        self.has_racks = true;
        self
    }

    /// Makes every broker of a new KRaft cluster a controller too, so that any one may fail.
    pub fn all_vote(mut self) -> Self {
        self.all_vote = true;
        self
    }

    pub fn heap_mib(mut self, heap_mib: u32) -> Self {
        self.jvm = Jvm::QuickStart { heap_mib };
        self
    }

    /// Takes the JVM flags of Kafka's start script, and puts every setting back to Kafka's default.
    pub fn production(mut self) -> Self {
        self.jvm = Jvm::BROKER;
        self.settings.clear();
        self
    }

    /// Adds a line to every broker's `server.properties`.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.insert(key.to_owned(), value.to_string());
        self
    }

    /// Adds a listener to every broker. The plain one stays, for the brokers and the harness.
    pub fn listener(mut self, listener: Listener) -> Self {
        self.listeners.push(listener);
        self
    }

    /// Turns on KRaft's authorizer. Whoever uses the plain listener may still do anything.
    pub fn authorizer(self) -> Self {
        let class = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
        self.set("authorizer.class.name", class)
            .set("super.users", "User:ANONYMOUS")
    }

    /// Kafka 4.1 has share groups only as a preview, and later releases pass over that setting. Call it after
    /// [`Self::brokers`].
    pub fn share_groups(self) -> Self {
        let replicas = self.brokers.min(3);
        self.set("group.share.enable", true)
            .set("share.coordinator.state.topic.num.partitions", 1)
            .set("share.coordinator.state.topic.replication.factor", replicas)
            .set("share.coordinator.state.topic.min.isr", 1)
    }

    /// Has a KRaft cluster listen on another address of this host than loopback.
    pub fn host(mut self, address: Ipv4Addr) -> Self {
        self.host = address;
        self
    }

    /// Keeps the cluster's folder under `parent`, and not in the temporary folder.
    pub fn data_under(mut self, parent: impl Into<PathBuf>) -> Self {
        self.parent = Some(parent.into());
        self
    }

    /// Makes these brokers members of a running KRaft cluster. Their IDs follow its own.
    pub fn joining(mut self, cluster: &Kafka) -> Self {
        self.joins = Some(cluster.membership());
        self
    }

    /// Starts the cluster on free ports and waits until every broker is ready.
    pub fn start(self) -> Result<Kafka> {
        Kafka::start(self)
    }

    /// What the listeners need of a broker's JVM.
    pub(super) fn system_properties(&self) -> Vec<String> {
        let listeners = || self.listeners.iter();
        let urls = Vec::from_iter(listeners().filter_map(|it| it.jwks_url.as_deref())).join(",");
        let kerberos = listeners().find_map(|it| it.kerberos_config.as_ref());
        let kerberos = kerberos.map(|it| format!("-Djava.security.krb5.conf={}", it.display()));
        let allowed = format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={urls}");
        kerberos.into_iter().chain([allowed]).collect()
    }

    pub(super) fn voters(&self) -> usize {
        if self.all_vote { self.brokers } else { 1 }
    }

    pub(super) fn ids(&self) -> Range<usize> {
        let first = self.joins.as_ref().map_or(1, |cluster| cluster.next_id);
        first..first + self.brokers
    }
}
