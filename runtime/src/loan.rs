//! Shows a shard's frozen buffers to other threads as `Bytes`, without a copy.
//!
//! A buffer is `!Send`, so its owner keeps it in a table while a pointer travels. Dropping the
//! last `Bytes` sends the table slot home.

use std::ops::Range;

use bytes::Bytes;

use crate::Frozen;
use crate::limits::BLOCK_BYTES;

pub(crate) struct Loans {
    cap_bytes: usize,
    lent_bytes: usize,
    slots: Vec<Option<Frozen>>,
    free_slots: Vec<usize>,
    /// Holds at most one message for each loan, and the cap bounds those.
    home: flume::Sender<usize>,
    returned: flume::Receiver<usize>,
}

impl Loans {
    pub(crate) fn new(cap_bytes: usize) -> Self {
        let (home, returned) = flume::unbounded();
        Self {
            cap_bytes,
            lent_bytes: 0,
            slots: Vec::new(),
            free_slots: Vec::new(),
            home,
            returned,
        }
    }

    pub(crate) fn lend(&mut self, buffer: &Frozen, range: Range<usize>) -> Bytes {
        self.collect();
        let bytes = &buffer[range];
        if bytes.len() < BLOCK_BYTES || self.lent_bytes + buffer.footprint() > self.cap_bytes {
            return Bytes::copy_from_slice(bytes);
        }
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(buffer.clone());
        self.lent_bytes += buffer.footprint();
        Bytes::from_owner(Loan {
            bytes,
            slot,
            home: self.home.clone(),
        })
    }

    pub(crate) fn collect(&mut self) {
        if self.lent_bytes == 0 {
            return;
        }
        for slot in self.returned.try_iter() {
            let buffer = self.slots[slot].take().expect("a loan comes home once");
            self.lent_bytes -= buffer.footprint();
            self.free_slots.push(slot);
        }
    }
}

impl Drop for Loans {
    fn drop(&mut self) {
        self.collect();
        // Another thread may still read these, so they must outlive the shard.
        self.slots.drain(..).for_each(std::mem::forget);
    }
}

struct Loan {
    bytes: *const [u8],
    slot: usize,
    home: flume::Sender<usize>,
}

// SAFETY: a loan only reads bytes that never change, and touches none of the buffer's
// thread-local bookkeeping.
unsafe impl Send for Loan {}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `Loans` keeps the `Frozen` until this loan's drop has sent its slot home, and
        // leaks it if the table goes first. A `Frozen` never changes or moves its bytes.
        unsafe { &*self.bytes }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // With the table gone the buffer has been leaked, and there is nothing to return.
        let _ = self.home.send(self.slot);
    }
}
