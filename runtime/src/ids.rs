//! Numbers that must not be mixed up, each with a type of its own.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A record's place in its partition.
    Offset(i64)
}
number! {
    /// Counts a partition's leaders.
    LeaderEpoch(i32)
}
number! {
    /// A broker, of this cluster or of a source.
    NodeId(i32)
}
number! {
    /// One of a node's shards, counted from zero.
    ShardId(usize)
}
number! {
    /// An idempotent or transactional producer.
    ProducerId(i64)
}

impl LeaderEpoch {
    /// What the protocol sends where no epoch is known.
    pub const NONE: Self = Self(-1);

    /// This epoch plus `step`, stopping at the largest.
    pub fn raised_by(self, step: i32) -> Self {
        Self(self.0.saturating_add(step))
    }
}

impl NodeId {
    /// The leader of a partition that has none.
    pub const NONE: Self = Self(-1);
}

impl ProducerId {
    /// The producer ID of a batch that has none.
    pub const NONE: Self = Self(-1);
}

// Offsets come from peers, so their arithmetic saturates where it could panic.
impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0.saturating_add(records))
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// A topic's identity. It prints, parses and serializes in Kafka's 22-character form.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct TopicId(pub Uuid);

impl TopicId {
    /// A new ID. Like Kafka's, it never starts with a dash, which a shell tool would take for a flag.
    pub fn random() -> Self {
        loop {
            let id = Self(Uuid::new_v4());
            if !id.to_string().starts_with('-') {
                return id;
            }
        }
    }

    /// Whether this is the zero ID, which stands for "none" on the wire.
    pub fn is_none(self) -> bool {
        self.0.is_nil()
    }
}

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&URL_SAFE_NO_PAD.encode(self.0.as_bytes()))
    }
}

impl fmt::Debug for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for TopicId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok();
        bytes
            .and_then(|bytes| Uuid::from_slice(&bytes).ok())
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a topic ID, which is 22 base64 characters"))
    }
}

impl From<[u8; 16]> for TopicId {
    fn from(bytes: [u8; 16]) -> Self {
        Self(Uuid::from_bytes(bytes))
    }
}

impl From<TopicId> for String {
    fn from(id: TopicId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for TopicId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// A new cluster ID, in the form that Kafka gives its own.
pub fn random_cluster_id() -> String {
    TopicId::random().to_string()
}

/// One partition of one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}
