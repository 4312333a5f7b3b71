//! What a log remembers of its producers: their last batches, and their open transactions.

mod v1;
mod verification;

use std::collections::{BTreeMap, VecDeque};

use doppel_runtime::limits::PRODUCERS;
use doppel_runtime::{Offset, ProducerId};
use serde::{Deserialize, Serialize};

pub use self::v1::ProducersV1;
use self::verification::Verification;
pub use self::verification::{Guard, Stamp};
use crate::AbortedTransaction;
use crate::batch::{Checked, Control, Header, NO_COORDINATOR};

/// A producer has at most this many batches in flight, and so can repeat no older one.
const REMEMBERED_BATCHES: usize = 5;
const NO_EPOCH: i16 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Appended {
    first_sequence: i32,
    last_sequence: i32,
    base_offset: Offset,
    max_timestamp: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    recent: VecDeque<Appended>,
    last_offset: Offset,
    open_since: Option<Offset>,
    last_timestamp: i64,
    /// Of its last marker.
    coordinator_epoch: i32,
}

impl Producer {
    const UNKNOWN: Self = Self {
        epoch: NO_EPOCH,
        recent: VecDeque::new(),
        last_offset: Offset(0),
        open_since: None,
        last_timestamp: -1,
        coordinator_epoch: NO_COORDINATOR,
    };

    fn describe(&self, id: ProducerId) -> ActiveProducer {
        let last = self.recent.back();
        let delta =
            |last: &Appended| last.last_sequence.wrapping_sub(last.first_sequence) & i32::MAX;
        ActiveProducer {
            id,
            epoch: self.epoch,
            last_sequence: last.map_or(-1, |last| last.last_sequence),
            last_data_offset: last.map(|last| last.base_offset + i64::from(delta(last))),
            last_timestamp: self.last_timestamp,
            coordinator_epoch: self.coordinator_epoch,
            open_since: self.open_since,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActiveProducer {
    pub id: ProducerId,
    pub epoch: i16,
    pub last_sequence: i32,
    /// `None` if its epoch has only markers.
    pub last_data_offset: Option<Offset>,
    pub last_timestamp: i64,
    pub coordinator_epoch: i32,
    pub open_since: Option<Offset>,
}

/// What to do with a batch that a producer sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Append,
    /// The log has it already.
    Duplicate {
        base_offset: Offset,
        max_timestamp: i64,
    },
    Fenced {
        current_epoch: i16,
    },
    OutOfOrder {
        expected_sequence: i32,
    },
    /// It would open a transaction that the coordinator may not know of.
    Unverified,
    /// It is not transactional, and its producer has a transaction open.
    InTransaction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenTransaction {
    pub producer_id: ProducerId,
    pub producer_epoch: i16,
    pub first_offset: Offset,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producers {
    known: BTreeMap<ProducerId, Producer>,
    /// By first offset.
    open: BTreeMap<Offset, ProducerId>,
    last_reset: Option<Offset>,
    #[serde(skip)]
    verifications: BTreeMap<ProducerId, Verification>,
}

impl Producers {
    /// Follows Kafka: an unknown producer may start at any sequence, and a new epoch starts at 0.
    pub fn admit(&self, batch: &Header, guard: Guard) -> Admission {
        if !batch.has_producer() {
            return Admission::Append;
        }
        let (stamp, unknown) = (Stamp::of(batch), Producer::UNKNOWN);
        let producer = self.known.get(&stamp.id).unwrap_or(&unknown);
        let current_epoch = producer.epoch;
        if stamp.epoch < current_epoch {
            return Admission::Fenced { current_epoch };
        }
        let mut recent = producer
            .recent
            .iter()
            .filter(|_| stamp.epoch == current_epoch);
        let after = |last: &Appended| last.last_sequence.wrapping_add(1) & i32::MAX;
        let next_sequence = recent.clone().next_back().map_or(0, after);
        let sequences = (batch.base_sequence, batch.last_sequence());
        if let Some(old) = recent.find(|old| (old.first_sequence, old.last_sequence) == sequences) {
            return Admission::Duplicate {
                base_offset: old.base_offset,
                max_timestamp: old.max_timestamp,
            };
        }
        if batch.is_transactional() && !self.is_verified(stamp, guard) {
            return Admission::Unverified;
        }
        let expected_sequence = match self.verifications.get(&stamp.id) {
            Some(begun)
                if begun.bumps_epoch && producer.recent.is_empty() && stamp.sequence != 0 =>
            {
                0
            }
            Some(begun) if begun.lowest_sequence < stamp.sequence => begun.lowest_sequence,
            _ if current_epoch == NO_EPOCH => stamp.sequence,
            _ => next_sequence,
        };
        if stamp.sequence != expected_sequence {
            Admission::OutOfOrder { expected_sequence }
        } else if producer.open_since.is_some() && !batch.is_transactional() {
            Admission::InTransaction
        } else {
            Admission::Append
        }
    }

    pub fn get(&self, id: ProducerId) -> Option<ActiveProducer> {
        self.known.get(&id).map(|producer| producer.describe(id))
    }

    pub fn describe(&self) -> impl Iterator<Item = ActiveProducer> {
        self.known
            .iter()
            .map(|(&id, producer)| producer.describe(id))
    }

    /// Forgets the producers that have no transaction open, and no timestamp after `until_ms`.
    pub fn expire(&mut self, until_ms: i64) {
        self.known
            .retain(|_, it| it.open_since.is_some() || it.last_timestamp > until_ms);
        // One that is still under way is begun again.
        self.verifications.clear();
    }

    /// Oldest first.
    pub fn open_transactions(&self) -> impl Iterator<Item = OpenTransaction> {
        self.open
            .iter()
            .map(|(&first_offset, &producer_id)| OpenTransaction {
                producer_id,
                producer_epoch: self.known[&producer_id].epoch,
                first_offset,
            })
    }

    /// The offset of the newest [`Control::ProducerReset`].
    pub fn last_reset(&self) -> Option<Offset> {
        self.last_reset
    }

    /// For a state that was built from the batches at `offset` and after: takes what `fuller` knows of the
    /// producers that have been silent since.
    pub(crate) fn recall_before(&mut self, offset: Offset, fuller: &Self) {
        let is_silent = |it: &Producer| it.last_offset < offset && it.open_since.is_none();
        for (&id, producer) in fuller.known.iter().filter(|(_, it)| is_silent(it)) {
            if self.known.len() < PRODUCERS {
                self.known.entry(id).or_insert_with(|| producer.clone());
            }
        }
        self.last_reset = (self.last_reset).or(fuller.last_reset.filter(|&it| it < offset));
    }

    /// Whether each open transaction has its producer, which a snapshot need not say.
    pub(crate) fn is_sound(&self) -> bool {
        self.open.values().all(|id| self.known.contains_key(id))
    }

    pub(crate) fn last_stable(&self, log_end: Offset) -> Offset {
        self.open.keys().next().copied().unwrap_or(log_end)
    }

    /// Drops the open transactions, whose markers will never come.
    pub(crate) fn forget_open(&mut self) {
        for producer in std::mem::take(&mut self.open).values() {
            self.known.remove(producer);
        }
    }

    /// Notes an appended batch, and gives the transaction that it aborts.
    pub(crate) fn apply(&mut self, batch: &Checked) -> Option<AbortedTransaction> {
        let header = &batch.header;
        if batch.control == Some(Control::ProducerReset) {
            *self = Self::default();
            self.last_reset = Some(header.base_offset);
        }
        if !header.has_producer() {
            return None;
        }
        if self.known.len() >= PRODUCERS && !self.known.contains_key(&header.producer_id) {
            self.forget_silent();
        }
        if header.is_transactional() {
            self.end_verification(header);
        }
        let producer = self
            .known
            .entry(header.producer_id)
            .or_insert(Producer::UNKNOWN);
        producer.last_offset = header.base_offset;
        producer.last_timestamp = header.max_timestamp;
        if producer.epoch != header.producer_epoch {
            producer.epoch = header.producer_epoch;
            producer.recent.clear();
        }
        if header.is_control() {
            let marker = batch
                .control
                .filter(|it| matches!(it, Control::Abort | Control::Commit))?;
            producer.coordinator_epoch = batch.coordinator_epoch;
            let first_offset = producer.open_since.take()?;
            self.open.remove(&first_offset);
            return (marker == Control::Abort).then(|| AbortedTransaction {
                producer_id: header.producer_id,
                first_offset,
                marker_offset: header.base_offset,
                last_stable: self.last_stable(header.next_offset()),
            });
        }
        if producer.recent.len() == REMEMBERED_BATCHES {
            producer.recent.pop_front();
        }
        producer.recent.push_back(Appended {
            first_sequence: header.base_sequence,
            last_sequence: header.last_sequence(),
            base_offset: header.base_offset,
            max_timestamp: header.max_timestamp,
        });
        if header.is_transactional() && producer.open_since.is_none() {
            producer.open_since = Some(header.base_offset);
            self.open.insert(header.base_offset, header.producer_id);
        }
        None
    }

    /// Forgets the longest silent quarter of the producers that have no transaction open. The
    /// others are bounded by their coordinators, which hold them all.
    fn forget_silent(&mut self) {
        // Those with an open transaction stay. A look at all of them must find enough others to pay for it.
        if self.known.len().saturating_sub(self.open.len()) < PRODUCERS / 4 {
            return;
        }
        let idle = self.known.values().filter(|p| p.open_since.is_none());
        let mut last_offsets: Vec<Offset> = idle.map(|producer| producer.last_offset).collect();
        let quarter = last_offsets.len() / 4;
        if quarter > 0 {
            let keep_from = *last_offsets.select_nth_unstable(quarter).1;
            self.known
                .retain(|_, p| p.open_since.is_some() || p.last_offset >= keep_from);
        }
    }
}

#[cfg(test)]
mod tests;
