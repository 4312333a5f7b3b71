//! What the clients, the operator and the faults did, in the order in which it became known.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

/// Microseconds of the host's clock, which the JVM reads too. Only the nodes' clocks jump.
pub(crate) type Time = i64;
/// A partition, as in `events-0`.
pub(crate) type Partition = String;

pub(crate) fn now() -> Time {
    UNIX_EPOCH.elapsed().map_or(0, |it| it.as_micros() as Time)
}

/// One of the two clusters. `A` is the first source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Side {
    A,
    B,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::A, Self::B];

    pub fn other(self) -> Self {
        match self {
            Self::A => Self::B,
            Self::B => Self::A,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub at: Time,
    /// Empty for the operator and the faults.
    pub client: String,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "camelCase")]
pub(crate) enum Event {
    Started(Profile),
    /// The client has been told to close, so it need not read to the end.
    Dismissed,
    Closed,
    /// An error after which the client begins again.
    Setback {
        error: String,
    },
    /// A fault of the client's own code.
    Broken {
        error: String,
    },
    /// Each record has a key of its own. `input` is the key of the record that it copies.
    Sending {
        key: String,
        partition: Partition,
        transaction: Option<String>,
        input: Option<String>,
    },
    Acked {
        key: String,
        offset: i64,
    },
    /// The record may be in the log all the same, since the producer repeats its requests.
    Failed {
        key: String,
        error: String,
    },
    Committing {
        transaction: String,
    },
    Committed {
        transaction: String,
    },
    Polled {
        partition: Partition,
        records: Vec<(i64, String)>,
    },
    /// A group's member commits these, outside a transaction.
    Positioning {
        offsets: BTreeMap<Partition, i64>,
    },
    /// Its last commit has been acknowledged.
    Positioned,
    /// An assignment or a seek: the next poll need not follow from the last.
    Moved {
        partitions: Vec<Partition>,
    },
    OutOfRange {
        error: String,
    },
    Switched(Switch),
    /// The side that was last failed over from has become the mirror.
    FailedBack,
    /// For whoever reads the history.
    Note {
        text: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Profile {
    pub side: Side,
    /// The topics that it consumes, if any.
    pub reads: Vec<String>,
    pub is_read_committed: bool,
    pub group: Option<String>,
}

/// The other side has become the writable one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Switch {
    pub from: Side,
    pub began: Time,
    /// A `stop`, which may leave records behind, and not a `reverse`.
    pub is_failover: bool,
    /// Where the mirrored records end.
    pub offsets: BTreeMap<Partition, i64>,
}

#[derive(Default)]
pub(crate) struct History(Mutex<Vec<Entry>>);

impl History {
    pub fn entries(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.0.lock().expect("no thread panics with the history")
    }

    pub fn record(&self, client: &str, event: Event) {
        let (at, client) = (now(), client.to_owned());
        self.entries().push(Entry { at, client, event });
    }

    pub fn note(&self, text: String) {
        self.record("", Event::Note { text });
    }
}
