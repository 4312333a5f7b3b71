//! Every way in which doppel's answer may differ from Kafka's. docs/compatibility.md has the same
//! table.

use serde_json::Value;

use super::compare::Difference;

struct Allowed {
    /// Empty for all.
    apis: &'static [&'static str],
    /// The ends of the fields' paths.
    fields: &'static [&'static str],
    when: fn(&Difference, request: &Value) -> bool,
    reason: &'static str,
}

#[rustfmt::skip]
const ALLOWED: &[Allowed] = &[
    Allowed {
        apis: &[], fields: &["ErrorMessage", ".Documentation"], when: |_, _| true,
        reason: "Texts for people are doppel's own.",
    },
    Allowed {
        apis: &["ApiVersions"], fields: &[".FinalizedFeaturesEpoch"],
        when: |it, _| both(it, |epoch| epoch.as_i64() >= Some(0)),
        reason: "The features' epoch is a position in each side's own metadata log.",
    },
    Allowed {
        apis: &["DescribeLogDirs"], fields: &[".TotalBytes", ".UsableBytes"],
        when: |it, _| both(it, |bytes| bytes.as_i64() > Some(0)),
        reason: "Each side measures its own disk.",
    },
];

fn both(difference: &Difference, test: fn(&Value) -> bool) -> bool {
    let values = [&difference.kafka, &difference.doppel];
    values.iter().all(|it| it.as_ref().is_some_and(test))
}

/// Why a difference is allowed, if it is.
pub fn reason(api: &str, request: &Value, difference: &Difference) -> Option<&'static str> {
    let rule = ALLOWED.iter().find(|rule| {
        (rule.apis.is_empty() || rule.apis.contains(&api))
            && rule.fields.iter().any(|it| difference.field.ends_with(it))
            && (rule.when)(difference, request)
    });
    rule.map(|rule| rule.reason)
}
