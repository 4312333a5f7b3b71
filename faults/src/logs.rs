//! A partition's batches, and what follows from them: each record, and how its transaction ended.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;

/// The base offset and the length, which the length does not count.
const PREFIX_BYTES: usize = 12;
const ABORT: &[u8] = &[0, 0];
const COMMIT: &[u8] = &[0, 1];

#[derive(Clone, Debug, Default)]
pub(crate) struct Log {
    pub batches: Vec<Batch>,
    /// By offset, without control records.
    pub records: BTreeMap<i64, Record>,
    pub end: i64,
    /// The offsets in each producer's open transaction.
    open: HashMap<i64, Vec<i64>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Batch {
    pub offset: i64,
    pub leader_epoch: i32,
    pub bytes: Bytes,
}

#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub key: String,
    pub fate: Fate,
    /// Its ID and epoch.
    pub producer: (i64, i16),
}

/// With the offset of the transaction's marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Plain,
    Open,
    Committed(i64),
    Aborted(i64),
}

impl Record {
    pub fn is_shown(&self, is_read_committed: bool) -> bool {
        !is_read_committed || matches!(self.fate, Fate::Plain | Fate::Committed(_))
    }
}

impl Log {
    /// Fails if the CRC is wrong.
    pub fn append(&mut self, bytes: Bytes) -> Result<()> {
        let decoded = RecordBatchDecoder::decode(&mut bytes.clone());
        let records = decoded
            .with_context(|| format!("the batch after offset {} is corrupt", self.end))?
            .records;
        let first = records.first().context("a batch has no record")?;
        let (offset, leader_epoch) = (first.offset, first.partition_leader_epoch);
        self.batches.push(Batch {
            offset,
            leader_epoch,
            bytes,
        });
        for record in records {
            let (offset, producer, key) = (
                record.offset,
                record.producer_id,
                record.key.unwrap_or_default(),
            );
            self.end = offset + 1;
            match (record.control, key.get(2..4)) {
                (true, Some(ABORT)) => self.decide(producer, Fate::Aborted(offset)),
                (true, Some(COMMIT)) => self.decide(producer, Fate::Committed(offset)),
                (true, _) => {}
                (false, _) => {
                    let mut fate = Fate::Plain;
                    if record.transactional {
                        self.open.entry(producer).or_default().push(offset);
                        fate = Fate::Open;
                    }
                    let key = String::from_utf8_lossy(&key).into_owned();
                    let producer = (producer, record.producer_epoch);
                    self.records.insert(
                        offset,
                        Record {
                            key,
                            fate,
                            producer,
                        },
                    );
                }
            }
        }
        Ok(())
    }

    fn decide(&mut self, producer: i64, fate: Fate) {
        for offset in self.open.remove(&producer).unwrap_or_default() {
            self.records.entry(offset).and_modify(|it| it.fate = fate);
        }
    }

    pub fn first_open(&self) -> Option<i64> {
        self.open.values().flatten().copied().min()
    }

    /// The offset of the last record that such a consumer gets.
    pub fn last_shown(&self, is_read_committed: bool) -> Option<i64> {
        let mut records = self.records.iter();
        records
            .rfind(|(_, it)| it.is_shown(is_read_committed))
            .map(|(&offset, _)| offset)
    }
}

/// The whole batches at the start of a response or a segment, which may end in a part of one or in zeros.
pub(crate) fn split_batches(mut bytes: Bytes) -> Vec<Bytes> {
    let mut batches = Vec::new();
    while let Some(&[a, b, c, d]) = bytes.get(PREFIX_BYTES - 4..PREFIX_BYTES) {
        let size = PREFIX_BYTES + u32::from_be_bytes([a, b, c, d]) as usize;
        if size == PREFIX_BYTES || size > bytes.len() {
            break;
        }
        batches.push(bytes.split_to(size));
    }
    batches
}
