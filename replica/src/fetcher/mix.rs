//! Notices when one connection serves both a backlog and partitions that are live at their tail.
//!
//! A connection carries one response at a time, so a new record would wait behind up to
//! `fetch.response.max.bytes` of backlog. The fetcher's owner is told, and parts the two.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::{Fetcher, Report, Slot};

/// A partition counts as live for this long after it last took new records at its tail.
const LIVE: Duration = Duration::from_secs(10);
/// While one is live, a response may be twice the one before it, or this. So a backlog that turns up
/// is found out before it fills a large one.
const LEAST_RESPONSE_BYTES: usize = 1 << 20;
/// This many responses in a row that leave a partition behind are no mere burst.
const BACKLOG_RESPONSES: u32 = 3;

/// What a partition is to the others on its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Live,
    Backlog,
}

/// One partition's recent answers.
#[derive(Clone, Copy, Default)]
pub(super) struct History {
    has_caught_up: bool,
    is_behind: bool,
    live_at: Option<Instant>,
}

impl History {
    /// `None` for an idle partition, which is in nobody's way.
    pub(super) fn pace(self, now: Instant) -> Option<Pace> {
        let backlog = self.is_behind.then_some(Pace::Backlog);
        is_recent(self.live_at, now)
            .then_some(Pace::Live)
            .or(backlog)
    }
}

#[derive(Default)]
pub(super) struct Mix {
    live_at: Option<Instant>,
    last_response_bytes: usize,
    backlog_responses: u32,
    /// Of the response that is being read.
    bytes: usize,
    has_backlog: bool,
}

impl Mix {
    pub(super) fn response_bytes(&self, most: i32, now: Instant) -> i32 {
        let ramped = LEAST_RESPONSE_BYTES.max(2 * self.last_response_bytes);
        match is_recent(self.live_at, now) {
            true => ramped.min(most as usize) as i32,
            false => most,
        }
    }

    /// Notes one partition's part of a response.
    pub(super) fn note(
        &mut self,
        history: History,
        bytes: usize,
        is_behind: bool,
        now: Instant,
    ) -> History {
        self.bytes += bytes;
        self.has_backlog |= is_behind;
        let live_at = match (bytes, is_behind) {
            // Left out of a full response, which says nothing about the partition itself.
            (0, _) => history.live_at,
            (_, true) => None,
            (_, false) => history.has_caught_up.then_some(now),
        };
        self.live_at = self.live_at.max(live_at);
        History {
            has_caught_up: history.has_caught_up || !is_behind,
            is_behind,
            live_at,
        }
    }

    /// Notes the end of a response, and says whether the partitions may need parting.
    pub(super) fn answered(&mut self, now: Instant) -> bool {
        self.last_response_bytes = std::mem::take(&mut self.bytes);
        self.backlog_responses = match std::mem::take(&mut self.has_backlog) {
            true => self.backlog_responses.saturating_add(1),
            false => 0,
        };
        self.backlog_responses >= BACKLOG_RESPONSES && is_recent(self.live_at, now)
    }
}

impl Fetcher {
    pub(super) fn note_pace(&self, slot: &Slot, bytes: usize, now: Instant) {
        if let Some(heard) = slot.heard.get().filter(|heard| heard.is_current) {
            let (mix, is_behind) = (&mut *self.mix.borrow_mut(), heard.behind_since_ms.is_some());
            slot.history
                .update(|history| mix.note(history, bytes, is_behind, now));
            if slot.history.get().live_at == Some(now) {
                slot.assignment.log.store().note_live(bytes);
            }
        }
    }

    /// Call it after each response. A throttle takes turns between partitions by itself.
    pub(super) fn report_if_mixed(&self) {
        let now = Instant::now();
        // Followers are parted by whether they are in sync.
        let is_parted = self.allowance().is_limited() || self.options().follower.is_some();
        if !self.mix.borrow_mut().answered(now) || is_parted {
            return;
        }
        let paced = |slot: &Rc<Slot>| Some((slot.clone(), slot.history.get().pace(now)?));
        let slots = Vec::from_iter(self.slots.borrow().by_id.values().filter_map(paced));
        if slots.iter().any(|(_, pace)| *pace != slots[0].1) {
            slots
                .iter()
                .for_each(|(slot, pace)| slot.report(Report::Mixed(*pace)));
        }
    }
}

fn is_recent(at: Option<Instant>, now: Instant) -> bool {
    at.is_some_and(|at| now - at < LIVE)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOST: i32 = 50 << 20;

    #[test]
    fn a_catch_up_beside_idle_partitions_goes_at_full_size_to_its_end() {
        let (mut mix, now) = (Mix::default(), Instant::now());
        let idle = mix.note(History::default(), 0, false, now);
        let (mut quick, mut slow) = (History::default(), History::default());
        for response in 0..10 {
            assert_eq!(mix.response_bytes(MOST, now), MOST);
            if response < 5 {
                quick = mix.note(quick, 8 << 20, response < 4, now);
            }
            slow = mix.note(slow, 8 << 20, true, now);
            assert!(!mix.answered(now));
        }
        assert_eq!(
            [idle, quick, slow].map(|it| it.pace(now)),
            [None, None, Some(Pace::Backlog)]
        );
    }

    #[test]
    fn a_backlog_beside_a_live_partition_is_found_within_three_small_responses() {
        let (mut mix, now) = (Mix::default(), Instant::now());
        let (mut live, mut flooded) = (History::default(), History::default());
        for bytes in [0, 100] {
            (live, flooded) = (
                mix.note(live, bytes, false, now),
                mix.note(flooded, bytes, false, now),
            );
            assert!(!mix.answered(now));
        }
        let responses = [(); 3].map(|()| {
            let bytes = mix.response_bytes(MOST, now);
            flooded = mix.note(flooded, bytes as usize, true, now);
            live = mix.note(live, 0, true, now);
            (bytes >> 20, mix.answered(now))
        });
        assert_eq!(responses, [(1, false), (2, false), (4, true)]);
        assert_eq!(
            [live, flooded].map(|it| it.pace(now)),
            [Some(Pace::Live), Some(Pace::Backlog)]
        );
        assert_eq!(mix.response_bytes(MOST, now + LIVE), MOST);
    }
}
