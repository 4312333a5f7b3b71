//! Writes docs/settings.md: the prose of `reference.md`, with tables made from the declarations.

use super::declaration::Setting;
use super::node_layers::is_dynamic;
use super::topic_declarations::{Copied, TOPIC, TopicSetting};
use super::{group_overrides, mirror_declarations, node_declarations, node_keys};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");

fn page() -> String {
    let names = |names: &[&str]| format!("`{}`", names.join("`, `"));
    let dynamic = node_declarations::NODE.iter().filter(|s| is_dynamic(s));
    let dynamic = Vec::from_iter(dynamic.map(|setting| setting.name));
    let spellings = super::security::RDKAFKA_SPELLINGS.iter();
    let spellings =
        Vec::from_iter(spellings.map(|(theirs, ours)| format!("`{theirs}` for `{ours}`")));
    let parts = [
        ("{node}", table(&node_declarations::own_settings())),
        ("{node dynamic}", names(&dynamic)),
        ("{access control}", names(node_keys::ACCESS_CONTROL)),
        ("{topic}", topic_table()),
        ("{group}", table(&*group_overrides::GROUP)),
        ("{security}", table(&super::security::CLIENT)),
        ("{spellings}", spellings.join(", ")),
        ("{mirror}", table(&mirror_declarations::MIRROR)),
    ];
    let template = include_str!("reference.md").to_owned();
    parts
        .iter()
        .fold(template, |page, (mark, part)| page.replace(mark, part))
}

fn row(setting: &Setting) -> String {
    let default = match setting.default.as_deref() {
        None => "none".to_owned(),
        Some("") => "empty".to_owned(),
        Some("9223372036854775807") => "2^63-1".to_owned(),
        Some(default) => format!("`{default}`"),
    };
    let allowed = setting.kind.allowed().replace("a whole number from ", "");
    format!(
        "\n| `{}` | {default} | {allowed} | {} |",
        setting.name, setting.help
    )
}

fn table(settings: &[Setting]) -> String {
    let rows: String = settings.iter().map(row).collect();
    format!("| setting | default | allowed | meaning |\n|---|---|---|---|{rows}")
}

fn topic_table() -> String {
    let topic_row = |topic: &TopicSetting| {
        let keys: Vec<String> = topic
            .node_keys
            .iter()
            .map(|key| format!("`{}`", key.name))
            .collect();
        let copied = match topic.copied {
            Copied::Always => "always",
            Copied::IfOverridden => "if overridden",
            Copied::Never => "never",
        };
        format!("{} {} | {copied} |", row(&topic.setting), keys.join(", "))
    };
    let rows: String = TOPIC.iter().map(topic_row).collect();
    format!(
        "| setting | default | allowed | meaning | node setting | copied |\n|---|---|---|---|---|---|{rows}"
    )
}

#[test]
fn the_settings_page_matches_the_declarations() {
    if std::env::var_os("DOPPEL_UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, page()).unwrap();
    }
    assert!(
        std::fs::read_to_string(PAGE).is_ok_and(|stored| stored == page()),
        "docs/settings.md is stale. Regenerate it with:\n\
         DOPPEL_UPDATE_DOCS=1 cargo test -p doppel-cluster settings_page"
    );
}
