//! Members with a `group.instance.id`, in both protocols.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::LeaveGroupRequest;
use kafka_protocol::messages::leave_group_request::MemberIdentity;

use crate::groups::broker;
use crate::groups::calls::*;
use crate::rig::calls::text;

#[test]
fn a_restarted_classic_instance_keeps_its_assignment_and_fences_its_predecessor() {
    let broker = broker();
    let instance = || Classic::new(broker.wire(), "static-classic", "t").with_instance("one");
    let mut old = instance();
    old.settle("kept");
    assert!(old.id().starts_with("one-"));
    for version in 5..=9 {
        let mut new = instance();
        new.join_version = version;
        let response = new.join();
        let skips = version >= 9;
        assert_eq!(
            (response.generation_id, response.skip_assignment),
            (1, skips)
        );
        assert_eq!(response.leader, if skips { new.id() } else { old.id() });
        assert_eq!(response.members.len(), usize::from(skips));
        assert_eq!((new.sync(&[]), new.heartbeat()), ("kept".into(), None));
        assert_eq!(old.heartbeat(), Some(FencedInstanceId));
        old.send_join();
        assert_eq!(code(old.joined().error_code), Some(FencedInstanceId));
        old = new;
    }

    let mut changed = instance();
    changed.request.protocols.insert(0, protocol("sticky", ""));
    let response = changed.join();
    assert_eq!(
        (response.generation_id, response.protocol_name),
        (2, Some(text("sticky")))
    );
}

#[test]
fn an_administrator_removes_a_member_of_either_protocol_by_its_instance() {
    let broker = broker();
    let mut classic = Classic::new(broker.wire(), "removed-classic", "t").with_instance("one");
    classic.settle("");
    let mut consumer = Consumer::new(broker.wire(), "removed-consumer", "m", &["t"]);
    consumer.request.instance_id = Some(text("one"));
    consumer.beat();
    for kind in ["classic", "consumer"] {
        let leavers = [("", "other"), ("stranger", "one"), ("", "one")].map(|(id, instance)| {
            MemberIdentity::default()
                .with_member_id(text(id))
                .with_group_instance_id(Some(text(instance)))
        });
        let group = format!("removed-{kind}");
        let request = LeaveGroupRequest::default()
            .with_group_id(group_id(&group))
            .with_members(leavers.into());
        let members = classic.wire.call(5, &request).members;
        let codes = Vec::from_iter(members.iter().map(|it| code(it.error_code)));
        assert_eq!(codes, [Some(UnknownMemberId), Some(FencedInstanceId), None]);
        assert_eq!(
            standing(&mut classic.wire, &group),
            Some(format!("{kind} Empty"))
        );
    }
}

#[test]
fn a_consumer_instance_that_leaves_for_now_gets_its_partitions_back() {
    let broker = broker();
    broker.wire().create_topic("static-consumer", 2);
    let instance = |id| {
        let mut member = Consumer::new(broker.wire(), "static-consumer", id, &["static-consumer"]);
        member.request.instance_id = Some(text("one"));
        member
    };
    let (mut old, mut new) = (instance("old"), instance("new"));
    old.await_partitions(&[0, 1]);
    let epoch = old.request.member_epoch;
    assert_eq!(new.send_epoch(0), Some(UnreleasedInstanceId));
    assert_eq!(new.send_epoch(epoch), Some(FencedInstanceId));

    assert_eq!(old.send_epoch(-2), None);
    assert_eq!(old.send_epoch(epoch), Some(FencedMemberEpoch));
    assert_eq!(new.beat(), (epoch, vec![0, 1]));
    assert_eq!(old.send_epoch(epoch), Some(FencedInstanceId));
    assert_eq!(new.send_epoch(-1), None);
    assert_eq!(new.send_epoch(epoch), Some(UnknownMemberId));
}
