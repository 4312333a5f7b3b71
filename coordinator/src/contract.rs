//! What a coordinator and the shard that runs it expect of each other.
//!
//! A coordinator changes its state at once, and queues the writes that describe the change. The
//! shard lets no answer or effect out until all writes so far are committed: synced here and on
//! every in-sync replica. If one fails, or the partition moves or changes its leader, the shard drops
//! the coordinator, and another is built from the log.

use bytes::Bytes;
use doppel_runtime::{Offset, ProducerId};

/// A record of a compacted topic. Without a value it deletes its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: Bytes,
    pub value: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: i16,
}

/// One batch, which a crash keeps whole or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub entries: Vec<Entry>,
    /// Whose open transaction the entries belong to.
    pub transaction: Option<Producer>,
}

/// What a coordinator's log holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stored {
    Entry {
        entry: Entry,
        transaction: Option<ProducerId>,
    },
    Marker {
        producer: ProducerId,
        committed: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub String);

impl Unreadable {
    #[must_use]
    pub fn at(self, offset: Offset) -> Self {
        Self(format!("the record at offset {offset}: {self}"))
    }
}

pub trait Coordinator {
    /// What the shard does for the coordinator, other than writing.
    type Effect;

    /// Takes the log in order, before [`Self::start`]. Markers also come later, as they are appended.
    fn replay(&mut self, stored: Stored) -> Result<(), Unreadable>;

    /// The log has been read.
    fn start(&mut self, now_ms: i64);

    /// When [`Self::on_time`] is next needed. It is asked after every step, and may be too early.
    fn deadline_ms(&self) -> Option<i64>;

    /// It may do only a part of what is due, and then leaves a deadline that has passed.
    fn on_time(&mut self, now_ms: i64);

    /// The system's clock has been set forward by this much, or back. As in Kafka, a group's time-outs keep
    /// their length, and what is measured from a stored time goes by the clock.
    fn clock_stepped(&mut self, _step_ms: i64) {}

    fn take_writes(&mut self) -> Vec<Write>;

    fn take_effects(&mut self) -> Vec<Self::Effect>;
}

/// The partition that a group or transactional ID belongs to. It is Kafka's choice, from Java's
/// hash of a string, so that tools which read the internal topics find it.
pub fn partition_for(id: &str, partitions: usize) -> i32 {
    java_hash(id).checked_abs().unwrap_or(0) % partitions as i32
}

pub(crate) fn java_hash(text: &str) -> i32 {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    text.encode_utf16().fold(0, step)
}

#[test]
fn an_id_belongs_to_the_partition_that_kafka_gives_it() {
    assert_eq!(partition_for("test", 50), 48);
    // Its hash is the one integer that has no absolute value.
    assert_eq!(partition_for("polygenelubricants", 50), 0);
}
