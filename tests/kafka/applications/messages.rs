//! What a test and an application tell each other, as one JSON object a line.
//!
//! An application runs workers, each with clients of its own. A command or an event has the
//! worker's name in `worker`. Every value in a record is text.

use serde::{Deserialize, Serialize};

#[derive(Debug, Deserialize, Serialize)]
pub struct Named<T> {
    pub worker: String,
    #[serde(flatten)]
    pub message: T,
}

#[derive(Debug, Serialize)]
#[serde(tag = "command", rename_all = "camelCase")]
pub enum Command {
    /// Starts a worker that writes each number `n` of a range to partition `n % partitions`, with
    /// an idempotent producer, and closes.
    Produce(Numbers),
    /// Starts a worker that reads in a group and commits what it has read.
    Consume(Membership),
    /// Starts a worker that copies each record to partition `offset % partitions`, exactly once.
    Copy(Copying),
    /// Starts the Kafka Streams application. Only Java has it.
    Count(Counting),
    /// Adds settings to the clients of later workers. Only Java has it.
    Tune {
        config: serde_json::Value,
    },
    /// Follows each [`Event::Reached`].
    Answer {
        answer: Answer,
    },
    Close,
    /// Its event follows all that were written before.
    Echo,
}

#[derive(Clone, Debug, Serialize)]
pub struct Numbers {
    pub cluster: String,
    pub topic: String,
    pub partitions: i32,
    pub start: i32,
    pub end: i32,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Membership {
    pub cluster: String,
    pub topic: String,
    pub group: String,
    pub protocol: Protocol,
    /// Makes it a static member.
    pub instance: Option<String>,
    /// With [`Protocol::Consumer`] the broker's setting holds instead.
    pub session_ms: u32,
    /// Whether it starts at the earliest offset if it has none that is valid. Otherwise it fails.
    pub resets: bool,
}

impl Membership {
    /// A member of the group that has its topic's name. No busy machine outlasts its session.
    pub fn new(cluster: &str, topic: &str, protocol: Protocol) -> Self {
        Self {
            cluster: cluster.to_owned(),
            topic: topic.to_owned(),
            group: topic.to_owned(),
            protocol,
            instance: None,
            session_ms: 45_000,
            resets: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Protocol {
    Eager,
    Cooperative,
    /// KIP-848.
    Consumer,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Copying {
    #[serde(flatten)]
    pub member: Membership,
    pub target: String,
    pub partitions: i32,
    pub transactional_id: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counting {
    pub cluster: String,
    pub topic: String,
    pub target: String,
    pub group: String,
    /// For its state stores.
    pub folder: String,
    pub commit_ms: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer {
    Proceed,
    Abort,
    /// Leave the transaction open, and start again with new clients.
    Abandon,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "event", rename_all = "camelCase")]
pub enum Event {
    Assigned {
        partitions: Vec<i32>,
    },
    Revoked {
        partitions: Vec<i32>,
    },
    Read(Read),
    /// A transaction waits for its [`Command::Answer`].
    Reached {
        stage: Stage,
    },
    Committed,
    Aborted,
    /// A task of Kafka Streams has read a store's changelog.
    Restored {
        store: String,
        records: u64,
    },
    /// An error that the worker tries to get over.
    Setback {
        error: String,
    },
    /// An error that has ended the worker.
    Failed {
        error: String,
    },
    Closed,
    Echo,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Read {
    pub partition: i32,
    pub offset: i64,
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// The broker has acknowledged the records.
    Records,
    /// The offsets are in the transaction too. The commit is next.
    Offsets,
}
