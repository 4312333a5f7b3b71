//! What a node tells clients of all that it stores, as lines that a restart must leave true.

use anyhow::{Result, ensure};
use kafka_protocol::messages::{
    DescribeTransactionsRequest, ListTransactionsRequest, MetadataRequest,
};
use serde_json::Value;

use crate::protocol::retention::keyed::range;
use crate::rig::Doppel;
use crate::rig::calls::{batches, list_offsets_request};
use crate::rig::snapshot::{Lines, walk};

/// These follow from the clock, the load, an election or the node's place.
const CHANGING: &str = "leader leaderEpoch inSyncReplicas lagMs lastFetchAt bytesPerSec logDir \
                        errorMessage retryAttempt sourceOffset lag lastKnownLag";

/// An error says that the node is not ready yet.
pub fn everything(node: &Doppel) -> Result<Lines> {
    let mut seen = Seen(node, Lines::new());
    let metadata = node
        .wire()
        .call(12, &MetadataRequest::default().with_topics(None));
    let state = seen.json("cluster describe")?;
    seen.1.insert(format!(
        "cluster {} of {}",
        state["clusterId"], state["voters"]
    ));
    for (feature, level) in state["features"].as_object().unwrap() {
        seen.1.insert(format!("feature {feature} {level}"));
    }
    if state["voters"].as_array().unwrap().len() > 1 {
        seen.note("topic describe replicated")?;
        seen.note("topic consume replicated")?;
        return Ok(seen.1);
    }
    for topic in metadata.topics {
        let name = topic.name.unwrap();
        for partition in 0..topic.partitions.len() as i32 {
            seen.log(&name, partition, topic.is_internal)?;
        }
    }
    for group in seen.json("group list")?.as_array().unwrap() {
        seen.note(&format!(
            "group describe {}",
            group["name"].as_str().unwrap()
        ))?;
    }
    for mirror in seen.json("mirror list")?.as_array().unwrap() {
        let name = mirror["name"].as_str().unwrap();
        seen.1
            .insert(format!("mirror {name} of {}", mirror["sourceClusterId"]));
        seen.note(&format!("mirror describe {name}"))?;
        seen.note(&format!("mirror alter {name}"))?;
        seen.1
            .insert(format!("cut from live: {:?}", node.diverged("live", 0)));
    }
    for line in [
        "topic list",
        "acl list",
        "user list",
        "config quotas",
        "config describe",
        "config describe --broker 1 message.max.bytes",
    ] {
        seen.note(line)?;
    }
    for name in ["source", "standby"] {
        seen.note(&format!(
            "config describe --group {name}-share share.auto.offset.reset"
        ))?;
    }
    let placement = seen.json("placement show")?;
    seen.add("placement", &placement["partitions"]);
    seen.transactions()?;
    Ok(seen.1)
}

struct Seen<'a>(&'a Doppel, Lines);

impl Seen<'_> {
    /// Several values become an array.
    fn json(&self, line: &str) -> Result<Value> {
        let outcome = self.0.cli(&format!("{line} --json"));
        ensure!(outcome.status == Some(0), "{outcome:?}");
        let values = serde_json::Deserializer::from_str(&outcome.stdout).into_iter();
        let mut values = values.collect::<Result<Vec<Value>, _>>()?;
        Ok(if values.len() == 1 {
            values.remove(0)
        } else {
            values.into()
        })
    }

    fn note(&mut self, line: &str) -> Result<()> {
        let value = self.json(line)?;
        self.add(line, &value);
        Ok(())
    }

    /// A line for each field, so that a later build may have more. Its neighbours that name something say
    /// whose field it is.
    fn add(&mut self, label: &str, value: &Value) {
        walk("", value, &mut |path, value| {
            let Value::Object(fields) = value else {
                if path.ends_with("[]") && !value.is_array() {
                    self.1.insert(format!("{label}: {path} has {value}"));
                }
                return;
            };
            let names = [
                "name",
                "topic",
                "partition",
                "offset",
                "principal",
                "mechanism",
            ];
            let names = names.iter().filter_map(|&it| fields.get(it));
            let whose = String::from_iter(names.map(|it| format!(" {it}")));
            let is_kept = |(key, value): &(&String, &Value)| {
                !(value.is_object() || value.is_array() || CHANGING.split(' ').any(|it| it == *key))
            };
            for (key, value) in fields.iter().filter(is_kept) {
                self.1
                    .insert(format!("{label}: {path}{whose} {key}={value}"));
            }
        });
    }

    /// An internal topic may grow, and its batches are given with their keys' and values' versions.
    fn log(&mut self, topic: &str, partition: i32, is_internal: bool) -> Result<()> {
        let (label, mut wire) = (format!("{topic}-{partition}"), self.0.wire());
        let mut offset_at = |time| {
            let answer = wire.call(6, &list_offsets_request(topic, &[partition], time));
            let answer = &answer.topics[0].partitions[0];
            ensure!(answer.error_code == 0, "{answer:?}");
            Ok(answer.offset)
        };
        let (mut next, end) = (offset_at(-2)?, offset_at(-1)?);
        while next < end {
            let found = batches(&wire.fetch(topic, partition, next));
            ensure!(!found.is_empty(), "{label} has nothing at {next}");
            for batch in found {
                self.1.insert(format!("{label}: {batch:?}"));
                next = batch.next_offset();
                if is_internal {
                    self.1.extend(super::versions::of_records(topic, batch));
                }
            }
        }
        if is_internal {
            return Ok(());
        }
        for it in wire.producers(topic, partition).active_producers {
            let (id, epoch, open) = (
                it.producer_id.0,
                it.producer_epoch,
                it.current_txn_start_offset,
            );
            let sequence = it.last_sequence;
            (self.1).insert(format!(
                "{label}: producer {id} epoch {epoch} sequence {sequence} open {open}"
            ));
        }
        if partition == 0 {
            self.note(&format!("topic describe {topic}"))?;
        }
        if partition == 0 && range(&mut wire, topic).0 == 0 {
            (self.1).insert(format!(
                "{label}: stable and aborted {:?}",
                wire.stable(topic, 0)
            ));
        }
        Ok(())
    }

    fn transactions(&mut self) -> Result<()> {
        let mut wire = self.0.wire();
        let listed = wire.call(0, &ListTransactionsRequest::default());
        ensure!(listed.error_code == 0, "{listed:?}");
        let ids = listed
            .transaction_states
            .into_iter()
            .map(|it| it.transactional_id);
        let request = DescribeTransactionsRequest::default().with_transactional_ids(ids.collect());
        for it in wire.call(0, &request).transaction_states {
            let topics = it
                .topics
                .iter()
                .map(|it| (it.topic.as_str(), &it.partitions));
            self.1.insert(format!(
                "transaction {}: {}, producer {} epoch {}, from {} for {} ms, in {:?}",
                *it.transactional_id,
                it.transaction_state,
                it.producer_id.0,
                it.producer_epoch,
                it.transaction_start_time_ms,
                it.transaction_timeout_ms,
                Vec::from_iter(topics),
            ));
        }
        Ok(())
    }
}
