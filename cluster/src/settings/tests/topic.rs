use super::*;
use crate::NameList;

fn error(key: &str, value: &str) -> String {
    TopicSettings::validate(&map(&[(key, value)]))
        .unwrap_err()
        .to_string()
}

fn described(node_text: &str, overrides: &[(&str, &str)], name: &str) -> Described {
    let all = TopicSettings::describe(&node(node_text), &map(overrides));
    all.into_iter()
        .find(|described| described.name == name)
        .unwrap()
}

fn copy(entries: &[(&str, &str, bool)], exclude: &str) -> (BTreeMap<String, String>, Vec<String>) {
    let entries = entries
        .iter()
        .map(|&(name, value, overridden)| (name, Some(value), overridden));
    let copied = TopicSettings::copied_from_source(entries, &NameList::parse(exclude).unwrap());
    TopicSettings::validate_change(&copied.0, &copied.0).unwrap();
    copied
}

#[test]
fn an_override_beats_the_nodes_default_which_beats_kafkas() {
    let node =
        node("log.segment.bytes=5000\nlog.roll.hours=2\nlog.message.timestamp.type=LogAppendTime");
    let overrides = map(&[
        ("segment.bytes", " 100 "),
        ("cleanup.policy", "delete, COMPACT"),
        ("compression.type", "zstd"),
        ("retention.ms", "-1"),
        ("retention.bytes", "0"),
    ]);
    let expected = TopicSettings {
        segment_bytes: 100,
        segment_ms: 7_200_000,
        max_message_bytes: 1_048_588,
        timestamp_type: TimestampType::LogAppendTime,
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: 3_600_000,
        compacted: true,
        deletes: true,
        compression_type: CompressionType::Zstd,
        retention_ms: None,
        retention_bytes: Some(0),
        ..TopicSettings::resolve(&NodeSettings::default(), &map(&[]))
    };
    assert_eq!(TopicSettings::resolve(&node, &overrides), expected);
}

#[test]
fn the_finest_unit_of_a_node_default_wins_and_minus_one_is_not_scaled() {
    let retention = |text| described(text, &[], "retention.ms").value.unwrap();
    assert_eq!(
        retention("log.retention.hours=1\nlog.retention.minutes=2"),
        "120000"
    );
    assert_eq!(retention("log.retention.hours=-1"), "-1");
}

#[test]
fn describing_a_topic_lists_synonyms_in_order_of_precedence() {
    let retention = described(
        "log.retention.minutes=2",
        &[("retention.ms", "5")],
        "retention.ms",
    );
    let synonyms: Vec<_> = retention
        .synonyms
        .iter()
        .map(|s| (&*s.name, &*s.value, s.source as i8))
        .collect();
    assert_eq!(
        synonyms,
        [
            ("retention.ms", "5", 1),
            ("log.retention.minutes", "2", 4),
            ("log.retention.hours", "168", 5)
        ]
    );
    assert_eq!(
        (retention.source, retention.value_type),
        (ValueSource::Topic, ValueType::Long)
    );
}

#[test]
fn bad_overrides_are_refused_with_the_remedy() {
    assert_eq!(
        error("cleanup.policy", "compacted"),
        "cleanup.policy is 'compacted', but must be a list of any of compact, delete"
    );
    assert!(error("retention.ms", "7d").contains("a whole number from -1"));
    assert!(error("min.cleanable.dirty.ratio", "NaN").contains("from 0 to 1"));
    assert!(error("compression.gzip.level", "0").contains("1 to 9, or -1"));
    assert!(error("retension.ms", "1").ends_with("did you mean retention.ms?"));
    assert!(error("log.roll.hours", "1").ends_with("did you mean segment.ms?"));
    assert!(error("retention.ms", &"1".repeat(70_000)).contains("limit of 65536 bytes"));
    let lags = map(&[
        ("min.compaction.lag.ms", "2"),
        ("max.compaction.lag.ms", "1"),
    ]);
    assert!(TopicSettings::validate(&lags).is_err());
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name_unless_a_mirror_copied_it() {
    for (key, value) in [
        ("compression.lz4.level", "17"),
        ("index.interval.bytes", "32769"),
        ("preallocate", "TRUE"),
        ("remote.storage.enable", "true"),
        ("segment.index.bytes", "98303"),
    ] {
        let (error, asked) = (error(key, value), map(&[(key, value)]));
        assert!(
            error.starts_with(key) && error.contains("; use "),
            "{error}"
        );
        let (copied, skipped) = copy(&[(key, value, true)], "");
        assert_eq!((copied.len(), skipped.len()), (1, 0));
        assert!(TopicSettings::warning(&asked).unwrap().contains(key));
    }
    assert!(unmet_topic_default("log.preallocate", "true").is_some());
}

#[test]
fn kafkas_defaults_and_what_its_tools_set_are_taken() {
    let described = TopicSettings::describe(&NodeSettings::default(), &map(&[]));
    let kafkas = described
        .into_iter()
        .filter(|it| !it.name.starts_with("mirror."));
    let mut overrides = BTreeMap::from_iter(kafkas.map(|it| (it.name.into(), it.value.unwrap())));
    TopicSettings::validate(&overrides).unwrap();
    overrides.extend(map(&[
        ("segment.index.bytes", "52428800"),
        ("min.insync.replicas", "2"),
        ("unclean.leader.election.enable", "true"),
        ("flush.messages", "1"),
        ("flush.ms", "0"),
        ("file.delete.delay.ms", "0"),
        ("leader.replication.throttled.replicas", "*"),
    ]));
    TopicSettings::validate(&overrides).unwrap();
}

#[test]
fn a_mirror_copies_what_decides_the_data_and_other_overrides_but_not_replication() {
    let source = [
        ("retention.ms", "-5", false),
        ("segment.bytes", "1024", false),
        ("cleanup.policy", "compact", true),
        ("compression.type", "zstd", true),
        ("flush.ms", "10", false),
        ("min.insync.replicas", "2", true),
        ("unclean.leader.election.enable", "true", true),
        ("leader.replication.throttled.replicas", "*", true),
        ("mirror.name", "upstream", true),
        ("message.format.version", "2.1-IV2", false),
        ("max.message.bytes", "5", true),
    ];
    let expected = [
        ("retention.ms", "-1"),
        ("segment.bytes", "1024"),
        ("cleanup.policy", "compact"),
        ("compression.type", "zstd"),
    ];
    assert_eq!(copy(&source, "max.*"), (map(&expected), vec![]));
}

#[test]
fn an_unknown_or_invalid_override_is_reported_and_skipped() {
    let (configs, skipped) = copy(
        &[("vendor.\u{1b}", "secret", true), ("segment.ms", "0", true)],
        "",
    );
    assert!(configs.is_empty());
    assert_eq!(skipped[0], r"'vendor.\u{1b}' is not a setting here");
    assert!(skipped[1].starts_with("segment.ms is '0', but must be"));
    assert_eq!(
        copy(&[("vendor", "", true); 100], "").1.last().unwrap(),
        "68 more settings"
    );
}

#[test]
fn the_old_timestamp_limit_fills_in_for_its_successors() {
    let (before, after) = (
        "message.timestamp.before.max.ms",
        "message.timestamp.after.max.ms",
    );
    let (old, unlimited) = (
        "message.timestamp.difference.max.ms",
        &*i64::MAX.to_string(),
    );
    assert_eq!(
        copy(&[(old, unlimited, false)], "").0,
        map(&[(before, unlimited), (after, unlimited)])
    );
    let kafka_3_9 = [
        (old, "9", true),
        (before, unlimited, false),
        (after, "5", true),
    ];
    assert_eq!(
        copy(&kafka_3_9, ""),
        (map(&[(before, "9"), (after, "5")]), vec![])
    );
    assert_eq!(copy(&[(old, "9", true)], after).0, map(&[(before, "9")]));
}

#[test]
fn a_topic_can_have_no_retention_time_and_a_node_cannot() {
    TopicSettings::validate(&map(&[("retention.ms", "0")])).unwrap();
    for unit in ["ms", "minutes", "hours"] {
        let error = load(&format!("log.retention.{unit}=0"), &[]).unwrap_err();
        assert!(error.contains("-1 to keep records for ever"), "{error}");
    }
}

#[test]
fn following_a_source_changes_only_what_is_copied() {
    let current = map(&[
        ("compression.type", "zstd"),
        ("flush.ms", "5"),
        ("max.compaction.lag.ms", "9"),
        ("min.insync.replicas", "2"),
        ("mirror.delete.delay.ms", "7"),
        ("retention.ms", "100"),
        ("segment.ms", "3"),
    ]);
    let copied = map(&[("retention.ms", "200"), ("segment.ms", "3")]);
    let exclude = NameList::parse("flush.*").unwrap();
    let expected = [
        ("compression.type".to_owned(), None),
        ("retention.ms".to_owned(), Some("200".to_owned())),
    ];
    assert_eq!(
        TopicSettings::changes_to_follow(&current, &copied, &exclude),
        expected.into()
    );
}

#[test]
fn a_value_that_removes_records_sooner_has_a_safer_one() {
    for (key, current, new, safer) in [
        ("retention.ms", "-1", "5", Some("-1")),
        ("retention.ms", "9", "5", Some("9")),
        ("retention.ms", "9", "-1", None),
        ("retention.bytes", "-7", "0", Some("-1")),
        ("retention.bytes", "5", "9", None),
        ("delete.retention.ms", "9", "5", Some("9")),
        ("min.compaction.lag.ms", "9", "0", Some("9")),
        ("segment.ms", "9", "5", None),
        ("cleanup.policy", "compact,delete", "delete", None),
        (
            "cleanup.policy",
            "compact",
            "delete,compact",
            Some("compact"),
        ),
        ("cleanup.policy", "compact", "delete", Some("")),
        ("cleanup.policy", "", "compact", Some("")),
    ] {
        let settings = TopicSettings::resolve(&node(""), &map(&[(key, current)]));
        assert_eq!(
            settings.safer_than(key, new).as_deref(),
            safer,
            "{key}={new}"
        );
    }
}
