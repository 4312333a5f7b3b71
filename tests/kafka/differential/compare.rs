//! Where two answers differ.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::Value;

use super::schema::unquoted;

/// The arrays whose order means something.
pub const ORDERED: &[&str] = &["Batches", "Synonyms", "ReplicaNodes", "FilterResults"];

/// The fields that tell an array's entries apart.
#[rustfmt::skip]
const IDENTIFYING: &[&[&str]] = &[
    &["Name", "Topic", "TopicName", "TopicId", "GroupId", "TransactionalId", "MemberId", "Key",
      "ResourceName", "ProducerId", "ApiKey", "Entity", "EntityType", "BatchIndex",
      "Partition", "PartitionIndex", "PartitionId", "Index"],
    &["ResourceType"],
];

pub fn identity(entry: &Value) -> String {
    if !entry.is_object() {
        return unquoted(entry);
    }
    let first = |fields: &&[&str]| {
        let mut values = fields.iter().map(|field| &entry[field]);
        values.find(|value| !value.is_null()).map(unquoted)
    };
    Vec::from_iter(IDENTIFYING.iter().filter_map(first)).join(" ")
}

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// Such as `.Topics[orders].Partitions[0].ErrorCode`.
    pub path: String,
    /// The same without the brackets.
    pub field: String,
    /// `None` where an answer lacks the field or entry.
    pub kafka: Option<Value>,
    pub doppel: Option<Value>,
}

pub fn differences(kafka: &Value, doppel: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    walk("", "", Some(kafka), Some(doppel), &mut found);
    found
}

fn walk(
    path: &str,
    field: &str,
    kafka: Option<&Value>,
    doppel: Option<&Value>,
    found: &mut Vec<Difference>,
) {
    match (kafka, doppel) {
        _ if kafka == doppel => {}
        (Some(Value::Object(a)), Some(Value::Object(b))) => {
            for name in BTreeSet::from_iter(a.keys().chain(b.keys())) {
                let (path, field) = (format!("{path}.{name}"), format!("{field}.{name}"));
                walk(&path, &field, a.get(name), b.get(name), found);
            }
        }
        (Some(Value::Array(a)), Some(Value::Array(b))) => {
            let [a, b] = [a, b].map(|entries| by_key(field, entries));
            for key in BTreeSet::from_iter(a.keys().chain(b.keys())) {
                let path = format!("{path}[{key}]");
                walk(
                    &path,
                    field,
                    a.get(key).copied(),
                    b.get(key).copied(),
                    found,
                );
            }
        }
        _ => found.push(Difference {
            path: path.to_owned(),
            field: field.to_owned(),
            kafka: kafka.cloned(),
            doppel: doppel.cloned(),
        }),
    }
}

fn by_key<'a>(field: &str, entries: &'a [Value]) -> BTreeMap<String, &'a Value> {
    let ordered = ORDERED.iter().any(|name| field.ends_with(name));
    let mut keyed = BTreeMap::new();
    for (place, entry) in entries.iter().enumerate() {
        let mut key = match ordered {
            true => place.to_string(),
            false => identity(entry),
        };
        while keyed.contains_key(&key) {
            key.push_str(" again");
        }
        keyed.insert(key, entry);
    }
    keyed
}

impl Difference {
    pub fn is_of_codes(&self) -> bool {
        self.field.ends_with("ErrorCode")
    }

    /// Whether only one side may have done what was asked.
    pub fn is_of_outcomes(&self) -> bool {
        let accepted = |code: &Option<Value>| code.as_ref().is_some_and(|it| it == 0);
        self.field.is_empty()
            || self.is_of_codes() && (accepted(&self.kafka) || accepted(&self.doppel))
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [kafka, doppel] = [&self.kafka, &self.doppel]
            .map(|it| it.as_ref().map_or("nothing".to_owned(), Value::to_string));
        let path = self.path.strip_prefix('.').unwrap_or("the answer");
        write!(
            f,
            "{path}: Kafka has {kafka:.200}, doppel has {doppel:.200}"
        )
    }
}

/// Whether an answer holds an error code anywhere, or is no answer at all.
pub fn is_refusal(answer: &Value) -> bool {
    fn holds_error(value: &Value) -> bool {
        match value {
            Value::Object(object) => object
                .iter()
                .any(|(name, it)| name.ends_with("ErrorCode") && it != 0 || holds_error(it)),
            Value::Array(entries) => entries.iter().any(holds_error),
            _ => false,
        }
    }
    answer.is_string() || holds_error(answer)
}
