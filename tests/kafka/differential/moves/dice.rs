//! The choices of one seed.

use std::cell::RefCell;
use std::collections::HashSet;

use serde_json::Value;

use super::super::compare::identity;

pub struct Dice(RefCell<fastrand::Rng>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(RefCell::new(fastrand::Rng::with_seed(seed)))
    }

    pub fn below(&self, bound: usize) -> usize {
        self.0.borrow_mut().usize(..bound)
    }

    pub fn up_to(&self, most: i64) -> i64 {
        self.0.borrow_mut().i64(0..=most.max(0))
    }

    pub fn one_in(&self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn flip(&self) -> bool {
        self.one_in(2)
    }

    /// Whether the next value is to be a wrong one.
    pub fn errs(&self) -> bool {
        self.one_in(14)
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// One entry of a JSON array.
    pub fn any(&self, choices: Value) -> Value {
        self.pick(choices.as_array().unwrap())
    }

    /// Mostly `right`, and now and then an entry of the array `wrong`.
    pub fn mostly(&self, right: impl Into<Value>, wrong: Value) -> Value {
        match self.errs() {
            true => self.any(wrong),
            false => right.into(),
        }
    }

    /// Up to three entries. Now and then there are none, or two about the same thing.
    pub fn some(&self, mut entry: impl FnMut() -> Value) -> Value {
        let count = if self.one_in(40) {
            0
        } else {
            self.pick(&[1, 1, 1, 2, 2, 3])
        };
        let (repeats, mut seen) = (self.errs(), HashSet::new());
        let entries = (0..count).map(|_| entry());
        // Kafka loses partitions, each API in its own way, if their topic has two entries.
        let lists = ["Partitions", "PartitionData", "PartitionIndexes"];
        let may_repeat = |it: &Value| repeats && lists.iter().all(|list| it.get(list).is_none());
        entries
            .filter(|it| seen.insert(identity(it)) || may_repeat(it))
            .collect()
    }

    pub fn distinct(&self, entry: impl FnMut() -> Value) -> Value {
        let mut entries = self.some(entry);
        keep_distinct(&mut entries);
        entries
    }

    /// Null one time in `count`.
    pub fn or_null(&self, count: usize, value: impl Into<Value>) -> Value {
        if self.one_in(count) {
            Value::Null
        } else {
            value.into()
        }
    }
}

pub fn keep_distinct(entries: &mut Value) {
    let (entries, mut seen) = (entries.as_array_mut().unwrap(), HashSet::new());
    entries.retain(|it| seen.insert(identity(it)));
}
