use doppel_cluster::Assignor;
use doppel_runtime::{PartitionId, TopicId};

use crate::group::assignor::{Assignment, Subscriber, Topic, assign, simple};

/// Members, each with the places of its topics and with what it was last given.
struct Group {
    topics: Vec<Topic>,
    members: Vec<(String, Vec<usize>, Assignment)>,
}

impl Group {
    fn random(rng: &mut fastrand::Rng, are_alike: bool) -> Self {
        let topic = |number| Topic {
            id: TopicId::from([number; 16]),
            partitions: rng.i32(1..30),
        };
        let topics = Vec::from_iter((0..5).map(topic));
        let members = vec![("all".to_owned(), Vec::from_iter(0..5), Assignment::new())];
        let mut group = Self { topics, members };
        (0..rng.u8(..12)).for_each(|_| group.add(rng, are_alike));
        group
    }

    fn add(&mut self, rng: &mut fastrand::Rng, are_alike: bool) {
        let topics = (0..self.topics.len())
            .filter(|_| are_alike || rng.bool())
            .collect();
        self.members
            .push((rng.u64(..).to_string(), topics, Assignment::new()));
    }

    fn subscribers(&self) -> Vec<Subscriber<'_>> {
        let members = self.members.iter();
        Vec::from_iter(members.map(|(id, topics, previous)| Subscriber {
            id,
            instance_id: None,
            topics: topics.as_slice().into(),
            previous,
        }))
    }

    /// Checks that each partition has a reader, and each member a partition of its own topics. Says how many
    /// partitions members have lost.
    fn share_out(&mut self) -> usize {
        let assignments = simple::assign(&self.topics, &self.subscribers());
        let (mut all, mut lost) = (Assignment::new(), 0);
        for ((_, topics, previous), assignment) in self.members.iter_mut().zip(assignments) {
            assert_eq!(assignment.is_empty(), topics.is_empty());
            let is_own =
                |it: &PartitionId| topics.iter().any(|&own| self.topics[own].id == it.topic);
            assert!(assignment.iter().all(is_own));
            all.extend(&assignment);
            lost += previous.difference(&assignment).count();
            *previous = assignment;
        }
        let partitions = self.topics.iter().map(|it| it.partitions as usize);
        assert_eq!(all.len(), partitions.sum::<usize>());
        lost
    }

    /// Checks that each partition has one owner, a subscriber. Says how many have changed owners.
    fn assign(&mut self, assignor: Assignor) -> usize {
        let assignments = assign(assignor, &self.topics, &self.subscribers());
        let (mut all, mut moved) = (Assignment::new(), 0);
        for ((_, topics, previous), assignment) in self.members.iter_mut().zip(assignments) {
            for partition @ PartitionId { topic, index } in &assignment {
                let mut own = topics.iter().map(|&place| &self.topics[place]);
                assert!(own.any(|it| it.id == *topic && (0..it.partitions).contains(index)));
                assert!(all.insert(*partition));
            }
            moved += previous.difference(&assignment).count();
            *previous = assignment;
        }
        assert_eq!(
            all.len() as i32,
            self.topics.iter().map(|it| it.partitions).sum::<i32>()
        );
        moved
    }

    /// No partition could go to a subscriber that has two fewer than its owner.
    fn is_even(&self) -> bool {
        self.members.iter().all(|(_, _, held)| {
            let mut idler = self
                .members
                .iter()
                .filter(|(_, _, other)| other.len() + 1 < held.len());
            idler.all(|(_, topics, _)| {
                let mut wanted = topics.iter().map(|&place| self.topics[place].id);
                wanted.all(|id| held.iter().all(|it| it.topic != id))
            })
        })
    }
}

#[test]
fn uniform_is_even_and_moves_nothing_without_a_reason() {
    for seed in 0..400 {
        let (rng, are_alike) = (&mut fastrand::Rng::with_seed(seed), seed % 2 == 0);
        let mut group = Group::random(rng, are_alike);
        group.assign(Assignor::Uniform);
        assert!(group.is_even(), "seed {seed}");
        assert_eq!(group.assign(Assignor::Uniform), 0, "seed {seed}");

        group.add(rng, are_alike);
        let moved = group.assign(Assignor::Uniform);
        assert!(group.is_even(), "seed {seed}");
        let (_, _, newcomer) = group.members.pop().unwrap();
        assert!(!are_alike || moved == newcomer.len(), "seed {seed}");
        let moved = group.assign(Assignor::Uniform);
        assert!(group.is_even() && (!are_alike || moved == 0), "seed {seed}");
    }
}

#[test]
fn range_cuts_topics_of_one_size_alike() {
    for seed in 0..200 {
        let (rng, are_alike) = (&mut fastrand::Rng::with_seed(seed), seed % 2 == 0);
        let mut group = Group::random(rng, are_alike);
        group.topics[1].partitions = group.topics[0].partitions;
        group.assign(Assignor::Range);
        for (_, _, held) in group.members.iter().filter(|_| are_alike) {
            let [left, right] = [0, 1].map(|place| {
                let own = held.iter().filter(|it| it.topic == group.topics[place].id);
                Vec::from_iter(own.map(|it| it.index))
            });
            assert!(
                left == right && left.is_sorted_by(|a, b| a + 1 == *b),
                "seed {seed}"
            );
            let share = group.topics[0].partitions as usize / group.members.len();
            assert!((share..=share + 1).contains(&left.len()), "seed {seed}");
        }
    }
}

#[test]
fn simple_leaves_no_partition_unread_and_no_member_idle() {
    for seed in 0..400 {
        let (rng, are_alike) = (&mut fastrand::Rng::with_seed(seed), seed % 2 == 0);
        let mut group = Group::random(rng, are_alike);
        if seed % 4 < 2 {
            (group.topics.iter_mut()).for_each(|it| it.partitions = rng.i32(1..3));
        }
        for _ in 0..20 {
            group.share_out();
            let counts = Vec::from_iter(group.members.iter().map(|it| it.2.len()));
            let spread = counts.iter().max().unwrap() - counts.iter().min().unwrap();
            assert!(!are_alike || spread <= 1, "seed {seed}: {counts:?}");
            assert_eq!(group.share_out(), 0, "seed {seed}");
            match rng.u8(..3) {
                0 if group.members.len() > 1 => _ = group.members.remove(1),
                _ => group.add(rng, are_alike),
            }
        }
    }
}
