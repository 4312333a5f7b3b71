//! The classic protocol, with dynamic members.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{ApiKey, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest};

use crate::groups::broker;
use crate::groups::calls::*;
use crate::protocol::versions::advertised;
use crate::rig::calls::text;

#[test]
fn a_lone_member_leads_at_every_version_of_join_group() {
    let broker = broker();
    for version in advertised(&mut broker.wire(), ApiKey::JoinGroup) {
        let mut member = Classic::new(broker.wire(), &format!("join-v{version}"), "t");
        member.join_version = version;
        let response = member.join();
        assert!(response.member_id.starts_with("tests-"), "{response:?}");
        assert_eq!(
            (response.generation_id, &response.leader),
            (1, &member.id())
        );
        assert_eq!(response.protocol_name, Some(text("range")));
        assert_eq!(
            response.protocol_type,
            (version >= 7).then(|| text("consumer"))
        );
        let members = response
            .members
            .into_iter()
            .map(|it| (it.member_id, it.metadata));
        assert_eq!(
            Vec::from_iter(members),
            [(member.id(), subscription("t", &[]))]
        );

        let stranger = member.request.clone().with_member_id(text("stranger"));
        let refusal = member.wire.call(version, &stranger);
        assert_eq!(code(refusal.error_code), Some(UnknownMemberId));
        assert_eq!(
            (refusal.generation_id, &*refusal.member_id),
            (-1, "stranger")
        );
        assert_eq!(refusal.protocol_name, (version < 7).then(|| text("")));
    }
}

#[test]
fn every_version_of_sync_group_and_heartbeat_checks_member_and_generation() {
    let broker = broker();
    let mut member = Classic::new(broker.wire(), "sync-versions", "t");
    for version in advertised(&mut member.wire, ApiKey::SyncGroup) {
        member.join();
        let request = (member.sync_request(&[(member.id(), "mine".into())]))
            .with_protocol_type(Some(text("consumer")))
            .with_protocol_name(Some(text("range")));
        let new = || request.clone();
        let mut wrong = vec![
            (new().with_group_id(group_id("")), InvalidGroupId),
            (new().with_group_id(group_id("sync-none")), UnknownMemberId),
            (new().with_member_id(text("stranger")), UnknownMemberId),
            (new().with_generation_id(99), IllegalGeneration),
        ];
        if version >= 5 {
            let names = [None, Some(text("other"))];
            wrong.extend(names.map(|it| (new().with_protocol_name(it), InconsistentGroupProtocol)));
        }
        for (request, expected) in wrong {
            let response = member.wire.call(version, &request);
            assert_eq!(code(response.error_code), Some(expected), "{request:?}");
        }
        let response = member.wire.call(version, &request);
        assert_eq!(
            (response.error_code, response.assignment),
            (0, "mine".into())
        );
        assert_eq!(
            response.protocol_name,
            (version >= 5).then(|| text("range"))
        );
    }
    for version in advertised(&mut member.wire, ApiKey::Heartbeat) {
        let new = || member.heartbeat_request();
        for (request, expected) in [
            (new(), None),
            (new().with_group_id(group_id("")), Some(InvalidGroupId)),
            (
                new().with_group_id(group_id("sync-none")),
                Some(UnknownMemberId),
            ),
            (
                new().with_member_id(text("stranger")),
                Some(UnknownMemberId),
            ),
            (new().with_generation_id(1), Some(IllegalGeneration)),
        ] {
            let response = member.wire.call(version, &request);
            assert_eq!(code(response.error_code), expected, "{request:?}");
        }
    }
}

#[test]
fn a_member_leaves_once_at_every_version() {
    let broker = broker();
    let mut wire = broker.wire();
    for version in advertised(&mut wire, ApiKey::LeaveGroup) {
        let group = format!("leave-v{version}");
        let mut member = Classic::new(broker.wire(), &group, "t");
        member.settle("");
        let mut leave = |group: &str| {
            let request = LeaveGroupRequest::default().with_group_id(group_id(group));
            let leaver = MemberIdentity::default().with_member_id(member.id());
            let request = match version {
                3.. => request.with_members(vec![leaver]),
                _ => request.with_member_id(member.id()),
            };
            let response = wire.call(version, &request);
            let own = response.members.first().map(|it| code(it.error_code));
            (code(response.error_code), own)
        };
        let unknown = match version {
            3.. => (None, Some(Some(UnknownMemberId))),
            _ => (Some(UnknownMemberId), None),
        };
        assert_eq!(leave(""), (Some(InvalidGroupId), None));
        assert_eq!(leave("leave-none"), unknown);
        assert_eq!(leave(&group), (None, (version >= 3).then_some(None)));
        assert_eq!(leave(&group), unknown);
        assert_eq!(standing(&mut wire, &group).unwrap(), "classic Empty");
        member.request.member_id = text("");
        assert_eq!(member.join().generation_id, 3);
    }
}

#[test]
fn a_join_that_does_not_fit_is_refused() {
    let broker = broker();
    let mut member = Classic::new(broker.wire(), "misfits", "t");
    member.settle("");
    let new = || member.request.clone().with_member_id(text(""));
    let elsewhere = || new().with_group_id(group_id("misfits-new"));
    let cases: [(JoinGroupRequest, _); 8] = [
        (new().with_group_id(group_id("")), InvalidGroupId),
        (new().with_session_timeout_ms(99), InvalidSessionTimeout),
        (
            new().with_session_timeout_ms(1_800_001),
            InvalidSessionTimeout,
        ),
        (
            new().with_protocol_type(text("connect")),
            InconsistentGroupProtocol,
        ),
        (
            new().with_protocols(vec![protocol("other", "")]),
            InconsistentGroupProtocol,
        ),
        (
            elsewhere().with_member_id(text("stranger")),
            UnknownMemberId,
        ),
        (
            elsewhere().with_protocols(Vec::new()),
            InconsistentGroupProtocol,
        ),
        (
            elsewhere().with_protocol_type(text("")),
            InconsistentGroupProtocol,
        ),
    ];
    for (request, expected) in cases {
        let response = member.wire.call(9, &request);
        assert_eq!(code(response.error_code), Some(expected), "{request:?}");
    }
    assert_eq!(member.heartbeat(), None);
}

#[test]
fn a_second_member_brings_a_rebalance_in_which_the_leader_assigns_for_both() {
    let broker = broker();
    let [mut leader, mut follower] = [(); 2].map(|()| Classic::new(broker.wire(), "pair", "t"));
    for member in [&mut leader, &mut follower] {
        member.request.protocol_type = text("connect");
    }
    leader.request.protocols = vec![protocol("eager", "e"), protocol("sessioned", "l")];
    follower.request.protocols = vec![protocol("sessioned", "f")];
    leader.settle("all");

    follower.send_join();
    leader.await_rebalance();
    let late = leader.wire.call(4, &leader.sync_request(&[]));
    assert_eq!(code(late.error_code), Some(RebalanceInProgress));
    let (led, followed) = (leader.join(), follower.joined());
    assert_eq!((followed.generation_id, followed.leader), (2, leader.id()));
    assert_eq!(
        (followed.protocol_name, followed.members),
        (Some(text("sessioned")), vec![])
    );
    let mut metadata = Vec::from_iter(led.members.iter().map(|it| it.metadata.clone()));
    metadata.sort();
    assert_eq!(metadata, ["f", "l"]);

    follower.wire.send(4, &follower.sync_request(&[]));
    assert!(follower.wire.is_waiting());
    assert_eq!(leader.sync(&[(follower.id(), "half".into())]), "");
    let synced = follower.wire.receive::<SyncGroupRequest>(4).unwrap();
    assert_eq!(synced.assignment, "half");

    // A follower that repeats its join disturbs nobody, until its metadata changes.
    assert_eq!(follower.join().generation_id, 2);
    assert_eq!(
        (leader.heartbeat(), follower.sync(&[])),
        (None, "half".into())
    );
    follower.request.protocols = vec![protocol("sessioned", "changed")];
    follower.send_join();
    leader.await_rebalance();
    assert_eq!(leader.leave(), None);
    let alone = follower.joined();
    assert_eq!((alone.generation_id, alone.leader), (3, follower.id()));
}

#[test]
fn a_tie_between_protocols_is_settled_alike_whoever_leads() {
    let broker = broker();
    for (first, second, winner) in [
        ("range", "roundrobin", "range"),
        ("roundrobin", "range", "range"),
        ("cooperative-sticky", "range", "range"),
    ] {
        let group = format!("tie-{first}-{second}");
        let [mut one, mut other] = [(); 2].map(|()| Classic::new(broker.wire(), &group, "t"));
        one.request.protocols = vec![protocol(first, ""), protocol(second, "")];
        other.request.protocols = vec![protocol(second, ""), protocol(first, "")];
        one.settle("");
        other.send_join();
        one.await_rebalance();
        assert_eq!(one.join().protocol_name, Some(text(winner)));
    }
}

#[test]
fn a_member_that_falls_silent_is_removed_after_its_session() {
    let broker = broker();
    let mut member = Classic::new(broker.wire(), "silent", "t");
    member.request.session_timeout_ms = 200;
    member.join_version = 3;
    member.join();
    await_standing(&mut member.wire, "silent", "classic Empty");
    assert_eq!(member.heartbeat(), Some(UnknownMemberId));
}

#[test]
fn a_member_that_does_not_sync_is_removed_after_the_rebalance_time_out() {
    let broker = broker();
    let mut member = Classic::new(broker.wire(), "unsynced", "t");
    member.request.rebalance_timeout_ms = 200;
    member.join();
    await_standing(&mut member.wire, "unsynced", "classic Empty");
    assert_eq!(member.heartbeat(), Some(UnknownMemberId));
}
