//! Where two answers differ.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::{Value, json};

use super::schema::unquoted;

/// The arrays whose order means something.
pub const ORDERED: &[&str] = &["Batches", "Synonyms", "ReplicaNodes", "FilterResults"];

/// The fields that tell an array's entries apart.
#[rustfmt::skip]
const IDENTIFYING: &[&[&str]] = &[
    &["Name", "Topic", "TopicName", "TopicId", "GroupId", "TransactionalId", "MemberId", "Key",
      "ResourceName", "User", "ProducerId", "ApiKey", "NodeId", "Entity", "EntityType", "BatchIndex",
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

#[derive(Default)]
pub struct Difference {
    /// Such as `.Topics[orders].Partitions[0].ErrorCode`.
    pub path: String,
    /// The same without the brackets.
    pub field: String,
    /// `None` where an answer lacks the field or entry.
    pub kafka: Option<Value>,
    pub doppel: Option<Value>,
    /// The structs of Kafka's answer that hold the field, the innermost first.
    pub around: Vec<Value>,
    pub request: Value,
}

pub fn differences(kafka: &Value, doppel: &Value) -> Vec<Difference> {
    between("", Some(kafka), Some(doppel))
}

fn between(name: &str, kafka: Option<&Value>, doppel: Option<&Value>) -> Vec<Difference> {
    let mut found = Vec::new();
    match (kafka, doppel) {
        _ if kafka == doppel => {}
        (Some(whole @ Value::Object(a)), Some(Value::Object(b))) => {
            for name in BTreeSet::from_iter(a.keys().chain(b.keys())) {
                for mut it in between(name, a.get(name), b.get(name)) {
                    it.path = format!(".{name}{}", it.path);
                    it.field = format!(".{name}{}", it.field);
                    it.around.push(whole.clone());
                    found.push(it);
                }
            }
        }
        (Some(Value::Array(a)), Some(Value::Array(b))) => {
            let [a, b] = [a, b].map(|entries| by_key(name, entries));
            for key in BTreeSet::from_iter(a.keys().chain(b.keys())) {
                for mut it in between(name, a.get(key).copied(), b.get(key).copied()) {
                    it.path = format!("[{key}]{}", it.path);
                    found.push(it);
                }
            }
        }
        _ => found.push(Difference {
            kafka: kafka.cloned(),
            doppel: doppel.cloned(),
            ..Difference::default()
        }),
    }
    found
}

/// Gathers each topic's partitions in one entry. How they are spread over entries is a matter of
/// their order, as is an entry without any.
pub fn regroup(answer: &mut Value) {
    for field in ["Responses", "Topics"] {
        let Some(Value::Array(topics)) = answer.get_mut(field) else {
            continue;
        };
        let mut kept = Vec::<Value>::new();
        for mut topic in topics.drain(..) {
            // An entry with a code of its own is more than a list.
            if !topic["Partitions"].is_array() || topic.get("ErrorCode").is_some() {
                kept.push(topic);
            } else if let Some(first) = kept.iter_mut().find(|it| identity(it) == identity(&topic))
            {
                let [all, more] =
                    [first, &mut topic].map(|it| it["Partitions"].as_array_mut().unwrap());
                all.append(more);
            } else if topic["Partitions"] != json!([]) {
                kept.push(topic);
            }
        }
        *topics = kept;
    }
}

fn by_key<'a>(field: &str, entries: &'a [Value]) -> BTreeMap<String, &'a Value> {
    let ordered = ORDERED.contains(&field);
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
