//! A shard's fixed share of memory for record bytes.
//!
//! glommio hands out the memory, but falls back to the heap in silence when it runs out, so the
//! count is kept here. Written buffers stay as the tail cache until their room is needed.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use crate::limits::BLOCK_BYTES;
use crate::loan::Loans;
use crate::{Buffer, Frozen, Signal};

#[derive(Default)]
struct Ledger {
    used: Cell<usize>,
    peak: Cell<usize>,
    /// Writes that hold buffers and will give them up with no help from any reader.
    draining: Cell<usize>,
    /// By an ordinary borrower, and by a privileged one.
    overdrawn: [Cell<bool>; 2],
    set_aside: Cell<usize>,
    changed: Signal,
}

/// A buffer's entry in the ledger.
pub struct Charge {
    ledger: Rc<Ledger>,
    bytes: usize,
}

impl Charge {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.ledger.used.update(|used| used - self.bytes);
        self.ledger.changed.raise();
    }
}

/// The buffer pool of the shard that made it.
pub struct Pool {
    capacity: usize,
    ledger: Rc<Ledger>,
    cache: RefCell<VecDeque<Frozen>>,
    loans: RefCell<Loans>,
}

impl Pool {
    pub fn new(capacity: usize) -> Rc<Self> {
        Rc::new(Self {
            capacity,
            ledger: Rc::default(),
            cache: RefCell::default(),
            // Stalled consumers must leave most of the pool to the fetchers.
            loans: RefCell::new(Loans::new(capacity / 4)),
        })
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// With the tail cache, which gives way when room is needed.
    pub fn used(&self) -> usize {
        self.ledger.used.get()
    }

    /// The most that was ever in use.
    pub fn peak(&self) -> usize {
        self.ledger.peak.get()
    }

    /// The way for one reader to take buffers.
    pub fn borrower(self: &Rc<Self>) -> Borrower {
        Borrower {
            pool: self.clone(),
            overdrawing: false,
            is_privileged: false,
        }
    }

    /// A buffer of at least `bytes`, even past the capacity. The caller has a bound of its own.
    pub fn take_now(&self, bytes: usize) -> Buffer {
        let bytes = bytes.next_multiple_of(BLOCK_BYTES);
        // The allocator underneath rounds up to a power of two.
        Buffer::pooled(bytes, self.charge(bytes.next_power_of_two()))
    }

    /// Counts memory that comes from the same arena by another way, as that of a disk read does.
    pub fn charge(&self, bytes: usize) -> Charge {
        self.make_room(bytes);
        let ledger = self.ledger.clone();
        ledger.used.update(|used| used + bytes);
        ledger.peak.update(|peak| peak.max(ledger.used.get()));
        Charge { ledger, bytes }
    }

    /// Leave to hold `bytes` for a while, for work that is faster with them and can do without. All
    /// such work gets half of the pool.
    pub fn set_aside(&self, bytes: usize) -> Option<SetAside> {
        let total = self.ledger.set_aside.get() + bytes;
        (total <= self.capacity / 2).then(|| {
            self.ledger.set_aside.set(total);
            let ledger = self.ledger.clone();
            SetAside { ledger, bytes }
        })
    }

    /// Notes that a write holds buffers, until the guard drops.
    pub fn draining(&self) -> Draining {
        self.ledger.draining.update(|writes| writes + 1);
        Draining(self.ledger.clone())
    }

    /// Keeps a written buffer until its room is needed.
    pub fn cache(&self, buffer: Frozen) {
        self.cache.borrow_mut().push_back(buffer);
        self.make_room(0);
        self.ledger.changed.raise();
    }

    /// Part of a buffer, for any thread: a loan while loans are few, and a copy otherwise.
    pub fn lend(&self, buffer: &Frozen, range: Range<usize>) -> Bytes {
        self.loans.borrow_mut().lend(buffer, range)
    }

    /// Takes back the loans that have ended. Taking a buffer does so too.
    pub fn collect_loans(&self) {
        self.loans.borrow_mut().collect();
    }

    fn make_room(&self, bytes: usize) -> bool {
        self.collect_loans();
        while self.ledger.used.get() + bytes > self.capacity {
            if self.cache.borrow_mut().pop_front().is_none() {
                return false;
            }
        }
        true
    }
}

/// Takes buffers for one reader, and makes it wait when the pool is empty.
///
/// Half-read batches could fill the pool and wait on each other for ever, and one batch may be
/// larger than the pool. So when no write is about to free anything, one borrower at a time may
/// overdraw. It must be dropped once its batch is whole.
pub struct Borrower {
    pool: Rc<Pool>,
    overdrawing: bool,
    is_privileged: bool,
}

impl Borrower {
    /// Lets it take a quarter more than the pool's capacity, which the others cannot touch, and overdraw
    /// beside them. So it never waits for their peers. Call it before the first [`Self::take`].
    pub fn privilege(&mut self) {
        self.is_privileged = true;
    }

    pub async fn take(&mut self, bytes: usize) -> Buffer {
        let footprint = bytes.next_multiple_of(BLOCK_BYTES).next_power_of_two();
        let ledger = &self.pool.ledger;
        let ceiling = self.pool.capacity + self.pool.capacity / 4;
        let granted = || {
            if self.pool.make_room(footprint)
                || (self.is_privileged && ledger.used.get() + footprint <= ceiling)
            {
                return true;
            }
            let stuck = ledger.draining.get() == 0;
            if stuck && !ledger.overdrawn[usize::from(self.is_privileged)].replace(true) {
                self.overdrawing = true;
            }
            stuck && self.overdrawing
        };
        ledger.changed.until(granted).await;
        self.pool.take_now(bytes)
    }
}

impl Drop for Borrower {
    fn drop(&mut self) {
        if self.overdrawing {
            self.pool.ledger.overdrawn[usize::from(self.is_privileged)].set(false);
            self.pool.ledger.changed.raise();
        }
    }
}

/// See [`Pool::set_aside`].
pub struct SetAside {
    ledger: Rc<Ledger>,
    bytes: usize,
}

impl Drop for SetAside {
    fn drop(&mut self) {
        self.ledger.set_aside.update(|total| total - self.bytes);
    }
}

/// See [`Pool::draining`].
pub struct Draining(Rc<Ledger>);

impl Drop for Draining {
    fn drop(&mut self) {
        self.0.draining.update(|writes| writes - 1);
        self.0.changed.raise();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::{ShardOptions, run_shard};

    const UNIT: usize = 64 * 1024;

    fn with_pool(test: impl FnOnce(Rc<Pool>)) {
        run_shard(ShardOptions::default(), async { test(Pool::new(4 * UNIT)) }).unwrap();
    }

    fn take(borrower: &mut Borrower) -> Option<Buffer> {
        borrower.take(UNIT).now_or_never()
    }

    #[test]
    fn the_oldest_cached_buffer_makes_room() {
        with_pool(|pool| {
            let cached: Vec<_> = (0..4)
                .map(|_| {
                    let buffer = pool.take_now(UNIT).freeze(UNIT);
                    pool.cache(buffer.clone());
                    buffer.downgrade()
                })
                .collect();
            let _taken = take(&mut pool.borrower()).unwrap();
            let kept: Vec<_> = cached.iter().map(|c| c.upgrade().is_some()).collect();
            assert_eq!(kept, [false, true, true, true]);
            assert_eq!(pool.peak(), pool.capacity());
        });
    }

    #[test]
    fn a_slow_disk_stops_readers() {
        with_pool(|pool| {
            let mut writing: Vec<_> = (0..4).map(|_| pool.take_now(UNIT)).collect();
            let _draining = pool.draining();
            let mut reader = pool.borrower();
            assert!(take(&mut reader).is_none());
            writing.pop();
            assert!(take(&mut reader).is_some());
        });
    }

    #[test]
    fn no_more_than_half_is_set_aside() {
        with_pool(|pool| {
            let mut shares = vec![pool.set_aside(UNIT).unwrap(), pool.set_aside(UNIT).unwrap()];
            assert!(pool.set_aside(1).is_none());
            shares.pop();
            assert!(pool.set_aside(UNIT).is_some());
        });
    }

    #[test]
    fn one_reader_at_a_time_overdraws() {
        with_pool(|pool| {
            let (mut first, mut second) = (pool.borrower(), pool.borrower());
            let _huge: Vec<_> = (0..9).map(|_| take(&mut first).unwrap()).collect();
            assert!(take(&mut second).is_none());
            drop(first);
            assert!(take(&mut second).is_some());
        });
    }

    #[test]
    fn a_privileged_reader_waits_for_the_disk_but_not_for_other_readers() {
        with_pool(|pool| {
            let (mut slow, mut follower) = (pool.borrower(), pool.borrower());
            follower.privilege();
            let mut held: Vec<_> = (0..4).map(|_| take(&mut slow).unwrap()).collect();
            let draining = pool.draining();
            assert!(take(&mut slow).is_none());
            held.push(take(&mut follower).unwrap());
            assert!(take(&mut follower).is_none());
            drop(draining);
            held.push(take(&mut slow).unwrap());
            assert!(take(&mut follower).is_some());
        });
    }

    #[test]
    fn loans_turn_into_copies_at_their_cap_and_come_home_from_other_threads() {
        with_pool(|pool| {
            let mut buffer = pool.take_now(UNIT);
            buffer.fill(7);
            let buffer = buffer.freeze(UNIT);
            let loan = pool.lend(&buffer, 0..UNIT);
            let copy = pool.lend(&buffer, 0..UNIT);
            assert_eq!(loan.as_ptr(), buffer.as_ptr());
            assert_ne!(copy.as_ptr(), buffer.as_ptr());

            let lent = buffer.downgrade();
            drop(buffer);
            pool.collect_loans();
            assert!(lent.upgrade().is_some());
            let reader = std::thread::spawn(move || assert_eq!(loan, copy));
            reader.join().unwrap();
            pool.collect_loans();
            assert!(lent.upgrade().is_none());
        });
    }
}
