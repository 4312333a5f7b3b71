//! How many members have each of something.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::contract::java_hash;

pub(super) struct Tally<K>(BTreeMap<K, usize>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Clone> Tally<K> {
    pub fn add<'a>(&'a mut self, keys: impl IntoIterator<Item = &'a K>) {
        for key in keys {
            *self.0.entry(key.clone()).or_default() += 1;
        }
    }

    pub fn subtract<'a>(&'a mut self, keys: impl IntoIterator<Item = &'a K>) {
        for key in keys {
            match self.0.get_mut(key).expect("it was added") {
                1 => drop(self.0.remove(key)),
                count => *count -= 1,
            }
        }
    }

    pub fn count<Q: Ord + ?Sized>(&self, key: &Q) -> usize
    where
        K: Borrow<Q>,
    {
        self.0.get(key).copied().unwrap_or(0)
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &K> {
        self.0.keys()
    }

    pub fn all_are(&self, count: usize) -> bool {
        self.0.values().all(|&it| it == count)
    }
}

impl<K: Borrow<str>> Tally<K> {
    /// The key with the highest count.
    pub fn winner(&self) -> Option<&K> {
        let rank = |(key, count): &(&K, &usize)| {
            (Reverse(**count), java_bucket((*key).borrow(), self.0.len()))
        };
        self.0.iter().min_by_key(rank).map(|(key, _)| key)
    }
}

/// Where a key comes in a Java hash map of `size` keys. Kafka settles ties in that order, and
/// following it keeps a group on the assignor that it had there.
pub(super) fn java_bucket(key: &str, size: usize) -> usize {
    let hash = java_hash(key) as u32;
    let buckets = (size * 4).div_ceil(3).next_power_of_two().max(16);
    (hash ^ hash >> 16) as usize % buckets
}
