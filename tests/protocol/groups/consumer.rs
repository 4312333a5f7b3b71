//! The consumer protocol (KIP-848).

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, ConsumerGroupHeartbeatRequest, CreatePartitionsRequest,
    IncrementalAlterConfigsRequest,
};

use crate::groups::broker;
use crate::groups::calls::*;
use crate::protocol::versions::advertised;
use crate::rig::calls::{name, text};
use crate::rig::eventually;

#[test]
fn a_partition_changes_hands_only_once_its_owner_has_given_it_up() {
    let broker = broker();
    let mut wire = broker.wire();
    wire.create_topic("hands", 4);
    for version in advertised(&mut wire, ApiKey::ConsumerGroupHeartbeat) {
        let group = format!("hands-v{version}");
        let [mut first, mut second] = ["a", "b"].map(|id| {
            let id = if version == 0 { "" } else { id };
            let mut member = Consumer::new(broker.wire(), &group, id, &["hands"]);
            member.version = version;
            member
        });
        assert_eq!(first.beat(), (1, vec![0, 1, 2, 3]));
        assert_eq!(second.beat(), (2, vec![]));
        assert_eq!(standing(&mut wire, &group).unwrap(), "consumer Reconciling");
        assert_eq!(first.beat(), (1, vec![0, 1]));
        assert_eq!(second.beat(), (2, vec![]));
        assert_eq!(first.beat(), (2, vec![0, 1]));
        assert_eq!(second.beat(), (2, vec![2, 3]));
        assert_eq!(standing(&mut wire, &group).unwrap(), "consumer Stable");

        let bare = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group_id(&group))
            .with_member_id(first.request.member_id.clone())
            .with_member_epoch(2);
        let response = wire.call(version, &bare);
        assert_eq!((response.error_code, response.member_epoch), (0, 2));
        assert_eq!(
            (response.assignment, response.heartbeat_interval_ms),
            (None, 200)
        );

        // The epoch before passes only with proof that the member has given up what it had to.
        assert_eq!(first.send_epoch(1), None);
        let unproven = wire.call(version, &bare.with_member_epoch(1));
        assert_eq!(code(unproven.error_code), Some(FencedMemberEpoch));
        assert_eq!(first.send_epoch(3), Some(FencedMemberEpoch));

        assert_eq!(first.send_epoch(-1), None);
        assert_eq!(first.send_epoch(2), Some(UnknownMemberId));
        assert_eq!(standing(&mut wire, &group).unwrap(), "consumer Assigning");
        assert_eq!(second.beat(), (3, vec![0, 1, 2, 3]));
    }
}

#[test]
fn the_assignors_deal_as_kafkas_do() {
    let broker = broker();
    broker.wire().create_topic("dealt", 7);
    for (assignor, expected) in [
        ("range", [vec![0, 1, 2], vec![3, 4], vec![5, 6]]),
        ("uniform", [vec![0, 1, 2], vec![4, 5], vec![3, 6]]),
    ] {
        let mut members = ["a", "b", "c"].map(|id| {
            let mut member =
                Consumer::new(broker.wire(), &format!("dealt-{assignor}"), id, &["dealt"]);
            member.request.server_assignor = Some(text(assignor));
            member.beat();
            member
        });
        let mut round = || members.each_mut().map(|it| it.beat().1);
        round();
        assert_eq!(round(), expected, "{assignor}");
    }
}

#[test]
fn a_heartbeat_that_breaks_the_rules_is_refused_and_makes_no_group() {
    let broker = broker();
    let Consumer {
        mut wire, request, ..
    } = Consumer::new(broker.wire(), "unruly", "m", &["t"]);
    let new = || request.clone();
    for (request, expected) in [
        (new().with_member_id(text(" ")), InvalidRequest),
        (new().with_group_id(group_id("")), InvalidRequest),
        (new().with_instance_id(Some(text(""))), InvalidRequest),
        (new().with_rack_id(Some(text(""))), InvalidRequest),
        (new().with_rebalance_timeout_ms(-1), InvalidRequest),
        (new().with_topic_partitions(None), InvalidRequest),
        (new().with_subscribed_topic_names(None), InvalidRequest),
        (new().with_member_epoch(-2), InvalidRequest),
        (new().with_member_epoch(-3), InvalidRequest),
        (
            new().with_server_assignor(Some(text("sticky"))),
            UnsupportedAssignor,
        ),
        (
            new().with_subscribed_topic_regex(Some(text("("))),
            InvalidRegularExpression,
        ),
        (new().with_member_epoch(1), GroupIdNotFound),
        (new().with_member_epoch(-1), GroupIdNotFound),
    ] {
        let response = wire.call(1, &request);
        assert_eq!(code(response.error_code), Some(expected), "{request:?}");
        assert!(response.error_message.is_some() && response.member_id.is_none());
    }
    assert_eq!(standing(&mut wire, "unruly"), None);

    let versions = ApiVersionsRequest::default()
        .with_client_software_name(text("tests"))
        .with_client_software_version(text("1"));
    let features = wire.call(3, &versions).finalized_features;
    let feature = features.iter().find(|it| &*it.name == "group.version");
    assert_eq!(feature.unwrap().max_version_level, 1);
}

#[test]
fn a_member_follows_a_topic_that_comes_grows_and_goes() {
    let broker = broker();
    let mut member = Consumer::new(broker.wire(), "follows", "m", &["follows"]);
    assert_eq!(member.beat(), (1, vec![]));
    member.wire.create_topic("follows", 1);
    member.await_partitions(&[0]);
    let topic = CreatePartitionsTopic::default()
        .with_name(name("follows"))
        .with_count(3)
        .with_assignments(None);
    let grow = CreatePartitionsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(120_000);
    assert_eq!(member.wire.call(3, &grow).results[0].error_code, 0);
    member.await_partitions(&[0, 1, 2]);
    delete_topic(&mut member.wire, "follows");
    member.await_partitions(&[]);
    assert_eq!(member.beat(), (4, vec![]));
}

#[test]
fn a_regular_expression_is_read_as_re2_reads_it_and_matches_whole_names() {
    let broker = broker();
    let mut wire = broker.wire();
    wire.create_topic("re2.a1", 1);
    wire.create_topic("re2.a1-longer", 2);
    let member = |number: usize, regex: &str| {
        let mut member = Consumer::new(broker.wire(), &format!("re2-{number}"), "m", &[]);
        member.request.subscribed_topic_regex = Some(text(regex));
        member
    };
    let matching = [
        r"re2\.a\d",
        r"\Qre2.\E\w{2}",
        r"(?i)RE2[.]A[[:digit:]]",
        r"^(?P<name>re2)\056\x61[^\D]$",
        r"re2.[a[&&-]1|x{,2}|{|\<",
        r"re2\b.\pL\p{^L}",
    ];
    let members = matching
        .iter()
        .enumerate()
        .map(|(number, regex)| member(number, regex));
    members.for_each(|mut member| member.await_partitions(&[0]));
    for regex in [
        "a**", "a++", "a{1001}", "a{2,1}", "(?=a)", "(?x)a", r"(a)\1", "a)(b", "[a", "[z-a]",
        r"\y", "*",
    ] {
        assert_eq!(
            member(99, regex).send_epoch(0),
            Some(InvalidRegularExpression),
            "{regex}"
        );
    }
}

#[test]
fn a_member_that_clings_to_a_partition_is_removed_after_its_rebalance_time_out() {
    let broker = broker();
    broker.wire().create_topic("clings", 2);
    let [mut slow, mut other] =
        ["a", "b"].map(|id| Consumer::new(broker.wire(), "clings", id, &["clings"]));
    slow.request.rebalance_timeout_ms = 200;
    slow.await_partitions(&[0, 1]);
    other.beat();
    assert_eq!(slow.send_epoch(slow.request.member_epoch), None);
    other.await_partitions(&[0, 1]);
    assert_eq!(
        slow.send_epoch(slow.request.member_epoch),
        Some(UnknownMemberId)
    );
}

#[test]
fn a_group_has_its_own_heartbeat_interval_and_session() {
    const GROUP: i8 = 32;
    let broker = broker();
    let mut member = Consumer::new(broker.wire(), "own-times", "m", &["t"]);
    let configs = [("heartbeat.interval", "70"), ("session.timeout", "300")].map(|(key, value)| {
        AlterableConfig::default()
            .with_name(text(&format!("consumer.{key}.ms")))
            .with_value(Some(text(value)))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(GROUP)
        .with_resource_name(text("own-times"))
        .with_configs(configs.into());
    let alter = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    assert_eq!(member.wire.call(1, &alter).responses[0].error_code, 0);
    eventually("the settings apply", || {
        let response = member.wire.call(1, &member.request);
        anyhow::ensure!(response.heartbeat_interval_ms == 70, "{response:?}");
        Ok(())
    });
    await_standing(&mut member.wire, "own-times", "consumer Empty");
}
