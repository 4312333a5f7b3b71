use std::collections::BTreeMap;

use doppel_runtime::limits::{CONFIGURED_GROUPS, PARTITIONS, QUOTA_ENTITIES};
use doppel_runtime::{LeaderEpoch, NodeId};

use super::QuotaKey::{ConnectionCreationRate, ConsumerByteRate, ProducerByteRate};
use super::tests::{id, image_of, mirror, mirrored, refusal, stop, topic};
use super::*;

fn add_partitions(number: u128, count: usize) -> Record {
    Record::AddPartitions {
        topic: id(number),
        count,
        partition: Partition::on(NodeId(1), LeaderEpoch(0)),
    }
}

/// An empty name is the default, and "-" leaves the part out.
fn client(user: &str, client_id: &str) -> QuotaEntity {
    let [user, client_id] = [user, client_id].map(|name| match name {
        "-" => None,
        "" => Some(QuotaName::Default),
        _ => Some(QuotaName::Named(name.into())),
    });
    QuotaEntity::Client { user, client_id }
}

/// Zero removes it.
fn quota(entity: QuotaEntity, key: QuotaKey, value: f64) -> Record {
    let changes = BTreeMap::from([(key, QuotaValue::new(value))]);
    Record::AlterQuotas { entity, changes }
}

fn session_timeout(group: &str, value: Option<&str>) -> Record {
    let key = "consumer.session.timeout.ms".to_owned();
    Record::AlterSettings {
        of: SettingsOf::Group(group.to_owned()),
        changes: BTreeMap::from([(key, value.map(str::to_owned))]),
    }
}

#[test]
fn a_deleted_topic_keeps_its_name_and_id_until_it_is_forgotten() {
    let (mut image, mut changes) = (image_of([topic("a.b", 1, 3)]), Changes::default());
    let delete = Record::DeleteTopic(id(1));
    image.apply_noting(&delete, &mut changes).unwrap();
    assert_eq!((image.topic_count(), image.partition_count()), (0, 0));
    assert_eq!(changes.into_delta(image.clone()).topics, [id(1)]);
    let removal = image.removals_of(NodeId(1)).next().unwrap();
    assert_eq!((removal.id, removal.partitions.len()), (id(1), 3));
    assert_eq!(refusal(&image, delete), Refusal::UnknownTopic(id(1)));
    for taken in [topic("a.b", 2, 1), topic("c", 1, 1)] {
        assert_eq!(
            refusal(&image, taken),
            Refusal::TopicBeingDeleted("a.b".to_owned())
        );
    }

    let forget = Record::ForgetTopics(vec![id(1)]);
    assert_eq!(image.apply(&forget), Ok(Applied::Changed));
    assert_eq!(image.removals_of(NodeId(1)).count(), 0);
    assert_eq!(image.apply(&topic("a.b", 1, 1)), Ok(Applied::Changed));
    assert_eq!(image.apply(&forget), Ok(Applied::Unchanged));
}

#[test]
fn a_mirrored_topic_is_deleted_or_grown_only_once_stopped() {
    let mut image = image_of([mirror("m"), mirrored("a", 1, "m", None)]);
    let records = [add_partitions(1, 3), Record::DeleteTopic(id(1))];
    for record in records.clone() {
        assert!(matches!(
            refusal(&image, record),
            Refusal::TopicMirrored { .. }
        ));
    }
    image.apply(&stop("m", &[1], false)).unwrap();
    for record in records {
        assert_eq!(image.apply(&record), Ok(Applied::Changed));
    }
}

#[test]
fn partitions_are_only_added_and_only_up_to_the_limit() {
    let image = image_of([topic("a", 1, 2), add_partitions(1, 5)]);
    assert_eq!(image.partition_count(), 5);
    for count in [0, 5] {
        let refused = refusal(&image, add_partitions(1, count));
        assert!(matches!(refused, Refusal::NoMorePartitions { held: 5, .. }));
    }
    for count in [PARTITIONS + 1, usize::MAX] {
        let refused = refusal(&image, add_partitions(1, count));
        assert!(matches!(refused, Refusal::TooManyPartitions { .. }));
    }
}

#[test]
fn quotas_bind_in_kafkas_order() {
    #[rustfmt::skip]
    let order = [
        ("u", "c"), ("u", ""), ("u", "-"), ("", "c"), ("", ""), ("", "-"), ("-", "c"), ("-", ""),
    ];
    let set = |(&(user, id), rank)| quota(client(user, id), ProducerByteRate, f64::from(rank));
    let mut image = image_of(order.iter().zip(1..).map(set));
    let bound = |user, id, key| image.client_quota(user, id, key).map(|quota| quota.value);
    assert_eq!(bound("u", "c", ConsumerByteRate), None);
    assert_eq!(bound("u", "", ProducerByteRate), Some(3.0));
    assert_eq!(bound("other", "other", ProducerByteRate), Some(5.0));
    for ((user, id), rank) in order.into_iter().zip(1..) {
        let expected = ClientQuota {
            value: f64::from(rank),
            per_user: user != "-",
            per_client_id: id != "-",
        };
        assert_eq!(
            image.client_quota("u", "c", ProducerByteRate),
            Some(expected)
        );
        image
            .apply(&quota(client(user, id), ProducerByteRate, 0.0))
            .unwrap();
    }
    assert!(!image.has_quotas());
}

#[test]
fn an_address_has_its_own_rate_however_it_is_spelt_or_else_the_default() {
    let ip = |text: &str| QuotaEntity::Ip(text.parse().unwrap(), text.to_owned());
    let mut image = image_of([
        quota(ip("0:0:0:0:0:0:0:1"), ConnectionCreationRate, 1.0),
        quota(ip("127.0.0.2"), ConnectionCreationRate, 2.0),
    ]);
    let rate = |image: &Image, text: &str| image.connection_creation_rate(text.parse().unwrap());
    assert_eq!(rate(&image, "::1"), Some(1.0));
    assert_eq!(rate(&image, "::ffff:127.0.0.2"), Some(2.0));
    assert_eq!(rate(&image, "127.0.0.1"), None);
    image
        .apply(&quota(QuotaEntity::DefaultIp, ConnectionCreationRate, 3.0))
        .unwrap();
    assert_eq!(rate(&image, "127.0.0.1"), Some(3.0));
}

#[test]
fn quotas_and_group_settings_stop_at_their_limits_and_can_still_be_changed() {
    let rate = |n: usize, value| quota(client("-", &n.to_string()), ProducerByteRate, value);
    let timeout = |n: usize, value| session_timeout(&n.to_string(), value);
    let rates = (0..QUOTA_ENTITIES).map(|n| rate(n, 1.0));
    let mut image = image_of(rates.chain((0..CONFIGURED_GROUPS).map(|n| timeout(n, Some("1")))));
    let (more_rates, more_groups) = (rate(usize::MAX, 1.0), timeout(usize::MAX, Some("1")));
    assert_eq!(refusal(&image, more_rates.clone()), Refusal::TooManyQuotas);
    assert_eq!(
        refusal(&image, more_groups.clone()),
        Refusal::TooManyConfiguredGroups
    );
    let changed = [
        rate(0, 2.0),
        timeout(0, Some("2")),
        rate(1, 0.0),
        timeout(1, None),
    ];
    for record in changed.into_iter().chain([more_rates, more_groups]) {
        assert_eq!(image.apply(&record), Ok(Applied::Changed));
    }
    let node = crate::NodeSettings::default().groups;
    let timeout = |group| {
        image
            .group_overrides(group)
            .consumer_session(&node)
            .timeout_ms
    };
    assert_eq!((timeout("0"), timeout("1")), (2, 45_000));
}

/// Data folders outlive releases, so a change that breaks this needs a new format version.
#[test]
fn the_stored_form_of_deletions_quotas_and_group_settings_stays_readable() {
    let records = r#"[
        {"AddPartitions":{"topic":"AAAAAAAAAAAAAAAAAAAAAQ","count":3,
            "partition":{"leader":1,"replicas":[1],"leader_epoch":0}}},
        {"DeleteTopic":"AAAAAAAAAAAAAAAAAAAAAQ"},
        {"ForgetTopics":["AAAAAAAAAAAAAAAAAAAAAg"]},
        {"AlterQuotas":{"entity":{"Client":{"user":"Default","client_id":{"Named":"c"}}},
            "changes":{"RequestPercentage":"0.30000000000000004","ProducerByteRate":null}}},
        {"AlterQuotas":{"entity":{"Ip":["::1","0::1"]},"changes":{"ConnectionCreationRate":"5.0"}}},
        {"AlterSettings":{"of":{"Group":"g"},"changes":{"consumer.session.timeout.ms":"50000"}}}
    ]"#;
    let snapshot = r#"{"version":6,"next_producer_id":null,"topics":[],"mirrors":[],
        "deleted":[{"id":"AAAAAAAAAAAAAAAAAAAAAQ","name":"a","partitions":3}],
        "group_settings":[["g",{"consumer.session.timeout.ms":"50000"}]],
        "quotas":[
            [{"Client":{"user":"Default","client_id":{"Named":"c"}}},
                {"RequestPercentage":"0.30000000000000004"}],
            [{"Ip":["::1","0::1"]},{"ConnectionCreationRate":"5.0"}]]}"#;
    let records: Vec<Record> = serde_json::from_str(records).unwrap();
    let image = image_of([topic("a", 1, 1)].into_iter().chain(records));
    for json in [snapshot, &serde_json::to_string(&image).unwrap()] {
        assert_eq!(serde_json::from_str::<Image>(json).unwrap(), image);
    }
    let quota = image.client_quota("ANONYMOUS", "c", QuotaKey::RequestPercentage);
    assert_eq!(quota.unwrap().value, 0.1 + 0.2);
}
