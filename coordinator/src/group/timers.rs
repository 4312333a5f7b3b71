//! The time-outs of all groups, in the order in which they fall due.

use std::collections::{BTreeMap, BTreeSet};

use super::context::Id;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// A classic group stops waiting for JoinGroup. It must sort first.
    Joins,
    /// A classic group stops waiting for SyncGroup.
    Syncs,
    /// A consumer group matches its regular expressions against the topics.
    Regexes,
    Session(Id),
    /// A consumer group's member has not given up its partitions or, if it is classic, rejoined.
    Rebalance(Id),
    /// A consumer group's classic member has not sent SyncGroup.
    Sync(Id),
}

#[derive(Default)]
pub(super) struct Timers {
    due_ms: BTreeMap<(Id, Timer), i64>,
    queue: BTreeSet<(i64, (Id, Timer))>,
}

impl Timers {
    pub fn set(&mut self, group: &Id, timer: Timer, due_ms: i64) {
        self.cancel(group, timer.clone());
        let key = (group.clone(), timer);
        self.due_ms.insert(key.clone(), due_ms);
        self.queue.insert((due_ms, key));
    }

    pub fn is_set(&self, group: &Id, timer: Timer) -> bool {
        self.due_ms.contains_key(&(group.clone(), timer))
    }

    pub fn cancel(&mut self, group: &Id, timer: Timer) {
        if let Some((key, due_ms)) = self.due_ms.remove_entry(&(group.clone(), timer)) {
            self.queue.remove(&(due_ms, key));
        }
    }

    pub fn cancel_all(&mut self, group: &Id) {
        let from_first = self.due_ms.range((group.clone(), Timer::Joins)..);
        let own = from_first.map_while(|((id, timer), _)| (id == group).then(|| timer.clone()));
        for timer in Vec::from_iter(own) {
            self.cancel(group, timer);
        }
    }

    pub fn shift(&mut self, by_ms: i64) {
        self.due_ms.values_mut().for_each(|due_ms| *due_ms += by_ms);
        self.queue = (self
            .due_ms
            .iter()
            .map(|(key, &due_ms)| (due_ms, key.clone())))
        .collect();
    }

    pub fn next_ms(&self) -> Option<i64> {
        self.queue.first().map(|(due_ms, _)| *due_ms)
    }

    pub fn pop_due(&mut self, now_ms: i64) -> Option<(Id, Timer)> {
        self.next_ms().filter(|&due_ms| due_ms <= now_ms)?;
        let (_, key) = self.queue.pop_first()?;
        self.due_ms.remove(&key);
        Some(key)
    }
}
