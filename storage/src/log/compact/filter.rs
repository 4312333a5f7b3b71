//! What compaction keeps of each batch. The rules are Kafka's.

use std::collections::{BTreeMap, HashMap, HashSet};

use bytes::Bytes;
use doppel_runtime::{Offset, ProducerId, yield_if_needed};

use super::RECORDS_A_TURN;
use super::key_map::KeyMap;
use crate::batch::filter::{Unpacked, emptied};
use crate::batch::{BatchError, Checked, Control, Header};
use crate::{AbortedTransaction, ActiveProducer};

/// The aborted transactions that overlap one segment, by producer and marker.
pub(super) struct Aborts(BTreeMap<(ProducerId, Offset), AbortedTransaction>);

impl Aborts {
    pub(super) fn new(found: Vec<AbortedTransaction>) -> Self {
        let keyed = |it: AbortedTransaction| ((it.producer_id, it.marker_offset), it);
        Self(found.into_iter().map(keyed).collect())
    }

    /// The one that a batch belongs to, or is the marker of.
    pub(super) fn of(&self, batch: &Header) -> Option<&AbortedTransaction> {
        let (_, next) = self
            .0
            .range((batch.producer_id, batch.base_offset)..)
            .next()?;
        let is_its =
            next.producer_id == batch.producer_id && next.first_offset <= batch.base_offset;
        (is_its && batch.is_transactional()).then_some(next)
    }
}

pub(super) enum Verdict {
    Keep,
    Replace(Bytes),
    Drop,
}

/// Takes a log's batches in order, from its first.
pub(super) struct Filter {
    pub(super) keys: KeyMap,
    /// The keys from here on are not in the map, so those records all stay.
    pub(super) mapped_to: Offset,
    /// The batch that ends here stays, even if empty, so that readers get past the hole before it.
    pub(super) end: Offset,
    pub(super) now_ms: i64,
    pub(super) delete_retention_ms: i64,
    pub(super) producers: HashMap<ProducerId, ActiveProducer>,
    /// The producers with a batch that no marker has followed yet.
    pub(super) in_transaction: HashSet<ProducerId>,
}

impl Filter {
    /// Also gives the row for the new segment's index, if the batch is a marker that needs one.
    pub(super) async fn judge(
        &mut self,
        batch: &Checked,
        bytes: &Bytes,
        aborts: &Aborts,
    ) -> Result<(Verdict, Option<AbortedTransaction>), BatchError> {
        let header = &batch.header;
        let aborted = aborts.of(header).copied();
        if header.is_transactional() && !header.is_control() {
            self.in_transaction.insert(header.producer_id);
        }
        let verdict = match batch.control {
            None if aborted.is_some() || header.record_count == 0 => self.without_records(header),
            None => self.thin(header, bytes).await?,
            // It stays for as long as any of its transaction does.
            Some(Control::Abort | Control::Commit)
                if self.in_transaction.remove(&header.producer_id) =>
            {
                return Ok((Verdict::Keep, aborted));
            }
            Some(Control::Abort | Control::Commit) => match header.delete_horizon_ms() {
                Some(horizon_ms) if horizon_ms <= self.now_ms => self.without_records(header),
                Some(_) => Verdict::Keep,
                None => {
                    let marker = Unpacked::new(*header, bytes)?;
                    let stamped = marker.repack(marker.records(), Some(self.new_horizon_ms()));
                    stamped.map_or(Verdict::Keep, Verdict::Replace)
                }
            },
            Some(Control::ProducerReset | Control::Other(_)) => Verdict::Keep,
        };
        Ok((verdict, None))
    }

    async fn thin(&self, header: &Header, bytes: &Bytes) -> Result<Verdict, BatchError> {
        let batch = Unpacked::new(*header, bytes)?;
        let horizon_ms = header.delete_horizon_ms();
        let keeps_tombstones = horizon_ms.is_none_or(|horizon_ms| self.now_ms < horizon_ms);
        let (mut stays, mut has_tombstone) = (Vec::new(), false);
        for record in batch.records() {
            let offset = header.base_offset + i64::from(record.offset_delta);
            let is_last = |key| self.keys.get(key).is_none_or(|last| last <= offset);
            let is_kept = offset >= self.mapped_to
                || (record.key.is_some_and(is_last)
                    && (record.value.is_some() || keeps_tombstones));
            has_tombstone |= is_kept && record.value.is_none();
            stays.push(is_kept);
            if stays.len().is_multiple_of(RECORDS_A_TURN) {
                yield_if_needed().await;
            }
        }
        if !stays.contains(&true) {
            return Ok(self.without_records(header));
        }
        let new_horizon_ms = horizon_ms.or(has_tombstone.then(|| self.new_horizon_ms()));
        if !stays.contains(&false) && new_horizon_ms == horizon_ms {
            return Ok(Verdict::Keep);
        }
        let kept = batch
            .records()
            .zip(stays)
            .filter_map(|(it, stays)| stays.then_some(it));
        match batch.repack(kept, new_horizon_ms) {
            Some(thinned) => Ok(Verdict::Replace(thinned)),
            // To keep it whole would bring back values whose tombstones go.
            None => Err(BatchError::Malformed {
                offset: header.base_offset,
                what: "it would be too large once rewritten",
            }),
        }
    }

    fn without_records(&self, header: &Header) -> Verdict {
        // A live producer's sequence number is in its last batch, or else its epoch in a marker.
        let producer = self.producers.get(&header.producer_id);
        let holds_state = producer.is_some_and(|producer| match producer.last_data_offset {
            Some(offset) => offset == header.last_offset(),
            None => header.is_control() && header.producer_epoch == producer.epoch,
        });
        match (
            holds_state || header.next_offset() == self.end,
            header.record_count,
        ) {
            (false, _) => Verdict::Drop,
            (true, 0) => Verdict::Keep,
            (true, _) => Verdict::Replace(emptied(header)),
        }
    }

    fn new_horizon_ms(&self) -> i64 {
        self.now_ms.saturating_add(self.delete_retention_ms)
    }
}
