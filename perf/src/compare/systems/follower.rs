//! A second broker in the source's cluster. A reassignment makes it catch up as a new replica.

use anyhow::Result;
use doppel_harness::kafka::{Kafka, KafkaBuilder};

use super::{Destination, wait_until_deleted};
use crate::compare::logs::Logs;
use crate::compare::scenario::Topic;
use crate::compare::source::Source;

const BROKER: usize = 2;

pub struct Follower {
    kafka: Kafka,
    /// It goes on following these between its turns.
    idle: Vec<Topic>,
}

impl Follower {
    pub fn start(broker: KafkaBuilder) -> Result<Self> {
        Ok(Self {
            kafka: broker.start()?,
            idle: Vec::new(),
        })
    }
}

impl Destination for Follower {
    fn prepare(&mut self, source: &mut Source, idle: &[Topic]) -> Result<()> {
        for topic in idle {
            if !self.idle.contains(topic) {
                source.assign_follower(topic, Some(BROKER))?;
                Logs::at(&self.address())?.wait_for_topic(topic)?;
                self.idle.push(topic.clone());
            }
        }
        Ok(())
    }

    fn begin(&mut self, source: &mut Source, topic: &Topic, _: &[Topic]) -> Result<()> {
        source.assign_follower(topic, Some(BROKER))
    }

    fn clear(&mut self, source: &mut Source, topic: &Topic) -> Result<()> {
        source.assign_follower(topic, None)?;
        wait_until_deleted(&self.kafka.log_dir(BROKER), &topic.name)
    }

    fn complaint(&mut self) -> Option<String> {
        Some(self.kafka.check_running().err()?.to_string())
    }

    fn address(&self) -> String {
        self.kafka.bootstrap()
    }

    fn pids(&self) -> Vec<u32> {
        vec![self.kafka.pid(BROKER)]
    }
}
