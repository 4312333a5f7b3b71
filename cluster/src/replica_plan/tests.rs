use std::collections::BTreeSet;

use super::*;

const IN_SYNC: &[NodeId] = &[NodeId(1), NodeId(2), NodeId(3), NodeId(4)];

/// Nodes from 1 on, one for each letter, which is its rack. A dash is none.
fn sites(racks: &'static str, drained: &[i32]) -> BTreeMap<NodeId, Site<'static>> {
    let site = |at: usize| {
        let is_drained = drained.contains(&(at as i32 + 1));
        let site = Site {
            rack: Some(&racks[at..=at]).filter(|&it| it != "-"),
            is_open: !is_drained,
            is_drained,
        };
        (NodeId(at as i32 + 1), site)
    };
    (0..racks.len()).map(site).collect()
}

fn partition(topic: &'static str, replicas: &[i32], factor: usize) -> Wanted<'static> {
    Wanted {
        topic,
        replicas: replicas.iter().copied().map(NodeId).collect(),
        in_sync: IN_SYNC,
        factor: Some(factor),
    }
}

fn replicas(partitions: &[Wanted<'_>]) -> Vec<Vec<i32>> {
    let ids = |it: &Wanted<'_>| it.replicas.iter().map(|id| id.0).collect();
    partitions.iter().map(ids).collect()
}

/// How many of the first `places` replicas of each partition the nodes from 1 on have.
fn counts(partitions: &[Wanted<'_>], nodes: i32, places: usize) -> Vec<usize> {
    let all = || (partitions.iter()).flat_map(|it| it.replicas.iter().take(places));
    Vec::from_iter((1..=nodes).map(|id| all().filter(|it| it.0 == id).count()))
}

#[test]
fn a_lone_nodes_partitions_gain_replicas_and_share_out_their_leaders() {
    let mut partitions = vec![partition("a", &[1], 3); 6];
    plan(&sites("---", &[]), &mut partitions, false).unwrap();
    assert_eq!(counts(&partitions, 3, 1), [6, 0, 0]);
    plan(&sites("---", &[]), &mut partitions, true).unwrap();
    assert_eq!(counts(&partitions, 3, 3), [6, 6, 6]);
    assert_eq!(counts(&partitions, 3, 1), [2, 2, 2]);
}

#[test]
fn a_new_node_gets_its_share_and_nothing_else_is_copied() {
    let rounds = [[1, 2, 3], [2, 3, 1], [3, 1, 2]].iter().cycle().take(12);
    let mut partitions = Vec::from_iter(rounds.map(|it| partition("a", it, 3)));
    plan(&sites("----", &[]), &mut partitions, true).unwrap();
    assert_eq!(counts(&partitions, 4, 3), [9, 9, 9, 9]);
    assert_eq!(counts(&partitions, 4, 1), [3, 3, 3, 3]);
}

#[test]
fn topics_of_one_partition_are_spread_too() {
    let mut partitions = ["a", "b", "c", "d", "e", "f"].map(|topic| partition(topic, &[1], 1));
    partitions[0].factor = None;
    plan(&sites("---", &[]), &mut partitions, true).unwrap();
    assert_eq!(counts(&partitions, 3, 1), [2, 2, 2]);
    assert_eq!(replicas(&partitions)[0], [1]);
}

#[test]
fn a_drained_nodes_replicas_stay_out_of_their_partners_rack() {
    let mut partitions = [[2, 1], [1, 2], [1, 4]].map(|it| partition("a", &it, 2));
    plan(&sites("abab", &[2]), &mut partitions, false).unwrap();
    assert_eq!(replicas(&partitions), [[4, 1], [1, 4], [1, 4]]);
}

#[test]
fn a_lower_factor_drops_the_replica_that_is_behind() {
    let mut partitions = [partition("a", &[5, 1, 2], 2)];
    plan(&sites("-----", &[]), &mut partitions, false).unwrap();
    assert_eq!(replicas(&partitions), [[1, 2]]);
}

#[test]
fn a_factor_that_the_remaining_nodes_cannot_meet_is_refused() {
    let mut partitions = [partition("a", &[1, 2, 3], 3)];
    let (topic, factor, nodes) = ("a", 3, 2);
    assert_eq!(
        plan(&sites("---", &[3]), &mut partitions, false),
        Err(TooFewNodes {
            topic,
            factor,
            nodes
        })
    );
}

#[test]
fn any_plan_has_as_many_racks_as_it_can_and_a_second_one_changes_nothing() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let racks = ["-----", "aabbcc", "aaab", "abcde"][random.usize(..4)];
        let nodes = sites(racks, &[]);
        let mut partitions = Vec::from_iter((0..random.usize(1..40)).map(|_| {
            let mut ids = Vec::from_iter(1..racks.len() as i32);
            random.shuffle(&mut ids);
            let (topic, factor) = [("a", 1), ("b", 2), ("c", 3)][random.usize(..3)];
            partition(topic, &ids[..random.usize(1..=3)], factor)
        }));
        plan(&nodes, &mut partitions, true).unwrap();
        let rack_count = BTreeSet::from_iter(racks.chars()).len();
        for it in &partitions {
            let factor = it.factor.unwrap();
            let used = BTreeSet::from_iter(it.replicas.iter().map(|id| nodes[id].rack));
            let distinct = BTreeSet::from_iter(&it.replicas).len();
            assert_eq!([it.replicas.len(), distinct], [factor; 2], "seed {seed}");
            assert_eq!(used.len(), factor.min(rack_count), "seed {seed}");
        }
        if racks == "-----" {
            let counts = counts(&partitions, 5, 3);
            let gap = counts.iter().max().unwrap() - counts.iter().min().unwrap();
            assert!(gap <= 1, "seed {seed}: {counts:?}");
        }
        let first = replicas(&partitions);
        plan(&nodes, &mut partitions, true).unwrap();
        assert_eq!(replicas(&partitions), first, "seed {seed}");
    }
}
