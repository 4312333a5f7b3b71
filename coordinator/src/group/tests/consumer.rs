use kafka_protocol::ResponseError::*;

use super::*;
use crate::group::consumer::compile;

fn topic_count(response: ConsumerGroupHeartbeatResponse) -> usize {
    response.assignment.unwrap().topic_partitions.len()
}

#[test]
fn a_static_member_that_has_left_keeps_its_partitions_for_the_rest_of_its_session() {
    let mut world = World::new(&[]);
    let instance = heartbeat_request("a", &["t"]).with_instance_id(Some(text("one")));
    world.beat(&instance);
    assert_eq!(world.beat(&instance.with_member_epoch(-2)).member_epoch, -2);
    world.pass(44_999);
    let other = heartbeat_request("b", &["t"]);
    assert_eq!(topic_count(world.beat(&other)), 0);
    world.pass(1);
    assert_eq!(topic_count(world.beat(&other.with_member_epoch(2))), 1);
}

#[test]
fn a_regular_expression_follows_the_topics_and_leaves_with_its_last_member() {
    let mut world = World::new(&[]);
    let mut request = heartbeat_request("a", &[]);
    let mut settled = |world: &mut World, regex| {
        request.subscribed_topic_regex = Some(text(regex));
        request.member_epoch = world.beat(&request).member_epoch;
        world.pass(1000);
        let response = world.beat(&request);
        request.member_epoch = response.member_epoch;
        (response.member_epoch, topic_count(response))
    };
    assert_eq!(settled(&mut world, "[^u]*"), (2, 1));
    world.create_topic("t2", 1);
    assert_eq!(settled(&mut world, "[^u]*"), (3, 2));
    world.create_topic("u2", 1);
    world.create_topic(doppel_cluster::MIRROR_STATE_TOPIC, 1);
    world.reload();
    let stored = world.log.len();
    assert_eq!(
        (settled(&mut world, "[^u]*"), world.log.len()),
        ((3, 2), stored)
    );
    assert_eq!(settled(&mut world, "none"), (4, 0));
    assert_eq!(settled(&mut world, "u.*"), (5, 2));
    assert_eq!(settled(&mut world, ""), (6, 0));

    world.pass(700_000);
    world.compact(world.log.len(), true);
    assert_eq!((world.standing(), world.log.len()), (String::new(), 0));
}

#[test]
fn no_text_makes_the_reader_of_expressions_panic() {
    let pieces = r"\ ( ) [ ] { } ? * ^ - : , | . 0 1 7 x p P Q E d a é < > [: :] alpha (? \x{";
    let (pieces, mut rng) = (
        Vec::from_iter(pieces.split(' ')),
        fastrand::Rng::with_seed(1),
    );
    let mut random =
        || String::from_iter((0..rng.usize(..8)).map(|_| pieces[rng.usize(..pieces.len())]));
    let valid = (0..3000).filter(|_| compile(&random()).is_ok()).count();
    assert!((300..2700).contains(&valid), "{valid}");
    assert!(compile(r"[\w.-]{1,249}").unwrap().is_match(b"a.b-c"));
    assert!(compile("((a{1000}){1000}){1000}").is_err());
    assert!(compile(&format!("{}{}", "(".repeat(8000), ")".repeat(8000))).is_err());
}

#[test]
fn classes_beyond_ascii_are_cut_down_to_it() {
    for (pattern, matches) in [
        (r"\p{Ll}\p{Nd}", true),
        (r"(?i)\p{Lu}\PL", true),
        (r"[^\p{Greek}é-ü]é?[\0-\x{10ffff}]", true),
        (r"\P{^L}\p{Any}", true),
        (r"\p{Lu}.", false),
        (r"[é-ü\p{Zl}].", false),
    ] {
        assert_eq!(
            compile(pattern).unwrap().is_match(b"a1"),
            matches,
            "{pattern}"
        );
    }
    assert!(compile("[ü-é]").is_err() && compile(r"\p{Nothing}").is_err());
    let folded = compile(&format!("(?i){}", r"\p{Any}?".repeat(2000))).unwrap();
    assert!(folded.is_match(b"a1") && !folded.as_str().contains(r"\p"));
}

#[test]
fn a_full_group_takes_no_new_member() {
    let mut world = World::new(&["group.consumer.max.size=1"]);
    let member = heartbeat_request("a", &["t"]);
    world.beat(&member);
    let refusal = world.beat(&heartbeat_request("b", &["t"]));
    assert_eq!(code(refusal.error_code), Some(GroupMaxSizeReached));
    assert_eq!(
        code(answered(world.join_as("")).error_code),
        Some(GroupMaxSizeReached)
    );
    assert_eq!(world.beat(&member.with_member_epoch(1)).error_code, 0);
}

#[test]
fn the_migration_policy_decides_which_way_a_group_with_members_may_go() {
    for (policy, upgrades, downgrades) in [
        ("bidirectional", true, true),
        ("UPGRADE", true, false),
        ("downgrade", false, true),
        ("disabled", false, false),
    ] {
        let setting = format!("group.consumer.migration.policy={policy}");
        let modern = heartbeat_request("m", &["t"]);
        let mut world = World::new(&[&setting]);
        world.settle::<1>();
        let refusal = code(world.beat(&modern).error_code);
        assert_eq!(refusal, (!upgrades).then_some(GroupIdNotFound));

        let mut world = World::new(&[&setting]);
        world.beat(&modern);
        assert_eq!(answered(world.join_as("")).generation_id, 2);
        world.beat(&modern.with_member_epoch(-1));
        assert_eq!(world.standing().starts_with("classic"), downgrades);
    }
}

#[test]
fn a_classic_member_of_a_consumer_group_must_rejoin_and_sync_in_time() {
    for must_sync in [false, true] {
        let mut world = World::new(&["group.consumer.session.timeout.ms=60000"]);
        let [id] = world.settle();
        let modern = heartbeat_request("m", &["u"]);
        world.beat(&modern);
        let generation = match must_sync {
            true => answered(world.join_as(&id)).generation_id,
            false => 1,
        };
        for _ in 0..REBALANCE_MS / 5000 {
            let expected = (!must_sync).then_some(RebalanceInProgress);
            assert_eq!(world.heartbeat(&id, generation), expected);
            world.beat(&modern.clone().with_member_epoch(2));
            world.pass(5000);
        }
        assert_eq!(world.heartbeat(&id, generation), Some(UnknownMemberId));
    }
}

#[test]
fn a_session_keeps_its_length_when_the_clock_is_set() {
    for step_ms in [600_000, -600_000] {
        let mut world = World::new(&[]);
        world.beat(&heartbeat_request("a", &["t"]));
        world.now_ms += step_ms;
        world.groups.clock_stepped(step_ms);
        world.pass(44_999);
        let other = heartbeat_request("b", &["t"]);
        assert_eq!(topic_count(world.beat(&other)), 0);
        world.pass(1);
        assert_eq!(topic_count(world.beat(&other.with_member_epoch(2))), 1);
    }
}

fn store_matches(world: &mut World, regex: &str, topic: &str, matched_ms: i64) {
    let value = Writer::new(0, true)
        .array([topic], |it, name| _ = it.text(name))
        .fixed((-1i64).to_be_bytes())
        .fixed(matched_ms.to_be_bytes())
        .tags(&[])
        .finish();
    let key = crate::group::key::Key::Regex(regex.into()).encode(GROUP);
    let (entry, transaction) = (
        crate::Entry {
            key,
            value: Some(value),
        },
        None,
    );
    world.log.push(Stored::Entry { entry, transaction });
    world.reload();
}

#[test]
fn the_stored_matches_of_an_expression_that_no_member_has_are_given_to_nobody() {
    let mut world = World::new(&[]);
    world.beat(&heartbeat_request("a", &[]));
    store_matches(&mut world, "u.*", "u", 0);
    let assignment = world.beat(&heartbeat_request("b", &["t"])).assignment;
    let [only] = &assignment.unwrap().topic_partitions[..] else {
        panic!("it has not one topic");
    };
    assert_eq!(only.topic_id, world.image.topic("t").unwrap().id.0);
}

#[test]
fn a_stored_time_at_either_end_of_its_range_does_not_overflow() {
    for time_ms in [i64::MIN, i64::MAX] {
        let mut world = World::new(&[]);
        let request = heartbeat_request("a", &[]).with_subscribed_topic_regex(Some(text("t")));
        world.beat(&request);
        store_matches(&mut world, "t", "t", time_ms);
        assert_eq!(topic_count(world.beat(&request)), 1);

        let mut world = World::new(&[]);
        world.commit(&commit_request("t", 5));
        let Stored::Entry { entry, .. } = &mut world.log[0] else {
            panic!("a commit is an entry");
        };
        let mut value = entry.value.take().unwrap().to_vec();
        // After the version, the offset, the epoch and the empty metadata.
        value[15..23].copy_from_slice(&time_ms.to_be_bytes());
        entry.value = Some(value.into());
        world.reload();
        world.pass(700_000);
        assert_eq!(world.offsets(), if time_ms > 0 { "t=5" } else { "" });
    }
}
