//! What a log knows to be damaged, and where a read or its recovery has met something odd.

use std::collections::BTreeSet;
use std::ops::Range;

use doppel_runtime::Offset;
use doppel_runtime::limits::{DAMAGED_PLACES, SUSPECTED_PLACES};

use crate::index::Anchor;
use crate::log::Log;
use crate::log::batches::Place;
use crate::{StorageError, Store};

/// Whole batches of one segment, between two that are sound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub segment: Offset,
    pub bytes: Range<u64>,
    /// The batches lie within these.
    pub offsets: Range<Offset>,
    pub cause: String,
    /// Whether reads of it fail. They go on if only a leader epoch is in doubt.
    pub is_withheld: bool,
}

impl Damage {
    fn lies_in(&self, segment: Offset, bytes: &Range<u64>) -> bool {
        self.segment == segment && self.bytes.start < bytes.end && bytes.start < self.bytes.end
    }

    fn leads_to(&self, next: &Self) -> bool {
        (self.segment, self.bytes.end, self.is_withheld)
            == (next.segment, next.bytes.start, next.is_withheld)
    }

    pub(super) fn edges(&self) -> [Anchor; 2] {
        let (bytes, offsets) = (&self.bytes, &self.offsets);
        [(bytes.start, offsets.start), (bytes.end, offsets.end)]
            .map(|(position, offset)| Anchor { offset, position })
    }

    /// What lies before `from`, and what lies from `to` on.
    fn outside(&self, [from, to]: [Anchor; 2]) -> impl Iterator<Item = Self> {
        let [start, end] = self.edges();
        let parts = [(start, from), (to, end)].into_iter();
        (parts.filter(|(from, to)| from.position < to.position)).map(|(from, to)| Self {
            bytes: from.position..to.position,
            offsets: from.offset..to.offset,
            ..self.clone()
        })
    }
}

#[derive(Default)]
pub(in crate::log) struct Findings {
    /// Ascending, and apart.
    damage: Vec<Damage>,
    suspects: BTreeSet<Offset>,
}

impl Findings {
    /// Says whether it begins a place. With no room it is left out, unless a mere doubt can give way.
    fn add(&mut self, damage: Damage) -> bool {
        let known = &mut self.damage;
        let key = |it: &Damage| (it.segment, it.bytes.start);
        let at = known.partition_point(|it| key(it) < key(&damage));
        let begins = !known[..at].last().is_some_and(|it| it.leads_to(&damage));
        known.insert(at, damage);
        known.dedup_by(|next, last| {
            let joins = last.leads_to(next);
            if joins {
                (last.bytes.end, last.offsets.end) = (next.bytes.end, next.offsets.end);
            }
            joins
        });
        if known.len() <= DAMAGED_PLACES {
            return begins;
        }
        let doubt = known.iter().position(|it| !it.is_withheld);
        let dropped = doubt.filter(|_| known[at].is_withheld).unwrap_or(at);
        known.remove(dropped);
        dropped != at
    }
}

impl Store {
    /// It rises whenever one of the store's logs has something new for [`Log::take_suspect`].
    pub fn suspicions(&self) -> u64 {
        self.suspicions.get()
    }
}

impl Log {
    /// The known damage from the log's start on, oldest first.
    pub fn damage(&self) -> Vec<Damage> {
        let mut all = self.findings.borrow().damage.clone();
        all.retain(|damage| damage.offsets.end > self.start_offset());
        all
    }

    /// Names the file, the bytes, the offsets and the cause.
    pub fn describe(&self, damage: &Damage) -> String {
        let Damage { bytes, offsets, .. } = damage;
        format!(
            "{:?} is damaged from byte {} to {}, at offsets {} to {}: {}",
            self.segment_path(damage.segment),
            bytes.start,
            bytes.end - 1,
            offsets.start,
            offsets.end + -1,
            damage.cause
        )
    }

    /// Asks for a scrub of this offset, ahead of its turn.
    pub fn suspect(&self, offset: Offset) {
        let suspects = &mut self.findings.borrow_mut().suspects;
        if suspects.len() < SUSPECTED_PLACES && suspects.insert(offset) {
            self.store.suspicions.update(|count| count + 1);
        }
    }

    pub fn has_suspects(&self) -> bool {
        !self.findings.borrow().suspects.is_empty()
    }

    pub fn take_suspect(&self) -> Option<Offset> {
        self.findings.borrow_mut().suspects.pop_first()
    }

    /// What the log's next owner must [`Self::suspect`] to know as much.
    pub fn doubtful_offsets(&self) -> Vec<Offset> {
        let damaged = self.damage().into_iter().map(|it| it.offsets.start);
        let findings = self.findings.borrow();
        let all = damaged.chain(findings.suspects.iter().copied());
        all.take(SUSPECTED_PLACES).collect()
    }

    /// Replaces what was known between two batches. Says whether any of it is new.
    pub(super) fn note_damage(
        &self,
        segment: Offset,
        edges: [Anchor; 2],
        found: Vec<Damage>,
    ) -> bool {
        let (findings, bytes) = (
            &mut *self.findings.borrow_mut(),
            edges[0].position..edges[1].position,
        );
        let before = (findings.damage).extract_if(.., |it| it.lies_in(segment, &bytes));
        let (before, mut has_news) = (Vec::from_iter(before), false);
        for rest in before.iter().flat_map(|it| it.outside(edges)) {
            findings.add(rest);
        }
        for damage in found {
            let is_new = !before.iter().any(|it| it.lies_in(segment, &damage.bytes))
                && damage.offsets.end > self.start_offset();
            if findings.add(damage.clone()) && is_new {
                tracing::warn!("{}", self.describe(&damage));
            }
            has_news |= is_new;
        }
        has_news
    }

    pub(super) fn error_at(&self, damage: &Damage, cause: String) -> StorageError {
        StorageError::Damaged {
            path: self.segment_path(damage.segment),
            position: damage.bytes.start,
            offset: damage.offsets.start,
            cause,
        }
    }

    /// For bytes that are sound now, and end at `next`.
    pub(super) fn clear_damage(&self, segment: Offset, bytes: Range<u64>, next: Offset) {
        self.findings.borrow_mut().damage.retain_mut(|damage| {
            if damage.lies_in(segment, &bytes) {
                (damage.bytes.start, damage.offsets.start) = (bytes.end, next);
            }
            !damage.bytes.is_empty()
        });
    }

    /// For a segment that is being cut, replaced or removed.
    pub(in crate::log) fn forget_damage(&self, segment: Offset) {
        let mut findings = self.findings.borrow_mut();
        let gone = Vec::from_iter(findings.damage.extract_if(.., |it| it.segment == segment));
        drop(findings);
        gone.iter().for_each(|it| self.suspect(it.offsets.start));
    }

    /// Keeps a read of `offset` clear of the known damage. Gives the error for a read that gets to it.
    pub(in crate::log) fn avoid_damage(
        &self,
        offset: Offset,
        place: &mut Place,
    ) -> Option<StorageError> {
        let (findings, segment) = (self.findings.borrow(), place.segment);
        let withheld = |it: &&Damage| it.segment == segment && it.is_withheld;
        for damage in findings.damage.iter().filter(withheld) {
            if !damage.lies_in(segment, &place.bytes) {
                continue;
            }
            if damage.offsets.end <= offset {
                place.bytes.start = damage.bytes.end.min(place.bytes.end);
                place.offsets.start = damage.offsets.end;
                continue;
            }
            place.bytes.end = damage.bytes.start.max(place.bytes.start);
            return Some(self.error_at(damage, damage.cause.clone()));
        }
        None
    }
}
