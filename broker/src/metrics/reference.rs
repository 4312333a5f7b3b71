//! Writes the tables of docs/metrics.md, and checks the names that other files use.

use super::exposition::Kind;
use super::{Metric, SECTIONS};
use crate::generated::check_page;

fn tables() -> String {
    let row = |metric: &Metric| {
        let (name, labels) = (metric.name, metric.labels.join(", "));
        let (kind, help) = (metric.kind.name(), metric.help);
        format!("| `{name}` | {kind} | {labels} | {help} |\n")
    };
    let table = |(heading, metrics): &(&str, &[Metric])| {
        let rows = String::from_iter(metrics.iter().map(row));
        format!("## {heading}\n\n| metric | type | labels | meaning |\n|---|---|---|---|\n{rows}\n")
    };
    SECTIONS.iter().map(table).collect()
}

#[test]
fn the_metrics_page_matches_the_declarations() {
    check_page("metrics.md", "broker/src/metrics/", &tables());
}

#[test]
fn the_rules_the_dashboard_and_the_manual_name_only_metrics_that_exist() {
    let exists = |word: &str| {
        let mut all = SECTIONS.iter().flat_map(|section| section.1);
        all.any(|metric| match word.strip_prefix(metric.name) {
            Some("_bucket" | "_sum" | "_count") => metric.kind == Kind::Histogram,
            rest => rest == Some(""),
        })
    };
    for text in [
        include_str!("../../../monitoring/alerts.yml"),
        include_str!("../../../monitoring/dashboard.json"),
        include_str!("../../../docs/metrics.md"),
        include_str!("../../../docs/monitoring.md"),
    ] {
        let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        let names = Vec::from_iter(
            words.filter(|word| word.starts_with("doppel_") && *word != "doppel_broker"),
        );
        assert!(!names.is_empty());
        let unknown = Vec::from_iter(names.into_iter().filter(|name| !exists(name)));
        assert_eq!(unknown, [""; 0]);
    }
}
