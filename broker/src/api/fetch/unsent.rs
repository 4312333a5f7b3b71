//! Bounds the records that a shard has read for its connections and not yet sent.
//!
//! A fetch never waits for room, since then stalled consumers would hold up the others. The fuller
//! the shard is, the smaller its responses are. Followers have room of their own, so that consumers
//! cannot slow replication.

use std::cell::Cell;
use std::rc::Rc;

use doppel_runtime::limits::{LEAST_FETCH_BYTES, UNSENT_BYTES};

#[derive(Default)]
pub(crate) struct Unsent([Rc<Cell<usize>>; 2]);

/// One response's part, until it is dropped.
pub(crate) struct Held {
    total: Rc<Cell<usize>>,
    bytes: usize,
}

impl Unsent {
    pub(in crate::api) fn hold(&self, is_member: bool) -> Held {
        let (total, bytes) = (self.0[usize::from(is_member)].clone(), 0);
        Held { total, bytes }
    }
}

impl Held {
    /// Takes as much of `wanted` as there is room for, in place of what it had, and says how much.
    pub(in crate::api) fn reserve(&mut self, wanted: usize) -> usize {
        let free = UNSENT_BYTES.saturating_sub(self.total.get() - self.bytes);
        self.set(wanted.min((free / 2).max(LEAST_FETCH_BYTES)));
        self.bytes
    }

    pub(in crate::api) fn set(&mut self, bytes: usize) {
        self.total.update(|total| total - self.bytes + bytes);
        self.bytes = bytes;
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[test]
fn what_is_unsent_fills_the_room_of_consumers_and_that_of_followers_apart() {
    let (unsent, mut stalled) = (Unsent::default(), Vec::new());
    for is_member in [false, true] {
        let sizes = (0..12).map(|_| stalled.push_mut(unsent.hold(is_member)).reserve(usize::MAX));
        let sizes = Vec::from_iter(sizes);
        assert_eq!(sizes[0], UNSENT_BYTES / 2);
        assert_eq!(sizes[..10].iter().sum::<usize>(), UNSENT_BYTES);
        assert_eq!(sizes[10..], [LEAST_FETCH_BYTES; 2]);
    }
    stalled.clear();
    assert_eq!(unsent.hold(false).reserve(usize::MAX), UNSENT_BYTES / 2);
}
