//! What is copied in each scenario.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::args::CompareArgs;
use super::systems::System;

/// The partitions that carry data, in every scenario but those with one.
pub const BUSY_PARTITIONS: i32 = 16;
/// Kafka's controller takes at most 10,000 changes in one request.
const PARTITIONS_PER_IDLE_TOPIC: i32 = 1000;

/// In the order in which they run. The wide ones leave their partitions behind, so they come late.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scenario {
    /// 1 KB records in lz4 batches of 512 KiB, in 16 partitions
    Bulk,
    /// 100-byte records in uncompressed batches of 16 KiB
    Small,
    /// Lag at a steady 1,000 records a second
    Tail,
    /// bulk among 1,000 partitions
    #[value(name = "wide-1000")]
    #[serde(rename = "wide-1000")]
    Wide1000,
    /// bulk among 10,000 partitions, or 1,000 with --quick
    Wide,
    /// bulk, read over TLS
    Tls,
    /// bulk over a round trip of 100 ms
    Wan,
    /// wan with one partition
    #[value(name = "wan-1")]
    #[serde(rename = "wan-1")]
    Wan1,
    /// wan-1 with Kafka's default send buffer at the source, once
    WanDefaultBuffer,
    /// doppel and the ceiling, fed by the replaying source
    Replay,
}

/// Which source feeds a scenario.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feed {
    NearKafka,
    TlsKafka,
    FarKafka,
    Replay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub value_bytes: u64,
    pub batch_bytes: usize,
    pub codec: &'static str,
    /// About what a record takes in a log. It only sizes the topic, whose bytes are then counted.
    pub stored_bytes: u64,
}

pub const LARGE_RECORDS: Shape = Shape {
    value_bytes: 1000,
    batch_bytes: 512 * 1024,
    codec: "lz4",
    stored_bytes: 505,
};

const SMALL_RECORDS: Shape = Shape {
    value_bytes: 100,
    batch_bytes: 16 * 1024,
    codec: "none",
    stored_bytes: 110,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub name: String,
    pub partitions: i32,
    /// What it is filled with, and about how many bytes of that.
    pub content: Option<(Shape, u64)>,
}

impl Topic {
    pub fn empty(name: String, partitions: i32) -> Self {
        Self {
            name,
            partitions,
            content: None,
        }
    }
}

impl Scenario {
    pub fn feed(self) -> Feed {
        match self {
            Self::Wan | Self::Wan1 | Self::WanDefaultBuffer => Feed::FarKafka,
            Self::Tls => Feed::TlsKafka,
            Self::Replay => Feed::Replay,
            _ => Feed::NearKafka,
        }
    }

    /// The ceiling serves no consumer, and knows neither idle partitions nor TLS. Kafka cannot follow
    /// the replay.
    pub fn includes(self, system: System) -> bool {
        match self {
            Self::Tail | Self::Wide1000 | Self::Wide | Self::Tls => system != System::Ceiling,
            Self::Replay => matches!(system, System::Doppel | System::Ceiling),
            _ => true,
        }
    }

    /// What a system copies from Kafka. On loopback MirrorMaker gets a shorter topic of the same
    /// records, because one that takes the others a second would take it minutes.
    pub fn backlog(self, system: System, args: &CompareArgs) -> Option<Topic> {
        let slow = system == System::MirrorMaker2 && !args.same_size;
        let (name, partitions, shape, part) = match self {
            Self::Bulk | Self::Wide1000 | Self::Wide | Self::Tls if slow => {
                ("bulk-short", BUSY_PARTITIONS, LARGE_RECORDS, 8)
            }
            Self::Bulk | Self::Wide1000 | Self::Wide | Self::Tls => {
                ("bulk", BUSY_PARTITIONS, LARGE_RECORDS, 1)
            }
            Self::Small if slow => ("small-short", BUSY_PARTITIONS, SMALL_RECORDS, 30),
            Self::Small => ("small", BUSY_PARTITIONS, SMALL_RECORDS, 2),
            Self::Wan => ("wan", BUSY_PARTITIONS, LARGE_RECORDS, 5),
            Self::Wan1 => ("wan-1", 1, LARGE_RECORDS, 8),
            Self::WanDefaultBuffer => ("wan-short", 1, LARGE_RECORDS, 300),
            Self::Tail | Self::Replay => return None,
        };
        Some(Topic {
            name: name.to_owned(),
            partitions,
            content: Some((shape, args.bulk_bytes() / part)),
        })
    }

    /// The empty topics that are mirrored beside the backlog.
    pub fn idle_topics(self, args: &CompareArgs) -> Vec<Topic> {
        let count = match self {
            Self::Wide1000 => 1,
            Self::Wide if args.quick => 1,
            Self::Wide => 10,
            _ => 0,
        };
        let topic = |index| {
            let busy = if index == 0 { BUSY_PARTITIONS } else { 0 };
            Topic::empty(format!("idle-{index}"), PARTITIONS_PER_IDLE_TOPIC - busy)
        };
        (0..count).map(topic).collect()
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
