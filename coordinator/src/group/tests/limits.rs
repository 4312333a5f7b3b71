use doppel_runtime::limits::{
    COORDINATOR_BYTES, GROUP_BYTES, GROUP_REGEXES, MEMBER_BYTES, MEMBER_PROTOCOLS, STRING_BYTES,
};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;

use super::*;

#[test]
fn a_classic_group_refuses_what_would_make_it_too_large() {
    let mut world = World::new(&[]);
    let [leader] = world.settle();
    let mut many = join_request("", "".into());
    many.protocols = vec![many.protocols[0].clone(); MEMBER_PROTOCOLS + 1];
    for request in [many, join_request("", vec![0; MEMBER_BYTES + 1].into())] {
        assert_eq!(
            code(answered(world.join(&request)).error_code),
            Some(InvalidRequest)
        );
    }

    answered(world.join_as(&leader));
    let assignment = SyncGroupRequestAssignment::default()
        .with_member_id(text(&leader))
        .with_assignment(vec![0; GROUP_BYTES].into());
    let syncing = world.sync(&sync_request(&leader, 2).with_assignments(vec![assignment]));
    assert_eq!(code(answered(syncing).error_code), Some(UnknownServerError));

    let heavy = join_request("", vec![0; MEMBER_BYTES].into());
    let mut joins = Vec::from_iter((0..GROUP_BYTES / MEMBER_BYTES).map(|_| world.join(&heavy)));
    assert_eq!(
        code(answered(joins.pop().unwrap()).error_code),
        Some(GroupMaxSizeReached)
    );
    assert!(joins.iter_mut().all(|it| it.try_recv() == Ok(None)));

    let (id, allowance) = (group_id(), &mut Allowance::default());
    let described = (0..100).take_while(|_| world.groups.describe_classic(&id, allowance).is_ok());
    assert_eq!(described.count(), 4);
}

#[test]
fn the_longest_client_id_still_makes_a_member_id_that_can_be_stored() {
    let mut world = World::new(&[]);
    let client = Client {
        id: "é".repeat(STRING_BYTES / 2),
        ..client(3)
    };
    let joining =
        world.step(|groups, now_ms| groups.join(&join_request("", "".into()), &client, now_ms));
    world.pass(2);
    let id = answered(joining).member_id;
    answered(world.sync(&sync_request(&id, 1)));
    world.reload();
    assert_eq!(world.heartbeat(&id, 1), None);
}

#[test]
fn a_consumer_group_refuses_too_many_topics_and_expressions() {
    let mut world = World::new(&[]);
    let names = Vec::from_iter((0..MEMBER_BYTES / 30_000 + 1).map(|it| "n".repeat(30_000 + it)));
    let request = heartbeat_request("m", &Vec::from_iter(names.iter().map(String::as_str)));
    assert_eq!(code(world.beat(&request).error_code), Some(InvalidRequest));
    for number in 0..=GROUP_REGEXES {
        let name = number.to_string();
        let request = heartbeat_request(&name, &[]).with_subscribed_topic_regex(Some(text(&name)));
        let expected = (number == GROUP_REGEXES).then_some(InvalidRequest);
        assert_eq!(code(world.beat(&request).error_code), expected);
    }
}

#[test]
fn a_full_coordinator_takes_nothing_new_and_serves_what_it_has() {
    let mut world = World::new(&[]);
    world.commit(&commit_request("t", 1));
    let [member] = world.settle();
    let named = |number: usize| GroupId(text(&number.to_string()));
    let taken = (0..).take_while(|&number| {
        world.log.clear();
        world
            .commit(&commit_request("t", 1).with_group_id(named(number)))
            .is_none()
    });
    assert!(taken.count() > 100_000 && world.groups.bytes < COORDINATOR_BYTES + 2048);

    let new = named(usize::MAX);
    let refusal = world.commit(&commit_request("t", 1).with_group_id(new.clone()));
    assert_eq!(refusal, Some(InvalidCommitOffsetSize));
    let refusal = answered(world.join(&join_request("", "".into()).with_group_id(new.clone())));
    assert_eq!(code(refusal.error_code), Some(GroupMaxSizeReached));
    let refusal = world.beat(&heartbeat_request("m", &["t"]).with_group_id(new));
    assert_eq!(code(refusal.error_code), Some(GroupMaxSizeReached));

    assert_eq!(
        world.commit(&commit_request("t", 2).with_group_id(named(0))),
        None
    );
    assert_eq!(answered(world.join_as(&member)).generation_id, 2);
    assert_eq!(
        answered(world.sync(&sync_request(&member, 2))).error_code,
        0
    );
}
