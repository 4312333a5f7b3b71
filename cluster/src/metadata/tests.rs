use std::collections::BTreeMap;

use doppel_runtime::limits::{MIRRORS, PARTITIONS, SELECTIONS};
use doppel_runtime::{LeaderEpoch, NodeId, PartitionId, ProducerId, TopicId};

use super::record::PRODUCER_ID_BASES;
use super::*;

pub(crate) fn id(number: u128) -> TopicId {
    TopicId(uuid::Uuid::from_u128(number))
}

fn plain(name: &str, number: u128, partitions: usize) -> CreateTopic {
    CreateTopic {
        name: name.to_owned(),
        id: id(number),
        configs: BTreeMap::new(),
        partitions: vec![Partition::on(NodeId(1), LeaderEpoch(0)); partitions],
        mirror: None,
        replaces: None,
    }
}

pub(crate) fn topic(name: &str, number: u128, partitions: usize) -> Record {
    Record::CreateTopic(plain(name, number, partitions))
}

pub(crate) fn mirrored(name: &str, number: u128, mirror: &str, replaces: Option<u128>) -> Record {
    let tie = TopicMirror {
        name: mirror.to_owned(),
        desired: Desired::Mirroring,
        source_topic_id: Some(id(number)),
    };
    Record::CreateTopic(CreateTopic {
        mirror: Some(tie),
        replaces: replaces.map(id),
        ..plain(name, number, 2)
    })
}

pub(crate) fn mirror(name: &str) -> Record {
    let config = BTreeMap::from([("bootstrap.servers".to_owned(), "a:1".to_owned())]);
    Record::CreateMirror {
        name: name.to_owned(),
        config,
        source_cluster_id: "source".to_owned(),
    }
}

pub(crate) fn select(mirror: &str, include: &str, exclude: &str) -> Record {
    let selection = Selection {
        include: include.to_owned(),
        exclude: exclude.to_owned(),
    };
    Record::SelectTopics {
        mirror: mirror.to_owned(),
        selection,
    }
}

pub(crate) fn stop(mirror: &str, numbers: &[u128], whole_mirror: bool) -> Record {
    let topics = numbers.iter().copied().map(id).collect();
    Record::StopTopics {
        mirror: mirror.to_owned(),
        topics,
        whole_mirror,
    }
}

pub(crate) fn raise(floors: &[(u128, i32, i32)]) -> Record {
    let floor = |&(number, index, epoch)| {
        (
            PartitionId {
                topic: id(number),
                index,
            },
            LeaderEpoch(epoch),
        )
    };
    Record::RaiseLeaderEpochs(floors.iter().map(floor).collect())
}

pub(super) fn image_of(records: impl IntoIterator<Item = Record>) -> Image {
    let mut image = Image::default();
    for record in records {
        image.apply(&record).unwrap();
    }
    image
}

/// Also checks that the refusal left no trace.
pub(super) fn refusal(image: &Image, record: Record) -> Refusal {
    let (mut after, mut changes) = (image.clone(), Changes::default());
    let refusal = after.apply_noting(&record, &mut changes).unwrap_err();
    assert!(after == *image && changes.topics.is_empty() && changes.mirrors.is_empty());
    refusal
}

#[test]
fn a_new_topic_is_found_by_name_and_id_but_not_in_an_older_image() {
    let before = image_of([topic("b", 1, 2)]);
    let mut after = before.clone();
    assert_eq!(after.apply(&topic("a", 2, 3)), Ok(Applied::Changed));
    assert_eq!(after.topic("a").unwrap(), after.topic_by_id(id(2)).unwrap());
    assert_eq!(
        after.topics().map(|topic| &*topic.name).collect::<Vec<_>>(),
        ["a", "b"]
    );
    assert_eq!((after.version(), after.partition_count()), (2, 5));
    assert_eq!((before.version(), before.topic("a")), (1, None));
}

#[test]
fn a_topic_needs_a_free_and_valid_name_and_id() {
    let image = image_of([topic("a.b", 1, 1)]);
    assert!(matches!(
        refusal(&image, topic("a.b", 2, 1)),
        Refusal::TopicExists { .. }
    ));
    assert!(matches!(
        refusal(&image, topic("c", 1, 1)),
        Refusal::TopicIdTaken { .. }
    ));
    assert!(matches!(
        refusal(&image, topic("a_b", 2, 1)),
        Refusal::NameCollision { .. }
    ));
    assert!(matches!(
        refusal(&image, topic("../c", 2, 1)),
        Refusal::InvalidName(_)
    ));
    assert!(matches!(
        refusal(&image, topic("c", 0, 1)),
        Refusal::Malformed(_)
    ));
    assert!(matches!(
        refusal(&image, topic("c", 2, 0)),
        Refusal::Malformed(_)
    ));
    assert!(matches!(
        refusal(&image, mirrored("c", 2, "m", None)),
        Refusal::UnknownMirror(_)
    ));
}

#[test]
fn the_partition_limit_counts_all_topics_but_a_replaced_one() {
    let mut image = image_of([
        mirror("m"),
        topic("big", 1, PARTITIONS - 2),
        topic("small", 2, 2),
    ]);
    let expected = Refusal::TooManyPartitions {
        held: PARTITIONS,
        asked: 1,
    };
    assert_eq!(image.apply(&topic("more", 3, 1)), Err(expected));
    assert_eq!(
        image.apply(&mirrored("small", 3, "m", Some(2))),
        Ok(Applied::Changed)
    );
}

#[test]
fn replacing_a_topic_removes_the_old_one_and_reports_both() {
    let mut image = image_of([mirror("m"), topic("a.b", 1, 5), topic("c", 2, 1)]);
    assert!(matches!(
        refusal(&image, mirrored("a.b", 3, "m", Some(2))),
        Refusal::TopicExists { .. }
    ));
    assert_eq!(
        refusal(&image, mirrored("d", 3, "m", Some(2))),
        Refusal::UnknownTopic(id(2))
    );

    let mut changes = Changes::default();
    image
        .apply_noting(&mirrored("a.b", 3, "m", Some(1)), &mut changes)
        .unwrap();
    assert_eq!(changes.into_delta(image.clone()).topics, [id(1), id(3)]);
    assert_eq!(
        (image.topic_by_id(id(1)), image.partition_count()),
        (None, 3)
    );
    assert!(matches!(
        refusal(&image, topic("a_b", 4, 1)),
        Refusal::NameCollision { .. }
    ));
    assert!(matches!(
        refusal(&image, mirrored("a.b", 4, "m", Some(3))),
        Refusal::TopicMirrored { .. }
    ));
}

#[test]
fn leader_epochs_only_rise_and_all_or_none_do() {
    let mut image = image_of([
        topic("a", 1, 3),
        raise(&[(1, 0, 20), (1, 0, 10), (1, 2, 5)]),
    ]);
    assert_eq!(
        image.apply(&raise(&[(1, 0, 20), (1, 2, 1)])),
        Ok(Applied::Unchanged)
    );
    let epochs = image
        .topic("a")
        .unwrap()
        .partitions
        .iter()
        .map(|p| p.leader_epoch.0);
    assert_eq!(
        (epochs.collect::<Vec<_>>(), image.version()),
        (vec![20, 0, 5], 2)
    );
    for index in [-1, 3] {
        let refused = refusal(&image, raise(&[(1, 1, 9), (1, index, 9)]));
        assert!(matches!(refused, Refusal::UnknownPartition { .. }));
    }
}

#[test]
fn changing_one_of_fifty_thousand_partitions_copies_only_its_neighbours() {
    let before = image_of([topic("a", 1, 50_000)]);
    let mut after = before.clone();
    after.apply(&raise(&[(1, 25_000, 1)])).unwrap();
    let (old, new) = (
        &before.topic("a").unwrap().partitions,
        &after.topic("a").unwrap().partitions,
    );
    let copied = old
        .iter()
        .zip(new)
        .filter(|&(old, new)| !std::ptr::eq(old, new))
        .count();
    assert!(
        (1..=256).contains(&copied),
        "{copied} partitions were copied"
    );
}

#[test]
fn mirrors_are_unique_and_limited() {
    let image = image_of((0..MIRRORS).map(|number| mirror(&format!("m{number}"))));
    assert_eq!(
        refusal(&image, mirror("m0")),
        Refusal::MirrorExists("m0".to_owned())
    );
    assert_eq!(refusal(&image, mirror("more")), Refusal::TooManyMirrors);
    assert!(matches!(
        refusal(&image, mirror("a/b")),
        Refusal::InvalidName(_)
    ));
}

#[test]
fn each_exclude_list_narrows_only_its_own_include_list() {
    let image = image_of([
        mirror("m"),
        select("m", "a.*", "a1, a2"),
        select("m", "a1", ""),
    ]);
    let selector = image.mirror("m").unwrap().selector().unwrap();
    assert_eq!(
        ["a0", "a1", "a2", "b"].map(|name| selector.matches(name)),
        [true, true, false, false]
    );
}

#[test]
fn a_selection_has_no_repeats_and_is_bounded() {
    let starts = (0..SELECTIONS).map(|number| select("m", &number.to_string(), ""));
    let mut image = image_of([mirror("m"), mirror("n")].into_iter().chain(starts));
    assert_eq!(image.apply(&select("m", "0", "")), Ok(Applied::Unchanged));
    assert!(matches!(
        refusal(&image, select("m", "new", "")),
        Refusal::SelectionFull(_)
    ));
    assert!(matches!(
        refusal(&image, select("n", &"a".repeat(1 << 20), "b")),
        Refusal::SelectionFull(_)
    ));
}

#[test]
fn stopping_covers_the_named_topics_or_the_whole_mirror() {
    let running =
        |image: &Image| ["a", "b", "c"].map(|t| image.topic(t).unwrap().running_mirror().is_some());
    let mut image = image_of([
        mirror("m"),
        mirror("n"),
        select("m", "*", ""),
        mirrored("a", 1, "m", None),
        mirrored("b", 2, "m", None),
        mirrored("c", 3, "n", None),
    ]);
    assert!(matches!(
        refusal(&image, stop("m", &[1, 3], false)),
        Refusal::NotInMirror { .. }
    ));
    image.apply(&stop("m", &[1], false)).unwrap();
    assert_eq!(
        (running(&image), image.mirror("m").unwrap().stopped),
        ([false, true, true], false)
    );

    image.apply(&stop("m", &[], true)).unwrap();
    assert_eq!(running(&image), [false, false, true]);
    assert_eq!(
        image.apply(&stop("m", &[1, 2], true)),
        Ok(Applied::Unchanged)
    );
    assert!(matches!(
        refusal(&image, mirrored("d", 4, "m", None)),
        Refusal::MirrorStopped(_)
    ));

    assert_eq!(image.apply(&select("m", "*", "")), Ok(Applied::Changed));
    assert_eq!(
        (running(&image), image.mirror("m").unwrap().stopped),
        ([false, false, true], false)
    );
}

#[test]
fn producer_id_blocks_follow_on_from_the_first_base() {
    let mut image = Image::default();
    let low = Record::AllocateProducerIds {
        count: 1,
        base: ProducerId(7),
    };
    assert!(matches!(refusal(&image, low), Refusal::Malformed(_)));
    let Ok(Applied::ProducerIds { first, .. }) = image.apply(&Record::allocate_producer_ids(1000))
    else {
        panic!("no block was allocated");
    };
    assert!(PRODUCER_ID_BASES.contains(&first.0));
    let second = Applied::ProducerIds {
        first: ProducerId(first.0 + 1000),
        count: 5,
    };
    assert_eq!(image.apply(&Record::allocate_producer_ids(5)), Ok(second));
}

#[test]
fn what_shards_receive_can_cross_threads() {
    let image = image_of([mirror("m"), topic("a", 1, 1)]);
    let delta = std::sync::Arc::new(Delta::whole(image));
    let seen = std::thread::spawn(move || (delta.topics.clone(), delta.mirrors.clone()));
    assert_eq!(seen.join().unwrap(), (vec![id(1)], vec!["m".to_owned()]));
}
