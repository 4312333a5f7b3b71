//! Nothing that users script against goes away. tests/interface/ has the lists, and
//! tools/src/interface.rs checks the one of the command line.

#[path = "../../rig/filled.rs"]
mod filled;
mod json;
mod messages;

use kafka_protocol::messages::ApiVersionsRequest;

use crate::rig::Doppel;
use crate::rig::snapshot::{Lines, assert_kept};

/// The rows of a page's tables that begin with a name, each with its heading. Other tests keep these
/// pages equal to the declarations that they are made from.
fn rows(page: &str) -> Vec<(&str, Vec<&str>)> {
    let (mut heading, mut rows) = ("", Vec::new());
    for line in page.lines() {
        heading = line.strip_prefix("## ").unwrap_or(heading);
        if line.starts_with("| `") {
            rows.push((heading, Vec::from_iter(line[2..].split(" | "))));
        }
    }
    rows
}

fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

#[test]
fn every_setting_is_still_there() {
    let (page, mut lines) = (include_str!("../../../docs/settings.md"), Lines::new());
    let rows = rows(page).into_iter();
    for (heading, cells) in rows.filter(|it| it.0 != "Lists of names") {
        let allowed = cells.get(2).and_then(|it| {
            (it.strip_prefix("one of ")).or_else(|| it.strip_prefix("a list of any of "))
        });
        for name in quoted(cells[0]) {
            let line = format!("{heading}: {name}");
            let words = allowed.into_iter().flat_map(|it| it.split(", "));
            lines.extend(words.map(|word| format!("{line} = {word}")));
            lines.insert(line);
        }
        if heading == "Topic" && cells.len() > 4 {
            lines.extend(quoted(cells[4]).map(|name| format!("Node: {name}")));
        }
    }
    let spellings = page.lines().find(|it| it.starts_with("librdkafka's names"));
    let spellings = spellings
        .unwrap()
        .split(", ")
        .filter(|it| it.contains("` for `"));
    let theirs = spellings.filter_map(|it| quoted(it).next());
    lines.extend(theirs.map(|name| format!("Client security: {name}")));
    assert_kept("settings", &lines);
}

#[test]
fn every_metric_is_still_there_with_its_type_and_labels() {
    let rows = rows(include_str!("../../../docs/metrics.md")).into_iter();
    let lines = rows.map(|(_, it)| format!("{} {} {{{}}}", it[0].trim_matches('`'), it[1], it[2]));
    assert_kept("metrics", &lines.collect());
}

#[test]
fn every_version_of_every_api_is_still_advertised() {
    let doppel = Doppel::start_with(|it| it.set("shards", 1));
    let request = ApiVersionsRequest::default()
        .with_client_software_name("tests".into())
        .with_client_software_version("1".into());
    let answer = doppel.wire().call(3, &request);
    let mut lines = Lines::new();
    for api in answer.api_keys {
        let (key, versions) = (api.api_key, api.min_version..=api.max_version);
        let name = doppel_net::api_name(key);
        lines.extend(versions.map(|version| format!("{key:05} {name} v{version:02}")));
    }
    for feature in answer.supported_features {
        let levels = feature.min_version..=feature.max_version;
        lines.extend(levels.map(|level| format!("feature {} {level}", feature.name)));
    }
    assert_kept("apis", &lines);
}
