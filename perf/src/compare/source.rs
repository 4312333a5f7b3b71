//! The one Kafka broker that every system copies from.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use doppel_harness::kafka::{Driver, Kafka};
use serde_json::json;

use super::args::Setting;
use super::logs::{Digest, Logs, Unit};
use super::scenario::Topic;
use super::site::Site;
use super::tls::Tls;
use super::tuning;
use crate::extent::{self, Extent};
use crate::node::sync_file_system;

const BROKER: usize = 1;

pub struct Source {
    admin: Driver,
    pub kafka: Kafka,
    pub tls: Option<Tls>,
    site: Site,
    topics: BTreeMap<String, Vec<Extent>>,
    digests: BTreeMap<(String, Unit), Vec<Digest>>,
}

impl Source {
    pub fn start(site: Site, address: Ipv4Addr, tls: Option<Tls>) -> Result<Self> {
        let mut broker = tuning::broker().host(address);
        if let Some(tls) = &tls {
            broker = tls.source(broker);
        }
        let (kafka, admin) = site.run(|| Ok((broker.start()?, Driver::start()?)))?;
        Ok(Self {
            admin,
            kafka,
            tls,
            site,
            topics: BTreeMap::new(),
            digests: BTreeMap::new(),
        })
    }

    /// The plain listener, which fills and checks the topics.
    pub fn address(&self) -> String {
        self.kafka.bootstrap()
    }

    /// Where a system reads, and the settings that it needs there.
    pub fn entrance(&self) -> (String, &[Setting]) {
        match &self.tls {
            Some(tls) => (tls.address(&self.kafka), &tls.client_settings),
            None => (self.address(), &[]),
        }
    }

    /// `None` if it has no TLS.
    pub fn bytes_sent_over_tls(&self) -> Result<Option<u64>> {
        let sent = |tls: &Tls| tls.sent_bytes(&self.kafka, BROKER);
        self.tls.as_ref().map(sent).transpose()
    }

    pub fn pid(&self) -> u32 {
        self.kafka.pid(BROKER)
    }

    /// Creates the topics that are new, and fills them with a producer that runs on `cpus`.
    pub fn add(&mut self, topics: &[Topic], cpus: &[usize]) -> Result<()> {
        let (address, mut filler) = (self.address(), None);
        for topic in topics {
            if self.topics.contains_key(&topic.name) {
                continue;
            }
            let mut call = json!({
                "cluster": address, "topic": topic.name, "partitions": topic.partitions,
                "assignment": vec![[BROKER]; topic.partitions as usize],
            });
            self.admin.call::<()>("createTopic", call.clone())?;
            self.site
                .run(|| Logs::at(&address)?.wait_for_topic(topic))?;
            if let Some((shape, bytes)) = topic.content {
                call["records"] = (bytes / shape.stored_bytes).max(1).into();
                call["valueBytes"] = shape.value_bytes.into();
                call["config"] =
                    json!({"batch.size": shape.batch_bytes, "compression.type": shape.codec});
                let filler = match &mut filler {
                    Some(running) => running,
                    None => filler.insert(self.site.on(cpus).run(Driver::start)?),
                };
                let filled = filler.call::<()>("fill", call);
                filled.with_context(|| format!("cannot fill {} at the source", topic.name))?;
                // Its writeback must not fall into a turn.
                sync_file_system(&self.kafka.log_dir(BROKER))?;
            }
            let read = || extent::read(&address, std::slice::from_ref(&topic.name));
            self.topics.insert(topic.name.clone(), self.site.run(read)?);
        }
        Ok(())
    }

    /// The partitions of an added topic, as they were after it was filled.
    pub fn extents(&self, topic: &Topic) -> &[Extent] {
        &self.topics[&topic.name]
    }

    /// What a copy must hold. Reading it for the first time also warms the broker.
    pub fn digests(&mut self, topic: &Topic, unit: Unit) -> Result<Vec<Digest>> {
        let key = (topic.name.clone(), unit);
        if !self.digests.contains_key(&key) {
            let (address, extents) = (self.address(), self.extents(topic));
            let digests = (self.site).run(|| Logs::at(&address)?.digests(extents, unit))?;
            self.digests.insert(key.clone(), digests);
        }
        Ok(self.digests[&key].clone())
    }

    /// What the topic's batches take in the source's logs. Every system is credited with these.
    pub fn stored_bytes(&mut self, topic: &Topic) -> Result<u64> {
        let digests = self.digests(topic, Unit::Batches)?;
        Ok(digests.iter().map(|digest| digest.bytes).sum())
    }

    /// The file that a Fetch of each partition's start reads.
    pub fn first_segments(&self, topic: &Topic) -> Vec<PathBuf> {
        let folder = self.kafka.log_dir(BROKER);
        let file = |index| folder.join(format!("{}-{index}/{:020}.log", topic.name, 0));
        (0..topic.partitions).map(file).collect()
    }

    /// Makes `follower` a replica of the topic, or with `None` leaves the source as the only one.
    pub fn assign_follower(&mut self, topic: &Topic, follower: Option<usize>) -> Result<()> {
        let call = json!({
            "cluster": self.address(), "topic": topic.name, "partitions": topic.partitions,
            "replicas": Vec::from_iter([BROKER].into_iter().chain(follower)),
        });
        self.admin.call("assignReplicas", call)
    }

    pub fn restart_with_default_send_buffer(&mut self) -> Result<()> {
        let kafka = &mut self.kafka;
        kafka.set(
            "socket.send.buffer.bytes",
            tuning::DEFAULT_SEND_BUFFER_BYTES,
        );
        kafka.terminate(BROKER)?;
        self.site.run(|| kafka.restart(BROKER))
    }
}
