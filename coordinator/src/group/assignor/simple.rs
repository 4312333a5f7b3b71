//! For share groups. Every partition gets a member and every member a partition, and what a member had
//! stays with it where that is even enough.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use doppel_runtime::PartitionId;

use super::{Assignment, Subscriber, Topic, subscribers};

/// An assignment for each of `members`, in their order. Unless all subscribe alike, it deals topic by topic.
pub fn assign(topics: &[Topic], members: &[Subscriber]) -> Vec<Assignment> {
    let (mut assignments, all) = (
        vec![Assignment::new(); members.len()],
        Vec::from_iter(0..members.len()),
    );
    if members.iter().all(|it| it.topics.len() == topics.len()) {
        deal(topics, &all, members, &mut assignments);
    } else {
        for (topic, takers) in topics.chunks(1).zip(subscribers(topics, members, &all)) {
            deal(topic, &takers, members, &mut assignments);
        }
    }
    assignments
}

fn deal(
    topics: &[Topic],
    takers: &[usize],
    members: &[Subscriber],
    assignments: &mut [Assignment],
) {
    let partitions =
        (topics.iter()).flat_map(|it| (0..it.partitions).map(|index| it.partition(index)));
    let mut loads = BTreeMap::from_iter(partitions.map(|partition| (partition, 0)));
    let Some((&first, &last)) = loads.keys().next().zip(loads.keys().next_back()) else {
        return;
    };
    let sharing = takers.len().div_ceil(loads.len());
    let places = loads.len() * sharing;
    let previous = |member: usize| members[member].previous.range(first..=last);

    // What does not divide evenly goes to those that have most.
    let mut takers = takers.to_vec();
    takers.sort_by_cached_key(|&member| Reverse(previous(member).count()));
    let mut lacks = Vec::new();
    for (rank, &member) in takers.iter().enumerate() {
        let mut lack = places / takers.len() + usize::from(rank < places % takers.len());
        for partition in previous(member) {
            if let Some(load) = loads
                .get_mut(partition)
                .filter(|load| **load < sharing && lack > 0)
            {
                (*load, lack) = (*load + 1, lack - 1);
                assignments[member].insert(*partition);
            }
        }
        lacks.push((member, lack));
    }

    let open = loads.into_iter().filter(|(_, load)| *load < sharing);
    let mut open = BTreeSet::<(usize, PartitionId)>::from_iter(open.map(|(it, load)| (load, it)));
    for (member, lack) in lacks {
        for _ in 0..lack {
            // It can have all that are open only if partitions are shared, and then it is not idle.
            let Some(&(load, partition)) =
                open.iter().find(|it| !assignments[member].contains(&it.1))
            else {
                break;
            };
            open.remove(&(load, partition));
            open.extend((load + 1 < sharing).then_some((load + 1, partition)));
            assignments[member].insert(partition);
        }
    }
}
