//! Every record that a log was given, and what a `read_committed` consumer may find of them.

use std::collections::{BTreeMap, HashMap, HashSet};

use bytes::Bytes;
use doppel_runtime::{LeaderEpoch, Offset, ProducerId};
use doppel_storage::batch::{self, Builder, Checked, Codec, Control, Record};
use doppel_storage::{Log, StorageError};
use fastrand::Rng;

pub const DELETE_RETENTION_MS: i64 = 10;
const KEYS: u8 = 60;

#[derive(Default)]
pub struct Model {
    pub batches: Vec<(Checked, Bytes)>,
    pub acknowledged_end: Offset,
    pub now_ms: i64,
}

impl Model {
    /// Adds a batch of data or a marker. Producer 0 is idempotent, and 1 and 2 use transactions.
    pub fn next_batch(&mut self, offset: Offset, rng: &mut Rng) -> Bytes {
        self.now_ms += 1;
        let producer = ProducerId(rng.i64(-2..3));
        let bytes = if producer.0 > 0 && rng.u8(..5) < 3 {
            let marker = rng.choice([Control::Commit, Control::Abort]).unwrap();
            placed(offset, &marker.batch(producer, 0, self.now_ms))
        } else {
            let mut builder = Builder::new(rng.choice(Codec::ALL).unwrap());
            if producer.0 >= 0 {
                builder = builder.producer(producer, 0, offset.0 as i32);
            }
            if producer.0 > 0 {
                builder = builder.transactional();
            }
            let keys = rng.choice([4, KEYS, KEYS]).unwrap();
            for _ in 0..rng.u8(1..9) {
                let value = vec![rng.u8(..); rng.usize(..40)];
                let value = (rng.u8(..5) > 0).then_some(&value[..]);
                builder.push(self.now_ms - rng.i64(0..2), Some(&[rng.u8(..keys)]), value);
            }
            placed(offset, &builder.finish())
        };
        self.batches
            .push((batch::check(&bytes).unwrap(), bytes.clone()));
        bytes
    }

    /// The committed records, and the batches of each open transaction.
    fn outcome(&self) -> (BTreeMap<Offset, Record>, Vec<Checked>) {
        let (mut committed, mut open) = (BTreeMap::new(), HashMap::<_, Vec<_>>::new());
        for given @ (
            Checked {
                header, control, ..
            },
            _,
        ) in &self.batches
        {
            let decided = match control {
                None if header.is_transactional() => {
                    open.entry(header.producer_id).or_default().push(given);
                    continue;
                }
                None => vec![given],
                Some(marker) => {
                    let ended = open.remove(&header.producer_id);
                    ended
                        .filter(|_| *marker == Control::Commit)
                        .unwrap_or_default()
                }
            };
            let records = decided.iter().flat_map(|it| batch::records(&it.1).unwrap());
            committed.extend(records.map(Result::unwrap).map(|it| (it.offset, it)));
        }
        (committed, open.values().flatten().map(|it| it.0).collect())
    }

    /// Holds even while the log is being compacted.
    pub fn check_genuine(&self, found: &[Record]) -> Result<(), String> {
        let committed = self.outcome().0;
        match found
            .iter()
            .find(|it| committed.get(&it.offset) != Some(it))
        {
            Some(record) => Err(format!("{record:?} was never committed")),
            None => Ok(()),
        }
    }

    /// For all that [`consume`] has found in a log at rest.
    pub fn check_whole(&self, log: &Log, found: &[Record]) -> Result<(), String> {
        self.check_genuine(found)?;
        let (start, stable) = (log.start_offset(), log.last_stable_offset());
        let (committed, open) = self.outcome();
        let bound = |batch: &Checked| batch.header.base_offset.max(start);
        let lowest = open.iter().map(bound).min().unwrap_or(log.end_offset());
        let visible = open.iter().filter(|it| it.header.next_offset() > start);
        let highest = visible.map(bound).min().unwrap_or(log.end_offset());
        if !(lowest..=highest).contains(&stable) {
            return Err(format!(
                "it is stable up to {stable}, not {lowest} to {highest}"
            ));
        }
        let last_found: HashMap<_, _> = found.iter().map(|it| (&it.key, it)).collect();
        let last_given = committed.range(start..stable).map(|(_, it)| (&it.key, it));
        for (key, given) in HashMap::<_, _>::from_iter(last_given) {
            let has_expired =
                given.value.is_none() && given.timestamp + DELETE_RETENTION_MS <= self.now_ms;
            match last_found.get(key) {
                Some(&found) if found == given => {}
                None if has_expired => {}
                found => return Err(format!("the last of its key is {found:?}, not {given:?}")),
            }
        }
        Ok(())
    }
}

pub fn placed(offset: Offset, batch: &[u8]) -> Bytes {
    let mut header = batch::Header::parse(batch).unwrap();
    (header.base_offset, header.leader_epoch) = (offset, LeaderEpoch(1));
    [&header.encode(), &batch[batch::HEADER_BYTES..]]
        .concat()
        .into()
}

/// Reads as Kafka's consumer does, which learns of aborts anew from each fetch.
pub async fn consume(log: &Log, fetch_bytes: usize) -> Result<Vec<Record>, StorageError> {
    let (mut found, mut offset, end) = (Vec::new(), log.start_offset(), log.last_stable_offset());
    while offset < end {
        let read = log.read_with_aborted(offset..end, fetch_bytes, true);
        let (pieces, next, mut aborted) = read.await?;
        assert!(
            next > offset,
            "a read at {offset} of {end} made no progress"
        );
        let (from, mut aborting) = (offset.max(log.start_offset()), HashSet::new());
        for whole in batch::split(pieces.concat().into()) {
            let (header, bytes) = whole.unwrap();
            let begun = aborted.extract_if(.., |it| it.first_offset <= header.last_offset());
            aborting.extend(begun.map(|it| it.producer_id));
            if batch::check(&bytes).unwrap().control == Some(Control::Abort) {
                aborting.remove(&header.producer_id);
            } else if !header.is_control() && !aborting.contains(&header.producer_id) {
                let records = batch::records(&bytes).unwrap().map(Result::unwrap);
                found.extend(records.filter(|record| record.offset >= from));
            }
        }
        offset = next;
    }
    Ok(found)
}
