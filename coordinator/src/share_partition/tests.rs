use std::collections::BTreeMap;
use std::time::Duration;

use doppel_cluster::OffsetReset;
use kafka_protocol::ResponseError::{self, InvalidRecordState, InvalidRequest};

use super::*;

const ACCEPT: i8 = 1;
const RELEASE: i8 = 2;
const RENEW: i8 = 4;
const LOCK: Duration = Duration::from_secs(30);

struct World {
    partition: SharePartition,
    log: Vec<Offer>,
    terms: ShareTerms,
    now: Instant,
}

fn holder(member: &str) -> Holder {
    let (member, session) = (member.into(), 0);
    Holder { member, session }
}

impl World {
    /// Each batch is its first offset, its end, and whether it has records.
    fn new(batches: impl IntoIterator<Item = (i64, i64, bool)>) -> Self {
        let offer = |(first, end, has_records)| Offer {
            offsets: Offset(first)..Offset(end),
            bytes: 100,
            has_records,
        };
        Self {
            partition: SharePartition::restore(&Progress::at(Offset(0))),
            log: batches.into_iter().map(offer).collect(),
            terms: ShareTerms {
                lock_duration: LOCK,
                delivery_limit: 5,
                record_locks: 100,
                offset_reset: OffsetReset::Earliest,
                is_read_committed: false,
                may_renew: true,
            },
            now: Instant::now(),
        }
    }

    fn of_batches(count: i64, length: i64) -> Self {
        Self::new((0..count).map(|it| (it * length, (it + 1) * length, true)))
    }

    /// Reads as a log does. Gives each range's first offset, end and count.
    fn fetch(&mut self, member: &str, records: i64, is_exact: bool) -> Vec<(i64, i64, u8)> {
        let mut appetite = Appetite {
            records,
            bytes: 1000,
            is_first: true,
            is_exact,
            range_length: i64::MAX,
        };
        while let Some(wanted) = self.partition.wanted(records, &self.terms) {
            let rest = &self.log[self
                .log
                .partition_point(|it| it.offsets.end <= wanted.start)..];
            let count = rest
                .partition_point(|it| it.offsets.start < wanted.end)
                .max(1);
            let Some(offers) = rest.get(..count) else {
                break;
            };
            let read = wanted.start..offers[count - 1].offsets.end;
            self.partition.pass_over_holes(read, offers);
            let (holder, terms) = (holder(member), &self.terms);
            let grant = (self.partition).acquire(&holder, offers, &mut appetite, self.now, terms);
            if !grant.acquired.is_empty() {
                let ranges = grant.acquired.iter();
                return Vec::from_iter(
                    ranges.map(|it| (it.offsets.start.0, it.offsets.end.0, it.deliveries)),
                );
            }
            assert_ne!(
                self.partition.wanted(records, terms),
                Some(wanted),
                "it is stuck"
            );
        }
        Vec::new()
    }

    fn acknowledge(
        &mut self,
        member: &str,
        batches: &[(i64, i64, &[i8])],
    ) -> Option<ResponseError> {
        let mut all = Acknowledgements::default();
        let read = (batches.iter()).try_for_each(|it| all.push(it.0, it.1, it.2, true));
        let applied = read.and_then(|()| {
            self.partition
                .acknowledge(member, &all, self.now, &self.terms)
        });
        applied.err().map(|refusal| refusal.0)
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.partition.expire(self.now, &self.terms);
    }
}

#[test]
fn batches_come_whole_up_to_the_limit_which_moves_with_the_start() {
    let mut world = World::of_batches(10, 30);
    assert_eq!(world.fetch("a", 40, false), [(0, 60, 1)]);
    assert_eq!(world.fetch("b", 5, true), [(60, 65, 1)]);
    assert_eq!(world.fetch("b", 500, false), [(65, 120, 1)]);
    assert_eq!(world.acknowledge("b", &[(60, 119, &[ACCEPT])]), None);
    assert_eq!(world.fetch("b", 500, false), []);
    assert_eq!(world.acknowledge("a", &[(0, 59, &[ACCEPT])]), None);
    assert_eq!(world.partition.progress(), Progress::at(Offset(120)));
    assert_eq!(world.fetch("b", 500, false), [(120, 240, 1)]);
}

#[test]
fn a_refused_acknowledgement_changes_nothing() {
    let mut world = World::of_batches(3, 10);
    assert_eq!(
        world.acknowledge("a", &[(0, 0, &[ACCEPT])]),
        Some(InvalidRecordState)
    );
    world.fetch("a", 10, false);
    world.fetch("b", 10, false);
    let fine: (i64, i64, &[i8]) = (0, 4, &[ACCEPT]);
    for (bad, code) in [
        ((5, 10, &[ACCEPT][..]), InvalidRecordState),
        ((5, 20, &[ACCEPT]), InvalidRequest),
        ((4, 5, &[ACCEPT]), InvalidRequest),
        ((6, 5, &[ACCEPT]), InvalidRequest),
        ((5, 7, &[ACCEPT, ACCEPT]), InvalidRequest),
        ((5, 5, &[]), InvalidRequest),
        ((5, 5, &[5]), InvalidRequest),
        ((i64::MAX, i64::MAX, &[ACCEPT]), InvalidRequest),
        ((i64::MIN, i64::MAX, &[ACCEPT, ACCEPT]), InvalidRequest),
    ] {
        assert_eq!(world.acknowledge("a", &[fine, bad]), Some(code), "{bad:?}");
    }
    assert_eq!(world.partition.progress(), Progress::at(Offset(0)));
    assert_eq!(world.acknowledge("a", &[(0, 9, &[ACCEPT])]), None);
}

#[test]
fn a_lock_runs_out_unless_it_is_renewed() {
    let mut world = World::of_batches(1, 4);
    world.fetch("a", 10, false);
    world.pass(LOCK / 2);
    assert_eq!(world.acknowledge("a", &[(0, 1, &[RENEW])]), None);
    world.pass(LOCK / 2);
    assert_eq!(
        world.acknowledge("a", &[(2, 3, &[ACCEPT])]),
        Some(InvalidRecordState)
    );
    assert_eq!(world.fetch("b", 10, false), [(2, 4, 2)]);
    world.terms.may_renew = false;
    assert_eq!(
        world.acknowledge("a", &[(0, 1, &[RENEW])]),
        Some(InvalidRecordState)
    );
    assert_eq!(world.partition.next_expiry(), Some(world.now + LOCK / 2));
}

#[test]
fn a_record_that_kills_its_consumers_is_given_up_on_alone() {
    let (mut world, mut accepted) = (World::of_batches(1, 64), 0);
    while let [(first, end, _)] = world.fetch("a", 500, false)[..] {
        match (first..end).contains(&20) {
            true => world.pass(LOCK),
            false => {
                assert_eq!(world.acknowledge("a", &[(first, end - 1, &[ACCEPT])]), None);
                accepted += end - first;
            }
        }
    }
    assert_eq!((accepted, world.partition.start()), (63, Offset(64)));
}

#[test]
fn holes_and_markers_of_any_length_are_passed_over() {
    const FAR: i64 = 1 << 40;
    let mut world = World::new([
        (5, 7, true),
        (7, 8, false),
        (9, 10, true),
        (FAR, FAR + 1, true),
        (FAR + 1, FAR + 2, false),
    ]);
    assert_eq!(world.fetch("a", 500, false), [(5, 7, 1), (9, 10, 1)]);
    assert_eq!(world.fetch("a", 500, false), []);
    assert_eq!(
        world.acknowledge("a", &[(5, 6, &[ACCEPT]), (9, 9, &[ACCEPT])]),
        None
    );
    assert_eq!(world.fetch("a", 500, false), [(FAR, FAR + 1, 1)]);
    assert_eq!(world.acknowledge("a", &[(FAR, FAR, &[ACCEPT])]), None);
    assert_eq!(world.fetch("a", 500, false), []);
    assert_eq!(world.partition.progress(), Progress::at(Offset(FAR + 2)));
}

#[test]
fn a_huge_batch_comes_a_window_at_a_time_and_the_last_offset_is_no_trouble() {
    let (mut world, window) = (
        World::of_batches(1, 50_000),
        i64::from(SHARE_WINDOW_OFFSETS),
    );
    assert_eq!(world.fetch("a", 1, false), [(0, window, 1)]);
    world.partition.skip_to(Offset(40_000));
    assert_eq!(world.acknowledge("a", &[(0, window - 1, &[RELEASE])]), None);
    assert_eq!(world.fetch("a", 1, false), [(40_000, 50_000, 1)]);
    world.partition = SharePartition::restore(&Progress::at(Offset(i64::MAX)));
    assert_eq!(world.fetch("a", 1, false), []);
}

/// The model knows each record's ended deliveries, and who holds it. A record that it has dropped is done.
#[test]
fn whatever_members_and_leaders_do_each_record_is_finished_just_once() {
    for seed in 0..300 {
        let (mut rng, mut end) = (fastrand::Rng::with_seed(seed), 0);
        let mut world = World::new((0..40).map(|_| {
            let first = end + rng.choice([0, 0, 0, 3, 200]).unwrap();
            end = first + rng.i64(1..12);
            (first, end, rng.u8(..5) > 0)
        }));
        world.terms.delivery_limit = rng.u8(2..7);
        let limit = world.terms.delivery_limit;
        let records = world.log.iter().filter(|it| it.has_records);
        let records = records.flat_map(|it| it.offsets.start.0..it.offsets.end.0);
        let mut model =
            BTreeMap::<i64, (u8, Option<&str>)>::from_iter(records.map(|it| (it, (0, None))));
        for _ in 0..100_000 {
            let member = rng.choice(["a", "b", "c"]).unwrap();
            let held = model.iter().filter(|it| it.1.1 == Some(member));
            let held = Vec::from_iter(held.map(|it| *it.0));
            let mut released = Vec::new();
            match rng.u8(..20) {
                0 => {
                    world.partition = SharePartition::restore(&world.partition.progress());
                    model.values_mut().for_each(|it| it.1 = None);
                }
                1 => {
                    world
                        .partition
                        .release(|it| *it.member == *member, &world.terms);
                    released = held;
                }
                2..10 => {
                    for offset in held {
                        let kind = rng.i8(1..=4);
                        assert_eq!(
                            world.acknowledge(member, &[(offset, offset, &[kind])]),
                            None
                        );
                        match kind {
                            RELEASE => released.push(offset),
                            RENEW => {}
                            _ => drop(model.remove(&offset)),
                        }
                    }
                }
                _ => {
                    let (most, is_exact) = (rng.i64(1..40), rng.bool());
                    let ranges = world.fetch(member, most, is_exact);
                    assert!(!is_exact || ranges.iter().map(|it| it.1 - it.0).sum::<i64>() <= most);
                    for (first, end, count) in ranges {
                        for offset in first..end {
                            let was = model.insert(offset, (count - 1, Some(member)));
                            assert_eq!(
                                was,
                                Some((count - 1, None)),
                                "seed {seed}, offset {offset}"
                            );
                        }
                    }
                }
            }
            for offset in released {
                let count = model.remove(&offset).unwrap().0 + 1;
                model.extend((count < limit).then_some((offset, (count, None))));
            }
            let Some((&first, _)) = model.first_key_value() else {
                break;
            };
            assert!(world.partition.start().0 <= first, "seed {seed}");
        }
        assert!(model.is_empty(), "seed {seed}");
        assert_eq!(world.fetch("a", 1, false), []);
        assert_eq!(
            world.partition.progress(),
            Progress::at(Offset(end)),
            "seed {seed}"
        );
    }
}
