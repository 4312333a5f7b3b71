//! Keeps a late batch from opening a transaction that nobody will end (KIP-890).
//!
//! A transaction's first batch takes a guard from the log, asks the coordinator, and shows the guard
//! when it is appended. A marker in between voids the guard. So does a move, which only makes the
//! batch ask again.

use std::sync::atomic::{AtomicU64, Ordering};

use doppel_runtime::ProducerId;
use doppel_runtime::limits::VERIFICATIONS;

use super::{NO_EPOCH, Producers};
use crate::batch::Header;

/// What a batch says of its producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub id: ProducerId,
    pub epoch: i16,
    pub sequence: i32,
}

impl Stamp {
    pub fn of(batch: &Header) -> Self {
        Self {
            id: batch.producer_id,
            epoch: batch.producer_epoch,
            sequence: batch.base_sequence,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard(u64);

impl Guard {
    /// For a batch that opens no transaction.
    pub const NONE: Self = Self(0);
    /// For when verification is turned off.
    pub const WAIVED: Self = Self(1);

    fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(2);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Verification {
    guard: Guard,
    epoch: i16,
    /// No later batch may pass one that is being verified, or will be sent again.
    pub(super) lowest_sequence: i32,
    /// Whether each of the producer's transactions has an epoch of its own.
    pub(super) bumps_epoch: bool,
}

impl Producers {
    /// [`Guard::NONE`] if the transaction is open here already. The error is the epoch that has
    /// fenced the producer.
    pub fn begin_verification(&mut self, stamp: Stamp, bumps_epoch: bool) -> Result<Guard, i16> {
        let current_epoch = self.known.get(&stamp.id).map(|it| it.epoch);
        if let Some(current_epoch) = current_epoch.filter(|&current| stamp.epoch < current) {
            return Err(current_epoch);
        }
        if self.is_open(stamp) {
            return Ok(Guard::NONE);
        }
        if self.verifications.len() >= VERIFICATIONS && !self.verifications.contains_key(&stamp.id)
        {
            self.verifications.clear();
        }
        let new = || Verification {
            guard: Guard::unique(),
            epoch: NO_EPOCH,
            lowest_sequence: i32::MAX,
            bumps_epoch,
        };
        let begun = self.verifications.entry(stamp.id).or_insert_with(new);
        if stamp.epoch > begun.epoch
            || (stamp.epoch == begun.epoch && stamp.sequence < begun.lowest_sequence)
        {
            (begun.epoch, begun.lowest_sequence) = (stamp.epoch, stamp.sequence);
        }
        Ok(begun.guard)
    }

    /// Whether a transactional batch may be appended now.
    pub fn is_verified(&self, stamp: Stamp, guard: Guard) -> bool {
        let holds = |begun: &Verification| begun.guard == guard;
        guard == Guard::WAIVED
            || self.is_open(stamp)
            || self.verifications.get(&stamp.id).is_some_and(holds)
    }

    /// For each transactional batch or marker that the log takes.
    pub(super) fn end_verification(&mut self, header: &Header) {
        // Where each transaction has its own epoch, a marker bears that of the next one.
        let is_later = |begun: &Verification| {
            header.is_control() && begun.bumps_epoch && begun.epoch == header.producer_epoch
        };
        if !self
            .verifications
            .get(&header.producer_id)
            .is_some_and(is_later)
        {
            self.verifications.remove(&header.producer_id);
        }
    }

    fn is_open(&self, stamp: Stamp) -> bool {
        let producer = self.known.get(&stamp.id);
        producer.is_some_and(|it| it.open_since.is_some() && it.epoch == stamp.epoch)
    }
}
