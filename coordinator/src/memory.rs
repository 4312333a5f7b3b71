//! What the coordinators of one kind may hold, each and together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The bytes that a node's coordinators of one kind hold, on whichever shards they are.
#[derive(Clone, Default)]
pub struct Memory(Arc<AtomicUsize>);

impl Memory {
    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }
}

/// One coordinator's part, which it gives back when it is dropped.
pub(crate) struct Share {
    node: Memory,
    node_limit: usize,
    own_limit: usize,
    bytes: usize,
}

impl Share {
    pub(crate) fn new(node: Memory, node_limit: usize, own_limit: usize) -> Self {
        Self {
            node,
            node_limit,
            own_limit,
            bytes: 0,
        }
    }

    /// It never refuses, since what the log has must be loaded whatever the limits are.
    pub(crate) fn replace(&mut self, old_bytes: usize, new_bytes: usize) {
        if old_bytes != new_bytes {
            self.bytes = self.bytes - old_bytes + new_bytes;
            self.node
                .0
                .fetch_add(new_bytes.wrapping_sub(old_bytes), Relaxed);
        }
    }

    /// For a group or a transactional ID that the coordinator has.
    pub(crate) fn room(&self) -> usize {
        self.room_within(|limit| limit)
    }

    /// The last eighth is kept back, so that a flood of new IDs stops no running application.
    pub(crate) fn room_for_newcomer(&self) -> usize {
        self.room_within(|limit| limit - limit / 8)
    }

    fn room_within(&self, part_of: fn(usize) -> usize) -> usize {
        let on_node = part_of(self.node_limit).saturating_sub(self.node.0.load(Relaxed));
        on_node.min(part_of(self.own_limit).saturating_sub(self.bytes))
    }

    #[cfg(test)]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.replace(self.bytes, 0);
    }
}

#[test]
fn a_share_has_the_room_of_its_tighter_limit_and_gives_back_what_it_held() {
    let node = Memory::default();
    let [mut first, mut second] = [(); 2].map(|()| Share::new(node.clone(), 1600, 800));
    first.replace(0, 750);
    assert_eq!((first.room(), first.room_for_newcomer()), (50, 0));
    assert_eq!((second.room(), second.room_for_newcomer()), (800, 650));
    first.replace(750, 2000);
    second.replace(0, 100);
    assert_eq!(second.room(), 0);
    drop(first);
    assert_eq!((second.room(), second.room_for_newcomer()), (700, 600));
}
