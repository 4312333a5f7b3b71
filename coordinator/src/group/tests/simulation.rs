//! Consumers come, change and die while topics change, responses are lost, and the coordinator is
//! loaded again from a compacted log. No partition may ever have two readers, and once all is calm
//! each must have one.

use doppel_runtime::PartitionId;

use super::reader::{Phase, Reader};
use super::*;

const TOPICS: [&str; 4] = ["t", "u", "v", "w"];

struct Simulation {
    world: World,
    readers: [Option<Reader>; 6],
    seed: u64,
    /// Whether some readers speak the classic protocol.
    is_mixed: bool,
}

impl Simulation {
    fn random_topics(&mut self) -> Vec<&'static str> {
        let rng = &mut self.world.rng;
        let takes_all = rng.bool();
        TOPICS
            .into_iter()
            .filter(|_| takes_all || rng.bool())
            .collect()
    }

    fn new_reader(&mut self, place: usize) -> Reader {
        let (topics, rng) = (self.random_topics(), &mut self.world.rng);
        let is_classic = self.is_mixed && rng.u8(..4) > 0;
        Reader {
            topics,
            uses_regex: rng.u8(..4) == 0,
            assignor: [None, Some("range"), Some("uniform")][rng.usize(..3)],
            instance_id: (place < 2 && !is_classic).then(|| place.to_string()),
            phase: is_classic.then_some(Phase::MustJoin),
            id: if is_classic {
                String::new()
            } else {
                rng.u64(..).to_string()
            },
            epoch: 0,
            reads: Assignment::new(),
        }
    }

    fn disturb(&mut self) {
        let (place, topics) = (
            self.world.rng.usize(..self.readers.len()),
            self.random_topics(),
        );
        match (self.world.rng.u8(..10), self.readers[place].take()) {
            (0..5, None) => self.readers[place] = Some(self.new_reader(place)),
            (0 | 1, Some(reader)) => reader.leave(&mut self.world),
            (2, Some(_dead)) => {}
            (3 | 4, Some(mut reader)) => {
                reader.topics = topics;
                reader.rejoin();
                self.readers[place] = Some(reader);
            }
            (choice, reader) => {
                self.readers[place] = reader;
                match choice {
                    5 | 6 => self.change_topic(),
                    _ => self.reload(),
                }
            }
        }
    }

    fn change_topic(&mut self) {
        let world = &mut self.world;
        let name = TOPICS[world.rng.usize(..TOPICS.len())];
        let Some(topic) = world.image.topic(name).cloned() else {
            let partitions = world.rng.usize(1..8);
            return world.create_topic(name, partitions);
        };
        // The classic protocol cannot tell a topic from its namesake.
        if !self.is_mixed && world.rng.bool() {
            return world.delete_topic(name);
        }
        let record = Record::AddPartitions {
            topic: topic.id,
            count: topic.partitions.len() + 1,
            partition: topic.partitions[0].clone(),
        };
        world.image.apply(&record).unwrap();
    }

    /// A consumer group must come back just as it was.
    fn reload(&mut self) {
        let world = &mut self.world;
        let (count, drops_tombstones) = (world.rng.usize(..=world.log.len()), world.rng.bool());
        world.compact(count, drops_tombstones);
        let describe = |world: &mut World| {
            let described = world
                .step(|groups, _| groups.describe_consumer(&group_id(), &mut Allowance::default()));
            described.ok().zip(Some(world.groups.memory.bytes()))
        };
        let before = describe(world);
        world.reload();
        assert_eq!(describe(world), before, "seed {}", self.seed);
    }

    fn round(&mut self, has_faults: bool) {
        let mut order = Vec::from_iter(0..self.readers.len());
        self.world.rng.shuffle(&mut order);
        for place in order {
            if let Some(reader) = &mut self.readers[place] {
                reader.act(&mut self.world, has_faults);
            }
            let mut read = Assignment::new();
            let mut all = self.readers.iter().flatten().flat_map(|it| &it.reads);
            assert!(
                all.all(|it| read.insert(*it)),
                "seed {}: two readers",
                self.seed
            );
        }
        self.world.pass(500);
    }

    fn check_converged(&self) {
        let (seed, readers) = (self.seed, self.readers.iter().flatten());
        for topic in self.world.image.topics() {
            let is_subscriber = |reader: &Reader| reader.topics.contains(&&*topic.name);
            for index in 0..topic.partitions.len() as i32 {
                let topic = topic.id;
                let owner = readers
                    .clone()
                    .find(|it| it.reads.contains(&PartitionId { topic, index }));
                let expected = readers.clone().any(is_subscriber).then_some(true);
                assert_eq!(owner.map(is_subscriber), expected, "seed {seed}");
            }
        }
        let standing = self.world.standing();
        assert!(
            readers.count() == 0 || standing.ends_with("Stable"),
            "seed {seed}: {standing}"
        );
    }
}

fn run(is_mixed: bool) {
    let is_full = std::env::var_os("DOPPEL_FULL_TESTS").is_some_and(|it| !it.is_empty());
    for seed in 0..if is_full { 2000 } else { 50 } {
        let mut simulation = Simulation {
            world: World::new(&[
                "group.consumer.min.session.timeout.ms=10000",
                "group.consumer.session.timeout.ms=10000",
            ]),
            readers: Default::default(),
            seed,
            is_mixed,
        };
        simulation.world.rng.seed(seed + 1);
        for _ in 0..200 {
            if simulation.world.rng.u8(..3) == 0 {
                simulation.disturb();
            }
            simulation.round(true);
        }
        for round in 0..100 {
            // Classic consumers do so when they learn that their topics have changed.
            if round == 50 {
                simulation
                    .readers
                    .iter_mut()
                    .flatten()
                    .for_each(Reader::rejoin);
            }
            simulation.round(false);
        }
        simulation.check_converged();

        // Without its members the group goes, and leaves nothing in memory or in the log.
        let world = &mut simulation.world;
        world.pass(2_000_000);
        world.compact(world.log.len(), true);
        let left = (
            world.groups.memory.bytes(),
            world.groups.cx.timers.next_ms(),
            world.log.len(),
        );
        assert_eq!(left, (0, None, 0), "seed {seed}");
    }
}

#[test]
fn a_consumer_group_is_safe_and_converges() {
    run(false);
}

#[test]
fn a_group_of_both_protocols_is_safe_and_converges() {
    run(true);
}
