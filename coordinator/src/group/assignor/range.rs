//! Cuts each topic into one run of partitions for each subscriber. Topics of one size are cut alike,
//! which is what joins need.

use super::{Assignment, Subscriber, Topic, subscribers};

pub(super) fn assign(topics: &[Topic], members: &[Subscriber]) -> Vec<Assignment> {
    // Static members sort by what outlives a restart, and so keep their runs.
    let mut order = Vec::from_iter(0..members.len());
    order.sort_by_key(|&place| {
        let Subscriber {
            id, instance_id, ..
        } = members[place];
        (instance_id.is_none(), instance_id.unwrap_or(id))
    });
    let mut assignments = vec![Assignment::new(); members.len()];
    for (topic, subscribers) in topics.iter().zip(subscribers(topics, members, &order)) {
        let (mut start, count) = (0, subscribers.len() as i32);
        for (rank, member) in (0..topic.partitions).zip(subscribers) {
            let end = start + topic.partitions / count + i32::from(rank < topic.partitions % count);
            assignments[member].extend((start..end).map(|index| topic.partition(index)));
            start = end;
        }
    }
    assignments
}
