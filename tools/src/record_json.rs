//! A record as JSON, without losing bytes that are not text.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use doppel_runtime::Offset;
use doppel_storage::batch::Record;
use serde::{Serialize, Serializer};

#[derive(Serialize)]
pub struct RecordJson {
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<i32>,
    offset: Offset,
    timestamp: i64,
    key: Option<Field>,
    value: Option<Field>,
    headers: Vec<Header>,
}

#[derive(Serialize)]
struct Header {
    key: Field,
    value: Option<Field>,
}

/// A string if it is UTF-8, else `{"base64": "..."}`.
struct Field(Bytes);

impl RecordJson {
    pub fn new(partition: Option<i32>, record: &Record) -> Self {
        let header = |(key, value): (_, Option<_>)| Header {
            key: Field(key),
            value: value.map(Field),
        };
        Self {
            partition,
            offset: record.offset,
            timestamp: record.timestamp,
            key: record.key.clone().map(Field),
            value: record.value.clone().map(Field),
            headers: record.headers().map(header).collect(),
        }
    }
}

impl Serialize for Field {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.collect_map([("base64", STANDARD.encode(&self.0))]),
        }
    }
}

#[cfg(test)]
mod tests {
    use doppel_storage::batch::{Builder, Codec, records};

    use super::*;

    #[test]
    fn text_binary_and_null_stay_apart() {
        let mut batch = Builder::new(Codec::None);
        batch.push(5, Some(b"\xff"), Some(b"null"));
        batch.push(6, Some(b""), None);
        let json = |record| serde_json::to_string(&RecordJson::new(Some(1), &record)).unwrap();
        let lines: Vec<_> = records(&batch.finish())
            .unwrap()
            .flatten()
            .map(json)
            .collect();
        let expected = [
            r#"{"partition":1,"offset":0,"timestamp":5,"key":{"base64":"/w=="},"value":"null","headers":[]}"#,
            r#"{"partition":1,"offset":1,"timestamp":6,"key":"","value":null,"headers":[]}"#,
        ];
        assert_eq!(lines, expected);
    }
}
