//! Record batches between JSON and bytes. Each side builds its own, since they hold producer IDs.

use std::io::Write;

use bytes::{Buf, BufMut};
use serde_json::{Value, json};

use super::codec::{hex, put_varint};
use crate::rig::segment::seal;

const HEADER_BYTES: usize = 61;
const LOG_APPEND_TIME: i16 = 0x08;
const TRANSACTIONAL: i16 = 0x10;
const CONTROL: i16 = 0x20;

/// What a batch's `Damage` may be. Kafka accepts some of these.
pub const DAMAGE: &[&str] = &[
    "crc",
    "cut",
    "short length",
    "magic 1",
    "magic 3",
    "count too high",
    "count too low",
    "no records",
    "last offset delta",
    "offset deltas",
    "base offset",
    "control",
    "log append time",
    "no max timestamp",
    "bytes after the records",
    "unknown codec",
];

pub fn build(batches: &Value) -> Vec<u8> {
    batches.as_array().unwrap().iter().flat_map(one).collect()
}

fn one(batch: &Value) -> Vec<u8> {
    let has = |damage: &str| batch["Damage"] == damage;
    let flag = |set: bool, bit: i16| if set { bit } else { 0 };
    let number = |name: &str| batch[name].as_i64().unwrap_or(-1);
    let mut records = batch["Records"].as_array().unwrap().as_slice();
    if has("no records") {
        records = &[];
    }
    // In an uncompressed batch doppel mends wrong offsets, and Kafka stores them.
    let shift = i64::from(has("offset deltas") && number("Codec") != 0);
    let mut payload = Vec::new();
    for (index, fields) in (0..).zip(records) {
        payload.extend(record(index + shift, fields));
    }
    if has("bytes after the records") {
        payload.extend([0, 0, 0]);
    }
    let count =
        records.len() as i32 + i32::from(has("count too high")) - i32::from(has("count too low"));
    let latest = records.iter().filter_map(|it| it["Later"].as_i64()).max();
    let codec = number("Codec") as i16;

    let mut out = Vec::new();
    out.put_i64(flag(has("base offset"), 7).into());
    out.put_i32(0); // length
    out.put_i32(-1); // leader epoch
    out.put_i8(2 - i8::from(has("magic 1")) + i8::from(has("magic 3")));
    out.put_u32(0); // CRC
    out.put_i16(
        codec
            | flag(has("unknown codec"), 7)
            | flag(has("log append time"), LOG_APPEND_TIME)
            | flag(batch["Transactional"] == true, TRANSACTIONAL)
            | flag(has("control"), CONTROL),
    );
    out.put_i32(count - 1 + i32::from(has("last offset delta")));
    out.put_i64(number("BaseTimestamp"));
    out.put_i64(match has("no max timestamp") {
        true => -1,
        false => number("BaseTimestamp") + latest.unwrap_or(0),
    });
    out.put_i64(number("ProducerId"));
    out.put_i16(number("ProducerEpoch") as i16);
    out.put_i32(number("BaseSequence") as i32);
    out.put_i32(count);
    out.extend(compress(codec, payload));

    let length = if has("short length") {
        5
    } else {
        out.len() - 12
    };
    out[8..12].copy_from_slice(&(length as i32).to_be_bytes());
    seal(&mut out);
    out[17] ^= u8::from(has("crc"));
    out.truncate(out.len() - usize::from(has("cut")));
    out
}

fn record(offset_delta: i64, fields: &Value) -> Vec<u8> {
    let signed = |out: &mut Vec<u8>, n: i64| put_varint(out, ((n << 1) ^ (n >> 63)) as u64);
    let mut body = vec![0];
    signed(&mut body, fields["Later"].as_i64().unwrap());
    signed(&mut body, offset_delta);
    for text in [fields["Key"].as_str(), fields["Value"].as_str()] {
        signed(&mut body, text.map_or(-1, |it| it.len() as i64));
        body.extend(text.unwrap_or_default().as_bytes());
    }
    body.push(0); // headers
    let mut out = Vec::new();
    signed(&mut out, body.len() as i64);
    out.extend(body);
    out
}

fn compress(codec: i16, plain: Vec<u8>) -> Vec<u8> {
    match codec {
        1 => {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            gzip.write_all(&plain).unwrap();
            gzip.finish().unwrap()
        }
        2 => snap::raw::Encoder::new().compress_vec(&plain).unwrap(),
        3 => {
            let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
            lz4.write_all(&plain).unwrap();
            lz4.finish().unwrap()
        }
        4 => zstd::encode_all(&plain[..], 1).unwrap(),
        _ => plain,
    }
}

/// Every field of each whole batch, and then how many bytes are left.
pub fn split(mut bytes: &[u8]) -> Value {
    let mut batches = Vec::new();
    while bytes.len() >= HEADER_BYTES {
        let size = 12 + (&bytes[8..]).get_u32() as usize;
        let Some(mut batch) = bytes.split_off(..size.max(HEADER_BYTES)) else {
            break;
        };
        let crc = crc32c::crc32c(&batch[21..]);
        batches.push(json!({
            "BaseOffset": batch.get_i64(),
            "Length": batch.get_i32(),
            "LeaderEpoch": batch.get_i32(),
            "Magic": batch.get_i8(),
            "CrcIsRight": batch.get_u32() == crc,
            "Attributes": batch.get_i16(),
            "LastOffsetDelta": batch.get_i32(),
            "BaseTimestamp": batch.get_i64(),
            "MaxTimestamp": batch.get_i64(),
            "ProducerId": batch.get_i64(),
            "ProducerEpoch": batch.get_i16(),
            "BaseSequence": batch.get_i32(),
            "Count": batch.get_i32(),
            "Payload": hex(batch),
        }));
    }
    json!({ "Batches": batches, "CutOffBytes": bytes.len() })
}
