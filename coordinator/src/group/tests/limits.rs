use doppel_runtime::limits::{
    COORDINATOR_BYTES, GROUP_BYTES, GROUP_REGEXES, GROUP_TIMERS_AT_ONCE, MEMBER_BYTES,
    MEMBER_PROTOCOLS, STRING_BYTES, SWEPT_BYTES,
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
    assert!(taken.count() > 80_000);
    assert!(world.groups.memory.bytes() <= COORDINATOR_BYTES / 8 * 7);

    let new = named(usize::MAX);
    let refusal = world.commit(&commit_request("t", 1).with_group_id(new.clone()));
    assert_eq!(refusal, Some(InvalidCommitOffsetSize));
    let refusal = answered(world.join(&join_request("", "".into()).with_group_id(new.clone())));
    assert_eq!(code(refusal.error_code), Some(GroupMaxSizeReached));
    let refusal = world.beat(&heartbeat_request("m", &["t"]).with_group_id(new));
    assert_eq!(code(refusal.error_code), Some(GroupMaxSizeReached));

    let takes = |number: &usize| {
        let mut request = commit_request("u", 2).with_group_id(named(*number));
        request.topics[0].partitions[0].committed_metadata = Some(text(&"m".repeat(3840)));
        world.commit(&request).is_none()
    };
    assert!((0..).take_while(takes).count() > 4000);
    assert!(world.groups.memory.bytes() <= COORDINATOR_BYTES);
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

#[test]
fn a_sweep_takes_many_steps_and_misses_no_group() {
    const GROUPS: usize = 3000;
    for expires in [false, true] {
        let mut world = World::new(&["offsets.retention.minutes=1"]);
        for number in 0..GROUPS {
            world.commit(&commit_request("t", 1).with_group_id(text(&number.to_string()).into()));
        }
        match expires {
            true => world.now_ms += 600_000,
            false => world.delete_topic("t"),
        }
        world.groups.set_image(&world.image);
        // An expired group also gets a tombstone of its own.
        let (records_each, stored) = (1 + usize::from(expires), world.log.len());
        while world.groups.deadline_ms().unwrap() <= world.now_ms {
            let before = world.log.len();
            world.step(GroupCoordinator::on_time);
            assert!(world.log.len() - before <= records_each * SWEPT_BYTES / 1024);
        }
        assert_eq!(world.log.len() - stored, records_each * GROUPS);
    }
}

#[test]
fn sessions_that_end_together_take_many_steps() {
    let mut world = World::new(&[]);
    for number in 0..GROUP_TIMERS_AT_ONCE + 1 {
        world.beat(&heartbeat_request("m", &[]).with_group_id(text(&number.to_string()).into()));
    }
    world.now_ms += 45_000;
    for left in [1, 0] {
        world.step(GroupCoordinator::on_time);
        let groups = world.groups.groups.values();
        assert_eq!(groups.filter(|it| !it.membership.is_empty()).count(), left);
    }
}
