//! Properties files, and the values that they give to a node, a topic and a mirror.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use doppel_cluster::{MirrorSettings, NodeSettings, Properties, TopicSettings};

use super::require_one_line;
use crate::holding_at_most;
use crate::input::texts;

pub fn file_seeds() -> Vec<Vec<u8>> {
    let mut seeds = texts(&[
        "# a comment\na=1\r\n b : two \\\n  lines\nc\\ d \\u00e9\\t\n!x\na=t\\d\n",
        "\u{feff}key=\\ud83d\\ude00\x1a",
    ]);
    seeds.push(b"\xff\xfea\0=\0\xe9\0".to_vec());
    seeds.push(b"a=\xe9".to_vec());
    seeds
}

/// A file means the same in UTF-16, and when it is written out with every character escaped.
pub fn check_file(input: &[u8]) -> bool {
    let parse = |bytes: &[u8]| Properties::parse("file", bytes);
    let properties = match holding_at_most(8192 + 200 * input.len(), || parse(input)) {
        Ok(properties) => properties,
        Err(error) => {
            require_one_line(error);
            return false;
        }
    };
    properties.warnings().iter().for_each(require_one_line);
    let escaped =
        |text: &str| String::from_iter(text.encode_utf16().map(|it| format!("\\u{it:04x}")));
    let lines = properties.values.iter();
    let lines = lines.map(|(key, value)| format!("{}={}\n", escaped(key), escaped(value)));
    let again = parse(String::from_iter(lines).as_bytes()).unwrap();
    assert_eq!(again.values, properties.values);

    if let Ok(text) = str::from_utf8(input)
        && !text.contains(['\0', '\u{feff}'])
    {
        let units = [0xfeff].into_iter().chain(text.encode_utf16());
        let wide = parse(&Vec::from_iter(units.flat_map(u16::to_be_bytes)));
        assert_eq!(wide.unwrap().values, properties.values);
    }
    true
}

/// Every setting that the manual lists and that has a default, and those with a form of their own.
pub fn value_seeds() -> Vec<Vec<u8>> {
    let row = regex::Regex::new(r"(?m)^\| `([a-z.]+)` \| `([^`]+)`").unwrap();
    let rows = row.captures_iter(include_str!("../../../docs/settings.md"));
    let mut seeds = Vec::from_iter(rows.map(|it| format!("{}={}", &it[1], &it[2]).into_bytes()));
    seeds.retain(|seed| check_values(seed));
    seeds.extend(texts(&[
        "listeners=A://[::1]:1,B://:2\nlistener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT",
        "advertised.listeners=PLAINTEXT://host.example:9092",
        "bootstrap.servers=a:1, PLAINTEXT://[::1]:2",
        "leader.replication.throttled.replicas=0:1,2:3",
        "cleanup.policy=compact,delete",
    ]));
    seeds
}

/// Nothing here may open a file that an input names.
fn names_a_file(key: &str, value: &str) -> bool {
    let words = ["ssl", "sasl", "providers", "file", "secret", "users"];
    words.iter().any(|it| key.to_lowercase().contains(it)) || value.contains("${")
}

pub fn check_values(input: &[u8]) -> bool {
    static NODE: LazyLock<NodeSettings> = LazyLock::new(NodeSettings::default);
    let text = String::from_utf8_lossy(input);
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    let pairs = pairs.filter(|(key, value)| !names_a_file(key, value));
    let config = BTreeMap::from_iter(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())));

    let overrides = Vec::from_iter(config.iter().map(|(key, value)| format!("{key}={value}")));
    let node = NodeSettings::load(None, &overrides).map(|(node, warnings)| {
        TopicSettings::describe(&node, &BTreeMap::new());
        TopicSettings::resolve(&node, &BTreeMap::new());
        node.describe();
        warnings
    });
    let topic = TopicSettings::validate(&config).map(|()| {
        TopicSettings::resolve(&NODE, &config);
        Vec::new()
    });
    let mut of_mirror = config.clone();
    (of_mirror.entry("bootstrap.servers".into())).or_insert("a:1".into());
    let mirror = MirrorSettings::parse(&of_mirror).map(|(_, warnings)| {
        MirrorSettings::stored(&of_mirror).expect("what was accepted can be loaded");
        warnings
    });
    let outcomes = [node, topic, mirror];
    for outcome in &outcomes {
        match outcome {
            Ok(warnings) => warnings.iter().for_each(require_one_line),
            Err(error) => require_one_line(error),
        }
    }
    !config.is_empty() && outcomes.iter().any(Result::is_ok)
}
