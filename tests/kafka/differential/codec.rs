//! Messages between JSON and bytes. The JSON has Kafka's field names, with bytes and IDs in hex.

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut};
use serde_json::{Map, Value, json};

use super::batches;
use super::schema::{Field, Message};

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn unhex(text: &str) -> Vec<u8> {
    let pairs = (0..text.len()).step_by(2).map(|at| &text[at..at + 2]);
    pairs
        .map(|it| u8::from_str_radix(it, 16).unwrap())
        .collect()
}

/// Leaves out what `version` cannot carry, so that one request can be written for all versions.
pub fn trim(fields: &[Field], version: i16, value: &mut Value) {
    match value {
        Value::Array(entries) => entries.iter_mut().for_each(|it| trim(fields, version, it)),
        Value::Object(object) => object.retain(|name, value| {
            let field = fields.iter().find(|field| field.name == *name);
            let field = field.unwrap_or_else(|| panic!("the request has no field {name}"));
            if field.kind != "records" {
                trim(&field.fields, version, value);
            }
            field.versions.has(version)
                && (!value.is_null() || field.nullable_versions.has(version))
        }),
        _ => {}
    }
}

#[derive(Clone, Copy)]
pub struct Codec {
    version: i16,
    pub flexible: bool,
}

impl Codec {
    pub fn new(message: &Message, version: i16) -> Self {
        let flexible = message.flexible_versions.has(version);
        Self { version, flexible }
    }

    pub fn write(self, out: &mut Vec<u8>, fields: &[Field], object: &Value) {
        let mut tagged = Vec::new();
        for field in fields.iter().filter(|it| it.versions.has(self.version)) {
            match (field.tag(), object.get(&field.name)) {
                (None, Some(value)) => self.write_value(out, field, &field.kind, value),
                (None, None) => self.write_value(out, field, &field.kind, &field.default()),
                (Some(tag), Some(value)) => tagged.push((tag, field, value)),
                (Some(_), None) => {}
            }
        }
        if self.flexible {
            put_varint(out, tagged.len() as u64);
            for (tag, field, value) in tagged {
                let mut bytes = Vec::new();
                self.write_value(&mut bytes, field, &field.kind, value);
                put_varint(out, tag.into());
                put_varint(out, bytes.len() as u64);
                out.extend(bytes);
            }
        }
    }

    fn write_value(self, out: &mut Vec<u8>, field: &Field, kind: &str, value: &Value) {
        let wrong = || -> ! { panic!("{} cannot be {value}", field.name) };
        let text = || value.as_str().unwrap_or_else(|| wrong());
        if let Some(width) = width(kind) {
            return out.put_int(value.as_i64().unwrap_or_else(|| wrong()), width);
        }
        if let Some(element) = kind.strip_prefix("[]") {
            self.write_length(out, kind, value.as_array().map(Vec::len));
            let entries = value.as_array().into_iter().flatten();
            return entries.for_each(|entry| self.write_value(out, field, element, entry));
        }
        match kind {
            "bool" => out.push(value.as_bool().unwrap_or_else(|| wrong()).into()),
            "float64" => out.put_f64(value.as_f64().unwrap_or_else(|| wrong())),
            "uuid" => out.extend(unhex(text())),
            "string" | "bytes" | "records" => {
                let bytes = (!value.is_null()).then(|| match kind {
                    "string" => text().as_bytes().to_vec(),
                    "bytes" => unhex(text()),
                    _ => batches::build(value),
                });
                self.write_length(out, kind, bytes.as_ref().map(Vec::len));
                out.extend(bytes.unwrap_or_default());
            }
            _ if value.is_null() => out.put_i8(-1),
            _ => {
                if self.has_null_flag(field) {
                    out.put_i8(1);
                }
                self.write(out, &field.fields, value);
            }
        }
    }

    fn write_length(self, out: &mut Vec<u8>, kind: &str, length: Option<usize>) {
        let length = length.map_or(-1, |it| it as i64);
        match kind {
            _ if self.flexible => put_varint(out, (length + 1) as u64),
            "string" => out.put_int(length, 2),
            _ => out.put_int(length, 4),
        }
    }

    pub fn read(self, input: &mut &[u8], fields: &[Field]) -> Result<Value> {
        let fields = fields.iter().filter(|it| it.versions.has(self.version));
        let mut object = Map::new();
        for field in fields.clone().filter(|it| it.tag().is_none()) {
            let value = self.read_value(input, field, &field.kind);
            let value = value.with_context(|| field.name.clone())?;
            object.insert(field.name.clone(), value);
        }
        let tags = if self.flexible { get_varint(input)? } else { 0 };
        for _ in 0..tags {
            let (tag, size) = (get_varint(input)? as u32, get_varint(input)?);
            let mut bytes = input.split_off(..size as usize).context("a cut tag")?;
            let field = fields.clone().find(|field| field.tag() == Some(tag));
            let field = field.with_context(|| format!("the unknown tag {tag}"))?;
            let value = self.read_value(&mut bytes, field, &field.kind)?;
            object.insert(field.name.clone(), value);
        }
        Ok(object.into())
    }

    fn read_value(self, input: &mut &[u8], field: &Field, kind: &str) -> Result<Value> {
        if let Some(width) = width(kind) {
            return Ok(json!(input.try_get_int(width)?));
        }
        let length = match kind {
            "bool" => return Ok(json!(input.try_get_u8()? != 0)),
            "float64" => return Ok(json!(input.try_get_f64()?)),
            "uuid" => 16,
            "string" if !self.flexible => input.try_get_int(2)?,
            _ if kind.starts_with(char::is_uppercase) => {
                if self.has_null_flag(field) && input.try_get_i8()? < 0 {
                    return Ok(Value::Null);
                }
                return self.read(input, &field.fields);
            }
            _ if self.flexible => get_varint(input)? as i64 - 1,
            _ => input.try_get_int(4)?,
        };
        let Ok(length) = usize::try_from(length) else {
            ensure!(field.nullable_versions.has(self.version), "it is null");
            return Ok(Value::Null);
        };
        if let Some(element) = kind.strip_prefix("[]") {
            let entries = (0..length).map(|_| self.read_value(input, field, element));
            return entries.collect();
        }
        let bytes = input.split_off(..length).context("it is cut off")?;
        Ok(match kind {
            "string" => json!(str::from_utf8(bytes)?),
            "records" => batches::split(bytes),
            _ => json!(hex(bytes)),
        })
    }

    fn has_null_flag(self, field: &Field) -> bool {
        !field.kind.starts_with("[]") && field.nullable_versions.has(self.version)
    }
}

fn width(kind: &str) -> Option<usize> {
    Some(kind.strip_prefix("int")?.parse::<usize>().ok()? / 8)
}

pub fn put_varint(out: &mut Vec<u8>, mut rest: u64) {
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

fn get_varint(input: &mut &[u8]) -> Result<u64> {
    let mut number = 0;
    for shift in (0..35).step_by(7) {
        let byte = input.try_get_u8()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    Ok(number)
}
