use doppel_runtime::NodeId;

use super::MemberState::{Active, Fenced};
use super::member_tests::{FIRST, change_isr, cluster, lead, nodes, set, wipe, wish};
use super::tests::refusal;
use super::*;

fn first(image: &Image) -> &Partition {
    image.partition(FIRST).unwrap()
}

fn reassign(to: &[i32]) -> Record {
    Record::Reassign(vec![(FIRST, Some(nodes(to)))])
}

fn cancel() -> Record {
    Record::Reassign(vec![(FIRST, None)])
}

fn elect(image: &mut Image, election: Election) -> bool {
    let record = Record::ElectLeaders {
        election,
        partitions: vec![FIRST],
    };
    image.apply(&record).unwrap() == Applied::Changed
}

#[test]
fn an_isr_change_counts_once_and_only_from_the_leader_of_its_time() {
    let mut image = cluster(3, &[1, 2, 3]);
    let shrink = wish(&image, &[], &[2]);
    image.apply(&shrink).unwrap();
    assert_eq!(lead(&image), (1, vec![1, 3]));
    change_isr(&mut image, &[2], &[]);
    assert_eq!(image.apply(&shrink), Ok(Applied::Unchanged));
    assert_eq!(first(&image).leader_epoch.0, 0);

    let of_the_old_leader = wish(&image, &[], &[2, 3]);
    set(&mut image, 1, Fenced);
    assert_eq!(image.apply(&of_the_old_leader), Ok(Applied::Unchanged));
    assert_eq!(lead(&image), (2, vec![2, 3]));
}

#[test]
fn a_follower_joins_the_isr_only_as_the_process_that_fetched() {
    let mut image = cluster(4, &[1, 2, 3]);
    change_isr(&mut image, &[], &[2, 3]);
    let expand = wish(&image, &[2, 3, 4], &[]);
    image.admit(NodeId(2));
    set(&mut image, 3, Fenced);
    let epoch = first(&image).partition_epoch;
    image.apply(&expand).unwrap();
    assert_eq!(lead(&image), (1, vec![1]));
    assert_eq!(first(&image).partition_epoch, epoch + 1);
}

#[test]
fn a_leader_resigns_only_to_a_member_of_the_isr() {
    let mut image = cluster(3, &[1, 2, 3]);
    change_isr(&mut image, &[], &[1, 2, 3]);
    assert_eq!(lead(&image), (1, vec![1, 2, 3]));
    change_isr(&mut image, &[], &[1, 2]);
    assert_eq!(lead(&image), (3, vec![3]));
    change_isr(&mut image, &[], &[3]);
    assert_eq!(lead(&image), (3, vec![3]));
}

#[test]
fn the_preferred_leader_is_elected_only_in_sync() {
    let mut image = cluster(2, &[1, 2]);
    assert!(!elect(&mut image, Election::Preferred));
    image.admit(NodeId(1));
    assert!(!elect(&mut image, Election::Preferred));
    change_isr(&mut image, &[1], &[]);
    assert!(elect(&mut image, Election::Preferred));
    assert_eq!(lead(&image), (1, vec![1, 2]));
}

#[test]
fn an_unclean_election_is_for_a_partition_without_a_leader_and_is_marked() {
    let mut image = cluster(2, &[1, 2]);
    change_isr(&mut image, &[], &[2]);
    assert!(!elect(&mut image, Election::Unclean));
    set(&mut image, 1, Fenced);
    assert!(elect(&mut image, Election::Unclean));
    assert_eq!(lead(&image), (2, vec![2]));
    assert_eq!(first(&image).unclean_in, Some(first(&image).elected_in));
}

#[test]
fn an_empty_disk_wins_no_unclean_election_while_another_replica_has_data() {
    let mut image = cluster(2, &[1, 2]);
    set(&mut image, 2, Fenced);
    wipe(&mut image, 1);
    assert!(!elect(&mut image, Election::Unclean));

    let mut given_up = image.clone();
    given_up.apply(&reassign(&[1])).unwrap();
    assert!(elect(&mut given_up, Election::Unclean));
    assert_eq!(first(&given_up).replicas, nodes(&[1]));

    set(&mut image, 2, Active);
    assert!(elect(&mut image, Election::Unclean));
    assert_eq!(lead(&image), (2, vec![2]));
    change_isr(&mut image, &[1], &[]);
    assert_eq!(first(&image).wiped, []);
}

#[test]
fn a_reassignment_ends_when_the_new_replicas_are_in_sync() {
    let mut image = cluster(4, &[1, 2]);
    image.apply(&reassign(&[3, 4])).unwrap();
    assert_eq!(first(&image).replicas, nodes(&[3, 4, 1, 2]));
    assert_eq!(first(&image).replication_factor(), 2);
    change_isr(&mut image, &[4], &[]);
    assert_eq!(lead(&image), (1, vec![4, 1, 2]));
    change_isr(&mut image, &[3], &[]);
    assert_eq!(lead(&image), (3, vec![3, 4]));
    assert_eq!(first(&image).replicas, nodes(&[3, 4]));
    assert_eq!(refusal(&image, cancel()), Refusal::NoReassignment);
}

#[test]
fn a_dead_replica_is_dropped_at_once_under_a_new_leader_epoch_and_no_election() {
    let mut image = cluster(3, &[1, 2, 3]);
    set(&mut image, 3, Fenced);
    image.apply(&reassign(&[1, 2])).unwrap();
    let partition = first(&image);
    assert_eq!(
        (partition.replicas.len(), &partition.reassignment),
        (2, &None)
    );
    assert_eq!((partition.leader_epoch.0, partition.elected_in.0), (1, 0));
}

#[test]
fn a_reassignment_does_not_trade_a_replica_in_sync_for_one_that_is_not() {
    let mut image = cluster(3, &[1, 2, 3]);
    change_isr(&mut image, &[], &[2]);
    image.apply(&reassign(&[1, 2])).unwrap();
    assert_eq!(lead(&image), (1, vec![1, 3]));
    change_isr(&mut image, &[2], &[]);
    assert_eq!(first(&image).replicas, nodes(&[1, 2]));
}

#[test]
fn a_new_order_needs_no_leader_and_moves_none() {
    let mut image = cluster(2, &[1, 2]);
    image.apply(&reassign(&[2, 1])).unwrap();
    assert_eq!(lead(&image), (1, vec![2, 1]));
    set(&mut image, 2, Fenced);
    set(&mut image, 1, Fenced);
    image.apply(&reassign(&[1, 2])).unwrap();
    assert_eq!(first(&image).reassignment, None);
    assert_eq!(image.apply(&reassign(&[1, 2])), Ok(Applied::Unchanged));
}

#[test]
fn a_reassignment_is_cancelled_or_replaced_unless_that_drops_the_isr() {
    let mut image = cluster(4, &[1, 2]);
    image.apply(&reassign(&[3, 4])).unwrap();
    change_isr(&mut image, &[3], &[2]);
    set(&mut image, 1, Fenced);
    assert_eq!(lead(&image), (3, vec![3]));
    for record in [cancel(), reassign(&[2, 4])] {
        assert_eq!(refusal(&image, record), Refusal::DropsIsr);
    }
    change_isr(&mut image, &[2], &[]);
    image.apply(&cancel()).unwrap();
    assert_eq!(first(&image).replicas, nodes(&[1, 2]));
    assert_eq!(lead(&image), (2, vec![2]));
}

#[test]
fn replicas_must_be_known_distinct_and_at_least_one() {
    let image = cluster(2, &[1]);
    for to in [&[][..], &[1, 1], &[1, 3]] {
        assert!(matches!(
            refusal(&image, reassign(to)),
            Refusal::BadReplicas(_)
        ));
    }
}
