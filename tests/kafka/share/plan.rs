//! Records with every kind of plan in every kind of batch, and how often each must be delivered.

use std::collections::BTreeMap;

use serde_json::json;

use super::queue::Queue;
use crate::peer::{Delivery, planned};

/// The default of `group.share.delivery.count.limit`.
const DELIVERY_LIMIT: usize = 5;

/// Each with the number of deliveries that it leads to.
const PLANS: [(&str, usize); 6] = [
    ("accept", 1),
    ("release accept", 2),
    ("reject", 1),
    ("release", DELIVERY_LIMIT),
    ("release release reject", 3),
    ("accept", 1),
];

/// The delivery counts that each value came with, in rising order.
pub type Outcomes = BTreeMap<String, Vec<usize>>;

/// Gives what a `read_committed` group must see if it follows the plans.
#[track_caller]
pub fn load(queue: &Queue, codecs: &[&str]) -> Outcomes {
    let mut expected = Outcomes::new();
    let mut batches = |label: &str, is_visible: bool| {
        let mut records = Vec::new();
        for partition in 0..queue.partitions {
            for (index, (plan, deliveries)) in PLANS.into_iter().enumerate() {
                let value = format!("{label}-{partition}-{index}");
                records.push(planned(partition, &value, plan));
                if is_visible {
                    expected.insert(value, Vec::from_iter(1..=deliveries));
                }
            }
        }
        records
    };
    let (java, topic) = (queue.java, queue.name);
    for codec in codecs {
        let producer = java.producer(queue.broker, json!({"compression.type": codec}));
        producer.send(topic, &batches(codec, true));
    }
    let config = json!({"transactional.id": topic, "compression.type": "lz4"});
    let producer = java.producer(queue.broker, config);
    for (round, end) in ["abort", "commit", "abort", "abort", "commit"]
        .iter()
        .enumerate()
    {
        let records = batches(&format!("{end}{round}"), *end == "commit");
        producer.transact(topic, &records, end).unwrap();
    }
    expected
}

pub fn deliveries_in(outcomes: &Outcomes) -> usize {
    outcomes.values().map(Vec::len).sum()
}

/// Every acknowledgement must have been confirmed.
#[track_caller]
pub fn outcomes(deliveries: &[Delivery]) -> Outcomes {
    let mut outcomes = Outcomes::new();
    for delivery in deliveries {
        assert_eq!(delivery.error, None, "{delivery:?}");
        let counts = outcomes.entry(delivery.value.clone()).or_default();
        counts.push(delivery.count);
        counts.sort_unstable();
    }
    outcomes
}
