//! Chooses the records that a member gets. It says which offsets to read, and then takes from what was read.
//!
//! A record that has failed often may be what kills its consumers. So as in Kafka it comes with ever fewer
//! others, and at its last delivery alone, and does not use up the deliveries of its neighbours.

use std::ops::Range;
use std::time::Instant;

use doppel_cluster::ShareTerms;
use doppel_runtime::Offset;

use super::{Holder, Lock, SharePartition, State};

/// What a member can still take.
#[derive(Clone, Copy, Debug)]
pub struct Appetite {
    pub records: i64,
    pub bytes: usize,
    /// Whether it has nothing yet, and so takes a batch of any size.
    pub is_first: bool,
    /// Otherwise it gets the rest of a batch too.
    pub is_exact: bool,
    /// A range of [`Acquired`] ends with the batch in which it reaches this length.
    pub range_length: i64,
}

/// A batch of the log.
#[derive(Clone, Debug)]
pub struct Offer {
    pub offsets: Range<Offset>,
    pub bytes: usize,
    pub has_records: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acquired {
    pub offsets: Range<Offset>,
    pub deliveries: u8,
}

#[derive(Debug, Default)]
pub struct Grant {
    pub acquired: Vec<Acquired>,
    /// The places of the offers that have those records.
    pub offers: Vec<usize>,
}

impl SharePartition {
    /// Where to read for so many records. `None` if all that the group's limit allows is held or done.
    pub fn wanted(&self, records: i64, terms: &ShareTerms) -> Option<Range<Offset>> {
        let mut parts = self.available(self.start..self.window_end());
        let (first, deliveries) = parts.next()?;
        if let Some(most) = ration((first.end - first.start).min(records), deliveries, terms) {
            return Some(first.start..first.start + most);
        }
        let (limit, mut left) = (self.start + terms.record_locks, records);
        let mut wanted = first.start..first.start;
        for (offsets, deliveries) in [(first, deliveries)].into_iter().chain(parts) {
            let end = match deliveries {
                0 => offsets.end.min(limit),
                _ => offsets.end,
            };
            if left <= 0 || end <= offsets.start || is_suspect(deliveries, terms) {
                break;
            }
            wanted.end = end.min(offsets.start + left);
            left -= wanted.end - offsets.start;
        }
        Some(wanted).filter(|it| !it.is_empty())
    }

    /// `offers` are all the batches that have offsets in `read`. What is there to be delivered is not done.
    pub fn pass_over_holes(&mut self, read: Range<Offset>, offers: &[Offer]) {
        let records = offers
            .iter()
            .filter(|it| it.has_records)
            .map(|it| it.offsets.clone());
        let (mut at, mut changes) = (read.start, Vec::new());
        for offsets in records.chain([read.end..read.end]) {
            let hole = self.available(at..offsets.start);
            changes.extend(hole.map(|(offsets, _)| (offsets, State::Done)));
            at = at.max(offsets.end);
        }
        let had_progressed = self.news.has_progressed;
        self.rewrite(changes);
        // Then an acknowledgement follows, which should not queue behind a store of this.
        if offers.iter().any(|it| it.has_records) {
            self.news.has_progressed = had_progressed;
        }
    }

    /// Takes what it grants out of `appetite`. `offers` ascend.
    pub fn acquire(
        &mut self,
        holder: &Holder,
        offers: &[Offer],
        appetite: &mut Appetite,
        now: Instant,
        terms: &ShareTerms,
    ) -> Grant {
        let mut grant = Grant::default();
        let Some(wanted) = self.wanted(appetite.records, terms) else {
            return grant;
        };
        let is_rationed = (self.available(wanted.clone())).any(|it| is_suspect(it.1, terms));
        for (place, offer) in offers.iter().enumerate().filter(|it| it.1.has_records) {
            let Range { start, mut end } = offer.offsets;
            if start >= wanted.end || appetite.records <= 0 {
                break;
            }
            if appetite.is_exact || is_rationed {
                end = end.min(wanted.end);
            }
            let parts = self.available(start..end.min(self.window_end()));
            let mut parts =
                (parts.take_while(|it| is_rationed || !is_suspect(it.1, terms))).peekable();
            if parts.peek().is_none() {
                continue;
            } else if offer.bytes > appetite.bytes && !appetite.is_first {
                break;
            }
            appetite.bytes = appetite.bytes.saturating_sub(offer.bytes);
            appetite.is_first = false;
            grant.offers.push(place);
            for (offsets, deliveries) in parts {
                appetite.records -= offsets.end - offsets.start;
                grant.add(offsets, deliveries + 1, appetite.range_length);
            }
        }
        let until = now + terms.lock_duration;
        self.rewrite(grant.acquired.iter().map(|it| {
            let (holder, deliveries) = (holder.clone(), it.deliveries);
            let lock = Lock {
                holder,
                until,
                deliveries,
            };
            (it.offsets.clone(), State::Acquired(lock))
        }));
        grant
    }

    /// Each with its deliveries so far.
    fn available(&self, offsets: Range<Offset>) -> impl Iterator<Item = (Range<Offset>, u8)> {
        self.parts(offsets)
            .filter_map(|(offsets, state)| match state {
                State::Available { deliveries } => Some((offsets, *deliveries)),
                State::Acquired(_) | State::Done => None,
            })
    }
}

impl Grant {
    fn add(&mut self, offsets: Range<Offset>, deliveries: u8, range_length: i64) {
        match self.acquired.last_mut() {
            Some(last)
                if (last.offsets.end, last.deliveries) == (offsets.start, deliveries)
                    && last.offsets.end - last.offsets.start < range_length =>
            {
                last.offsets.end = offsets.end;
            }
            _ => self.acquired.push(Acquired {
                offsets,
                deliveries,
            }),
        }
    }
}

/// From half of its deliveries on.
fn suspect_from(terms: &ShareTerms) -> u8 {
    terms.delivery_limit.div_ceil(2).max(2)
}

fn is_suspect(deliveries: u8, terms: &ShareTerms) -> bool {
    deliveries >= suspect_from(terms)
}

/// How many of so many suspects come together.
fn ration(count: i64, deliveries: u8, terms: &ShareTerms) -> Option<i64> {
    let halvings = deliveries.checked_sub(suspect_from(terms))? + 1;
    let is_last = deliveries + 1 >= terms.delivery_limit;
    Some(if is_last {
        1
    } else {
        (count >> halvings).max(1)
    })
}
