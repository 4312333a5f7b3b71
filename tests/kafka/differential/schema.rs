//! Kafka's own definitions of its messages, read from the jar of the running broker. So the test
//! shares no protocol code with doppel.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::process::Command;

use doppel_harness::kafka::Kafka;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::rig::{run, scratch_dir};

pub const NO_ID: &str = "00000000000000000000000000000000";

pub struct Schema(HashMap<&'static str, [Message; 2]>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    pub api_key: i16,
    valid_versions: Versions,
    pub flexible_versions: Versions,
    pub fields: Vec<Field>,
    #[serde(default)]
    common_structs: Vec<Common>,
}

#[derive(Deserialize)]
struct Common {
    name: String,
    fields: Vec<Field>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Field {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub versions: Versions,
    #[serde(default)]
    pub nullable_versions: Versions,
    tag: Option<Value>,
    default: Option<Value>,
    #[serde(default)]
    pub fields: Vec<Field>,
}

/// `3`, `3-7`, `3+` or `none`.
#[derive(Clone, Default, Deserialize)]
pub struct Versions(String);

impl Versions {
    pub fn has(&self, version: i16) -> bool {
        let text = self.0.replace('+', "-32767");
        let (first, last) = text.split_once('-').unwrap_or((&text, &text));
        matches!((first.parse(), last.parse()), (Ok(a), Ok(b)) if (a..=b).contains(&version))
    }
}

impl Schema {
    pub fn of(kafka: &Kafka, apis: impl Iterator<Item = &'static str>) -> Self {
        let open_files = std::fs::read_dir(format!("/proc/{}/fd", kafka.pid(1))).unwrap();
        let jar = open_files
            .filter_map(|file| file.ok()?.path().read_link().ok())
            .find(|path| path.to_string_lossy().contains("/kafka-clients-"))
            .expect("the broker has its client jar open");
        let dir = scratch_dir();
        let mut extract = Command::new("jar");
        extract.arg("xf").arg(jar).arg("common/message");
        run(extract.current_dir(&dir), "").succeeds();
        let read =
            |api, part| Message::read(&dir.path().join(format!("common/message/{api}{part}.json")));
        let pairs = apis.map(|api| (api, [read(api, "Request"), read(api, "Response")]));
        Self(pairs.collect())
    }

    pub fn request(&self, api: &str) -> &Message {
        &self.0[api][0]
    }

    pub fn response(&self, api: &str) -> &Message {
        &self.0[api][1]
    }

    /// An API's versions from `min` to `max`, without those that are newer than this Kafka.
    pub fn versions(&self, api: &str, min: i64, max: i64) -> RangeInclusive<i16> {
        let (known, all) = (&self.request(api).valid_versions, min as i16..=max as i16);
        min as i16..=all.rev().find(|&it| known.has(it)).unwrap()
    }

    pub fn name_of(&self, key: i64) -> Option<&'static str> {
        let mut apis = self.0.keys().copied();
        apis.find(|api| i64::from(self.request(api).api_key) == key)
    }
}

impl Message {
    fn read(path: &Path) -> Self {
        let text = std::fs::read_to_string(path).unwrap();
        let lines = text.lines().filter(|line| !line.trim().starts_with("//"));
        let mut message: Self = serde_json::from_str(&lines.collect::<String>())
            .unwrap_or_else(|error| panic!("{path:?}: {error}"));
        fill_in(&mut message.fields, &message.common_structs);
        message
    }
}

fn fill_in(fields: &mut [Field], structs: &[Common]) {
    for field in fields {
        let kind = field.kind.trim_start_matches("[]");
        if let Some(common) = structs.iter().find(|it| it.name == kind) {
            field.fields.clone_from(&common.fields);
        }
        fill_in(&mut field.fields, structs);
    }
}

impl Field {
    pub fn tag(&self) -> Option<u32> {
        Some(unquoted(self.tag.as_ref()?).parse().unwrap())
    }

    pub fn default(&self) -> Value {
        let text = self.default.as_ref().map(unquoted).unwrap_or_default();
        match (self.kind.as_str(), text.as_str()) {
            (_, "null") => Value::Null,
            ("bool", text) => json!(text == "true"),
            ("string" | "bytes", text) => json!(text),
            ("uuid", _) => json!(NO_ID),
            (kind, _) if kind.starts_with("[]") || kind == "records" => json!([]),
            _ if !self.fields.is_empty() => json!({}),
            (_, "") => json!(0),
            (_, text) => match text.strip_prefix("0x") {
                Some(hex) => json!(i64::from_str_radix(hex, 16).unwrap()),
                None => serde_json::from_str(text).unwrap(),
            },
        }
    }
}

pub fn unquoted(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}
