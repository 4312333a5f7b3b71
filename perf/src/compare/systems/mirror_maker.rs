//! MirrorMaker 2 and the Kafka that it writes to. Both JVMs live through all turns.

use anyhow::Result;
use doppel_harness::kafka::{Driver, Kafka, KafkaBuilder};
use serde_json::json;

use super::{Destination, wait_until_deleted};
use crate::compare::args::Setting;
use crate::compare::logs::{Logs, Unit};
use crate::compare::scenario::Topic;
use crate::compare::source::Source;
use crate::compare::tuning::Conditions;

const BROKER: usize = 1;

pub struct MirrorMaker {
    jvm: Driver,
    kafka: Kafka,
    conditions: Conditions,
    overrides: Vec<Setting>,
    idle: Vec<Topic>,
    turns: usize,
}

impl MirrorMaker {
    pub fn start(broker: KafkaBuilder, conditions: Conditions, lines: &[Setting]) -> Result<Self> {
        Ok(Self {
            jvm: Driver::start_for_mirror_maker()?,
            kafka: broker.start()?,
            conditions,
            overrides: lines.to_vec(),
            idle: Vec::new(),
            turns: 0,
        })
    }

    /// MirrorMaker would create it too, but Kafka might then make its files while the clock runs.
    fn create(&mut self, topic: &Topic) -> Result<()> {
        let call = json!({
            "cluster": self.address(), "topic": topic.name, "partitions": topic.partitions,
            "replicas": 1,
        });
        self.jvm.call::<()>("createTopic", call)?;
        Logs::at(&self.address())?.wait_for_topic(topic)
    }
}

impl Destination for MirrorMaker {
    fn prepare(&mut self, _: &mut Source, idle: &[Topic]) -> Result<()> {
        for topic in idle {
            if !self.idle.contains(topic) {
                self.create(topic)?;
                self.idle.push(topic.clone());
            }
        }
        Ok(())
    }

    fn begin(&mut self, source: &mut Source, topic: &Topic, idle: &[Topic]) -> Result<()> {
        self.create(topic)?;
        self.turns += 1;
        let names = Vec::from_iter(idle.iter().chain([topic]).map(|it| it.name.as_str()));
        let codec = topic.content.map(|(shape, _)| shape.codec);
        let mut config = self.conditions.mirror_maker(codec);
        let (address, security) = source.entrance();
        config.insert("source.bootstrap.servers".into(), address);
        for (key, value) in security {
            config.insert(format!("source.{key}"), value.clone());
        }
        config.insert("target.bootstrap.servers".into(), self.address());
        config.insert("topics".into(), names.join(","));
        // With state of its own, each turn starts at the beginning.
        for key in [
            "group.id",
            "config.storage.topic",
            "offset.storage.topic",
            "status.storage.topic",
        ] {
            config.insert(format!("target.{key}"), format!("turn{}.{key}", self.turns));
        }
        config.extend(self.overrides.iter().cloned());
        let call = json!({"target": "target", "config": config});
        self.jvm.call("startMirrorMaker", call)
    }

    fn clear(&mut self, _: &mut Source, topic: &Topic) -> Result<()> {
        self.jvm.call::<()>("stopMirrorMaker", json!({}))?;
        let call = json!({"cluster": self.address(), "topic": topic.name});
        self.jvm.call::<()>("deleteTopic", call)?;
        wait_until_deleted(&self.kafka.log_dir(BROKER), &topic.name)
    }

    fn complaint(&mut self) -> Option<String> {
        Some(match self.kafka.check_running() {
            Ok(()) => format!("MirrorMaker's log ends:\n{}", self.jvm.tail()),
            Err(error) => error.to_string(),
        })
    }

    fn address(&self) -> String {
        self.kafka.bootstrap()
    }

    fn pids(&self) -> Vec<u32> {
        vec![self.jvm.pid(), self.kafka.pid(BROKER)]
    }

    fn keeps(&self) -> Unit {
        Unit::Records
    }
}
