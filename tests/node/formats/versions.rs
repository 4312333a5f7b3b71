//! The kinds of file and record that a node has written, each with its version, as their bytes say.

use std::path::Path;

use bytes::Buf;
use kafka_protocol::records::RecordBatchDecoder;
use serde_json::Value;

use super::site::files_of;
use crate::rig::Doppel;
use crate::rig::batch::Stored;
use crate::rig::snapshot::Lines;

const RECORD: &str = "a record of";
const BLOCK_BYTES: usize = 4096;

/// `seen` is what the node told clients, which has the records of its internal topics.
pub fn of(node: &Doppel, seen: &Lines) -> Lines {
    let mut lines = Lines::from_iter(seen.iter().filter(|it| it.starts_with(RECORD)).cloned());
    for path in files_of(node) {
        let (kind, bytes) = (kind_of(&path), std::fs::read(&path).unwrap());
        let version = match &bytes[..] {
            // A kill can leave any of these behind, or none.
            _ if kind.ends_with(".tmp") => continue,
            _ if kind == "meta.properties" => {
                let mut keys = str::from_utf8(&bytes).unwrap().lines();
                let names = keys.clone().filter_map(|it| it.split(['=', '.']).next());
                lines.extend(names.map(|it| format!("{kind}: a key that begins with {it}")));
                keys.find(|it| it.starts_with("format.version"))
                    .unwrap()
                    .to_owned()
            }
            _ if kind == "*.journal" || kind == "metadata/log" => {
                lines.extend(frames(&kind, &bytes));
                continue;
            }
            [b'{', ..] => version_in(&bytes),
            [b'D', b'P', letter, version, ..] => format!("DP{} {version}", *letter as char),
            _ => "has no version".to_owned(),
        };
        lines.insert(format!("{kind}: {version}"));
    }
    lines
}

/// Its name without numbers, and where it is if that matters.
fn kind_of(path: &Path) -> String {
    let name = path.file_name().unwrap().to_str().unwrap();
    let name = match name.split_once('.') {
        Some((stem, rest)) if stem.starts_with(|it: char| it.is_ascii_digit()) => {
            format!("*.{rest}")
        }
        _ => name.to_owned(),
    };
    let place = ["diverged", "metadata"]
        .into_iter()
        .find(|place| path.iter().any(|it| it == *place));
    place.map_or(name.clone(), |place| format!("{place}/{name}"))
}

fn version_in(json: &[u8]) -> String {
    format!(
        "version {}",
        serde_json::from_slice::<Value>(json).unwrap()["version"]
    )
}

fn frames(kind: &str, mut file: &[u8]) -> Lines {
    let mut lines = Lines::new();
    while let [_, _, _, _, b'D', b'P', b'F', version, rest @ ..] = file {
        lines.insert(format!("{kind}: DPF {version}"));
        let length = (&rest[16..]).get_u32() as usize;
        match rest.get(20..20 + length).unwrap_or_default() {
            [] => {}
            [version, ..] if kind == "metadata/log" => {
                lines.insert(format!("{kind}: entries of version {version}"));
            }
            payload => {
                lines.extend(entry_kinds(payload).map(|it| format!("{kind}: entry kind {it}")))
            }
        }
        let size = (28 + length).next_multiple_of(BLOCK_BYTES);
        file = file.get(size..).unwrap_or_default();
    }
    lines
}

/// Up to the first that is of a new kind.
fn entry_kinds(mut rest: &[u8]) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let kind = rest.try_get_u8().ok()?;
        if !(1..=4).contains(&kind) {
            rest = &[];
            return Some(kind);
        }
        let name_bytes = usize::from(rest.get_u16());
        rest.advance(name_bytes + 16);
        let more = match kind {
            1 => rest.get_u32() as usize,
            _ => [0, 4, 20][usize::from(kind) - 2],
        };
        rest.advance(more);
        Some(kind)
    })
}

pub fn of_records(topic: &str, mut batch: Stored) -> Lines {
    let records = RecordBatchDecoder::decode(&mut batch.0).unwrap().records;
    let stored = records.into_iter().filter(|it| !it.control);
    let version = |(mut key, mut value): (bytes::Bytes, bytes::Bytes)| match value[0] {
        b'{' => format!("{RECORD} {topic}: {}", version_in(&value)),
        _ => format!(
            "{RECORD} {topic}: type {}, version {}",
            key.get_i16(),
            value.get_i16()
        ),
    };
    stored
        .filter_map(|it| it.key.zip(it.value))
        .map(version)
        .collect()
}
