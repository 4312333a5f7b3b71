//! How far a replicated log is committed, and the last stable offset as of there. A log without other
//! replicas commits what is readable, and keeps nothing here.
//!
//! The checkpoint is part of the log's synced point. Nothing waits for it, since a high watermark that is
//! too low only hides records until the replicas have met again.

use std::collections::VecDeque;
use std::rc::Rc;

use doppel_runtime::Offset;
use doppel_runtime::limits::UNREPLICATED_MARKERS;

use super::{Log, State};
use crate::journal::SyncedPoint;

#[derive(Default)]
pub(super) struct Watermark {
    is_held: bool,
    /// A follower may have been told of one past its end.
    offset: Offset,
    /// The last stable offset stays at the first of a pair until the high watermark reaches the second.
    /// Ascending in both.
    unstable: VecDeque<(Offset, Offset)>,
    era: u32,
    awaits_checkpoint: bool,
}

impl Watermark {
    pub(super) fn high(&self, state: &State) -> Offset {
        match self.is_held {
            true => self.offset.min(state.readable.end).max(state.summary.start),
            false => state.readable.end,
        }
    }

    pub(super) fn last_stable(&self, state: &State) -> Offset {
        let high = self.high(state);
        let held = self.unstable.iter().find(|it| it.1 > high);
        let stable = held.map_or(high, |it| it.0.min(high));
        (stable.min(state.readable.last_stable)).max(state.summary.start)
    }

    /// For a control batch, the last of the log, before which the last stable offset was `stable`. Only the
    /// end of the oldest transaction matters, since that one outlasts any younger that has ended.
    pub(super) fn note_marker(&mut self, stable: Offset, state: &State) {
        let summary = &state.summary;
        if self.is_held && summary.producers.last_stable(summary.end) != stable {
            let is_full = self.unstable.len() >= UNREPLICATED_MARKERS;
            match self.unstable.back_mut().filter(|_| is_full) {
                Some(last) => last.1 = summary.end,
                None => self.unstable.push_back((stable, summary.end)),
            }
        }
    }

    /// Any transaction may have ended after `offset`, so `stable` lasts until all of the log is committed.
    fn hold(&mut self, offset: Offset, stable: Offset, state: &State) {
        let end = state.summary.end;
        (self.is_held, self.offset, self.era) = (true, offset, state.history.era);
        self.unstable = VecDeque::from_iter((offset < end).then_some((stable, end)));
    }

    pub(super) fn follow(&mut self, state: &State) {
        if !self.is_held {
            return;
        }
        if self.era != state.history.era {
            let high = self.offset.min(state.summary.end);
            let held = self.unstable.iter().find(|it| it.1 > high);
            self.hold(high, held.map_or(high, |it| it.0.min(high)), state);
        }
        let high = self.high(state);
        while self.unstable.pop_front_if(|it| it.1 <= high).is_some() {}
    }
}

impl Log {
    /// Every in-sync replica has what is before this.
    pub fn high_watermark(&self) -> Offset {
        self.watermark.borrow().high(&self.state.borrow())
    }

    /// Every transaction that starts before this has its marker before the high watermark.
    pub fn last_stable_offset(&self) -> Offset {
        self.watermark.borrow().last_stable(&self.state.borrow())
    }

    /// Whether the high watermark moves only when it is told to.
    pub fn is_replicated(&self) -> bool {
        self.watermark.borrow().is_held
    }

    /// For a log that has just been opened, and may have other replicas: holds the high watermark where its
    /// checkpoint has it.
    pub fn restore_high_watermark(&self) {
        let state = &*self.state.borrow();
        let (high, stable) = state.durable.committed;
        (self.watermark.borrow_mut()).hold(high.min(state.summary.end), stable, state);
    }

    /// Holds the high watermark where it is, or lets it go with the readable end.
    pub fn set_replicated(&self, is_replicated: bool) {
        let (state, watermark) = (&*self.state.borrow(), &mut *self.watermark.borrow_mut());
        match (is_replicated, watermark.is_held) {
            (true, true) => watermark.offset = watermark.offset.min(state.summary.end),
            (true, false) => watermark.hold(state.readable.end, state.readable.last_stable, state),
            (false, _) => *watermark = Watermark::default(),
        }
    }

    /// The listener is not told. Past the log's end, it takes effect as the log grows.
    pub fn raise_high_watermark(&self, offset: Offset) {
        let watermark = &mut *self.watermark.borrow_mut();
        if offset > watermark.offset {
            watermark.offset = offset;
            watermark.follow(&self.state.borrow());
        }
    }

    /// Has the store's next tick checkpoint the high watermark.
    pub fn expect_checkpoint(self: &Rc<Self>) {
        if !std::mem::replace(&mut self.watermark.borrow_mut().awaits_checkpoint, true) {
            (self.store.uncheckpointed.borrow_mut()).push(Rc::downgrade(self));
        }
    }

    /// Gives the journal the high watermark, as far as the log is durable: what follows may be lost, and
    /// other records may take its offsets.
    pub fn checkpoint_high_watermark(self: &Rc<Self>) {
        self.watermark.borrow_mut().awaits_checkpoint = false;
        if !self.is_replicated() || self.check_writable().is_err() {
            return;
        }
        let (high, durable) = (self.high_watermark(), self.durable_point());
        let stable = self.last_stable_offset();
        let mut point = durable;
        point.raise(SyncedPoint {
            committed: (high.min(durable.end), stable.min(durable.end)),
            ..durable
        });
        if point != durable {
            self.store.journal.push_synced(self, point);
            self.state.borrow_mut().durable = point;
        }
        if high > durable.end {
            self.expect_checkpoint();
        }
    }

    pub(crate) fn durable_point(&self) -> SyncedPoint {
        self.state.borrow().durable
    }

    /// Where the durable part of the log ends, and how often the log has been cut.
    pub fn durable_end_and_era(&self) -> (Offset, u32) {
        let state = self.state.borrow();
        (state.durable.end, state.history.era)
    }
}
