//! What users script against, as lines in tests/interface/. A line may be added, and never lost.

use std::collections::BTreeSet;

use serde_json::Value;

const UPDATE: &str = "DOPPEL_UPDATE_INTERFACE";

pub type Lines = BTreeSet<String>;

/// Fails if `name`.txt has a line that `current` lacks. Only the full form also fails for a line that
/// the file lacks.
#[track_caller]
pub fn assert_kept(name: &str, current: &Lines) {
    let file = format!("tests/interface/{name}.txt");
    let path = format!("{}/../{file}", env!("CARGO_MANIFEST_DIR"));
    let is_set = |name| std::env::var_os(name).is_some_and(|it| !it.is_empty());
    let text = std::fs::read_to_string(&path).unwrap_or_default();
    let mut stored = Lines::from_iter(text.lines().map(str::to_owned));
    if is_set(UPDATE) {
        stored.extend(current.iter().cloned());
        std::fs::write(&path, listed(&stored, "")).unwrap();
    }
    assert!(!stored.is_empty(), "{file} is missing or empty");
    let (gone, new) = (&stored - current, current - &stored);
    assert!(
        gone.is_empty(),
        "These lines of {file} are no longer true:\n{}Users rely on them. Keep the old name working \
         beside the new one.",
        listed(&gone, "  "),
    );
    assert!(
        new.is_empty() || !is_set("DOPPEL_FULL_TESTS"),
        "{file} lacks:\n{}Take them in with: {UPDATE}=1 cargo test --workspace interface",
        listed(&new, "  "),
    );
}

pub fn listed(lines: &Lines, indent: &str) -> String {
    lines.iter().map(|it| format!("{indent}{it}\n")).collect()
}

/// Calls `visit` with the value and each one inside it. An array's items share the path `[]`.
pub fn walk(path: &str, value: &Value, visit: &mut impl FnMut(&str, &Value)) {
    visit(path, value);
    match value {
        Value::Array(items) => (items.iter()).for_each(|it| walk(&format!("{path}[]"), it, visit)),
        Value::Object(fields) => {
            (fields.iter()).for_each(|(key, it)| walk(&format!("{path}.{key}"), it, visit))
        }
        _ => {}
    }
}

/// The paths of the value's keys, each behind `label`.
pub fn keys_of(label: &str, value: &Value) -> Lines {
    let (mut lines, root) = (Lines::new(), format!("{label}: "));
    walk(&root, value, &mut |path, _| {
        _ = lines.insert(path.to_owned())
    });
    // Whether an inner list has items is no part of its form.
    lines.retain(|it| *it != root && it.strip_suffix("[]").is_none_or(|it| it == root));
    lines
}
