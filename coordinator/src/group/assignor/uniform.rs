//! Evens out the members' numbers of partitions, and within that moves as few as it can.

use std::collections::{BTreeMap, BTreeSet};

use super::{Assignment, Subscriber, Topic, subscribers};
use crate::group::tally::java_bucket;

/// Each pass over the topics makes unequal subscriptions more even, and few are needed.
const PASSES: usize = 32;

pub(super) fn assign(topics: &[Topic], members: &[Subscriber]) -> Vec<Assignment> {
    let mut order = Vec::from_iter(0..members.len());
    order.sort_by_cached_key(|&member| java_bucket(members[member].id, members.len()));
    let mut deal = Deal::as_before(topics, members);
    if members.iter().all(|it| it.topics.len() == topics.len()) {
        deal.fill_quotas(&order);
    } else {
        deal.level(&subscribers(topics, members, &order));
    }
    let mut assignments = vec![Assignment::new(); members.len()];
    for (topic, owners) in topics.iter().zip(deal.owners) {
        for (index, owner) in (0..).zip(owners) {
            assignments[owner.expect("all are dealt")].insert(topic.partition(index));
        }
    }
    assignments
}

struct Deal {
    /// By topic and partition.
    owners: Vec<Vec<Option<usize>>>,
    /// By member.
    loads: Vec<usize>,
}

impl Deal {
    /// Each member has what it had, if that still exists and it still subscribes.
    fn as_before(topics: &[Topic], members: &[Subscriber]) -> Self {
        let places = BTreeMap::from_iter(topics.iter().map(|it| it.id).zip(0..));
        let unowned = |topic: &Topic| vec![None; topic.partitions as usize];
        let mut deal = Self {
            owners: topics.iter().map(unowned).collect(),
            loads: vec![0; members.len()],
        };
        for (place, member) in members.iter().enumerate() {
            for partition in member.previous {
                if let Some(topic) = places.get(&partition.topic)
                    && member.topics.binary_search(topic).is_ok()
                    && let Some(None) = deal.owners[*topic].get(partition.index as usize)
                {
                    deal.give(*topic, partition.index as usize, place);
                }
            }
        }
        deal
    }

    fn give(&mut self, topic: usize, index: usize, member: usize) {
        if let Some(old) = self.owners[topic][index].replace(member) {
            self.loads[old] -= 1;
        }
        self.loads[member] += 1;
    }

    /// For members that all subscribe to everything. What does not divide evenly goes first to those
    /// that hold it already, and else to the last.
    fn fill_quotas(&mut self, order: &[usize]) {
        let total: usize = self.owners.iter().map(Vec::len).sum();
        let Some(least) = total.checked_div(order.len()) else {
            return;
        };
        let (mut quotas, mut spare) = (vec![least; order.len()], total % order.len());
        for (rank, &member) in order.iter().enumerate() {
            if spare > 0 && (self.loads[member] > least || order.len() - rank <= spare) {
                (quotas[member], spare) = (least + 1, spare - 1);
            }
        }
        let (mut unowned, mut surplus) = (Vec::new(), Vec::new());
        for (topic, owners) in self.owners.iter().enumerate() {
            for (index, owner) in owners.iter().enumerate() {
                match *owner {
                    None => unowned.push((topic, index)),
                    Some(member) if quotas[member] == 0 => surplus.push((topic, index)),
                    Some(member) => quotas[member] -= 1,
                }
            }
        }
        let takers = order.iter();
        let takers = takers.flat_map(|&member| std::iter::repeat_n(member, quotas[member]));
        for ((topic, index), member) in unowned.into_iter().chain(surplus).zip(takers) {
            self.give(topic, index, member);
        }
    }

    /// For any subscriptions. The topics with the fewest subscribers leave least choice, and go first.
    fn level(&mut self, subscribers: &[Vec<usize>]) {
        let mut topics = Vec::from_iter(0..subscribers.len());
        topics.sort_by_key(|&topic| subscribers[topic].len());
        for &topic in &topics {
            self.deal_unowned(topic, &subscribers[topic]);
        }
        for _ in 0..PASSES {
            let moves = topics.iter().map(|&it| self.even_out(it, &subscribers[it]));
            if moves.sum::<usize>() == 0 {
                break;
            }
        }
    }

    fn by_load<'a>(
        &self,
        members: impl IntoIterator<Item = &'a usize>,
    ) -> BTreeSet<(usize, usize)> {
        let members = members.into_iter();
        members.map(|&it| (self.loads[it], it)).collect()
    }

    fn deal_unowned(&mut self, topic: usize, subscribers: &[usize]) {
        let mut takers = self.by_load(subscribers);
        for index in 0..self.owners[topic].len() {
            if self.owners[topic][index].is_none() {
                let (load, member) = takers.pop_first().expect("the topic has a subscriber");
                self.give(topic, index, member);
                takers.insert((load + 1, member));
            }
        }
    }

    /// Moves partitions from the busiest owners to the idlest subscribers, and says how many.
    fn even_out(&mut self, topic: usize, subscribers: &[usize]) -> usize {
        let mut held = BTreeMap::<usize, Vec<usize>>::new();
        for (index, owner) in self.owners[topic].iter().flatten().enumerate() {
            held.entry(*owner).or_default().push(index);
        }
        let (mut givers, mut takers) = (self.by_load(held.keys()), self.by_load(subscribers));
        let mut moves = 0;
        while let Some(((most, giver), (least, taker))) = givers.pop_last().zip(takers.pop_first())
            && most > least + 1
        {
            let own = held.get_mut(&giver).expect("it is an owner");
            self.give(topic, own.pop().expect("it has some left"), taker);
            if !own.is_empty() {
                givers.insert((most - 1, giver));
            }
            takers.remove(&(most, giver));
            takers.extend([(most - 1, giver), (least + 1, taker)]);
            moves += 1;
        }
        moves
    }
}
