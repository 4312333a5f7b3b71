use doppel_runtime::limits::{DROPPED_TOPICS, UNREMOVED_TOPICS};
use doppel_runtime::{LeaderEpoch, NodeId, PartitionId};

use super::tests::{id, image_of, mirror, mirrored, refusal, stop, topic};
use super::*;

const NODES: [NodeId; 3] = [NodeId(1), NodeId(2), NodeId(3)];

fn cluster() -> Image {
    let mut image = image_of([mirror("m")]);
    for node in NODES {
        image.admit(node);
    }
    image
}

fn on(nodes: &[i32], record: Record) -> Record {
    let Record::CreateTopic(mut create) = record else {
        unreachable!()
    };
    let replicas = Vec::from_iter(nodes.iter().copied().map(NodeId));
    (create.partitions).fill(Partition::with_replicas(replicas, LeaderEpoch(0)));
    Record::CreateTopic(create)
}

/// The word of a node that has removed all that the image asks of it.
fn removed(image: &Image, node: i32) -> Record {
    let node = NodeId(node);
    let all = image.removals_of(node);
    Record::LogsRemoved {
        node,
        epoch: image.member(node).unwrap().epoch,
        removed: all.map(|it| (it.name.clone(), it.version)).collect(),
    }
}

fn holders(image: &Image, index: i32) -> Vec<i32> {
    let topic = image.topic("t").unwrap();
    let holders = NODES.iter().filter(|&&it| image.holds(it, topic, index));
    holders.map(|it| it.0).collect()
}

fn reassign(image: &mut Image, index: i32, to: &[i32]) {
    let partition = PartitionId {
        topic: id(1),
        index,
    };
    let to = to.iter().copied().map(NodeId).collect();
    let record = Record::Reassign(vec![(partition, Some(to))]);
    image.apply(&record).unwrap();
}

#[test]
fn a_name_is_free_at_once_and_each_node_opens_it_once_it_has_removed_the_old_logs() {
    let mut image = cluster();
    for record in [
        on(&[1, 2], topic("t", 1, 1)),
        Record::DeleteTopic(id(1)),
        on(&[1, 2, 3], topic("t", 2, 2)),
    ] {
        image.apply(&record).unwrap();
    }
    assert_eq!(holders(&image, 0), [3]);
    assert_eq!(holders(&image, 1), [1, 2, 3]);
    let snapshot = serde_json::to_string(&image).unwrap();
    assert_eq!(serde_json::from_str::<Image>(&snapshot).unwrap(), image);

    let (word, mut changes) = (removed(&image, 1), Changes::default());
    image.apply_noting(&word, &mut changes).unwrap();
    assert_eq!(changes.into_delta(image.clone()).topics, [id(2)]);
    assert_eq!(holders(&image, 0), [1, 3]);
}

#[test]
fn a_replica_that_comes_back_waits_and_no_late_word_ends_a_later_removal() {
    let mut image = cluster();
    image.apply(&on(&[1, 2], topic("t", 1, 2))).unwrap();
    reassign(&mut image, 0, &[1]);
    reassign(&mut image, 0, &[1, 2]);
    assert_eq!([0, 1].map(|it| holders(&image, it).len()), [1, 2]);

    let early = removed(&image, 2);
    reassign(&mut image, 1, &[1]);
    assert_eq!(image.apply(&early), Ok(Applied::Unchanged));
    let before_restart = removed(&image, 2);
    image.admit(NodeId(2));
    let stale = Refusal::StaleNode(NodeId(2));
    assert_eq!(refusal(&image, before_restart), stale);
    image.apply(&removed(&image, 2)).unwrap();
    assert_eq!([0, 1].map(|it| holders(&image, it).len()), [2, 1]);
}

#[test]
fn a_topic_that_comes_back_under_its_id_is_told_from_the_old_one() {
    let (mut image, create) = (cluster(), on(&[1, 2], mirrored("t", 1, "m", None)));
    image.apply(&create).unwrap();
    let old = image.topic("t").unwrap().clone();
    for record in [stop("m", &[1], false), Record::DeleteTopic(id(1)), create] {
        image.apply(&record).unwrap();
    }
    let new = image.topic("t").unwrap();
    assert!(new.created_in > old.created_in);
    assert!(new.partitions[0].leader_epoch > old.partitions[0].leader_epoch);
}

#[test]
fn a_replaced_topics_logs_go_too_except_in_a_replay_of_older_records() {
    let records = [topic("t", 1, 1), mirrored("t", 2, "m", Some(1))];
    let mut image = cluster();
    for record in &records {
        image.apply(record).unwrap();
    }
    assert_eq!([0, 1].map(|it| holders(&image, it).len()), [0, 1]);
    let older = image_of([mirror("m")].into_iter().chain(records));
    assert_eq!(holders(&older, 0), [1]);
}

#[test]
fn a_deletion_that_an_older_release_left_unfinished_is_the_first_nodes_alone() {
    let mut image = image_of([topic("t", 1, 1), Record::DeleteTopic(id(1))]);
    image.admit(NodeId(1));
    let taken = Refusal::TopicBeingDeleted("t".to_owned());
    assert_eq!(refusal(&image, topic("t", 2, 1)), taken);
    image.admit(NodeId(2));
    let counts = [1, 2].map(|it| image.removals_of(NodeId(it)).count());
    assert_eq!(counts, [1, 0]);
}

#[test]
#[ignore = "deletes 100,000 topics"]
fn removals_that_a_node_owes_and_topics_that_a_mirror_remembers_stop_at_their_limits() {
    let mut image = cluster();
    let fail_over = |image: &mut Image, number: usize| {
        let (name, number) = (format!("t{number}"), number as u128 + 1);
        image
            .apply(&on(&[2], mirrored(&name, number, "m", None)))
            .unwrap();
        image.apply(&stop("m", &[number], false)).unwrap();
        Record::DeleteTopic(id(number))
    };
    for number in 0..UNREMOVED_TOPICS {
        let delete = fail_over(&mut image, number);
        image.apply(&delete).unwrap();
    }
    let delete = fail_over(&mut image, UNREMOVED_TOPICS);
    assert_eq!(
        refusal(&image, delete.clone()),
        Refusal::TooManyRemovals(NodeId(2))
    );
    let remembered = |image: &Image| image.mirror("m").unwrap().dropped.len();
    assert_eq!(remembered(&image), DROPPED_TOPICS);
    image.apply(&removed(&image, 2)).unwrap();
    image.apply(&delete).unwrap();
    assert_eq!(remembered(&image), DROPPED_TOPICS);
}
