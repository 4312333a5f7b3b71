//! What a log remembers of its producers: their last batches, and their open transactions.

use std::collections::{BTreeMap, VecDeque};

use doppel_runtime::limits::PRODUCERS;
use doppel_runtime::{Offset, ProducerId};
use serde::{Deserialize, Serialize};

use crate::AbortedTransaction;
use crate::batch::{Checked, Control, Header};

/// A producer has at most this many batches in flight, and so can repeat no older one.
const REMEMBERED_BATCHES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Appended {
    first_sequence: i32,
    last_sequence: i32,
    base_offset: Offset,
    max_timestamp: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    recent: VecDeque<Appended>,
    last_offset: Offset,
    open_since: Option<Offset>,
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
}

impl Producers {
    /// Follows Kafka: an unknown producer may start at any sequence, and a new epoch starts at 0.
    pub fn admit(&self, batch: &Header) -> Admission {
        let Some(producer) = self.known.get(&batch.producer_id) else {
            return Admission::Append;
        };
        let current_epoch = producer.epoch;
        if batch.producer_epoch < current_epoch {
            return Admission::Fenced { current_epoch };
        }
        let same_epoch = batch.producer_epoch == current_epoch;
        let mut recent = producer.recent.iter().filter(|_| same_epoch);
        let after = |last: &Appended| last.last_sequence.wrapping_add(1) & i32::MAX;
        let expected_sequence = recent.clone().next_back().map_or(0, after);
        let sequences = (batch.base_sequence, batch.last_sequence());
        match recent.find(|old| (old.first_sequence, old.last_sequence) == sequences) {
            Some(old) => Admission::Duplicate {
                base_offset: old.base_offset,
                max_timestamp: old.max_timestamp,
            },
            None if batch.base_sequence == expected_sequence => Admission::Append,
            None => Admission::OutOfOrder { expected_sequence },
        }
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
        let producer = self.known.entry(header.producer_id).or_default();
        producer.last_offset = header.base_offset;
        if producer.epoch != header.producer_epoch {
            producer.epoch = header.producer_epoch;
            producer.recent.clear();
        }
        if header.is_control() {
            let marker = batch.control?;
            let ends = matches!(marker, Control::Abort | Control::Commit);
            let first_offset = producer.open_since.take_if(|_| ends)?;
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
    /// others are bounded by the source, whose own coordinator holds them all.
    fn forget_silent(&mut self) {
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
mod tests {
    use doppel_runtime::LeaderEpoch;

    use super::*;
    use crate::batch::{Builder, Codec, check};

    fn data(producer: i64, epoch: i16, sequence: i32, offset: i64, in_txn: bool) -> Checked {
        let mut builder = Builder::new(Codec::None)
            .at(Offset(offset), LeaderEpoch(0))
            .producer(ProducerId(producer), epoch, sequence);
        if in_txn {
            builder = builder.transactional();
        }
        (0..2).for_each(|_| builder.push(77, None, None));
        check(&builder.finish()).unwrap()
    }

    fn control(control: Control, producer: i64, offset: i64) -> Checked {
        let mut batch = check(&control.batch(ProducerId(producer), 0, 0)).unwrap();
        batch.header.base_offset = Offset(offset);
        batch
    }

    #[test]
    fn the_last_five_batches_are_duplicates_and_gaps_are_refused() {
        let mut producers = Producers::default();
        for batch in 0..6 {
            producers.apply(&data(1, 3, batch * 2, 100 + i64::from(batch) * 2, false));
        }
        let admit = |epoch, sequence| producers.admit(&data(1, epoch, sequence, 0, false).header);
        let duplicate = Admission::Duplicate {
            base_offset: Offset(102),
            max_timestamp: 77,
        };
        let expecting = |expected_sequence| Admission::OutOfOrder { expected_sequence };
        assert_eq!(admit(3, 12), Admission::Append);
        assert_eq!(admit(3, 2), duplicate);
        assert_eq!(admit(3, 0), expecting(12));
        assert_eq!(admit(3, 14), expecting(12));
        assert_eq!(admit(2, 12), Admission::Fenced { current_epoch: 3 });
        assert_eq!(admit(4, 0), Admission::Append);
        assert_eq!(admit(4, 2), expecting(0));
    }

    #[test]
    fn the_oldest_open_transaction_holds_the_last_stable_offset() {
        let mut producers = Producers::default();
        producers.apply(&data(1, 0, 0, 0, true));
        producers.apply(&data(2, 0, 0, 2, true));
        producers.apply(&data(1, 0, 2, 4, true));
        assert_eq!(producers.last_stable(Offset(6)), Offset(0));
        let aborted = producers.apply(&control(Control::Abort, 1, 6)).unwrap();
        let offsets = [
            aborted.first_offset,
            aborted.marker_offset,
            aborted.last_stable,
        ];
        assert_eq!(offsets, [0, 6, 2].map(Offset));
        assert_eq!(producers.apply(&control(Control::Commit, 2, 7)), None);
        assert_eq!(producers.apply(&control(Control::Abort, 2, 8)), None);
        assert_eq!(producers.last_stable(Offset(9)), Offset(9));
    }

    #[test]
    fn after_a_reset_an_old_sequence_is_no_duplicate() {
        let mut producers = Producers::default();
        let batch = data(1, 0, 0, 0, false);
        producers.apply(&batch);
        producers.apply(&control(Control::ProducerReset, -1, 2));
        assert_eq!(producers.admit(&batch.header), Admission::Append);
        assert_eq!(producers.last_reset(), Some(Offset(2)));
    }

    #[test]
    fn silent_producers_are_forgotten_at_the_limit_but_open_transactions_are_not() {
        let mut producers = Producers::default();
        producers.apply(&data(0, 0, 0, 0, true));
        let mut batch = data(0, 0, 0, 0, false);
        for id in 1..=PRODUCERS as i64 {
            (batch.header.producer_id, batch.header.base_offset) = (ProducerId(id), Offset(id * 2));
            producers.apply(&batch);
        }
        assert!(producers.known.len() < PRODUCERS);
        assert_eq!(producers.open_transactions().count(), 1);
        assert_ne!(producers.admit(&batch.header), Admission::Append);
    }
}
