//! What a sync takes over, and what it leaves alone.

use kafka_protocol::ResponseError::{self, InvalidRequest, NotCoordinator, UnknownMemberId};
use kafka_protocol::messages::DeleteGroupsRequest;

use super::*;
use crate::groups::calls::{Classic, Consumer, assignment, delete_topic, standing};

fn leader_epoch(node: &Doppel) -> i32 {
    node.wire().topic("t").partitions[0].leader_epoch
}

#[test]
fn selected_groups_follow_the_source_in_mirrored_topics_forwards_and_back() {
    let watched = Watched::start();
    let source = &watched.proxy.node;
    source.wire().create_topic("other", 1);
    for group in ["app-a", "app-b", "audit"] {
        commit_at(source, group, "t", (7, 0), "seven");
        commit_at(source, group, "other", (0, -1), "");
    }
    let doppel = Doppel::start_with(quick);
    doppel.wire().create_topic("other", 1);
    let create = format!(
        "mirror create dr --source {} --config groups.include=app-.* --config groups.exclude=app-b",
        watched.proxy.address
    );
    doppel.cli(&create).succeeds();
    doppel.cli("mirror start dr --topics t").succeeds();
    await_position(&doppel, "app-a", (7, 0));
    let expected = [("t".to_owned(), ((7, 0), "seven".to_owned()))];
    assert_eq!(positions(&doppel, "app-a"), expected.into());
    for group in ["app-b", "audit"] {
        assert_eq!(standing(&mut doppel.wire(), group), None);
    }
    for at in [(9, 0), (2, -1)] {
        commit_at(source, "app-a", "t", at, "");
        await_position(&doppel, "app-a", at);
    }
    let alter = "mirror alter dr --delete-config groups.exclude";
    doppel.cli(alter).succeeds();
    await_position(&doppel, "app-b", (7, 0));

    // The leader epoch is ten above a position's before that is shown, unless the epoch is absurd.
    for (epoch, shown, leader) in [(500, 500, 510), (505, 505, 510), (i32::MAX, -1, 510)] {
        commit_at(source, "app-a", "t", (3, epoch), "");
        await_position(&doppel, "app-a", (3, shown));
        assert_eq!(leader_epoch(&doppel), leader);
    }

    // A group that is deleted there by mistake keeps its positions here.
    let delete = DeleteGroupsRequest::default().with_groups_names(vec![group_id("app-b")]);
    assert_eq!(source.wire().call(2, &delete).results[0].error_code, 0);
    watched.await_sync();
    assert_eq!(position(&doppel, "app-b"), Some((7, 0)));
}

#[test]
fn groups_of_both_protocols_are_synced_unless_they_are_in_use_here() {
    let watched = Watched::start();
    let source = &watched.proxy.node;
    let mut classic = Classic::new(source.wire(), "classic", "t");
    classic.settle(assignment("t", &[0]));
    let mut consumer = Consumer::new(source.wire(), "consumer", "m", &["t"]);
    consumer.await_partitions(&[0]);
    let mut commit_all = |offset| {
        assert_eq!(classic.commit("t", offset), None);
        let request = commit_request("consumer", "t", &[(0, offset)])
            .with_member_id(text("m"))
            .with_generation_id_or_member_epoch(consumer.beat().0);
        assert_eq!(commit(&mut source.wire(), 9, &request), [(0, None)]);
        commit_at(source, "rewound", "t", (offset, -1), "");
    };
    let groups = ["classic", "consumer", "rewound"];
    commit_all(4);
    let mut doppel = watched.mirrored("t");
    for group in groups {
        await_position(&doppel, group, (4, -1));
    }
    let promote = doppel.cli("mirror promote dr --quiet-period 0 --timeout 2");
    let refusal = promote.refuses(&["classic", "consumer"]).stderr;
    assert!(!refusal.contains("rewound"), "{refusal}");

    let mut classic_here = Classic::new(doppel.wire(), "classic", "t");
    classic_here.settle(assignment("t", &[0]));
    let mut consumer_here = Consumer::new(doppel.wire(), "consumer", "m", &["t"]);
    // As a member does that was running at the source. It is told to join again.
    assert_eq!(consumer_here.send_epoch(3), Some(UnknownMemberId));
    consumer_here.await_partitions(&[0]);
    commit_at(&doppel, "rewound", "t", (1, -1), "");
    commit_all(8);
    watched.await_sync();
    let offsets = groups.map(|group| position(&doppel, group).unwrap().0);
    assert_eq!(offsets, [4, 4, 1]);
    let check = doppel.cli("mirror check dr");
    let reasons = ["live members here", "a client has committed"];
    crate::rig::assert_names(&check.stdout, &[&groups[..], &reasons].concat());

    // Members that leave without a commit leave nothing behind. A commit outlasts a restart.
    assert_eq!(classic_here.leave(), None);
    assert_eq!(consumer_here.send_epoch(-1), None);
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    await_position(&doppel, "classic", (8, -1));
    await_position(&doppel, "consumer", (8, -1));
    watched.await_sync();
    assert_eq!(position(&doppel, "rewound"), Some((1, -1)));
    doppel.cli("group delete rewound").succeeds();
    await_position(&doppel, "rewound", (8, -1));
}

#[test]
fn no_position_is_synced_in_a_topic_that_is_paused_stopped_or_created_again() {
    let watched = Watched::start();
    let source = &watched.proxy.node;
    let others = ["paused", "replaced", "stopped"];
    let commit_all = |offset| {
        for topic in others.into_iter().chain(["t"]) {
            commit_at(source, "g", topic, (offset, -1), "");
        }
    };
    for topic in others {
        source.wire().create_topic(topic, 1);
        append(source, topic, 10);
    }
    commit_all(2);
    let doppel = watched.mirrored(".*");
    let offsets = || Vec::from_iter(positions(&doppel, "g").into_values().map(|it| it.0.0));
    let await_offsets = |expected: [i64; 4]| {
        eventually(&format!("the offsets are {expected:?}"), || {
            ensure!(offsets() == expected, "{:?}", offsets());
            Ok(())
        });
    };
    await_offsets([2; 4]);
    doppel.cli("mirror pause dr --topics paused").succeeds();
    doppel.cli("mirror stop dr --topics stopped").succeeds();
    // While it is paused, no fetch can notice that the topic is another one.
    doppel.cli("mirror pause dr --topics replaced").succeeds();
    delete_topic(&mut source.wire(), "replaced");
    source.wire().create_topic("replaced", 1);
    commit_all(6);
    let resume = "mirror resume dr --topics replaced --no-wait";
    doppel.cli(resume).succeeds();
    watched.await_sync();
    assert_eq!(offsets(), [2, 2, 2, 6]);
    doppel.cli("mirror resume dr --topics paused").succeeds();
    await_offsets([6, 2, 2, 6]);
}

#[test]
fn positions_wait_for_the_logs_to_be_compared_only_where_a_difference_would_not_be_cut() {
    let watched = Watched::start();
    let doppel = watched.mirrored("t");
    doppel.wait_for_end("dr", 10);
    doppel.cli("mirror pause dr").succeeds();
    watched.hang_up_on(Some(ApiKey::Fetch));
    doppel.cli("mirror resume dr --no-wait").succeeds();
    commit_at(&watched.proxy.node, "g", "t", (3, 0), "");
    await_position(&doppel, "g", (3, 0));
    assert_eq!(doppel.describe("dr")[0].state, "LOG_ALIGNMENT");

    let alter = "mirror alter dr --config mirror.unclean.leader.election.enable=false";
    doppel.cli(alter).succeeds();
    watched.await_sync();
    commit_at(&watched.proxy.node, "g", "t", (4, 0), "");
    watched.await_sync();
    assert_eq!(position(&doppel, "g"), Some((3, 0)));
    watched.hang_up_on(None);
    await_position(&doppel, "g", (4, 0));
}

#[test]
fn a_group_that_has_moved_is_looked_up_and_one_that_fails_stops_no_other() {
    let source = ProxiedSource::start();
    source.node.wire().create_topic("t", 1);
    append(&source.node, "t", 10);
    for group in ["a", "b"] {
        commit_at(&source.node, group, "t", (5, 0), "");
    }
    // The last group of an answer is refused, unless `finds` is set and it has just been looked up.
    let finds = Arc::new(AtomicBool::new(false));
    let (may_find, mut was_looked_up) = (finds.clone(), false);
    source.tamper(move |frame| {
        was_looked_up |= frame.api_key == ApiKey::FindCoordinator as i16;
        if frame.api_key != ApiKey::OffsetFetch as i16 || !frame.is_response {
            return Verdict::Untouched;
        }
        if std::mem::take(&mut was_looked_up) && may_find.load(SeqCst) {
            return Verdict::Untouched;
        }
        refuse_last_group(frame.bytes, NotCoordinator)
    });
    let doppel = Doppel::start_with(quick);
    doppel.mirror("dr", &source.address, "t");
    eventually("one group is synced, and the other is reported", || {
        let synced = ["a", "b"].map(|group| position(&doppel, group) == Some((5, 0)));
        ensure!(synced[0] != synced[1], "{synced:?}");
        let list = doppel.cli("mirror list --json").succeeds().stdout;
        ensure!(list.contains("NOT_COORDINATOR for group"), "{list}");
        Ok(())
    });
    finds.store(true, SeqCst);
    for group in ["a", "b"] {
        await_position(&doppel, group, (5, 0));
    }
}

#[test]
fn groups_whose_offsets_are_too_many_for_one_answer_are_asked_for_in_parts() {
    let source = ProxiedSource::start();
    source.node.wire().create_topic("t", 1);
    append(&source.node, "t", 10);
    let groups = ["a", "b", "c", "d", "e"];
    for group in groups {
        commit_at(&source.node, group, "t", (5, 0), &"m".repeat(1000));
    }
    source.tamper(|frame| {
        if frame.api_key != ApiKey::OffsetFetch as i16 || frame.bytes.len() < 2000 {
            return Verdict::Untouched;
        }
        refuse_last_group(frame.bytes, InvalidRequest)
    });
    let doppel = Doppel::start_with(quick);
    doppel.mirror("dr", &source.address, "t");
    for group in groups {
        await_position(&doppel, group, (5, 0));
    }
    assert!(source.changed_frames() > 0);
}

/// For an OffsetFetch response, which ends in that group's code and two empty lists of tags.
fn refuse_last_group(response: &mut [u8], error: ResponseError) -> Verdict {
    let code = response.len() - 4..response.len() - 2;
    response[code].copy_from_slice(&error.code().to_be_bytes());
    Verdict::Changed
}
