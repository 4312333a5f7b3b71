//! Keeps a request that names one large thing many times from making a huge response.

use std::collections::BTreeSet;

use doppel_runtime::limits::REPEATED_ENTRIES;
use kafka_protocol::ResponseError;

pub(super) struct Repeats<K> {
    seen: BTreeSet<K>,
    entries: usize,
}

impl<K> Default for Repeats<K> {
    fn default() -> Self {
        let (seen, entries) = (BTreeSet::new(), 0);
        Self { seen, entries }
    }
}

impl<K: Ord> Repeats<K> {
    /// Notes an answer with so many entries, and fails if it is a repeat past the limit.
    pub(super) fn count(&mut self, key: K, entries: usize) -> Result<(), ResponseError> {
        if self.seen.insert(key) {
            return Ok(());
        }
        self.entries += entries;
        match self.entries > REPEATED_ENTRIES {
            true => Err(ResponseError::InvalidRequest),
            false => Ok(()),
        }
    }
}

#[test]
fn only_repeats_count_towards_the_limit() {
    let mut repeats = Repeats::default();
    let fits = [1, 1, 1, 2].map(|key| repeats.count(key, REPEATED_ENTRIES).is_ok());
    assert_eq!(fits, [true, true, false, true]);
}
