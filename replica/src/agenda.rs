//! The partitions of a shard whose leaders have something to watch the clock for. An idle one is not
//! among them.

use std::cell::RefCell;
use std::rc::Weak;
use std::time::Instant;

use doppel_cluster::IsrChange;

use crate::Partition;

/// It lists a partition at most once.
#[derive(Default)]
pub struct Agenda(RefCell<Vec<Weak<Partition>>>);

impl Agenda {
    pub(crate) fn add(&self, partition: Weak<Partition>) {
        self.0.borrow_mut().push(partition);
    }

    /// Looks for followers that lag, and gives the ISR changes whose outcome the metadata lacks.
    pub fn poll(&self, now: Instant) -> Vec<IsrChange> {
        let listed = self.0.take();
        let partitions = listed.iter().filter_map(Weak::upgrade);
        partitions.filter_map(|it| it.poll(now)).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }
}
