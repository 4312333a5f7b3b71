//! The part of a turn in which a new share group drains the topic.

use anyhow::Result;
use doppel_net::GROUP_RESOURCE;

use super::servers::Servers;
use super::{Client, Cost, TOOL_LIMIT};
use crate::blocking::set_config;

/// Each group's name among the figures, and its consumers.
pub const TEAMS: [(&str, usize); 2] = [("one share consumer", 1), ("four share consumers", 4)];

/// For both systems. The tool's time includes the joining, which takes Kafka two heartbeats.
pub const SETTINGS: [(&str, u32); 2] = [
    ("group.share.heartbeat.interval.ms", 100),
    ("group.share.min.heartbeat.interval.ms", 100),
];

impl Client<'_> {
    pub(super) fn share(
        &mut self,
        servers: &dyn Servers,
        topic: &str,
        consumers: usize,
    ) -> Result<Cost> {
        let group = format!("{topic}-{consumers}");
        let resource = (GROUP_RESOURCE, &*group);
        let first = &servers.all()[0].address;
        set_config(first, resource, "share.auto.offset.reset", "earliest")?;

        let words = format!(
            "--bootstrap-server {} --topic {topic} --group {group} --messages {} \
             --threads {consumers} --timeout {} --hide-header",
            servers.bootstrap(),
            self.records(),
            // The tool takes it for the limit of the whole run.
            TOOL_LIMIT.as_millis() / 4,
        );
        let words = Vec::from_iter(words.split(' '));
        self.run(servers, "ShareConsumerPerformance", &words, |line| {
            Some((line.split(", ").nth(5)?, line.split(", ").nth(4)?))
        })
    }
}
