use doppel_runtime::{LeaderEpoch, NodeId};

use super::*;
use crate::Partition;

const MB: u64 = 1_000_000;

fn id(topic: u8, index: i32) -> PartitionId {
    let topic = TopicId::from([topic; 16]);
    PartitionId { topic, index }
}

fn topic(number: u8, partitions: usize) -> Topic {
    Topic {
        name: format!("t{number}").into(),
        id: id(number, 0).topic,
        configs: BTreeMap::new(),
        partitions: vec![Partition::on(NodeId(1), LeaderEpoch(0)); partitions].into(),
        mirror: None,
        run: Default::default(),
        handed_to: None,
        handed_in: 0,
        closure: None,
        created_in: 0,
    }
}

/// Topic 9, with one partition for each shard and rate.
fn weighed(partitions: &[(usize, u64)]) -> Vec<Weighed> {
    let each = |(index, &(shard, bytes_per_sec))| Weighed {
        partition: id(9, index),
        shard: ShardId(shard),
        bytes_per_sec,
    };
    (0..).zip(partitions).map(each).collect()
}

fn add(placement: &mut Placement, topic: &Topic, load: &[(usize, u64)]) -> Vec<(usize, usize)> {
    let mut rates = ShardRates::new(placement.on_shard.len(), &weighed(load));
    let (unplaced, _) = placement.keep_only(topic, |_| true);
    placement.extend(&[(topic, unplaced)], &mut rates, |_, _| (None, None));
    let places = placement.placed_of(topic.id).iter().flatten();
    places.map(|it| (it.shard.0, it.folder)).collect()
}

#[test]
fn on_an_idle_node_partitions_go_round_the_shards_and_the_folders() {
    let mut placement = Placement::new(3, 2);
    assert_eq!(
        add(&mut placement, &topic(1, 4), &[]),
        [(0, 0), (1, 1), (2, 0), (0, 1)]
    );
    assert_eq!(add(&mut placement, &topic(2, 2), &[]), [(1, 0), (2, 1)]);
    assert_eq!(
        add(&mut placement, &topic(2, 3), &[]),
        [(1, 0), (2, 1), (0, 0)]
    );
    placement.remove(id(1, 0).topic);
    assert_eq!(
        (placement.on_shard, placement.in_folder),
        (vec![1, 1, 1], vec![2, 1])
    );
}

#[test]
fn only_the_partitions_that_the_node_holds_have_places_and_count() {
    let (mut placement, topic) = (Placement::new(2, 1), topic(1, 3));
    add(&mut placement, &topic, &[]);
    assert_eq!(placement.keep_only(&topic, |it| it == 1), (vec![], true));
    assert_eq!(placement.on_shard, [0, 1]);
    let saved = SavedPlacement::parse(&placement.save(), 2).unwrap();
    let shards = [0, 1, 2].map(|index| saved.shard_of(id(1, index)));
    assert_eq!(shards, [None, Some(ShardId(1)), None]);
    assert_eq!(placement.keep_only(&topic, |it| it > 0), (vec![2], false));
}

#[test]
fn new_partitions_avoid_a_busy_shard_until_the_others_may_be_as_busy() {
    let load = [(0, 50 * MB), (0, 50 * MB), (0, 50 * MB), (1, 0)];
    let placed = add(&mut Placement::new(2, 1), &topic(1, 7), &load);
    let shards = Vec::from_iter(placed.iter().map(|it| it.0));
    assert_eq!(shards, [1, 1, 1, 0, 1, 0, 1]);
}

#[test]
fn known_places_are_kept_and_counted_before_any_new_one() {
    let mut placement = Placement::new(2, 2);
    let known = |topic: &Topic, _| match &*topic.name {
        "t2" => (Some(ShardId(0)), Some(0)),
        _ => (None, None),
    };
    placement.extend(
        &[(&topic(1, 2), vec![0, 1]), (&topic(2, 2), vec![0, 1])],
        &mut ShardRates::new(2, &[]),
        known,
    );
    let place = |n| {
        Some(Place {
            shard: ShardId(n),
            folder: n,
        })
    };
    assert_eq!(
        [placement.of(id(1, 0)), placement.of(id(1, 1))],
        [place(1); 2]
    );
    assert_eq!(
        [placement.of(id(2, 0)), placement.of(id(2, 1))],
        [place(0); 2]
    );
}

#[test]
fn version_1_of_the_file_is_written_and_read() {
    const FILE: &str = r#"{"version":1,"shards":2,"topics":{"AQEBAQEBAQEBAQEBAQEBAQ":[1,1,0]}}"#;
    let mut placement = Placement::new(2, 1);
    add(&mut placement, &topic(1, 3), &[]);
    placement.move_to(&[id(1, 0)], ShardId(1));
    assert_eq!(placement.save(), FILE.as_bytes());

    let parse = |file: &str, shards| SavedPlacement::parse(file.as_bytes(), shards);
    let saved = parse(FILE, 2).unwrap();
    assert_eq!(
        [0, 2, 3].map(|index| saved.shard_of(id(1, index))),
        [Some(ShardId(1)), Some(ShardId(0)), None]
    );
    assert!(parse(FILE, 3).unwrap_err().contains("was 2 and is now 3"));
    assert!(
        parse(&FILE.replace("[1,", "[2,"), 2)
            .unwrap_err()
            .contains("does not exist")
    );
    assert!(
        parse(&FILE.replace(":1,", ":2,"), 2)
            .unwrap_err()
            .contains("version 2")
    );
    assert!(parse(&FILE[1..], 2).unwrap_err().contains("cannot be read"));
}

#[test]
fn a_hot_partition_drives_no_idle_one_away() {
    let mut load = vec![(0, 500 * MB)];
    load.extend((0..100).map(|n| (n % 2, 3)));
    assert_eq!(rebalance(2, &weighed(&load)), []);
}

#[test]
fn rebalancing_evens_the_shards_out_and_then_has_nothing_to_do() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let shards = rng.usize(1..9);
        let crowded = rng.usize(1..=shards);
        let partition = |_| (rng.usize(..crowded), rng.u64(0..2) * rng.u64(MB..20 * MB));
        let mut load = weighed(&Vec::from_iter((0..seed).map(partition)));
        for it in rebalance(shards, &load) {
            let moved = &mut load[it.partition.index as usize];
            assert_eq!(
                std::mem::replace(&mut moved.shard, it.to),
                it.from,
                "seed {seed}"
            );
        }

        let spread = |weight: fn(u64) -> u64| {
            let mut totals = vec![0; shards];
            load.iter()
                .for_each(|it| totals[it.shard.0] += weight(it.bytes_per_sec));
            let mean = totals.iter().sum::<u64>() / shards as u64;
            (
                totals.iter().max().unwrap() - totals.iter().min().unwrap(),
                mean,
            )
        };
        let (rates, mean) = spread(|rate| rate);
        assert!(rates <= 20 * MB + mean / 10, "seed {seed}");
        assert!(spread(|rate| u64::from(rate == 0)).0 <= 1, "seed {seed}");
        assert_eq!(rebalance(shards, &load), [], "seed {seed}");
    }
}
