//! Produce, by plain, idempotent and transactional producers.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::super::batches::DAMAGE;
use super::super::side::entries;
use super::super::symbols::past;
use super::{Done, Move, Player, number};

pub const MOVES: &[Move] = &[
    (8, |it| it.produce(None)),
    (10, |it| it.produce_idempotently()),
    (1, |it| it.init_producer(Value::Null)),
    (1, |it| it.describe_producers()),
    (1, |it| it.alter_configs_incrementally()),
];

/// A topic's name and a partition.
pub type Place = (String, i64);

#[derive(Clone, Default)]
pub struct Producer {
    /// Null if it is only idempotent.
    pub transactional_id: Value,
    pub id: Value,
    pub epoch: i64,
    /// The batches of this epoch that were accepted.
    pub sent: HashMap<Place, Vec<Value>>,
    /// The partitions that it has added to its transaction.
    pub added: Vec<Place>,
}

impl Player<'_> {
    fn produce_idempotently(&mut self) -> Done {
        let mut producers = self.producers.iter();
        match producers.rposition(|it| it.transactional_id.is_null()) {
            Some(producer) => self.produce(Some(producer)),
            None => self.init_producer(Value::Null),
        }
    }

    pub(super) fn produce(&mut self, by: Option<usize>) -> Done {
        let mut version = self.version("Produce")?;
        // These only close the connection.
        while version < 3 && !self.dice.one_in(5) {
            version = self.version("Produce")?;
        }
        let (dice, producer) = (&self.dice, by.map(|index| &self.producers[index]));
        let added = producer.map_or(&[][..], |it| &it.added);
        let aim = (!added.is_empty() && !dice.one_in(4)).then(|| dice.pick(added));
        let mut topics = dice.some(|| {
            let aimed = self
                .topics
                .iter()
                .find(|it| Some(&it.name) == aim.as_ref().map(|it| &it.0));
            let topic = aimed.cloned().unwrap_or_else(|| self.topic());
            // Of two entries for one partition, Kafka drops the first and acknowledges it.
            let partitions = dice.distinct(|| {
                let index = aim
                    .as_ref()
                    .map_or_else(|| self.partition(&topic), |it| it.1);
                let batch = self.batch(producer, &(topic.name.clone(), index));
                // Behind a cut batch, a byte of the next one's CRC is read as its magic, and that
                // differs between the sides.
                let mut twice = batch.clone();
                if twice["Damage"] == "cut" {
                    twice["Damage"] = json!("crc");
                }
                let records = match dice.one_in(40) {
                    // Kafka never answers if the records are null.
                    true => dice.any(json!([[], [twice, twice]])),
                    false => json!([batch]),
                };
                json!({ "Index": index, "Records": records })
            });
            json!({ "Name": topic.name, "TopicId": topic.id, "PartitionData": partitions })
        });
        // Two names that are unknown may come with one ID, which is two entries for one topic.
        let mut ids = HashSet::new();
        let is_new = |it: &Value| ids.insert(it["TopicId"].clone());
        topics.as_array_mut().unwrap().retain(is_new);
        let transactional_id = producer.map_or(Value::Null, |it| it.transactional_id.clone());
        let acks = if producer.is_some() {
            -1
        } else {
            dice.pick(&[-1, -1, 1, 1, 0])
        };
        let request = json!({
            "TransactionalId": dice.mostly(transactional_id, json!([null, self.named("unknown")])),
            "Acks": dice.mostly(acks, json!([1, 2, -2])),
            "TimeoutMs": 60_000,
            "TopicData": topics,
        });
        let answer = self.sequence.call("Produce", version, request)?;
        for topic in entries(&topics) {
            let is_it =
                |it: &&Value| it["Name"] == topic["Name"] || it["TopicId"] == topic["TopicId"];
            let answers = entries(&answer["Responses"]).filter(is_it);
            for answer in answers.flat_map(|it| entries(&it["PartitionResponses"])) {
                let sent =
                    entries(&topic["PartitionData"]).find(|it| it["Index"] == answer["Index"]);
                if let Some(sent) = sent.filter(|_| answer["ErrorCode"] == 0) {
                    self.learn_append(by, &topic["Name"], answer, &sent["Records"][0]);
                }
            }
        }
        Ok(())
    }

    fn learn_append(&mut self, by: Option<usize>, topic: &Value, answer: &Value, batch: &Value) {
        let Some(topic) = self.topics.iter_mut().find(|it| *topic == it.name) else {
            return;
        };
        let index = number(&answer["Index"]);
        if let Some(log) = topic.logs.get_mut(index as usize) {
            log.end = (number(&answer["BaseOffset"]) + count(batch)).max(log.end);
        }
        if let Some(producer) = by.map(|index| &mut self.producers[index]) {
            let sent = producer
                .sent
                .entry((topic.name.clone(), index))
                .or_default();
            if !batch.is_null() && !sent.contains(batch) {
                sent.push(batch.clone());
            }
        }
    }

    fn batch(&self, producer: Option<&Producer>, place: &Place) -> Value {
        let dice = &self.dice;
        // Times stay close together, or Kafka would roll a segment, and it reads one at a time.
        let base = dice.mostly(past(dice.up_to(100)), json!([-1, i64::MAX / 2]));
        let records = (0..=dice.below(3)).map(|index| {
            json!({
                "Key": dice.or_null(6, dice.pick(&["k", "key", ""])),
                "Value": dice.or_null(10, "v".repeat(dice.pick(&[0, 3, 10, 70]))),
                "Later": if index == 0 || base == -1 { 0 } else { dice.up_to(20) },
            })
        });
        let mut batch = json!({
            "Records": Value::from_iter(records),
            "Codec": dice.pick(&[0, 0, 0, 0, 1, 2, 3, 4]),
            "BaseTimestamp": base,
        });
        if dice.one_in(10) {
            batch["Damage"] = json!(dice.pick(DAMAGE));
        }
        let Some(producer) = producer else {
            return batch;
        };
        let sent = producer.sent.get(place).map_or(&[][..], Vec::as_slice);
        if !sent.is_empty() && dice.one_in(6) {
            return dice.pick(sent);
        }
        let next = sent
            .last()
            .map_or(0, |it| number(&it["BaseSequence"]) + count(it));
        let transactional = !producer.transactional_id.is_null();
        // A later epoch than the coordinator's would make the partition refuse its markers for ever.
        let later = producer.epoch + i64::from(!transactional);
        batch["ProducerId"] = producer.id.clone();
        batch["ProducerEpoch"] = dice.mostly(producer.epoch, json!([producer.epoch - 1, later]));
        batch["BaseSequence"] = dice.mostly(next, json!([0, next + 1, next - 1, -1, i32::MAX]));
        batch["Transactional"] = json!(transactional != dice.one_in(30));
        batch
    }
}

fn count(batch: &Value) -> i64 {
    entries(&batch["Records"]).count() as i64
}
