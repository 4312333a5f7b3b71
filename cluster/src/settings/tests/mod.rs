mod access;
mod alter;
mod mirror;
mod node;
mod properties;
mod topic;

use std::collections::BTreeMap;

use super::*;

fn map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs
        .iter()
        .map(|&(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}

/// Loads a node from a file with this text. In messages, the file is called `FILE`.
fn load(text: &str, overrides: &[&str]) -> Result<(NodeSettings, Vec<String>), String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let overrides: Vec<String> = overrides.iter().map(|&text| text.to_owned()).collect();
    let rename = |message: String| message.replace(file.path().to_str().unwrap(), "FILE");
    match NodeSettings::load(Some(file.path()), &overrides) {
        Ok((node, warnings)) => Ok((node, warnings.into_iter().map(rename).collect())),
        Err(error) => Err(rename(error.to_string())),
    }
}

fn node(text: &str) -> NodeSettings {
    load(text, &[]).unwrap().0
}

#[test]
fn every_name_is_declared_once_with_a_default_that_is_allowed() {
    let topic: Vec<_> = topic_declarations::TOPIC
        .iter()
        .map(|topic| topic.setting.clone())
        .collect();
    for table in [
        &*node_declarations::NODE,
        &*mirror_declarations::MIRROR,
        &topic,
    ] {
        for setting in table {
            assert_eq!(
                table
                    .iter()
                    .filter(|other| other.name == setting.name)
                    .count(),
                1
            );
            if let Some(default) = &setting.default {
                assert_eq!(setting.check(default).unwrap(), *default);
            }
        }
    }
}

#[test]
fn no_value_of_any_setting_panics() {
    let values = [
        "",
        " ",
        "0",
        "-0",
        "+1",
        "-1",
        "-2",
        "32768",
        "2147483647",
        "2147483648",
        "9223372036854775807",
        "-9223372036854775808",
        "NaN",
        "1e3",
        "TRUE",
        ",",
        "*",
        "a:1",
        "1@a:1",
        "0-1023",
        "é\n",
    ];
    let one_line = |error: SettingsError| assert!(!error.to_string().contains('\n'));
    for value in values {
        for setting in node_declarations::NODE.iter() {
            match NodeSettings::load(None, &[format!("{}={value}", setting.name)]) {
                Ok((node, _)) => assert!(TopicSettings::resolve(&node, &map(&[])).segment_ms > 0),
                Err(error) => one_line(error),
            }
        }
        for setting in mirror_declarations::MIRROR.iter() {
            match MirrorSettings::parse(&map(&[
                ("bootstrap.servers", "a:1"),
                (setting.name, value),
            ])) {
                Ok((mirror, _)) => assert!(!mirror.bootstrap_servers.is_empty()),
                Err(error) => one_line(error),
            }
        }
    }
}
