//! Listing, describing and deleting groups.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{
    ApiKey, ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest,
    ListGroupsRequest,
};

use crate::groups::broker;
use crate::groups::calls::*;
use crate::protocol::versions::advertised;
use crate::rig::calls::{name, text};

/// Read, delete, describe, describe configs and alter configs.
const ALL_OPERATIONS: i32 = 1 << 3 | 1 << 6 | 1 << 8 | 1 << 10 | 1 << 11;

#[test]
fn groups_are_listed_at_every_version_and_filtered_by_state_and_type() {
    let broker = broker();
    let mut wire = coordinating(broker.wire());
    wire.create_topic("listed", 1);
    Classic::new(broker.wire(), "listed-a", "listed").settle("");
    Consumer::new(broker.wire(), "listed-b", "m", &["listed"]).beat();
    commit(
        &mut wire,
        9,
        &commit_request("listed-c", "listed", &[(0, 1)]),
    );
    let mut list = |version, states: &[&str], types: &[&str]| {
        let request = ListGroupsRequest::default()
            .with_states_filter(states.iter().map(|it| text(it)).collect())
            .with_types_filter(types.iter().map(|it| text(it)).collect());
        let groups = wire.call(version, &request).groups.into_iter();
        let mut rows = Vec::from_iter(groups.filter_map(|it| {
            let id = it.group_id.strip_prefix("listed-")?;
            Some(format!(
                "{id}:{}:{}:{}",
                it.protocol_type, it.group_state, it.group_type
            ))
        }));
        rows.sort();
        rows.join(" ")
    };
    for version in advertised(&mut broker.wire(), ApiKey::ListGroups) {
        let expected = match version {
            ..4 => "a:consumer:: b:consumer:: c:::",
            4 => "a:consumer:Stable: b:consumer:Stable: c::Empty:",
            _ => "a:consumer:Stable:classic b:consumer:Stable:consumer c::Empty:classic",
        };
        assert_eq!(list(version, &[], &[]), expected);
    }
    assert_eq!(list(4, &[" eMPTY ", "nonsense"], &[]), "c::Empty:");
    assert_eq!(
        list(5, &["stable"], &["Classic"]),
        "a:consumer:Stable:classic"
    );
    assert_eq!(list(5, &[], &["share"]), "");
}

#[test]
fn a_classic_group_is_described_at_every_version() {
    let broker = broker();
    let mut member = Classic::new(broker.wire(), "shown-classic", "t").with_instance("one");
    member.settle("mine");
    Consumer::new(broker.wire(), "shown-other", "m", &["t"]).beat();
    let mut wire = broker.wire();
    let mut describe = |version, group| {
        let request = DescribeGroupsRequest::default()
            .with_groups(vec![group_id(group)])
            .with_include_authorized_operations(version >= 3);
        wire.call(version, &request).groups.remove(0)
    };
    for version in advertised(&mut member.wire, ApiKey::DescribeGroups) {
        let group = describe(version, "shown-classic");
        let words = [
            &*group.group_state,
            &group.protocol_type,
            &group.protocol_data,
        ];
        assert_eq!(
            (group.error_code, words),
            (0, ["Stable", "consumer", "range"])
        );
        let operations = if version >= 3 {
            ALL_OPERATIONS
        } else {
            i32::MIN
        };
        assert_eq!(
            (group.authorized_operations, group.members.len()),
            (operations, 1)
        );
        let shown = &group.members[0];
        assert_eq!(
            (&shown.member_id, &*shown.client_id),
            (&member.id(), "tests")
        );
        assert!(shown.client_host.starts_with("/127."), "{shown:?}");
        assert_eq!(shown.group_instance_id, (version >= 4).then(|| text("one")));
        assert_eq!(shown.member_metadata, subscription("t", &[]));
        assert_eq!(shown.member_assignment, "mine");

        for id in ["shown-none", "shown-other", ""] {
            let group = describe(version, id);
            assert_eq!(
                code(group.error_code),
                (version >= 6).then_some(GroupIdNotFound)
            );
            assert_eq!(
                (&*group.group_state, group.error_message.is_some()),
                ("Dead", version >= 6)
            );
        }
    }
    member.join();
    let group = describe(6, "shown-classic");
    assert_eq!(
        (&*group.group_state, &*group.protocol_data),
        ("CompletingRebalance", "")
    );
    assert_eq!(group.members[0].member_metadata, "");
}

#[test]
fn a_consumer_group_is_described_at_every_version() {
    let broker = broker();
    let (mut wire, group) = (broker.wire(), "shown-consumer");
    wire.create_topic(group, 2);
    let mut first = Consumer::new(broker.wire(), group, "a", &[group]);
    first.request.rack_id = Some(text("rack"));
    first.request.server_assignor = Some(text("range"));
    first.beat();
    Consumer::new(broker.wire(), group, "b", &[group]).beat();
    for version in advertised(&mut wire, ApiKey::ConsumerGroupDescribe) {
        let request = ConsumerGroupDescribeRequest::default()
            .with_group_ids([group, "shown-none", ""].map(group_id).into())
            .with_include_authorized_operations(true);
        let groups = wire.call(version, &request).groups;
        let codes = Vec::from_iter(groups.iter().map(|it| code(it.error_code)));
        assert_eq!(codes, [Some(InvalidGroupId), None, Some(GroupIdNotFound)]);
        let shown = &groups[1];
        assert_eq!(
            (&*shown.group_state, &*shown.assignor_name),
            ("Reconciling", "range")
        );
        assert_eq!((shown.group_epoch, shown.assignment_epoch), (2, 2));
        assert_eq!(
            (shown.authorized_operations, shown.members.len()),
            (ALL_OPERATIONS, 2)
        );
        let member = shown
            .members
            .iter()
            .find(|it| &*it.member_id == "a")
            .unwrap();
        assert_eq!(
            (member.member_epoch, &member.rack_id),
            (1, &Some(text("rack")))
        );
        assert_eq!(member.subscribed_topic_names, [name(group)]);
        assert_eq!(member.subscribed_topic_regex, Some(text("")));
        assert_eq!(member.member_type, if version >= 1 { 1 } else { -1 });
        let [now, target] =
            [&member.assignment, &member.target_assignment].map(|it| &it.topic_partitions[0]);
        assert_eq!((&now.topic_name, now.partitions.len()), (&name(group), 2));
        assert_eq!(
            (target.topic_id, &*target.partitions),
            (wire.topic(group).topic_id, &[0][..])
        );
    }
}

#[test]
fn only_an_empty_group_is_deleted_and_its_offsets_go_with_it() {
    let broker = broker();
    let mut wire = coordinating(broker.wire());
    wire.create_topic("doomed", 1);
    Classic::new(broker.wire(), "doomed-classic", "doomed").settle("");
    Consumer::new(broker.wire(), "doomed-consumer", "m", &["doomed"]).beat();
    for version in advertised(&mut wire, ApiKey::DeleteGroups) {
        commit(&mut wire, 9, &commit_request("doomed", "doomed", &[(0, 1)]));
        let ids = [
            "doomed",
            "doomed",
            "doomed-classic",
            "doomed-consumer",
            "doomed-none",
        ];
        let request = DeleteGroupsRequest::default().with_groups_names(ids.map(group_id).into());
        let mut results = wire.call(version, &request).results;
        results.sort_by_key(|it| it.group_id.clone());
        let codes = Vec::from_iter(results.iter().map(|it| code(it.error_code)));
        assert_eq!(
            codes,
            [
                None,
                Some(NonEmptyGroup),
                Some(NonEmptyGroup),
                Some(GroupIdNotFound)
            ]
        );
        assert_eq!(standing(&mut wire, "doomed"), None);
        assert_eq!(committed(&mut wire, "doomed"), []);
    }
}
