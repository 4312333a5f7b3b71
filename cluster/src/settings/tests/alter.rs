use doppel_runtime::NodeId;

use super::*;
use crate::metadata::tests::{id, mirror, mirrored, stop, topic};
use crate::{Applied, Image, Record, SettingsOf};

const RATE: &str = "mirror.replication.throttled.rate";
const REPLICAS: &str = "mirror.replication.throttled.replicas";
const ONE: Option<NodeId> = Some(NodeId(1));

fn set(key: &str, value: &str) -> Alteration {
    edit(key, Edit::Set(value.to_owned()))
}

fn edit(key: &str, edit: Edit) -> Alteration {
    Alteration {
        edits: [(key.to_owned(), edit)].into(),
        replaces_all: false,
    }
}

/// The plain topic `t`, and the topic `copy` of the mirror `m.1`.
fn image() -> Image {
    let mut image = Image::default();
    let records = [
        topic("t", 1, 3),
        mirror("m.1"),
        mirrored("copy", 2, "m.1", None),
    ];
    apply(&mut image, Ok(records.into())).unwrap();
    image
}

fn apply(image: &mut Image, planned: Result<Vec<Record>, AlterError>) -> Result<(), String> {
    for record in planned.map_err(|error| error.to_string())? {
        assert_eq!(image.apply(&record), Ok(Applied::Changed));
    }
    Ok(())
}

fn alter_topic(image: &mut Image, name: &str, change: Alteration) -> Result<(), String> {
    let planned = change.of_topic(image, image.topic(name).unwrap());
    apply(image, planned)
}

fn alter_node(image: &mut Image, node: Option<NodeId>, change: Alteration) -> Result<(), String> {
    let planned = change.of_node(image, node);
    apply(image, planned)
}

#[test]
fn a_nodes_own_value_wins_over_the_cluster_default_which_wins_over_its_file() {
    let (file, mut image) = (node(&format!("{RATE}=1")), image());
    let rate = |image: &Image| file.under(image).mirror_throttled_rate();
    assert_eq!(rate(&image), Some(1));
    alter_node(&mut image, None, set(RATE, "2")).unwrap();
    alter_node(&mut image, Some(NodeId(7)), set(RATE, "7")).unwrap();
    assert_eq!(rate(&image), Some(2));
    alter_node(&mut image, ONE, set(RATE, &i64::MAX.to_string())).unwrap();
    assert_eq!(rate(&image), None);

    let stored = serde_json::to_string(&image).unwrap();
    assert_eq!(serde_json::from_str::<Image>(&stored).unwrap(), image);
    let all = file.under(&image).describe();
    let described = all.iter().find(|it| it.name == RATE).unwrap();
    let sources = Vec::from_iter(described.synonyms.iter().map(|it| it.source as i8));
    assert_eq!((sources, described.read_only), (vec![2, 3, 4], false));

    alter_node(&mut image, ONE, edit(RATE, Edit::Delete)).unwrap();
    assert_eq!(rate(&image), Some(2));
}

#[test]
fn a_cluster_default_in_hours_wins_over_a_file_in_milliseconds() {
    let mut image = image();
    alter_node(&mut image, None, set("log.roll.hours", "2")).unwrap();
    let node = node("log.roll.ms=5").under(&image);
    assert_eq!(
        TopicSettings::resolve(&node, &map(&[])).segment_ms,
        7_200_000
    );
}

#[test]
fn changes_that_were_planned_on_the_same_image_keep_each_other() {
    let mut image = image();
    let plan = |change: Alteration| change.of_topic(&image, image.topic("t").unwrap());
    for planned in [set("segment.ms", "5"), set(REPLICAS, "0:1")].map(plan) {
        apply(&mut image, planned).unwrap();
    }
    let expected = map(&[("segment.ms", "5"), (REPLICAS, "0:1")]);
    assert_eq!(image.topic("t").unwrap().configs, expected);
}

#[test]
fn a_list_is_edited_item_by_item_and_names_the_throttled_partitions() {
    let mut image = image();
    let mut throttled = |change| {
        alter_topic(&mut image, "t", change).unwrap();
        let configs = &image.topic("t").unwrap().configs;
        TopicSettings::throttled_partitions(configs, NodeId(1)).map(Vec::from_iter)
    };
    assert_eq!(throttled(set(REPLICAS, "")), Some(vec![]));
    let more = Edit::Append("0:1, 1:2,2:1,0:1".to_owned());
    assert_eq!(throttled(edit(REPLICAS, more)), Some(vec![0, 2]));
    let fewer = Edit::Subtract("0:1,9:9".to_owned());
    assert_eq!(throttled(edit(REPLICAS, fewer)), Some(vec![2]));
    assert_eq!(throttled(set(REPLICAS, "*")), None);
    assert_eq!(throttled(edit(REPLICAS, Edit::Delete)), None);
}

#[test]
fn what_would_not_take_effect_is_refused_with_its_remedy() {
    let mut image = image();
    let unchanged = image.clone();
    for (key, part) in [
        ("shards", "restart the node"),
        ("log.index.size.max.bytes", "use 98304 or more"),
        ("num.io.threads", "no effect"),
        ("max.message.bytes", "did you mean message.max.bytes"),
        ("throttled.rate", RATE),
        (
            "mirror.name.other.throttled.rate",
            "no mirror named 'other'",
        ),
    ] {
        let error = alter_node(&mut image, None, set(key, "5")).unwrap_err();
        assert!(error.contains(part), "{error}");
    }
    for (name, key, part) in [
        ("t", "segment.index.bytes", "use 98304 or more"),
        ("t", "segment.byte", "did you mean segment.bytes"),
        ("copy", "segment.ms", "topic.properties.exclude"),
    ] {
        let error = alter_topic(&mut image, name, set(key, "5")).unwrap_err();
        assert!(error.contains(part) && error.contains(key), "{error}");
    }
    assert_eq!(image, unchanged);
}

#[test]
fn a_list_cannot_grow_past_what_a_response_can_carry() {
    let mut image = image();
    let half = |broker| String::from_iter((0..3000).map(|index| format!("{index}:{broker},")));
    alter_topic(
        &mut image,
        "t",
        set(REPLICAS, half(1).trim_end_matches(',')),
    )
    .unwrap();
    let error = alter_topic(&mut image, "t", edit(REPLICAS, Edit::Append(half(2)))).unwrap_err();
    assert!(error.contains("32767"), "{error}");
}

#[test]
fn a_groups_settings_are_checked_against_the_nodes_bounds_and_each_other() {
    let (node, mut image) = (node("group.consumer.min.session.timeout.ms=1000"), image());
    let mut alter = |group: &str, key, value| {
        let planned = set(key, value).of_group(&image, &node, group);
        apply(&mut image, planned)
    };
    let timeout = "consumer.session.timeout.ms";
    for (group, key, value, part) in [
        ("g", timeout, "999", "group.consumer.min.session.timeout.ms"),
        (
            "g",
            timeout,
            "5000",
            "must exceed consumer.heartbeat.interval.ms",
        ),
        ("g", "consumer.sesion.timeout.ms", "6000", timeout),
        ("g", "streams.session.timeout.ms", "50000", "streams groups"),
        ("g", "share.assignment.interval.ms", "0", "no effect"),
        (
            "g",
            "share.delivery.count.limit",
            "11",
            "group.share.max.delivery.count.limit",
        ),
        ("g", "share.auto.offset.reset", "none", "by_duration:"),
        (&"g".repeat(1025), timeout, "6000", "1024 bytes"),
    ] {
        let error = alter(group, key, value).unwrap_err();
        assert!(error.contains(part), "{error}");
    }
    alter("g", timeout, "5001").unwrap();
    let stored = image.group_overrides("g");
    assert_eq!(stored.consumer_session(&node.groups).timeout_ms, 5001);
}

#[test]
fn a_mirrored_topic_takes_the_settings_that_do_not_follow_the_source() {
    let mut image = image();
    alter_topic(&mut image, "copy", set(REPLICAS, "0:1")).unwrap();
    let exclude = (
        "topic.properties.exclude".to_owned(),
        Some("segment.ms".to_owned()),
    );
    let record = Record::AlterSettings {
        of: SettingsOf::Mirror("m.1".to_owned()),
        changes: [exclude].into(),
    };
    image.apply(&record).unwrap();
    alter_topic(&mut image, "copy", set("segment.ms", "5")).unwrap();
    alter_topic(&mut image, "copy", set("segment.bytes", "99")).unwrap_err();
    image.apply(&stop("m.1", &[2], false)).unwrap();
    alter_topic(&mut image, "copy", set("segment.bytes", "99")).unwrap();
    assert_eq!(image.topic_by_id(id(2)).unwrap().configs.len(), 3);
}

#[test]
fn a_mirrors_rate_is_a_key_of_the_cluster_default() {
    let (mut image, key) = (image(), "mirror.name.m.1.throttled.rate");
    alter_node(&mut image, ONE, set(key, "5")).unwrap_err();
    alter_node(&mut image, None, set(key, "0")).unwrap_err();
    alter_node(&mut image, None, set(key, "5")).unwrap();
    assert_eq!(image.mirror("m.1").unwrap().config["throttled.rate"], "5");
    assert_eq!(NodeSettings::describe_cluster_default(&image)[0].name, key);
    alter_node(&mut image, None, edit(key, Edit::Delete)).unwrap();
    assert_eq!(NodeSettings::describe_cluster_default(&image), []);
}

#[test]
fn replacing_the_cluster_default_keeps_the_mirrors_rates() {
    let (mut image, key) = (image(), "mirror.name.m.1.throttled.rate");
    alter_node(&mut image, None, set(key, "5")).unwrap();
    alter_node(&mut image, None, set(RATE, "7")).unwrap();
    let replacement = Alteration {
        replaces_all: true,
        ..Alteration::default()
    };
    alter_node(&mut image, None, replacement).unwrap();
    assert!(image.node_settings(None).is_empty());
    assert_eq!(image.mirror("m.1").unwrap().config["throttled.rate"], "5");
}
