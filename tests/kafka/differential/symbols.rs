//! The values that a broker invents, mapped one to one to names that both sides share.
//!
//! An ID is named after the step whose answer first held it: `producer@12`. A reading of the clock
//! is named after the step during which it was taken: `time@12`. Requests use the same names.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::compare::{ORDERED, identity};
use super::schema::{NO_ID, unquoted};

/// Records are stamped `past+N`, which is N ms after this: recent enough that nothing expires.
static PAST: LazyLock<i64> = LazyLock::new(|| now() - 3_600_000);
const PAST_SPAN_MS: i64 = 100_000;

pub fn past(ms: i64) -> Value {
    json!(format!("past+{ms}"))
}

fn now() -> i64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.unwrap().as_millis() as i64
}

fn kind(field: &str) -> Option<&'static str> {
    Some(match field {
        "TopicId" => "topic",
        "MemberId" | "Leader" => "member",
        "ProducerId" | "V3AndBelowProducerId" | "ProducerIdFilters" => "producer",
        "SessionId" => "session",
        "ClusterId" => "cluster",
        "LogDir" | "Path" => "folder",
        "Port" => "port",
        "Timestamp"
        | "BaseTimestamp"
        | "MaxTimestamp"
        | "LastTimestamp"
        | "LogAppendTimeMs"
        | "TransactionStartTimeMs" => "time",
        _ => return None,
    })
}

pub struct Symbols {
    /// What each value that was met stands for. One that the test made up stands for itself.
    names: HashMap<(&'static str, Value), Value>,
    values: HashMap<Value, Value>,
    /// When each step began. No two steps share a millisecond.
    starts: Vec<i64>,
    busy_until: i64,
}

impl Symbols {
    pub fn new(port: u16) -> Self {
        Self {
            names: HashMap::from([(("port", json!(port)), json!("port"))]),
            values: HashMap::new(),
            starts: Vec::new(),
            busy_until: now(),
        }
    }

    pub fn begin_step(&mut self) {
        while now() <= self.busy_until {
            std::thread::sleep(Duration::from_micros(200));
        }
        self.busy_until = now();
        self.starts.push(self.busy_until);
    }

    pub fn end_step(&mut self) {
        self.busy_until = now();
    }

    /// Puts this side's values into a request.
    pub fn resolve(&mut self, field: &str, value: &mut Value) {
        match (value, kind(field)) {
            (Value::Object(object), _) => object.iter_mut().for_each(|(k, v)| self.resolve(k, v)),
            (Value::Array(entries), _) => entries.iter_mut().for_each(|v| self.resolve(field, v)),
            (_, None) => {}
            (value, Some("time")) => {
                if let Some(ms) = value.as_str().and_then(|it| it.strip_prefix("past+")) {
                    *value = json!(*PAST + ms.parse::<i64>().unwrap());
                }
            }
            (value, Some(kind)) => match self.values.get(value) {
                Some(own) => *value = own.clone(),
                None => drop(self.names.insert((kind, value.clone()), value.clone())),
            },
        }
    }

    /// Whether this side has invented a value for each name in a request.
    pub fn knows(&self, value: &Value) -> bool {
        match value {
            Value::Object(object) => object.values().all(|it| self.knows(it)),
            Value::Array(entries) => entries.iter().all(|it| self.knows(it)),
            Value::String(text) if text.contains('@') => self.values.contains_key(value),
            _ => true,
        }
    }

    /// Puts names into an answer, and sorts what has no order.
    pub fn name(&mut self, field: &str, value: &mut Value, owner: &str) {
        match (value, kind(field)) {
            (Value::Object(object), _) => {
                // One answer may hold the new IDs of several topics.
                let owner = object
                    .get("Name")
                    .map(|it| format!(":{}", unquoted(it)))
                    .unwrap_or_default();
                object.iter_mut().for_each(|(k, v)| self.name(k, v, &owner));
            }
            (Value::Array(entries), _) => {
                entries
                    .iter_mut()
                    .for_each(|it| self.name(field, it, owner));
                if !ORDERED.contains(&field) {
                    entries.sort_by_cached_key(|entry| (identity(entry), entry.to_string()));
                }
            }
            (_, None) => {}
            (value, Some("time")) => *value = self.name_time(value.as_i64().unwrap()),
            (value, Some(kind)) => *value = self.name_id(kind, value.clone(), owner),
        }
    }

    fn name_time(&self, ms: i64) -> Value {
        let step = self.starts.partition_point(|&start| start <= ms);
        match ms - *PAST {
            since @ 0..PAST_SPAN_MS => past(since),
            _ if step > 0 && ms <= now() => json!(format!("time@{step}")),
            _ => json!(ms),
        }
    }

    fn name_id(&mut self, kind: &'static str, value: Value, owner: &str) -> Value {
        let none = if kind == "session" { 0 } else { -1 };
        if value.is_null() || value == none || value == "" || value == NO_ID {
            return value;
        }
        let name = self.names.entry((kind, value.clone())).or_insert_with(|| {
            let mut name = format!("{kind}@{}{owner}", self.starts.len());
            while self.values.contains_key(&json!(name)) {
                name.push('+');
            }
            self.values.insert(json!(name), value);
            json!(name)
        });
        name.clone()
    }
}

#[test]
fn ids_may_differ_between_the_sides_but_not_in_which_of_them_are_equal() {
    let named = |ids: [i64; 3]| {
        let mut symbols = Symbols::new(9092);
        ids.map(|id| {
            let mut answer = json!({ "ProducerId": id });
            symbols.begin_step();
            symbols.name("", &mut answer, "");
            answer
        })
    };
    assert_eq!(named([0, 1, 0]), named([7, 9, 7]));
    for other in [[7, 9, 9], [7, 7, 7], [7, 9, 8], [7, -1, 7]] {
        assert_ne!(named([0, 1, 0]), named(other));
    }
}
