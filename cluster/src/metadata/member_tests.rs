use std::collections::BTreeMap;

use doppel_runtime::{LeaderEpoch, NodeId, PartitionId};

use super::MemberState::{Active, Fenced, Leaving};
use super::tests::{id, image_of, mirror, refusal, topic};
use super::*;

pub(crate) const FIRST: PartitionId = PartitionId {
    topic: doppel_runtime::TopicId(uuid::Uuid::from_u128(1)),
    index: 0,
};

pub(crate) fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

pub(crate) fn create(name: &str, number: u128, partitions: &[&[i32]]) -> Record {
    let partition = |ids: &&[i32]| Partition::with_replicas(nodes(ids), LeaderEpoch(0));
    Record::CreateTopic(CreateTopic {
        id: id(number),
        partitions: partitions.iter().map(partition).collect(),
        ..CreateTopic::on(NodeId(1), name, 1)
    })
}

/// Active nodes from 1 to `count`, and [`FIRST`] on `replicas`.
pub(crate) fn cluster(count: i32, replicas: &[i32]) -> Image {
    let mut image = Image::default();
    (1..=count).for_each(|node| _ = image.admit(NodeId(node)));
    image.apply(&create("t", 1, &[replicas])).unwrap();
    image
}

pub(crate) fn set(image: &mut Image, node: i32, state: MemberState) -> Applied {
    let record = image.member(NodeId(node)).unwrap().becomes(state);
    image.apply(&record).unwrap()
}

/// The leader and the ISR of [`FIRST`].
pub(crate) fn lead(image: &Image) -> (i32, Vec<i32>) {
    let partition = image.partition(FIRST).unwrap();
    (partition.leader.0, partition.isr().map(|it| it.0).collect())
}

/// What the leader of [`FIRST`] would ask for.
pub(crate) fn wish(image: &Image, adding: &[i32], removing: &[i32]) -> Record {
    let with_epoch = |id| (id, image.member(id).unwrap().epoch);
    Record::ChangeIsrs(vec![IsrChange {
        partition: FIRST,
        partition_epoch: image.partition(FIRST).unwrap().partition_epoch,
        adding: nodes(adding).into_iter().map(with_epoch).collect(),
        removing: nodes(removing),
    }])
}

pub(crate) fn change_isr(image: &mut Image, adding: &[i32], removing: &[i32]) {
    image.apply(&wish(image, adding, removing)).unwrap();
}

fn with_new_disk(node: i32) -> Registration {
    Registration {
        storage_id: "new".to_owned(),
        ..Registration::local(NodeId(node))
    }
}

/// It dies, and is back with an empty disk.
pub(super) fn wipe(image: &mut Image, node: i32) {
    set(image, node, Fenced);
    register(image, with_new_disk(node));
    set(image, node, Active);
}

fn register(image: &mut Image, registration: Registration) -> Applied {
    image.apply(&Record::register(image, registration)).unwrap()
}

fn unstable(node: i32) -> Registration {
    Registration {
        features: Feature::supported_ranges(true),
        ..Registration::local(NodeId(node))
    }
}

fn raise(levels: &[(&str, i16)]) -> Record {
    let levels = levels.iter().map(|&(name, level)| (name.to_owned(), level));
    Record::RaiseFeatures(levels.collect())
}

#[test]
fn a_lone_node_restarts_without_a_change_and_moves_without_an_election() {
    let mut image = image_of([topic("t", 1, 1)]);
    let (before, node) = (image.partition(FIRST).unwrap().clone(), NodeId(1));
    let first = register(&mut image, Registration::local(node));
    assert_eq!(first, Applied::Registered(NodeEpoch(0)));
    assert_eq!(
        register(&mut image, Registration::local(node)),
        Applied::Unchanged
    );
    let mut moved = Registration::local(node);
    moved.address.port += 1;
    assert_eq!(register(&mut image, moved), first);
    assert!(image.is_active(node));
    assert_eq!(image.partition(FIRST), Some(&before));
}

#[test]
fn the_lead_passes_through_the_isr_and_waits_for_its_last_member() {
    let mut image = cluster(3, &[1, 2, 3]);
    set(&mut image, 1, Fenced);
    assert_eq!(lead(&image), (2, vec![2, 3]));
    set(&mut image, 3, Fenced);
    assert_eq!(lead(&image), (2, vec![2]));
    set(&mut image, 2, Fenced);
    set(&mut image, 1, Active);
    assert_eq!(lead(&image), (-1, vec![2]));
    set(&mut image, 2, Active);
    assert_eq!(lead(&image), (2, vec![2]));
    let partition = image.partition(FIRST).unwrap();
    assert_eq!((partition.leader_epoch.0, partition.elected_in.0), (3, 3));
    assert_eq!((partition.partition_epoch, partition.unclean_in), (4, None));
}

#[test]
fn a_restart_fences_a_node_and_voids_what_was_said_of_its_process_before() {
    let mut image = cluster(3, &[1, 2, 3]);
    let activation = image.member(NodeId(1)).unwrap().becomes(Active);
    let registration = Record::register(&image, Registration::local(NodeId(1)));
    image.apply(&registration).unwrap();
    assert_eq!(lead(&image), (2, vec![2, 3]));
    for late in [activation, registration] {
        assert_eq!(refusal(&image, late), Refusal::StaleNode(NodeId(1)));
    }
}

#[test]
fn a_leaving_node_leads_only_until_another_can_and_never_comes_back() {
    let mut image = cluster(2, &[1, 2]);
    change_isr(&mut image, &[], &[2]);
    set(&mut image, 1, Leaving);
    assert_eq!(lead(&image), (1, vec![1]));
    assert_eq!(set(&mut image, 1, Active), Applied::Unchanged);
    change_isr(&mut image, &[2], &[]);
    assert_eq!(lead(&image), (2, vec![2]));
    change_isr(&mut image, &[1], &[]);
    assert_eq!(lead(&image), (2, vec![2]));
    set(&mut image, 1, Fenced);
    assert_eq!(set(&mut image, 1, Leaving), Applied::Unchanged);
}

#[test]
fn another_disk_or_address_is_a_duplicate_until_the_first_is_fenced() {
    let mut copy = Registration::local(NodeId(1));
    copy.address.host = "elsewhere".to_owned();
    for (count, second) in [(1, with_new_disk(1)), (2, with_new_disk(1)), (2, copy)] {
        let mut image = cluster(count, &[1]);
        let refused = refusal(&image, Record::register(&image, second.clone())).to_string();
        assert!(refused.contains("node 1 is already running, at 'localhost:9093'"));
        set(&mut image, 1, Fenced);
        assert!(matches!(
            register(&mut image, second),
            Applied::Registered(_)
        ));
    }
}

#[test]
fn a_node_with_an_empty_disk_leaves_even_an_isr_that_has_no_other_member() {
    let mut image = cluster(2, &[1, 2]);
    change_isr(&mut image, &[], &[2]);
    wipe(&mut image, 1);
    assert_eq!(lead(&image), (-1, vec![]));
}

#[test]
fn a_new_partition_is_led_by_an_active_node_or_waits_for_one() {
    let mut image = cluster(3, &[1]);
    set(&mut image, 1, Fenced);
    set(&mut image, 2, Fenced);
    image
        .apply(&create("u", 2, &[&[1, 3], &[1, 2], &[9]]))
        .unwrap();
    let state = |image: &Image| {
        let all = image.topic("u").unwrap().partitions.iter();
        Vec::from_iter(all.map(|it| (it.leader.0, it.isr().count())))
    };
    assert_eq!(state(&image), [(3, 1), (-1, 2), (-1, 1)]);
    set(&mut image, 2, Active);
    assert_eq!(state(&image), [(3, 1), (2, 1), (-1, 1)]);
}

#[test]
fn only_a_fenced_node_without_replicas_is_unregistered_and_it_returns_as_a_new_one() {
    let mut image = cluster(3, &[1, 2]);
    let unregister = |node| Record::UnregisterNode(NodeId(node));
    assert_eq!(
        refusal(&image, unregister(4)),
        Refusal::UnknownNode(NodeId(4))
    );
    assert_eq!(refusal(&image, unregister(3)), Refusal::NodeRuns(NodeId(3)));
    set(&mut image, 2, Fenced);
    set(&mut image, 3, Fenced);
    let refused = refusal(&image, unregister(2)).to_string();
    assert!(refused.contains("(1, the first is t-0)"), "{refused}");
    let before = image.member(NodeId(3)).unwrap().epoch;
    image.apply(&unregister(3)).unwrap();
    assert_eq!(image.capped_factor(3), 2);
    assert!(image.admit(NodeId(3)) > before);
}

#[test]
fn a_level_rises_once_every_node_supports_it_and_then_keeps_older_nodes_out() {
    let mut image = cluster(2, &[1]);
    let (epoch, both) = (
        image.levels_epoch(),
        [("cluster.version", 3), ("mirror.version", 3)],
    );
    assert_eq!(
        image.apply(&raise(&[("mirror.version", 2)])),
        Ok(Applied::Unchanged)
    );
    register(&mut image, unstable(1));
    set(&mut image, 2, Fenced);
    let refused = refusal(&image, raise(&both)).to_string();
    assert!(
        refused.contains("node 2 supports levels 1 to 2"),
        "{refused}"
    );
    register(&mut image, unstable(2));
    for bad in [("mirror.version", 4), ("mirror.version", 0), ("other", 1)] {
        let refused = refusal(&image, raise(&[both[0], bad]));
        assert!(matches!(refused, Refusal::BadLevel { .. }), "{refused}");
    }
    image.apply(&raise(&both)).unwrap();
    assert!(image.level(Feature::Mirror) == 3 && image.levels_epoch() > epoch);
    let refused = refusal(&image, raise(&[("mirror.version", 1)])).to_string();
    assert!(refused.contains("it is at 3"), "{refused}");
    for node in [2, 3] {
        let older = Record::register(&image, Registration::local(NodeId(node)));
        assert!(matches!(
            refusal(&image, older),
            Refusal::UnsupportedLevel { level: 3, .. }
        ));
    }
    let stored = serde_json::to_string(&image).unwrap();
    assert_eq!(serde_json::from_str::<Image>(&stored).unwrap(), image);
}

#[test]
fn a_record_is_refused_below_its_level() {
    let mut image = image_of([topic("t", 1, 1), mirror("m")]);
    let refused = refusal(&image, Record::Reassign(Vec::new())).to_string();
    assert!(refused.contains("--feature cluster.version=1"), "{refused}");
    image.admit(NodeId(1));
    assert_eq!(
        image.apply(&Record::Reassign(Vec::new())),
        Ok(Applied::Unchanged)
    );

    let mut without_mirrors = Registration::local(NodeId(1));
    without_mirrors
        .features
        .insert("mirror.version".to_owned(), (0, 0));
    let mut image = Image::default();
    register(&mut image, without_mirrors);
    assert!(matches!(
        refusal(&image, mirror("m")),
        Refusal::NeedsLevel { needed: 1, .. }
    ));
}

#[test]
fn mirrors_are_dealt_to_the_active_nodes() {
    let mut image = cluster(3, &[1]);
    let names = ["a", "b", "c"];
    names
        .iter()
        .for_each(|it| _ = image.apply(&mirror(it)).unwrap());
    let dealt = |image: &Image| names.map(|it| image.node_of_mirror(it).map(|it| it.0));
    assert_eq!(dealt(&image), [1, 2, 3].map(Some));
    set(&mut image, 2, Leaving);
    assert_eq!(dealt(&image), [1, 3, 1].map(Some));
    set(&mut image, 1, Fenced);
    set(&mut image, 3, Fenced);
    assert_eq!(dealt(&image), [None; 3]);
}

fn racked(racks: &[&str]) -> Image {
    let mut image = Image::default();
    for (node, rack) in (1..).zip(racks) {
        let mut registration = Registration::local(NodeId(node));
        registration.rack = Some((*rack).to_owned());
        register(&mut image, registration);
        set(&mut image, node, Active);
    }
    image
}

fn tally(nodes: impl Iterator<Item = NodeId>) -> Vec<usize> {
    let mut counts = BTreeMap::new();
    nodes.for_each(|node| *counts.entry(node).or_default() += 1);
    counts.into_values().collect()
}

#[test]
fn assignments_spread_leaders_successors_and_racks() {
    let racks = ["a", "a", "b", "b", "c", "c"];
    for turn in [0, 7, usize::MAX - 1000] {
        let all = racked(&racks).assign(60, 3, turn).unwrap();
        for replicas in &all {
            let mut used = Vec::from_iter(replicas.iter().map(|it| racks[it.0 as usize - 1]));
            used.sort_unstable();
            assert_eq!(used, ["a", "b", "c"]);
        }
        assert_eq!(tally(all.iter().map(|it| it[0])), [10; 6]);
        assert_eq!(tally(all.iter().flatten().copied()), [30; 6]);
        let successors = all.iter().filter(|it| it[0] == NodeId(1)).map(|it| it[1]);
        assert_eq!(tally(successors).len(), 4);
    }
}

#[test]
fn a_fenced_node_is_assigned_last_and_only_if_needed() {
    let mut image = racked(&["a", "b", "b", "c"]);
    set(&mut image, 3, Fenced);
    set(&mut image, 4, Fenced);
    for replicas in image.assign(8, 3, 0).unwrap() {
        assert!(image.is_active(replicas[0]) && image.is_active(replicas[1]));
        assert_eq!(replicas[2], NodeId(4));
    }
    let refused = image.assign(1, 5, 0).unwrap_err();
    assert_eq!(
        refused,
        Refusal::TooFewNodes {
            factor: 5,
            nodes: 4
        }
    );
}
