use doppel_cluster::NodeSettings;
use doppel_runtime::ProducerId;
use kafka_protocol::ResponseError::*;

use super::state::LAST_EPOCH;
use super::*;
use crate::Entry;

const ID: &str = "orders";
const TIMEOUT_MS: i32 = 25_000;
const WEEK_MS: i64 = 7 * 24 * 3_600_000;

/// A coordinator with a log, a clock and a source of producer IDs.
struct World {
    coordinator: TransactionCoordinator,
    log: Vec<Entry>,
    now_ms: i64,
    next_id: i64,
}

impl World {
    fn new() -> Self {
        let coordinator =
            TransactionCoordinator::new(NodeSettings::default().transactions, Memory::default());
        let mut world = Self {
            coordinator,
            log: Vec::new(),
            now_ms: 1000,
            next_id: 100,
        };
        world.restart();
        world
    }

    /// One whose only ID has this epoch.
    fn at_epoch(epoch: i16) -> (Self, Producer) {
        let (mut world, id) = (Self::new(), ProducerId(7));
        let transaction = Transaction::new(Producer { id, epoch }, TIMEOUT_MS);
        world.coordinator.store(ID, transaction, world.now_ms);
        (world, Producer { id, epoch })
    }

    fn restart(&mut self) {
        let writes = self.coordinator.take_writes();
        self.log
            .extend(writes.into_iter().flat_map(|it| it.entries));
        let mut loaded =
            TransactionCoordinator::new(self.coordinator.settings.clone(), Memory::default());
        for entry in self.log.iter().cloned() {
            loaded
                .replay(Stored::Entry {
                    entry,
                    transaction: None,
                })
                .unwrap();
        }
        loaded.start(self.now_ms);
        assert_eq!(loaded.transactions, self.coordinator.transactions);
        assert_eq!(loaded.memory.bytes(), self.coordinator.memory.bytes());
        self.coordinator = loaded;
    }

    fn with_ids(
        &mut self,
        step: impl Fn(
            &mut TransactionCoordinator,
            Option<ProducerId>,
            i64,
        ) -> Result<Producer, Declined>,
    ) -> Result<Producer, ResponseError> {
        let mut result = step(&mut self.coordinator, None, self.now_ms);
        if result == Err(Declined::NeedsProducerId) {
            self.next_id += 1;
            result = step(
                &mut self.coordinator,
                Some(ProducerId(self.next_id)),
                self.now_ms,
            );
        }
        result.map_err(|declined| match declined {
            Declined::Refused(code) => code,
            Declined::NeedsProducerId => panic!("it was given one"),
        })
    }

    fn init(&mut self, was: Option<Producer>) -> Result<Producer, ResponseError> {
        self.with_ids(|it, unused, now_ms| it.init_producer(ID, TIMEOUT_MS, was, unused, now_ms))
    }

    fn add(&mut self, producer: Producer, index: i32) -> Result<(), ResponseError> {
        let partitions = [("t".to_owned(), [index].into())].into();
        self.coordinator
            .add_partitions(ID, producer, &partitions, Version::Classic, self.now_ms)
    }

    fn end(
        &mut self,
        producer: Producer,
        commit: bool,
        version: Version,
    ) -> Result<Producer, ResponseError> {
        self.with_ids(|it, unused, now_ms| it.end(ID, producer, commit, version, unused, now_ms))
    }

    /// Writes the markers that are due, and gives each one's epoch and whether it commits.
    fn finish(&mut self) -> Vec<(i16, bool)> {
        let endings = self.coordinator.take_effects();
        endings
            .iter()
            .for_each(|it| self.coordinator.complete(&it.id, self.now_ms));
        endings
            .iter()
            .map(|it| (it.producer.epoch, it.committed))
            .collect()
    }

    fn pass(&mut self, ms: i64) {
        self.now_ms += ms;
        if self
            .coordinator
            .deadline_ms()
            .is_some_and(|due_ms| due_ms <= self.now_ms)
        {
            self.coordinator.on_time(self.now_ms);
        }
    }

    fn state(&self) -> Option<State> {
        self.coordinator.describe(ID).ok().map(|it| it.state)
    }
}

#[test]
fn a_decided_transaction_takes_no_change_and_is_finished_after_a_restart() {
    let (mut world, producer) = World::at_epoch(0);
    world.add(producer, 0).unwrap();
    world.add(producer, 3).unwrap();
    world.end(producer, true, Version::Classic).unwrap();
    let sent = world.coordinator.take_effects();
    assert_eq!(sent[0].partitions["t"], [0, 3].into());
    assert_eq!(world.add(producer, 1), Err(ConcurrentTransactions));
    assert_eq!(world.init(None), Err(ConcurrentTransactions));
    assert_eq!(
        world.end(producer, false, Version::Classic),
        Err(ConcurrentTransactions)
    );
    world.pass(2 * WEEK_MS);

    world.restart();
    assert_eq!(world.coordinator.endings, sent);
    assert_eq!(world.finish(), [(0, true)]);
    world.restart();
    assert_eq!(
        (world.finish(), world.state()),
        (vec![], Some(State::CompleteCommit))
    );
}

#[test]
fn a_transaction_is_aborted_at_the_first_check_after_its_time_out() {
    let (mut world, producer) = World::at_epoch(0);
    world.add(producer, 0).unwrap();
    world.pass(20_000);
    world.add(producer, 1).unwrap();
    world.pass(9_999);
    assert_eq!(world.state(), Some(State::Ongoing));
    world.pass(1);
    assert_eq!(world.finish(), [(1, false)]);
    assert_eq!(world.add(producer, 0), Err(ProducerFenced));
    world.restart();
    assert_eq!(world.init(Some(producer)).unwrap().epoch, 1);
}

#[test]
fn a_producer_has_one_interval_to_come_back_after_a_restart() {
    let (mut world, producer) = World::at_epoch(0);
    world.add(producer, 0).unwrap();
    world.now_ms += WEEK_MS;
    world.restart();
    world.pass(9_999);
    assert_eq!(world.state(), Some(State::Ongoing));
    world.pass(1);
    assert_eq!(world.state(), Some(State::PrepareAbort));
}

#[test]
fn an_idle_id_expires_and_starts_afresh() {
    let (mut world, producer) = World::at_epoch(4);
    world.pass(WEEK_MS - 1);
    assert_eq!(world.state(), Some(State::Empty));
    world.pass(1);
    world.restart();
    assert_eq!(world.log.last().unwrap().value, None);
    assert_eq!(world.add(producer, 0), Err(InvalidProducerIdMapping));
    let new = world.init(Some(producer)).unwrap();
    assert_eq!((new.id, new.epoch), (ProducerId(101), 0));
}

#[test]
fn the_last_epoch_is_followed_by_a_new_producer_id_however_it_ends() {
    let fresh = Producer {
        id: ProducerId(101),
        epoch: 0,
    };
    let (mut world, last) = World::at_epoch(LAST_EPOCH);
    assert_eq!(world.init(Some(last)), Ok(fresh));
    world.restart();
    assert_eq!(world.init(Some(last)), Ok(fresh));

    let (mut world, last) = World::at_epoch(LAST_EPOCH);
    world.add(last, 0).unwrap();
    assert_eq!(world.end(last, true, Version::EpochBump), Ok(fresh));
    world.restart();
    assert_eq!(world.add(fresh, 0), Err(ConcurrentTransactions));
    assert_eq!(world.finish(), [(i16::MAX, true)]);
    world.restart();
    assert_eq!(world.end(last, true, Version::EpochBump), Ok(fresh));
    assert_eq!(world.add(fresh, 0), Ok(()));

    for was in [None, Some(last)] {
        let (mut world, last) = World::at_epoch(LAST_EPOCH);
        world.add(last, 0).unwrap();
        assert_eq!(world.init(was), Err(ConcurrentTransactions));
        assert_eq!(world.finish(), [(i16::MAX, false)]);
        assert_eq!(
            world.add(
                Producer {
                    epoch: i16::MAX,
                    ..last
                },
                0
            ),
            Err(ProducerFenced)
        );
        assert_eq!(world.init(was), Ok(fresh));
    }
}

#[test]
fn a_full_coordinator_serves_its_ids_and_refuses_new_ones_until_old_ones_expire() {
    let (mut world, producer) = World::at_epoch(0);
    let init = |world: &mut World, number: usize| {
        let id = format!("{number:032000}");
        world.with_ids(|it, unused, now_ms| it.init_producer(&id, 1, None, unused, now_ms))
    };
    let refused = (0..2000)
        .find(|&number| init(&mut world, number).is_err())
        .unwrap();
    assert_eq!(init(&mut world, refused), Err(PolicyViolation));
    assert_eq!(init(&mut world, 0).unwrap().epoch, 1);
    let partitions = Partitions::from([("t".to_owned(), (0..10_000).collect())]);
    let (coordinator, now_ms) = (&mut world.coordinator, world.now_ms);
    let added = coordinator.add_partitions(ID, producer, &partitions, Version::Classic, now_ms);
    assert_eq!(added, Ok(()));
    world.pass(WEEK_MS);
    assert!(init(&mut world, refused).is_ok());
}

#[test]
fn whatever_is_asked_the_log_gives_the_same_state_and_a_decision_stands() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut world, first) = World::at_epoch(rng.choice([0, LAST_EPOCH - 3]).unwrap());
        let mut given = vec![first];
        for _ in 0..100 {
            let before = world.coordinator.describe(ID).cloned();
            let mut producer = given[given.len() - 1 - rng.usize(..given.len().min(2))];
            producer.epoch = producer
                .epoch
                .wrapping_add(rng.choice([0, 0, 0, 1]).unwrap());
            let version = rng.choice([Version::Classic, Version::EpochBump]).unwrap();
            let action = rng.u8(..8);
            match action {
                0 => drop(world.finish()),
                1 => given.extend(world.init(rng.bool().then_some(producer))),
                2 | 3 => drop(world.add(producer, rng.i32(0..3))),
                4 | 5 => given.extend(world.end(producer, rng.bool(), version)),
                6 => world.pass(rng.choice([1, 40_000, WEEK_MS]).unwrap()),
                _ => world.restart(),
            }
            if action != 0 && before.as_ref().is_ok_and(|it| it.state.is_prepared()) {
                assert_eq!(
                    world.coordinator.describe(ID).cloned(),
                    before,
                    "seed {seed}"
                );
                assert_eq!(world.coordinator.endings.len(), 1, "seed {seed}");
            }
        }
    }
}
