//! Which of a partition's records a share group has finished with, and who holds the others (KIP-932).
//!
//! It runs on the partition's leader. Locks live only here. What must outlive the leader is its
//! [`Progress`], which the group's coordinator keeps.

mod acknowledge;
mod acquire;
mod progress;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use doppel_cluster::ShareTerms;
use doppel_runtime::Offset;
use doppel_runtime::limits::SHARE_WINDOW_OFFSETS;

pub use self::acknowledge::{Acknowledgement, Acknowledgements};
pub use self::acquire::{Acquired, Appetite, Grant, Offer};
pub use self::progress::Progress;
pub(crate) use self::progress::Runs;

/// A member, in one of its sessions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub member: Arc<str>,
    pub session: u64,
}

pub struct SharePartition {
    /// All before it is done.
    start: Offset,
    /// They follow each other from the start, and no two neighbours are alike. The first is not done, and
    /// the last is not fresh. All after them is fresh.
    spans: Vec<Span>,
    news: News,
}

/// What has happened since the last [`SharePartition::take_news`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct News {
    /// The [`Progress`] may differ.
    pub has_progressed: bool,
    /// There may be records for a member that found none.
    pub has_freed: bool,
}

#[derive(Clone, Debug)]
struct Span {
    end: Offset,
    state: State,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum State {
    Available {
        deliveries: u8,
    },
    Acquired(Lock),
    /// Accepted, rejected or given up on, or there is no record to deliver.
    Done,
}

const FRESH: State = State::Available { deliveries: 0 };

#[derive(Clone, Debug, PartialEq, Eq)]
struct Lock {
    holder: Holder,
    until: Instant,
    /// With this one.
    deliveries: u8,
}

impl Lock {
    fn released(&self, terms: &ShareTerms) -> State {
        match self.deliveries {
            deliveries if deliveries < terms.delivery_limit => State::Available { deliveries },
            _ => State::Done,
        }
    }
}

impl SharePartition {
    pub fn start(&self) -> Offset {
        self.start
    }

    pub fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    /// When the first lock runs out.
    pub fn next_expiry(&self) -> Option<Instant> {
        self.locks().map(|(_, lock)| lock.until).min()
    }

    pub fn expire(&mut self, now: Instant, terms: &ShareTerms) {
        self.release_where(|lock| lock.until <= now, terms);
    }

    /// Each counts as a delivery that has failed.
    pub fn release(&mut self, is_leaving: impl Fn(&Holder) -> bool, terms: &ShareTerms) {
        self.release_where(|lock| is_leaving(&lock.holder), terms);
    }

    /// Retention has removed what is before `log_start`. A member that holds some of it can still acknowledge it.
    pub fn skip_to(&mut self, log_start: Offset) {
        if log_start > self.start {
            self.rewrite([(self.start..log_start, State::Done)]);
        }
    }

    fn release_where(&mut self, ends: impl Fn(&Lock) -> bool, terms: &ShareTerms) {
        let ended = self.locks().filter(|(_, lock)| ends(lock));
        let changes = Vec::from_iter(ended.map(|(offsets, lock)| (offsets, lock.released(terms))));
        self.rewrite(changes);
    }

    fn end(&self) -> Offset {
        self.spans.last().map_or(self.start, |span| span.end)
    }

    fn window_end(&self) -> Offset {
        self.start + i64::from(SHARE_WINDOW_OFFSETS)
    }

    fn locks(&self) -> impl Iterator<Item = (Range<Offset>, &Lock)> {
        let parts = self.parts(self.start..self.end());
        parts.filter_map(|(offsets, state)| match state {
            State::Acquired(lock) => Some((offsets, lock)),
            State::Available { .. } | State::Done => None,
        })
    }

    /// The states of those of `offsets` that are not before the start.
    fn parts(&self, offsets: Range<Offset>) -> impl Iterator<Item = (Range<Offset>, &State)> {
        let mut at = offsets.start.max(self.start);
        let spans = &self.spans[self.spans.partition_point(|span| span.end <= at)..];
        let ends = spans.iter().map(|span| (span.end, &span.state));
        ends.chain([(offsets.end, &FRESH)])
            .map_while(move |(end, state)| {
                let part = at..end.min(offsets.end);
                at = at.max(part.end);
                (!part.is_empty()).then_some((part, state))
            })
    }

    /// The ranges ascend, and do not overlap. It takes one pass, however many there are.
    fn rewrite(&mut self, changes: impl IntoIterator<Item = (Range<Offset>, State)>) {
        let mut changes = changes.into_iter().peekable();
        if changes.peek().is_none() {
            return;
        }
        let (mut new, mut at) = (Self::at(self.start), self.start);
        for (offsets, state) in changes {
            new.extend(self.parts(at..offsets.start));
            if offsets.end > at {
                self.news.has_progressed |= !matches!(state, State::Acquired(_));
                self.news.has_freed |= matches!(state, State::Available { .. });
                new.push(offsets.end, state);
                at = offsets.end;
            }
        }
        new.extend(self.parts(at..self.end()));
        // Only holes and markers are known further on, and a later read finds those again.
        let window_end = new.window_end();
        if let Some(last) = new.spans.iter().position(|span| span.end >= window_end) {
            new.spans.truncate(last + 1);
            new.spans[last].end = window_end;
        }
        new.spans.pop_if(|span| span.state == FRESH);
        self.news.has_freed |= new.start > self.start;
        (self.start, self.spans) = (new.start, new.spans);
    }

    fn at(start: Offset) -> Self {
        Self {
            start,
            spans: Vec::new(),
            news: News::default(),
        }
    }

    fn extend<'a>(&mut self, parts: impl Iterator<Item = (Range<Offset>, &'a State)>) {
        parts.for_each(|(offsets, state)| self.push(offsets.end, state.clone()));
    }

    fn push(&mut self, end: Offset, state: State) {
        match self.spans.last_mut() {
            None if state == State::Done => self.start = end,
            Some(last) if last.state == state => last.end = end,
            _ => self.spans.push(Span { end, state }),
        }
    }
}
