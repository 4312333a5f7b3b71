//! The records that only one side has, until something explains why the other dropped them.
//!
//! Compaction drops a record once a later committed one has its key. It also drops aborted
//! records, records without a key, and in time tombstones and markers. Records come in offset
//! order, but a transaction's count only from its marker on.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use doppel_runtime::{Offset, ProducerId};
use doppel_storage::batch::{Checked, Control, Header, Record};

use super::Stop;
use super::cursor::Batch;

/// 128 bits of keyed hash, so that a key's size does not matter and nobody can make two collide.
type Key = [u64; 2];

#[derive(Clone, Copy, Default)]
struct Sighting {
    offset: Offset,
    needs_explaining: bool,
}

#[derive(Default)]
struct History {
    /// The key's newest committed record since it has been tracked.
    committed: Option<Sighting>,
    /// The open transactions in which the key's last record needs explaining.
    undecided: u32,
}

pub(super) struct Orphans {
    hashers: [RandomState; 2],
    /// Only keys with a record that needs explaining, or may come to.
    keys: HashMap<Key, History>,
    /// For each open transaction, its last record for each tracked key.
    open: HashMap<ProducerId, HashMap<Key, Sighting>>,
    open_records: usize,
    /// For the keys, and again for the open records.
    limit: usize,
}

impl Orphans {
    pub fn new(limit: usize) -> Self {
        Self {
            hashers: Default::default(),
            keys: HashMap::new(),
            open: HashMap::new(),
            open_records: 0,
            limit,
        }
    }

    pub fn all_explained(&self) -> bool {
        self.keys.is_empty()
    }

    /// Notes a record that the other side has.
    pub fn saw(&mut self, batch: &Header, record: &Record) -> Result<(), Stop> {
        self.note(batch, record, false)
    }

    pub fn saw_on_one_side(&mut self, batch: &Header, record: &Record) -> Result<(), Stop> {
        self.note(batch, record, record.value.is_some())
    }

    /// Ends a transaction if the batch is its marker.
    pub fn saw_end_of(&mut self, batch: &Batch) {
        let committed = match Checked::trusted(batch.header, &batch.bytes).control {
            Some(Control::Commit) => true,
            Some(Control::Abort) => false,
            _ => return,
        };
        for (key, sighting) in self
            .open
            .remove(&batch.header.producer_id)
            .unwrap_or_default()
        {
            self.open_records -= 1;
            if let Some(history) = self.keys.get_mut(&key) {
                history.undecided -= u32::from(sighting.needs_explaining);
                self.settle(key, committed.then_some(sighting));
            }
        }
    }

    /// A record whose transaction never ended counts, unless a committed one follows it.
    pub fn first_unexplained(&self) -> Option<Offset> {
        let committed = self.keys.values().filter_map(|history| history.committed);
        let undecided = self.open.values().flatten().filter(|(key, sighting)| {
            let newest = self.keys.get(*key).and_then(|history| history.committed);
            newest.is_none_or(|newest| newest.offset < sighting.offset)
        });
        let all = committed.chain(undecided.map(|(_, sighting)| *sighting));
        all.filter(|sighting| sighting.needs_explaining)
            .map(|sighting| sighting.offset)
            .min()
    }

    fn note(
        &mut self,
        batch: &Header,
        record: &Record,
        needs_explaining: bool,
    ) -> Result<(), Stop> {
        let Some(key) = record.key.as_ref().filter(|_| !batch.is_control()) else {
            return Ok(());
        };
        let key = self.hashers.each_ref().map(|hasher| hasher.hash_one(key));
        if !needs_explaining && !self.keys.contains_key(&key) {
            return Ok(());
        }
        let history = self.keys.entry(key).or_default();
        let sighting = Sighting {
            offset: record.offset,
            needs_explaining,
        };
        if batch.is_transactional() {
            history.undecided += u32::from(needs_explaining);
            match self
                .open
                .entry(batch.producer_id)
                .or_default()
                .insert(key, sighting)
            {
                // The two share their fate, so the later one explains the earlier either way.
                Some(earlier) => history.undecided -= u32::from(earlier.needs_explaining),
                None => self.open_records += 1,
            }
        } else {
            self.settle(key, Some(sighting));
        }
        if self.keys.len().max(self.open_records) > self.limit {
            return Err(Stop::Failed(format!(
                "more than the limit of {} keys have records that one side has compacted away, so the comparison stopped at offset {}",
                self.limit, record.offset
            )));
        }
        Ok(())
    }

    /// Takes in a committed record, if any, and forgets the key once nothing about it is open.
    fn settle(&mut self, key: Key, committed: Option<Sighting>) {
        let history = self.keys.entry(key).or_default();
        let known = history.committed.into_iter().chain(committed);
        history.committed = known.max_by_key(|sighting| sighting.offset);
        if history.undecided == 0
            && !history
                .committed
                .is_some_and(|newest| newest.needs_explaining)
        {
            self.keys.remove(&key);
        }
    }
}
