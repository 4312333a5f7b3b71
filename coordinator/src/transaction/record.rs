//! Kafka's TransactionLogKey and TransactionLogValue.

use bytes::Bytes;
use doppel_runtime::ProducerId;

use super::state::NO_EPOCH;
use super::{State, Transaction, Version};
use crate::fields::{Reader, Writer};
use crate::{Entry, Producer, Unreadable};

const KEY_TYPE: i16 = 0;
const VALUE_VERSION: i16 = 1;

const PREVIOUS_ID: u32 = 0;
const NEXT_ID: u32 = 1;
const CLIENT_VERSION: u32 = 2;
/// doppel's own, which Kafka's tools skip. Without it, a producer that has missed an answer would be
/// fenced by a restart or a move.
const LAST_EPOCH: u32 = 10_000;

pub(super) fn encode(id: &str, transaction: Option<&Transaction>) -> Entry {
    Entry {
        key: Writer::new(KEY_TYPE, false).text(id).finish(),
        value: transaction.map(encode_value),
    }
}

fn encode_value(it: &Transaction) -> Bytes {
    let mut value = Writer::new(VALUE_VERSION, true);
    value
        .fixed(it.producer.id.0.to_be_bytes())
        .fixed(it.producer.epoch.to_be_bytes())
        .fixed(it.timeout_ms.to_be_bytes())
        .fixed([it.state as u8]);
    match it.state {
        State::Empty => value.count(None),
        _ => value.array(&it.partitions, |value, (topic, indexes)| {
            value.text(topic);
            value.array(indexes, |value, index| _ = value.fixed(index.to_be_bytes()));
            value.tags(&[]);
        }),
    };
    value
        .fixed(it.updated_ms.to_be_bytes())
        .fixed(it.started_ms.to_be_bytes());
    let id = |id: ProducerId| Writer::tag().fixed(id.0.to_be_bytes()).finish();
    let short = |number: i16| Writer::tag().fixed(number.to_be_bytes()).finish();
    let tags = [
        it.previous_id.map(|it| (PREVIOUS_ID, id(it))),
        it.next_id.map(|it| (NEXT_ID, id(it))),
        (it.version != Version::Classic).then(|| (CLIENT_VERSION, short(it.version as i16))),
        (it.last_epoch != NO_EPOCH).then(|| (LAST_EPOCH, short(it.last_epoch))),
    ];
    value
        .tags(&Vec::from_iter(tags.into_iter().flatten()))
        .finish()
}

/// `None` for a key of another type, which Kafka skips too.
pub(super) fn decode(entry: &Entry) -> Result<Option<(String, Option<Transaction>)>, Unreadable> {
    let mut key = Reader::new(&entry.key);
    if key.i16()? != KEY_TYPE {
        return Ok(None);
    }
    let transaction = entry.value.as_deref().map(decode_value).transpose()?;
    Ok(Some((key.text()?, transaction)))
}

fn decode_value(bytes: &[u8]) -> Result<Transaction, Unreadable> {
    let mut value = Reader::new(bytes);
    value.flexible = match value.i16()? {
        0 => false,
        VALUE_VERSION => true,
        other => {
            return Err(Unreadable(format!(
                "it has version {other}, which needs a newer doppel"
            )));
        }
    };
    let (id, epoch) = (ProducerId(value.i64()?), value.i16()?);
    let mut it = Transaction::new(Producer { id, epoch }, value.i32()?);
    let state = value.i8()?;
    it.state = *State::ALL
        .get(state as usize)
        .ok_or_else(|| Unreadable(format!("it has the unknown state {state}")))?;
    it.partitions = value.array(|value| {
        let topic = (value.text()?, value.array(Reader::i32)?);
        value.tags().map(|_| topic)
    })?;
    (it.updated_ms, it.started_ms) = (value.i64()?, value.i64()?);
    for (tag, mut content) in value.tags()? {
        match tag {
            PREVIOUS_ID => it.previous_id = Some(ProducerId(content.i64()?)),
            NEXT_ID => it.next_id = Some(ProducerId(content.i64()?)),
            CLIENT_VERSION if content.i16()? >= Version::EpochBump as i16 => {
                it.version = Version::EpochBump
            }
            LAST_EPOCH => it.last_epoch = content.i16()?,
            _ => {}
        }
    }
    Ok(it)
}
