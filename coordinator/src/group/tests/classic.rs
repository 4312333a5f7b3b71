use kafka_protocol::ResponseError::*;

use super::*;

#[test]
fn the_initial_delay_grows_while_members_keep_coming_up_to_the_rebalance_time_out() {
    for (arrivals, expected_ms) in [(0, 3000), (1, 6000), (2, 9000), (30, REBALANCE_MS)] {
        let mut world = World::new(&["group.initial.rebalance.delay.ms=3000"]);
        let (mut first, mut others) = (world.join_as(""), Vec::new());
        for passed_ms in (0..expected_ms).step_by(1000) {
            assert_eq!(first.try_recv(), Ok(None), "at {passed_ms} ms");
            if passed_ms % 3000 == 1000 && others.len() < arrivals {
                others.push(world.join_as(""));
            }
            world.pass(1000);
        }
        assert_eq!(answered(first).members.len(), 1 + others.len());
    }
}

#[test]
fn heartbeats_and_commits_keep_a_session_and_a_load_starts_it_again() {
    let mut world = World::new(&[]);
    let [id] = world.settle();
    let commit = commit_request("t", 1)
        .with_member_id(text(&id))
        .with_generation_id_or_member_epoch(1);
    world.pass(SESSION_MS - 2);
    assert_eq!(world.heartbeat(&id, 1), None);
    world.pass(SESSION_MS - 1);
    assert_eq!(world.commit(&commit), None);
    world.pass(SESSION_MS - 1);
    world.reload();
    world.pass(SESSION_MS - 1);
    assert_eq!(world.standing(), "classic Stable");
    world.pass(1);
    world.reload();
    assert_eq!(world.standing(), "classic Empty");
}

#[test]
fn a_rebalance_goes_on_without_a_leader_that_only_sends_heartbeats() {
    let mut world = World::new(&[]);
    let [leader, follower] = world.settle();
    let mut waiting = world.join(&join_request(&follower, "changed".into()));
    for _ in 0..REBALANCE_MS / 5000 {
        assert_eq!(waiting.try_recv(), Ok(None));
        assert_eq!(world.heartbeat(&leader, 1), Some(RebalanceInProgress));
        world.pass(5000);
    }
    let joined = answered(waiting);
    assert_eq!((&*joined.leader, joined.members.len()), (&*follower, 1));
    assert_eq!(world.heartbeat(&leader, 1), Some(UnknownMemberId));
}

#[test]
fn a_static_member_that_misses_a_rebalance_stays_but_does_not_lead() {
    let mut world = World::new(&[]);
    let instance = join_request("", "".into())
        .with_group_instance_id(Some(text("one")))
        .with_session_timeout_ms(10 * REBALANCE_MS);
    let joining = world.join(&instance);
    world.pass(2);
    answered(world.sync(&sync_request(&answered(joining).member_id, 1)));
    let waiting = world.join_as("");
    world.pass(REBALANCE_MS);
    let joined = answered(waiting);
    assert_eq!((joined.leader, joined.members.len()), (joined.member_id, 2));
}

#[test]
fn an_id_that_is_never_used_holds_up_a_rebalance_for_one_session() {
    let mut world = World::new(&[]);
    let [leader] = world.settle();
    let request = join_request("", "".into());
    let fetched = world.step(|groups, now_ms| groups.join(&request, &client(4), now_ms));
    let unused = answered(fetched).member_id;
    let mut waiting = world.join_as(&leader);
    world.pass(SESSION_MS - 1);
    assert_eq!(waiting.try_recv(), Ok(None));
    world.pass(1);
    assert_eq!(answered(waiting).members.len(), 1);
    assert_eq!(
        code(answered(world.join_as(&unused)).error_code),
        Some(UnknownMemberId)
    );
}

#[test]
fn a_request_that_waits_is_answered_when_it_is_repeated_or_its_leader_dies() {
    let mut world = World::new(&[]);
    let [leader, follower] = world.settle();
    let (first, second) = (world.join_as(&leader), world.join_as(&leader));
    assert_eq!(code(answered(first).error_code), Some(RebalanceInProgress));
    answered(world.join_as(&follower));
    assert_eq!(answered(second).generation_id, 2);
    let syncing = world.sync(&sync_request(&follower, 2));
    world.pass(SESSION_MS);
    assert_eq!(
        code(answered(syncing).error_code),
        Some(RebalanceInProgress)
    );
    assert_eq!(&*answered(world.join_as(&follower)).leader, follower);
}

#[test]
fn a_group_that_is_loaded_over_its_size_shrinks_to_it() {
    let mut world = World::new(&["group.max.size=3"]);
    let members: [_; 3] = world.settle();
    assert_eq!(
        code(answered(world.join_as("")).error_code),
        Some(GroupMaxSizeReached)
    );
    world.groups.cx.settings.classic_members = 2;
    world.reload();
    let [first, _, last] = members.map(|id| world.join_as(&id));
    assert_eq!(code(answered(last).error_code), Some(GroupMaxSizeReached));
    world.pass(REBALANCE_MS);
    assert_eq!(answered(first).members.len(), 2);
}
